"""Rules of r5's shape, in any number, length and selection policy, and events to go with them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.peers import fused
from benchmarks.workloads import R5, Answer, Workload, sum_of_spans, sum_of_values, type_name
from eca import Each, EventType, Last, Rules, Seq, Sum


@dataclass(frozen=True)
class Family:
    """Rule `n` reads the types of group `n % groups`, one for each step.

    So that no two rules share work, its window is `window + n` and it takes only events with
    `x > n`. Its aggregate `j` sums the events of step `j`, up to the step before the terminator.
    """

    events: int
    rules: int = 1
    groups: int = 1
    length: int = 3
    window: int = R5.window
    keys: int = R5.keys
    aggregates: int = 1
    each: bool = False

    @cached_property
    def workload(self) -> Workload:
        types = self.groups * self.length
        sizes = {"keys": self.keys, "window": self.window, "events": self.events}
        return Workload("family", self._rules, _spans_and_values, types, **sizes)

    def _rules(self, window: int) -> Rules:
        rules = Rules()
        for number in range(self.rules):
            rules.add(self._pattern(number, window + number), name=f"rule_{number}")
        return rules

    def _pattern(self, number: int, window: int) -> Any:
        leaves = []
        for step in range(self.length):
            leaf = EventType(type_name(number % self.groups * self.length + step), k=int, x=int)
            leaves.append(leaf.where(leaf["x"] > number).named(type_name(step)))
        choose = Each if self.each else Last
        pattern = Seq(*(choose(leaf, within=window) for leaf in leaves[:-1]), leaves[-1]).by("k")
        sums = {
            f"s{step}": Sum(leaves[step]["x"], within=window, upto=leaves[-2])
            for step in range(self.aggregates)
        }
        return pattern.select(**sums) if sums else pattern

    def r5_answer(self, events: int) -> Answer:
        """Matches and the sum of their values in the first `events`, if the shape is just r5's."""
        columns = {name: column[:events] for name, column in self.workload.columns.items()}
        group, columns["type"] = np.divmod(columns["type"], self.length)
        members = [np.flatnonzero(group == number) for number in range(self.groups)]
        count = checksum = 0
        for number in range(self.rules):
            rows = members[number % self.groups]
            rows = rows[columns["x"][rows] > number]
            taken = {name: column[rows] for name, column in columns.items()}
            found, total = fused.answer("r5", taken, self.window + number, self.keys)
            count, checksum = count + found, checksum + total
        return count, checksum


def _spans_and_values(matches: pa.Table) -> int:
    return sum_of_spans(matches) + sum_of_values(matches)
