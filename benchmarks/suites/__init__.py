"""The suites of `python -m benchmarks`. Each is a module whose `run(settings)` gives `Results`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import eca
from benchmarks.harness import ROUNDS, Contender
from benchmarks.peers import fused
from benchmarks.workloads import Answer, Workload

ROOT = Path(__file__).parents[2]
QUICK_SHARE = 10


@dataclass(frozen=True)
class Settings:
    quick: bool = False

    @property
    def rounds(self) -> int:
        return 1 if self.quick else ROUNDS

    def count(self, events: int) -> int:
        return events // QUICK_SHARE if self.quick else events

    def sized(self, workload: Workload) -> Workload:
        """Copy the workload at this run's size, so that its events are freed with the copy."""
        answer = None if self.quick else workload.answer
        return replace(workload, events=self.count(workload.events), answer=answer)


def engine(workload: Workload, threads: int = 1, strategy: str = "auto") -> Contender:
    """Times `len(eca.detect(...))`, which includes compiling the pattern."""
    pattern, table = workload.pattern, workload.table

    def run() -> Any:
        matches = eca.detect(pattern, table, strategy=strategy, threads=threads)
        len(matches)
        return matches

    return Contender(run, workload.answer_of)


def fused_answer(workload: Workload) -> Answer:
    return fused.load(workload)()
