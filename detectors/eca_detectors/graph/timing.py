"""Observes a running graph for the live scheduler: each rule's CPU time, and its next deadline."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from eca_detectors.clock import Clock
from eca_detectors.graph.graph import Graph
from eca_detectors.operators.base import Deferred
from eca_detectors.operators.ticks import TickSource
from eca_detectors.section import Section
from eca_detectors.units import FOREVER
from eca_detectors.values.rows import Rows


class TimedGraph(Graph):
    steps: list[tuple[int, float]] | None = None
    """While it measures, the operator and the seconds of each step. Any thread may append."""

    def step(
        self, number: int, section: Section, rows: Sequence[Rows], holds: Iterable[Rows | None]
    ) -> Rows | Deferred:
        if self.steps is None:
            return super().step(number, section, rows, holds)
        began = time.thread_time()
        result = super().step(number, section, rows, holds)
        self.steps.append((number, time.thread_time() - began))
        return result

    def finish(self, number: int, result: Rows | Deferred) -> Rows:
        if self.steps is None or not callable(result):
            return super().finish(number, result)
        began = time.thread_time()
        rows = super().finish(number, result)
        self.steps.append((number, time.thread_time() - began))
        return rows

    def stop_measuring(self) -> dict[str, float]:
        """The seconds of each rule. Those that share an operator share its time."""
        steps, self.steps = self.steps or [], None
        of_operator: dict[int, float] = {}
        for number, seconds in steps:
            of_operator[number] = of_operator.get(number, 0) + seconds / self._sharers[number]
        return {
            rule: sum(of_operator.get(number, 0) for number in numbers)
            for rule, numbers in self.of_rule.items()
        }

    @cached_property
    def _sharers(self) -> Counter[int]:
        return Counter(number for numbers in self.of_rule.values() for number in numbers)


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
