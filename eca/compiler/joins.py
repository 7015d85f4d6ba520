"""`Before` and `And`."""

from dataclasses import replace

from eca.compiler.around import Around, Build, Built
from eca.compiler.calendar import optional_micros
from eca.compiler.choosers import build_step
from eca.compiler.expressions import terms
from eca.compiler.leaves import push_down
from eca.compiler.scope import Scope, side_by_side
from eca.language.operators import Before, JoinPattern
from eca_detectors.errors import RuleError
from eca_detectors.plan import Context, Pick, mentions, nodes


def build_join(join: JoinPattern, around: Around, build: Build) -> Built:
    """`And(x, y, z)` is `And(And(x, y), z)`, each term in the innermost that has its names."""
    ordered = isinstance(join, Before)
    context = join.own_context or around.context
    if context is Context.CUMULATIVE and len(join.operands) > 2:
        raise RuleError("CUMULATIVE takes exactly two operands: nest the And, or use Scan")
    if ordered:
        first, pick, gap = build_step(join.operands[0], around, build)
    else:
        first, pick, gap = build(join.operands[0], around), Pick.EACH, None
    others = [build(operand, around) for operand in join.operands[1:]]
    bindings = side_by_side(first.bindings, *(other.bindings for other in others))
    where = terms(join.modifiers.where, Scope(f"the where of {type(join).__name__}", bindings))
    within = optional_micros(join.within)

    node, where = push_down(first.node, where)
    bound = set(first.bindings)
    for other in others:
        right, where = push_down(other.node, where)
        bound |= set(other.bindings)
        ready = tuple(term for term in where if mentions(term) <= bound)
        where = tuple(term for term in where if not mentions(term) <= bound)
        node = nodes.Join(node, right, ordered, context, within, ready, pick, gap)

    if context is Context.CUMULATIVE:
        for name in first.bindings if ordered else bound:
            bindings[name] = replace(bindings[name], several=True)
    return Built(node, bindings)
