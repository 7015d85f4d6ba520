"""Checks a real GPU against the CPU path, and then times both: python benchmarks/gpu.py

It needs only NumPy, Numba, PyArrow and CuPy, and runs from a checkout that is not installed.
"""

import argparse
import hashlib
import json
import logging
import os
import sys
from decimal import Decimal
from functools import partial
from itertools import pairwise
from pathlib import Path

if __name__ == "__main__":
    ROOT = Path(__file__).resolve().parents[1]
    sys.path[:1] = map(str, [ROOT, *(package.parent for package in ROOT.glob("*/eca_*"))])

import numpy as np
import pyarrow as pa

import eca
from benchmarks.harness import Contender, markdown_table, race, rate
from benchmarks.workloads import r5
from eca import And, Avg, Before, Count, First, Last, Max, Min, Not, Seq, Sum
from eca.compiler import compile_plan
from eca_detectors.engine import Engine
from eca_detectors.gpu.device import DeviceError, open_device
from eca_detectors.output import Output
from eca_reading import from_table

EXAMPLES = Path(__file__).parents[1] / "tests" / "conformance" / "cases.json"
SECOND = 1_000_000
SLACK = 40
COMPARED = "sequential", "gpu"

A, B, C = (eca.EventType(name, k=int, x=int, y=int, f=float, d=Decimal) for name in "ABC")


def near(one, other, distance):
    """Terms that no index answers, so that every candidate in the window is tested."""
    dx, dy = one["x"] - other["x"], one["y"] - other["y"]
    return dx * dx + dy * dy < distance**2, one["f"] < other["f"] * 1.5


def totals(field):
    functions = {"sum": Sum, "avg": Avg, "min": Min, "max": Max}
    return {f"{name}_{field}": f(A[field], within=3000) for name, f in functions.items()}


CHECKED = {
    "each": Seq(A, B, C, within=150).where(*near(A, B, 20_000), *near(B, C, 9000)),
    "first and last": Seq(First(A), Last(B), C, within=3000).where(
        *near(A, C, 2000), *near(B, C, 5000)
    ),
    "negation": Seq(Not(C.named("c")), A, Not(C), B, within=300)
    .where(*near(A, B, 9000), *near(A, C, 9000), *near(C.named("c"), B, 2000))
    .by("k"),
    "deadline": Seq(A, Not(B), within=2000).where(*near(A, B, 3000)).by("k"),
    "equality": Before(A, B, within=5000).where(A["x"] == B["y"]),
    "shared events": And(Before(A, B, within=2), Before(B.named("b"), C, within=2), within=3),
    "decimals": Before(A, B, within=20).where(
        A["d"] * B["d"] > A["d"] / B["d"] + A["x"], A["d"] > B["f"]
    ),
    "whole history": Before(Last(A), B).by("x"),
    "aggregates": B.by("k").select(
        n=Count(A, per="1h"), **totals("x"), **totals("f"), **totals("d")
    ),
}


def timed_rules(window):
    """The last is light: it is there to show what the GPU costs where it cannot help."""
    return {
        "each": Before(A, B, within=window).where(*near(A, B, 100)),
        "last, last": Seq(Last(A), Last(B), C, within=window).where(
            *near(A, B, 150), *near(B, C, 150)
        ),
        "negation": Seq(Not(A), B, within=window).where(*near(A, B, 200)),
        "r5 (light)": r5(window),
    }


def random_events(count, keys):
    """Two events a second, so that times tie."""
    random = np.random.default_rng(1)
    x, y = random.integers(0, 50_000, (2, count))
    cents = pa.array(random.integers(-99_999, 99_999, count)).cast(pa.decimal128(19, 0))
    return pa.table(
        {
            "type": pa.array(list("ABC")).take(random.integers(0, 3, count)),
            "time": np.arange(count) // 2,
            "k": random.integers(0, keys, count),
            "x": pa.array(x, mask=random.random(count) < 0.01),
            "y": y,
            "f": random.normal(0, 100, count),
            "d": cents.view(pa.decimal128(19, 2)),
        }
    )


