"""What the benchmark command runs. Each suite module has a `run(settings) -> Report`."""

from dataclasses import dataclass, field, replace
from typing import Any

import eca
from benchmarks.harness import ROUNDS, Contender
from benchmarks.workloads import Workload

QUICK_SHARE = 10


@dataclass(frozen=True)
class Settings:
    quick: bool = False
    java: bool = False

    @property
    def rounds(self) -> int:
        return 1 if self.quick else ROUNDS

    def count(self, events: int) -> int:
        return events // QUICK_SHARE if self.quick else events

    def sized(self, workload: Workload) -> Workload:
        """A copy, so that its events are freed with it."""
        answer = None if self.quick else workload.answer
        return replace(workload, events=self.count(workload.events), answer=answer)


@dataclass
class Report:
    """Markdown blocks, and for the chart, each contender's events a second on each workload."""

    blocks: list[str]
    rates: dict[str, dict[str, float]] = field(default_factory=dict)

    @property
    def text(self) -> str:
        return "\n\n".join(self.blocks)


def engine(workload: Workload, threads: int = 1, strategy: str = "auto") -> Contender:
    """Times `len(eca.detect(...))`, which includes compiling the pattern."""
    pattern, table = workload.pattern, workload.table

    def run() -> Any:
        matches = eca.detect(pattern, table, strategy=strategy, threads=threads)
        len(matches)
        return matches

    return Contender(run, workload.answer_of)
