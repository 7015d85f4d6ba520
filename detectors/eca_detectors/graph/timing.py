"""A graph that can measure how much CPU time each of its rules takes."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from eca_detectors.graph.graph import Graph
from eca_detectors.operators.base import Deferred
from eca_detectors.section import Section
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
