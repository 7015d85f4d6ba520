"""How the engine's speed holds up when keys, windows, rules and streams change shape."""

import gc
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa

import eca
from benchmarks import new_keys
from benchmarks.families import Family
from benchmarks.harness import (
    Ratio,
    Results,
    check,
    markdown_table,
    medians,
    rate,
    ratio_table,
    timed,
)
from benchmarks.peers import fused
from benchmarks.pushes import SinglePushes
from benchmarks.suites import ROOT, Settings, fused_answer
from benchmarks.workloads import (
    CHRONICLE_PAIRS,
    R5,
    Answer,
    Workload,
    event_types,
    sum_of_values,
)

Measurements = tuple[list[tuple[str, str]], list[Ratio]]
"""Cases with what was measured, and the ratios between them."""

AGGREGATE_WINDOWS = (10, 1_000, 100_000)
PUSHES = 500


def run(settings: Settings) -> Results:
    parts = [
        keys_and_windows(settings, R5),
        keys_and_windows(settings, CHRONICLE_PAIRS),
        aggregate_windows(settings),
        many_rules(settings),
        single_pushes(settings),
        long_stream(settings),
    ]
    cases = markdown_table(["Case", "Measured"], [row for rows, _ in parts for row in rows])
    return Results([cases, ratio_table(ratio for _, ratios in parts for ratio in ratios)])


def _detect(
    workload: Workload, pattern: Any, table: pa.Table, answer: Answer
) -> Callable[[], float]:
    run = partial(eca.detect, pattern, table, threads=1)
    check(workload.name, workload.answer_of(run()), answer)
    return timed(run)


def _with_keys(workload: Workload, kind: type) -> tuple[Any, pa.Table]:
    """The same events, with each key written as text or as a random UUID."""
    if kind is UUID:
        random = np.random.default_rng(2)
        keys = pa.array([random.bytes(16) for _ in range(workload.keys + 1)], pa.uuid())
    else:
        keys = pa.array([f"customer-{key:07}" for key in range(workload.keys + 1)])
    table = workload.table.drop_columns("k").append_column("k", keys.take(workload.columns["k"]))
    return workload.rule(workload.window, kind), table


def keys_and_windows(settings: Settings, full: Workload) -> Measurements:
    base = settings.sized(full)
    hot, long = replace(base, keys=1), replace(base, window=100 * base.window)
    cases = {
        "integer keys": (base, base.pattern, base.table),
        "text keys": (base, *_with_keys(base, str)),
        "UUID keys": (base, *_with_keys(base, UUID)),
        "one hot key": (hot, hot.pattern, hot.table),
        "window 100 times as long": (long, long.pattern, base.table),
    }
    answers = {name: fused_answer(case[0]) for name, case in cases.items()}
    measures = {name: _detect(*case, answers[name]) for name, case in cases.items()}
    seconds = medians(measures, settings.rounds)
    rows = [
        (
            f"{base.name}, {name}",
            f"{rate(base.events, each)} events/s, {answers[name][0]:,} matches",
        )
        for name, each in seconds.items()
    ]
    # The cases differ in their output, so each match counts as one more event.
    speeds = {name: (base.events + answers[name][0]) / each for name, each in seconds.items()}
    usual = speeds.pop("integer keys")
    return rows, [
        Ratio(f"{base.name}, {name}: speed", each / usual) for name, each in speeds.items()
    ]


def _rolling(window: int) -> Any:
    [a] = event_types("A")
    return a.by("k").select(s=eca.Sum(a["x"], within=window), m=eca.Max(a["x"], within=window))


def aggregate_windows(settings: Settings) -> Measurements:
    events = settings.count(1_000_000)
    measures = {}
    for window in AGGREGATE_WINDOWS:
        name = f"`Sum` and `Max`, one key, window of {window:,}"
        workload = Workload(name, _rolling, sum_of_values, 1, 1, window, events=events)
        rolling = pd.Series(workload.columns["x"]).rolling(window + 1, min_periods=1)
        answer = events, int((rolling.sum() + rolling.max()).astype(np.int64).sum())
        measures[name] = _detect(workload, workload.pattern, workload.table, answer)
    seconds = medians(measures, settings.rounds)
    shortest, *_, longest = seconds.values()
    rows = [(name, f"{each / events * 1e9:.0f} ns an event") for name, each in seconds.items()]
    return rows, [Ratio("Aggregates, longest window against shortest: speed", shortest / longest)]


