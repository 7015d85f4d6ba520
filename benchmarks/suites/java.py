"""The engine beside Siddhi and Flink, on the standard workloads."""

from collections.abc import Callable
from contextlib import ExitStack

from benchmarks.harness import check, medians, timed
from benchmarks.peers import jvm
from benchmarks.suites import Settings, engine, fused_answer
from benchmarks.suites.peers import ENGINE, tables
from benchmarks.workloads import WORKLOADS, Answer, Workload

ROUNDS = 3
AIMS = [
    ("r5", [jvm.SIDDHI.name], 25),
    ("seq3", [jvm.SIDDHI.name, jvm.FLINK.name], 25),
    ("chronicle", [jvm.FLINK.name], 10),
]


def versions() -> list[str]:
    return [*(f"{peer.name} {peer.version}" for peer in (jvm.SIDDHI, jvm.FLINK)), jvm.version()]


def run(settings: Settings) -> list[str]:
    workloads = map(settings.sized, WORKLOADS)
    return tables(
        {each.name: _rates(each, min(ROUNDS, settings.rounds)) for each in workloads}, AIMS
    )


def _rates(workload: Workload, rounds: int) -> dict[str, float]:
    expected = workload.answer or fused_answer(workload)
    ours = engine(workload)
    check(ENGINE, ours.answer(ours.run()), expected)
    measures = {ENGINE: timed(ours.run)}
    with ExitStack() as programs:
        for peer in (jvm.SIDDHI, jvm.FLINK):
            program = programs.enter_context(jvm.started(peer, workload))
            program.run(workload.events)  # for the JIT compiler
            measures[peer.name] = _measure(peer.name, program, workload.events, expected)
        return {name: workload.events / each for name, each in medians(measures, rounds).items()}


def _measure(name: str, program: jvm.Program, events: int, expected: Answer) -> Callable[[], float]:
    def seconds() -> float:
        answer, elapsed = program.run(events)
        check(name, answer, expected)
        return elapsed

    return seconds
