"""A rule's state outside any engine, so that it can be stored or moved to another engine."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pyarrow as pa

from eca_detectors.clock import Clock
from eca_detectors.errors import SnapshotError
from eca_detectors.graph.context import OperatorLabel
from eca_detectors.graph.graph import Graph
from eca_detectors.plan import RulePlan
from eca_detectors.plan.format import canonical_hash
from eca_detectors.state.entries import to_entries, to_rows
from eca_detectors.values.arrays import concat_rows
from eca_detectors.values.order import sort_rows

Stores = Mapping[str, pa.Array]
"""One operator's state: the entries of each store that has any."""


@dataclass(frozen=True)
class RuleState:
    clock: Clock
    operators: Mapping[str, Stores]  # By hash. Rules that share an operator have the same object.


def capture(graph: Graph, clock: Clock, rules: Iterable[str]) -> dict[str, RuleState]:
    """Copies the state of rules, none of which may have stopped."""
    captured: dict[tuple[int, ...], Stores] = {}
    states, clock = {}, replace(clock)
    for rule in rules:
        operators = {}
        for hashed, numbers in _stateful(graph, rule).items():
            if numbers not in captured:
                captured[numbers] = _stores(graph, numbers)
            operators[hashed] = captured[numbers]
        states[rule] = RuleState(clock, operators)
    return states


def load(graph: Graph, states: Mapping[str, RuleState], *, fill: bool) -> None:
    """Loads states into a new graph. With `fill`, fields that a state lacks are null.

    An operator carries the fields that any rule of its graph reads, so another graph may have more.
    """
    loaded = set()
    for rule, state in states.items():
        for hashed, (number,) in _stateful(graph, rule).items():
            if number in loaded:
                continue
            loaded.add(number)
            operator = graph.operators[number]
            try:
                given = state.operators[hashed]
                for name, store in operator.stores.items():
                    if name in given:
                        rows = to_rows(given[name], store.layout, graph.pool, fill=fill)
                        operator.restore(name, sort_rows(rows))
            except KeyError:
                raise _other_rules(rule) from None
            graph.due[number] = operator.due
    graph.renew_holds()


def latest(clocks: Sequence[Clock]) -> Clock:
    """Merges the clocks of states that have one slack and nothing due up to the latest clock."""
    newest = max(clocks, key=lambda clock: (clock.now, clock.last_seq))
    first = min(clock.first for clock in clocks)
    return replace(newest, first=first, heartbeat=max(clock.heartbeat for clock in clocks))


class StateIds:
    """Gives equal states of an operator equal ids. Rules can share an operator if theirs agree."""

    def __init__(self, states: Mapping[str, RuleState]) -> None:
        self._states = states
        self._ids: dict[int, int] = {}  # by the identity of a `Stores`
        self._alike: dict[object, list[Stores]] = {}

    def __call__(self, rule: str, label: OperatorLabel) -> int:
        hashed = hash_of(label)
        if hashed not in self._states[rule].operators:
            raise _other_rules(rule)
        return self._id(hashed, self._states[rule].operators[hashed])

    def has_duplicates(self) -> bool:
        """Whether separate copies of an operator have come to hold equal states."""
        ids = [
            self._id(hashed, stores)
            for state in self._states.values()
            for hashed, stores in state.operators.items()
        ]
        return len(set(ids)) < len(self._ids)

    def _id(self, hashed: str, stores: Stores) -> int:
        if id(stores) not in self._ids:
            sums = sorted((name, _checksum(entries)) for name, entries in stores.items())
            alike = self._alike.setdefault((hashed, *sums), [])
            same = next((other for other in alike if _are_equal(stores, other)), None)
            if same is None:
                alike.append(same := stores)
            self._ids[id(stores)] = id(same)
        return self._ids[id(stores)]


def needs_own_engine(rule: RulePlan, slack: int) -> bool:
    """Whether other rules that come and go in its engine could change its matches."""
    # Ticks begin at the engine's earliest event, which may be another rule's straggler.
    if slack and rule.has_ticks:
        return True
    # Repeated tuples are recognised by all their fields, also those that `load` has filled in.
    if any(node.properties.may_repeat and any(node.names().values()) for node in rule.nodes):
        return True
    # A consuming Scan holds matches back if state lies above it, and would for all who share it.
    top = rule.output
    while len(top.children()) == 1 and not top.properties.is_stateful:
        [top] = top.children()
    below = (node.properties for node in rule.nodes if node is not top)
    return any(each.consumes and each.looks_ahead for each in below)


@lru_cache(maxsize=8192)
def hash_of(label: OperatorLabel) -> str:
    return canonical_hash(*label.owner, label.role)


def _stateful(graph: Graph, rule: str) -> dict[str, tuple[int, ...]]:
    """The numbers of a rule's stateful operators, by hash. Copies for key shares have one hash."""
    copies: dict[str, tuple[int, ...]] = {}
    for number in sorted(graph.of_rule[rule]):
        if graph.operators[number].stores:
            hashed = hash_of(graph.labels[number])
            copies[hashed] = (*copies.get(hashed, ()), number)
    return copies


def _stores(graph: Graph, copies: Sequence[int]) -> Stores:
    stores = {}
    for name, store in graph.operators[copies[0]].stores.items():
        held = [each.rows() for n in copies if len(each := graph.operators[n].stores[name])]
        if any(map(len, held)):
            stores[name] = to_entries(
                concat_rows(held, store.layout.width), store.layout, graph.pool
            )
    return stores


def _checksum(entries: pa.Array) -> tuple[int, int]:
    return len(entries), int(entries.field("time").to_numpy().sum())


def _are_equal(one: Stores, other: Stores) -> bool:
    return all(_by_position(one[name]).equals(_by_position(other[name])) for name in one)


def _by_position(entries: pa.Array) -> pa.Array:
    """Sorts entries, since a store lists its keys in an order that depends on how it has grown."""
    return entries.take(np.lexsort([entries.field(name).to_numpy() for name in ("seq", "time")]))


def _other_rules(rule: str) -> SnapshotError:
    return SnapshotError(
        f"the snapshot is of other rules: it lacks the state of {rule!r}, which is new or changed"
    )