def _push_all(family: Family) -> Callable[[], float]:
    rules, table = family.workload.pattern, family.workload.table
    expected = family.r5_answer(family.events)

    def seconds() -> float:
        detector = eca.Detector(rules, threads=1)
        gc.collect()  # Otherwise the garbage from compiling is collected during the push.
        began = time.perf_counter()
        matches = detector.push(table)
        elapsed = time.perf_counter() - began
        answer = len(matches), sum_of_values(matches.to_arrow())
        check(f"{family.rules} rules", answer, expected)
        return elapsed

    return seconds


def many_rules(settings: Settings) -> Measurements:
    """A group has a hundredth of the events and of the keys, so state and output stay alike."""
    events = settings.count(500_000)
    families = {
        "10 rules": Family(events, rules=10),
        "1,000 rules": Family(events, rules=1_000, groups=100, keys=R5.keys // 100),
    }
    seconds = medians({name: _push_all(each) for name, each in families.items()}, settings.rounds)
    few, many = seconds.values()
    rows = [(name, f"{rate(events, each)} events/s") for name, each in seconds.items()]
    return rows, [Ratio("1,000 rules against 10: speed", few / many)]


def single_pushes(settings: Settings) -> Measurements:
    """A key gets two events in a window in all three cases, so matches are equally frequent."""
    count = settings.count(PUSHES)
    spare = count * (settings.rounds + 1)
    families = {
        "10 rules and little state": Family(200 + spare, rules=10, window=100, keys=50),
        "1,000 rules": Family(20_000 + spare, rules=1_000, groups=100, window=10_000, keys=50),
        # Each rule holds a third of the window's events for its sum.
        "1M entries of state": Family(300_000 + spare, rules=10, window=300_000, keys=150_000),
    }
    measures = {}
    for name, family in families.items():
        pushes = SinglePushes(family, spare)
        pushes.seconds(count)
        measures[f"One-event push, {name}"] = lambda of=pushes: statistics.mean(of.seconds(count))
    seconds = medians(measures, settings.rounds)
    (_, little), *others = seconds.items()
    rows = [(name, f"{each * 1e6:,.0f} µs") for name, each in seconds.items()]
    return rows, [Ratio(f"{name}: time", each / little) for name, each in others]


def _stream(events: int, peaks: list[float]) -> Callable[[], float]:
    parts = list(new_keys.batches(events))
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    expected = fused.answer("r5", columns, R5.window, int(columns["k"].max()) + 1)

    def seconds() -> float:
        command = [sys.executable, "-m", new_keys.__name__, str(events)]
        result = json.loads(subprocess.check_output(command, cwd=ROOT))
        check(f"{events} events on new keys", (result["count"], result["checksum"]), expected)
        peaks.append(result["peak"])
        return result["seconds"]

    return seconds


def long_stream(settings: Settings) -> Measurements:
    sizes = {f"{size / 1e6:g}M": size for size in map(settings.count, (2_000_000, 20_000_000))}
    peaks: dict[str, list[float]] = {name: [] for name in sizes}
    measures = {name: _stream(size, peaks[name]) for name, size in sizes.items()}
    seconds = medians(measures, settings.rounds)
    peak = {name: statistics.median(each) for name, each in peaks.items()}
    rows = [
        (
            f"{name} events on new keys",
            f"{seconds[name]:.2f} s, {peak[name] / 1e6:.0f} MB at the peak",
        )
        for name in sizes
    ]
    short, long = sizes
    return rows, [
        Ratio(f"{long} events against {short}: memory", peak[long] / peak[short]),
        Ratio(f"{long} events against {short}: time", seconds[long] / seconds[short]),
    ]
