"""Any pattern to its node."""

from functools import partial

from eca.compiler.around import Around, Built
from eca.compiler.calendar import optional_micros
from eca.compiler.choosers import build_chooser
from eca.compiler.coercion import as_time, describe
from eca.compiler.expressions import terms, translate
from eca.compiler.joins import build_join
from eca.compiler.leaves import bare_leaf, build_leaf
from eca.compiler.scans import build_scan
from eca.compiler.scope import Bindings, Scope, either
from eca.compiler.sequences import build_sequence
from eca.language.leaves import Leaf
from eca.language.operators import At, JoinPattern, Once, Or, Selector, Seq
from eca.language.patterns import Pattern
from eca.language.scans import Scan
from eca.language.syntax import brief
from eca_detectors.errors import RuleError
from eca_detectors.plan import TIMES, nodes


def build(pattern: Pattern, around: Around) -> Built:
    around = around.inside(pattern)
    if pattern.modifiers.where and not isinstance(pattern, Leaf | JoinPattern | Seq | Scan):
        raise RuleError(
            f"{type(pattern).__name__} takes no where: put it on an operand to test what comes in, "
            "or use having to test what goes out"
        )
    built = _operator(pattern, around)
    if not pattern.modifiers.having:
        return built
    scope = result_scope("having", pattern, built.bindings, around)
    return Built(nodes.Having(built.node, terms(pattern.modifiers.having, scope)), built.bindings)


def result_scope(place: str, pattern: Pattern, bindings: Bindings, around: Around) -> Scope:
    """What `having` and `select` see. A leaf also answers to its earlier names."""
    aliases = dict.fromkeys(pattern.names, pattern.binding) if isinstance(pattern, Leaf) else {}
    window_leaf = partial(bare_leaf, "an aggregate", around=around)
    return Scope(place, bindings, aliases, window_leaf=window_leaf)


def _operator(pattern: Pattern, around: Around) -> Built:
    match pattern:
        case Leaf():
            return build_leaf(pattern, around)
        case Or():
            return _union([build(operand, around) for operand in pattern.operands])
        case JoinPattern():
            return build_join(pattern, around, build)
        case Seq():
            return build_sequence(pattern, around, build)
        case Scan():
            return build_scan(pattern, around)
        case Selector():
            return build_chooser(pattern, around, build)
        case Once():
            return _once(pattern, around)
        case At():
            return _timer(pattern, around)
    raise RuleError(f"{type(pattern).__name__} is not an operator of the language")


def _union(operands: list[Built]) -> Built:
    node = nodes.Union(tuple(operand.node for operand in operands))
    return Built(node, either(*(operand.bindings for operand in operands)))


def _once(once: Once, around: Around) -> Built:
    if once.cooldown is None and once.until is None:
        raise RuleError(
            "Once needs to know when to fire again: give cooldown= or until=, "
            "or use First for once ever"
        )
    operand = build(once.operand, around)
    until = None if once.until is None else bare_leaf("until=", once.until, around)[0]
    return Built(nodes.Once(operand.node, optional_micros(once.cooldown), until), operand.bindings)


def _timer(at: At, around: Around) -> Built:
    operand = build(at.operand, around)
    try:
        when = as_time(translate(at.when, Scope("the time of At", operand.bindings)))
        if when.kind not in TIMES:
            raise RuleError(f"it is {describe(when.kind)}; give a time, as in x.time + '1h'")
    except RuleError as error:
        if not _is_duration(at.when):
            raise RuleError(f"At cannot go off at {brief(at.when)}: {error}") from None
        raise RuleError(
            f"At takes a time, not a duration: write x.time + {brief(at.when)}"
        ) from None
    unless = None if at.unless is None else bare_leaf("unless=", at.unless, around)[0]
    return Built(nodes.Timer(operand.node, when, unless), operand.bindings)


def _is_duration(value: object) -> bool:
    try:
        return optional_micros(value) is not None
    except RuleError:
        return False
