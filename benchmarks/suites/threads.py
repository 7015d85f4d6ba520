"""The gain from a second thread, against the fastest strategy on one."""

import string
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from benchmarks.harness import Contender, Results, markdown_table, medians, race, rate, timed, times
from benchmarks.suites import Settings, engine, fused_answer
from benchmarks.workloads import (
    CHRONICLE_PAIRS,
    R5,
    A,
    Answer,
    B,
    Workload,
    event_types,
    sum_of_spans,
)
from eca import CHRONICLE, Before

STRATEGIES = ("sequential", "pps", "ups", "auto")
NEAR = 25
DEPTH = 8


def near_pairs(window: int) -> Any:
    """No index helps with the term, so each B is tried with every A in its window."""
    a, b = event_types("AB")
    return Before(a, b, within=window).where(abs(a["x"] - b["x"]) <= NEAR)


def near_pairs_answer(workload: Workload) -> Answer:
    types, values = workload.columns["type"], workload.columns["x"]
    is_a, is_b = types == A, types == B
    spans = np.arange(1, workload.window + 1)
    counts = np.array(
        [
            np.count_nonzero(is_a[:-n] & is_b[n:] & (np.abs(values[:-n] - values[n:]) <= NEAR))
            for n in spans
        ]
    )
    return int(counts.sum()), int(counts @ spans)


def chain(window: int) -> Any:
    pattern, *later = event_types(string.ascii_uppercase[:DEPTH])
    for step in later:
        pattern = Before(pattern, step, within=window)
    return pattern.context(CHRONICLE)


def chain_answer(workload: Workload) -> Answer:
    starts: list[deque[int]] = [deque() for _ in range(DEPTH)]
    spans = 0
    for now, kind in enumerate(workload.columns["type"].tolist()):
        if kind == A:
            starts[A].append(now)
            continue
        waiting = starts[kind - 1]
        while waiting and now - waiting[0] > workload.window:
            waiting.popleft()
        if waiting:
            starts[kind].append(waiting.popleft())
            spans += now - starts[kind][-1] if kind == DEPTH - 1 else 0
    return len(starts[-1]), spans


JOIN_HEAVY = Workload("join-heavy ALL", near_pairs, sum_of_spans, 2, 1, 250, events=200_000)
DEEP = Workload("deep CHRONICLE", chain, sum_of_spans, DEPTH, 1, 100_000)

# The workload, an independent way to its answer, and the strategy on two threads.
CASES = [
    (R5, fused_answer, "auto"),
    (CHRONICLE_PAIRS, fused_answer, "auto"),
    (JOIN_HEAVY, near_pairs_answer, "ups"),
    (DEEP, chain_answer, "pps"),
]


def run(settings: Settings) -> Results:
    gains, details = [], []
    for full, answer, strategy in CASES:
        workload = settings.sized(full)
        contenders = {name: engine(workload, 1, name) for name in STRATEGIES}
        contenders["two threads"] = engine(workload, 2, strategy)
        *alone, two = race(contenders, answer(workload), settings.rounds).values()
        *costs, separate = _cost_of_threads(contenders, strategy, settings.rounds)
        rates = [rate(workload.events, each) for each in (min(alone), two)]
        gains.append([f"{workload.name}, `{strategy}`", *rates, times(min(alone) / two), separate])
        details.append([workload.name, *(rate(workload.events, each) for each in alone), *costs])
    header = ["Events a second", "One thread", "Two threads", "Gain", "Gain of two separate runs"]
    more = [*(f"`{name}`, one" for name in STRATEGIES), "Cores busy on two", "CPU time, two to one"]
    return Results([markdown_table(header, gains)], [markdown_table(["", *more], details)])


def _cost_of_threads(contenders: dict[str, Contender], strategy: str, rounds: int) -> list[str]:
    """The cores kept busy, the CPU time against one thread, and the gain of two separate runs.

    A second thread's gain is about the first divided by the second, and at most the third.
    """
    one, two = contenders[strategy].run, contenders["two threads"].run

    def both() -> list[Any]:
        with ThreadPoolExecutor(1) as other:
            started = other.submit(one)
            return [one(), started.result()]

    def cores_busy() -> float:
        cpu, wall = time.process_time(), time.perf_counter()
        two()
        return (time.process_time() - cpu) / (time.perf_counter() - wall)

    clocks = {"one": timed(one, time.process_time), "two": timed(two, time.process_time)}
    measures = {**clocks, "busy": cores_busy, "alone": timed(one), "both": timed(both)}
    found = medians(measures, rounds)
    return [
        f"{found['busy']:.2f}",
        times(found["two"] / found["one"]),
        times(2 * found["alone"] / found["both"]),
    ]
