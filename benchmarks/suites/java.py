"""The engine beside Siddhi and Flink, on the standard workloads."""

from collections.abc import Callable
from contextlib import ExitStack

from benchmarks.harness import Results, check, medians, timed
from benchmarks.peers import jvm
from benchmarks.suites import Settings, engine, fused_answer
from benchmarks.suites.peers import ENGINE, tables
from benchmarks.workloads import WORKLOADS, Answer, Workload

ROUNDS = 3


def run(settings: Settings) -> Results:
    rounds = min(ROUNDS, settings.rounds)
    rates = {each.name: _rates(each, rounds) for each in map(settings.sized, WORKLOADS)}
    peers = [f"{peer.name} {peer.version}" for peer in (jvm.SIDDHI, jvm.FLINK)]
    return Results(tables(rates), software=[*peers, jvm.version()])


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
