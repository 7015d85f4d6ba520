"""Leaves: which events each accepts, and its key."""

from dataclasses import replace
from typing import TypeVar

from eca.compiler.around import Around, Built
from eca.compiler.calendar import ticks
from eca.compiler.constants import TRUE
from eca.compiler.expressions import terms
from eca.compiler.predicates import connect, test
from eca.compiler.scope import Binding, Scope
from eca.compiler.sources import Source
from eca.language.changes import Enters, Transition, Update
from eca.language.expressions import Expression
from eca.language.leaves import Every, Leaf
from eca_detectors import plan
from eca_detectors.errors import RuleError
from eca_detectors.plan import (
    SELF,
    Accept,
    Op,
    Read,
    Terms,
    map_reads,
    mentions,
    nodes,
    subexpressions,
)

_Node = TypeVar("_Node", bound=plan.Node)


def build_leaf(leaf: Leaf, around: Around) -> Built:
    source = around.sources.of(leaf)
    bindings = {leaf.binding: Binding((source,))}
    if not isinstance(leaf, Every):
        return Built(_leaf(leaf, source, around, _tests(leaf)), bindings)
    around.keys.add(leaf, source, around.key)
    scope = Scope(
        f"the where of {leaf.binding!r}", bindings, dict.fromkeys(leaf.names, leaf.binding)
    )
    tests = terms(_tests(leaf), scope)
    return Built(nodes.Having(ticks(leaf), tests) if tests else ticks(leaf), bindings)


def bare_leaf(place: str, leaf: Leaf, around: Around) -> tuple[plan.Leaf, Source]:
    """A leaf where the plan takes no other node. Its `having` tests the event, as `where` does."""
    if isinstance(leaf, Every):
        raise RuleError(
            f"{place} reads events, and {leaf} has none: give an EventType or a table's change"
        )
    source = around.sources.of(leaf)
    tests = [*_tests(leaf), *leaf.modifiers.having]
    return _leaf(leaf, source, around.inside(leaf), tests), source


def push_down(node: _Node, where: Terms) -> tuple[_Node, Terms]:
    """Makes the terms that read only this leaf its own tests, which run a column at a time."""
    if not isinstance(node, plan.Leaf) or not where:
        return node, where
    own = [term for term in where if mentions(term) == {node.name} and not _looks_back(term)]
    tests = tuple(map_reads(term, lambda read: replace(read, name=SELF)) for term in own)
    accepts = tuple(Accept(accept.type, accept.where + tests) for accept in node.accepts)
    return replace(node, accepts=accepts), tuple(term for term in where if term not in own)


def _looks_back(term: plan.Expression) -> bool:
    return any(isinstance(part, Read) and part.previous for part in subexpressions([term]))


def _tests(leaf: Leaf) -> list[Expression]:
    keywords = [leaf[field] == value for field, value in leaf.modifiers.equal]
    return [*leaf.modifiers.where, *keywords]


def _leaf(leaf: Leaf, source: Source, around: Around, tests: list[Expression]) -> plan.Leaf:
    place = f"the leaf {leaf.binding!r}"
    scope = Scope(place, {SELF: Binding((source,))}, dict.fromkeys(leaf.names, SELF))
    where = terms(tests, scope)
    accepts = tuple(
        Accept(type_, own + where)
        for type_, own in zip(source.types, _built_in_tests(leaf, scope), strict=True)
    )
    return plan.Leaf(leaf.binding, accepts, *around.keys.add(leaf, source, around.key))


def _built_in_tests(leaf: Leaf, scope: Scope) -> list[Terms]:
    """For each of the leaf's event types, what makes a change one of its own."""
    if isinstance(leaf, Update) and leaf.columns:
        changed = terms(
            [leaf[name].is_distinct_from(leaf.old[name]) for name in leaf.columns], scope
        )
        return [(connect(Op.OR, changed),)]
    if not isinstance(leaf, Transition):
        return [()]
    passes = terms(leaf.condition, scope)
    passed = tuple(map_reads(term, _before_update) for term in passes)
    if isinstance(leaf, Enters):
        return [passes, (*passes, _fails(passed))]
    return [(*passed, _fails(passes)), passes]


def _before_update(read: Read) -> Read:
    if read.input.field is None or read.input.old:
        raise RuleError(
            "the condition of Enters or Leaves reads only the row's columns: "
            "put other tests in the leaf's where"
        )
    return replace(read, input=replace(read.input, old=True))


def _fails(condition: Terms) -> plan.Expression:
    """A row for which the condition is null does not pass either."""
    return test(Op.DISTINCT, connect(Op.AND, condition), TRUE)
