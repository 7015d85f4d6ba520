"""Finds each rule's next deadline or tick, for the status of a live rule."""

from collections.abc import Iterable
from functools import cached_property

from eca_detectors.clock import Clock
from eca_detectors.graph.graph import Graph
from eca_detectors.operators.ticks import TickSource
from eca_detectors.units import FOREVER


class Deadlines:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    @cached_property
    def _of_rule(self) -> dict[str, set[int]]:
        operators = self._graph.operators
        timed = {n for n, operator in enumerate(operators) if operator.has_deadlines}
        return {rule: numbers & timed for rule, numbers in self._graph.of_rule.items()}

    def next(self, rules: Iterable[str], clock: Clock) -> dict[str, int | None]:
        """The clock at which each rule's earliest deadline or tick falls due."""
        earliest = {
            rule: min((self._due(number, clock) for number in self._of_rule[rule]), default=FOREVER)
            for rule in rules
        }
        return {rule: at + clock.slack if at < FOREVER else None for rule, at in earliest.items()}

    def _due(self, number: int, clock: Clock) -> int:
        operator, due = self._graph.operators[number], self._graph.due[number]
        if due > clock.heartbeat:
            return due
        if isinstance(operator, TickSource) and clock.first < FOREVER:  # It has not run yet.
            return operator.first_after(max(clock.heartbeat, clock.first - 1))
        return FOREVER  # Its key is held back, until another operator's deadline.