def run(plan, batches, strategy, slack=0):
    engine = Engine(plan, slack * SECOND, strategy)
    outputs = [engine.push(batch) for batch in batches]
    if strategy == "gpu" and not engine.operators_on_gpu:
        raise AssertionError("no operator is on the GPU")
    outputs.append(engine.close())
    if engine.failures:
        raise AssertionError(engine.failures)
    return Output.concat(outputs)


def check(pattern, count, *, stragglers):
    """Compare GPU and CPU on batches of very different sizes, and return the match count."""
    plan, random = compile_plan(pattern), np.random.default_rng(2)
    events, slack = from_table(random_events(count, keys=5), plan), SLACK * stragglers
    events = events.take(np.argsort(np.arange(count) + random.uniform(0, slack, count)))
    cuts = [0, *random.choice(count, 20, replace=False), *range(count - 9, count + 1)]
    batches = [events.slice(begin, end - begin) for begin, end in pairwise(sorted(cuts))]
    on_cpu, on_gpu = (run(plan, batches, s, slack).to_arrow() for s in COMPARED)
    if not len(on_cpu) or not on_gpu.equals(on_cpu):
        raise AssertionError(f"the GPU's {len(on_gpu)} matches are not the CPU's {len(on_cpu)}")
    return len(on_cpu)


def check_examples():
    types = {name: eca.EventType(name, k=int, x=int, y=int) for name in "ABCDFQST"}
    cases = json.loads(EXAMPLES.read_text())["cases"]
    for case in cases:
        pattern = eval(case["pattern"], vars(eca) | types)
        events = [eca.Event(*event) for event in case["events"]]
        on_cpu, on_gpu = (eca.detect(pattern, events, strategy=s).to_arrow() for s in COMPARED)
        if not on_gpu.equals(on_cpu):
            raise AssertionError(f"{case['name']}: the GPU's matches are not the CPU's")
    print(f"{len(cases)} worked examples: as on the CPU")


def check_all(count):
    check_examples()
    for name, pattern in CHECKED.items():
        found = sum(check(pattern, count, stragglers=each) for each in (False, True))
        print(f"{name}: {found:,} matches, as on the CPU", flush=True)


def digest(output):
    ids = output.to_arrow()["id"].to_pylist()
    return len(ids), hashlib.sha256("".join(ids).encode()).hexdigest()


def time_all(count, rounds):
    rows, raw = [], random_events(count, keys=50_000)
    for window in count // 100, count // 10:
        for name, pattern in timed_rules(window).items():
            plan = compile_plan(pattern)
            events = [from_table(raw, plan)]
            # "ups" is the CPU path on all cores. "auto" may move to the GPU while it runs.
            strategies = "ups", "gpu", "auto"
            contenders = {s: Contender(partial(run, plan, events, s), digest) for s in strategies}
            cpu, gpu, auto = race(contenders, rounds=rounds).values()
            rates = [rate(count, seconds) for seconds in (cpu, gpu, auto)]
            rows.append((name, f"{2 * window:,}", *rates, f"{cpu / gpu:.2f}x"))
    header = "Rule", "Events in a window", "CPU", "`gpu`", "`auto`", "`gpu` against CPU"
    print(f"\nEvents a second, over {count:,}.\n")
    print(markdown_table(header, rows))


class NoFallback(logging.Handler):
    """A node that has gone back to the CPU would pass every check, and prove nothing."""

    def emit(self, record):
        raise AssertionError(record.getMessage())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=300_000, help="of each timed run")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.events < 2000 or arguments.rounds < 1:
        parser.error("it needs at least 2000 events and one round")
    try:
        print(f"{open_device().name}, and {len(os.sched_getaffinity(0))} cores", flush=True)
    except DeviceError as error:
        sys.exit(f"There is no GPU to check: {error}")
    logging.getLogger("eca_detectors.gpu").addHandler(NoFallback(logging.WARNING))
    check_all(min(arguments.events, 50_000))
    time_all(arguments.events, arguments.rounds)


if __name__ == "__main__":
    main()
