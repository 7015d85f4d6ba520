"""Compiles rules to a plan."""

from eca.compiler.context import CompileContext
from eca.compiler.expressions import translate
from eca.compiler.keys import RuleKeys
from eca.compiler.nodes import build, result_scope
from eca.compiler.schemas import Catalog, SchemaRegistry
from eca.language.patterns import Pattern, checked_pattern
from eca.rules import Rules
from eca_detectors.errors import RuleError
from eca_detectors.plan import Plan, RulePlan

BARE_PATTERN = "pattern"


def compile_plan(pattern_or_rules: Pattern | Rules, catalog: Catalog | None = None) -> Plan:
    """A bare pattern is one rule, named "pattern". `catalog` describes tables given by name."""
    if isinstance(pattern_or_rules, Rules):
        patterns = {rule.name: rule.pattern for rule in pattern_or_rules}
    else:
        patterns = {BARE_PATTERN: checked_pattern("detection", pattern_or_rules)}
    schemas = SchemaRegistry(catalog)
    rules = tuple(compile_rule(name, pattern, schemas) for name, pattern in patterns.items())
    return Plan(rules, schemas.all())


def compile_rule(name: str, pattern: Pattern, schemas: SchemaRegistry) -> RulePlan:
    try:
        keys = RuleKeys()
        rule = _rule(name, pattern, CompileContext(schemas, keys))
        # Each leaf carries the kinds common to all keys, which are known only now.
        if (common := keys.reconciled()) is not None:
            rule = _rule(name, pattern, CompileContext(schemas, RuleKeys(common)))
    except RuleError as error:
        raise RuleError(f"rule {name!r}: {error}") from None
    return rule


def _rule(name: str, pattern: Pattern, ctx: CompileContext) -> RulePlan:
    root = build(pattern, ctx)
    scope = result_scope("select", pattern, root.bindings, ctx.inside(pattern))
    values = []
    for label, value in pattern.modifiers.select:
        if label in root.bindings:
            raise RuleError(
                f"{label!r} names both a leaf and a selected value, so match[{label!r}] "
                "could mean either: rename one"
            )
        values.append((label, translate(value, scope)))
    return RulePlan(name, root.node, tuple(values))
