"""Everything wrong or doubtful in a set of rules, not only the first error."""

from collections.abc import Iterator
from dataclasses import dataclass

from eca.compiler.rules import compile_rule
from eca.compiler.sources import Catalog, Sources
from eca.explain.warnings import warnings
from eca.hooks.single_change import compile_hooks
from eca.language.patterns import Pattern
from eca.rules import Rules
from eca_detectors.errors import RuleError


@dataclass(frozen=True)
class Finding:
    """`level` is "error" or "warning". An error's `message` includes its fix."""

    rule: str
    level: str
    code: str
    message: str
    fix: str | None = None


def check(rules: Rules, catalog: Catalog | None = None) -> list[Finding]:
    sources = Sources(catalog)
    patterns = [(rule.name, rule.pattern) for rule in rules]
    patterns += [(f"forbid({each.leaf})", each.leaf) for each in rules.prohibitions]
    found = [finding for name, pattern in patterns for finding in _findings(name, pattern, sources)]
    invalid = {finding.rule for finding in found if finding.level == "error"}
    for rule in rules:
        try:
            compile_hooks([] if rule.name in invalid else [rule], catalog)
        except RuleError as error:
            message = str(error).removeprefix(f"rule {rule.name!r} ")
            found.append(Finding(rule.name, "error", "invalid", message))
    return found


def _findings(name: str, pattern: Pattern, sources: Sources) -> Iterator[Finding]:
    try:
        rule = compile_rule(name, pattern, sources)
    except RuleError as error:
        yield Finding(name, "error", "invalid", str(error).removeprefix(f"rule {name!r}: "))
        return
    for warning in dict.fromkeys(warnings(pattern, rule)):
        yield Finding(name, "warning", *warning)
