"""A rule's work is bounded: dead ends are cut, and what remains meets a budget.

Work is counted, so a small `push_work` shows that something is not enumerated.
"""

import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

import eca
from eca import (
    CHRONICLE,
    CONTINUOUS,
    CUMULATIVE,
    RECENT,
    And,
    Before,
    Count,
    Each,
    First,
    Last,
    Not,
    Rules,
    Scan,
    Seq,
    Sum,
)
from eca.testing import Sandbox
from eca_detectors.errors import PushLimitError, WorkLimitError
from eca_detectors.limits import Limits
from eca_detectors.output import Output
from tests.engine.dead_ends import DEAD_ENDS, blocks
from tests.engine.support import A, B, C, D, Driver, E, random_events

POOLS = {}  # A pool has to outlive its buffers.
NEVER = A["x"] > B["x"] + 100


def rules_of(**patterns):
    rules = Rules()
    for name, pattern in patterns.items():
        rules.add(pattern, name=name)
    return rules


@pytest.mark.parametrize("strategy", ["sequential", "pps", "ups"])
@pytest.mark.parametrize("case", DEAD_ENDS)
def test_dead_ends_are_not_enumerated(case, strategy):
    """Enumerating them would take 1.6 billion steps."""
    pattern, types, most_work = DEAD_ENDS[case]
    driver = Driver(pattern, strategy=strategy, threads=2, limits=Limits(push_work=most_work))
    output = driver.push(blocks(types, 200))
    assert (len(output), output.failures) == (0, {})


@pytest.mark.parametrize("slack", [0, 5000])
def test_the_few_matches_among_dead_ends_are_found(slack):
    driver = Driver(Seq(A, B, C, D, E), slack, limits=Limits(push_work=1_000_000))
    late = [(type_, 600 + at, {}) for at, type_ in enumerate("ABCD", 1)]
    ends = [("E", 700 + at, {}) for at in range(200)]
    pushes = [blocks("BCD", 200), *([late[1:] + ends, late[:1]] if slack else [late + ends])]
    output = Output.concat([driver.push(events) for events in pushes])
    assert (len(output), output.failures) == (200, {})


COSTLY = {
    "seq": Seq(A, B, C, D).where(A["x"] + B["x"] + C["x"] < 0),
    "nested": Seq(A, Seq(B, C)).where(NEVER),
    "not": Seq(B, Not(A), C).where(NEVER),
    "leading not": Seq(Not(A), B, within=900).where(NEVER),
    "trailing not": Seq(B, Not(A), within=200).where(NEVER),
    "first": Seq(First(A), B).where(NEVER),
    "and": And(A, B).where(NEVER),
    "distinct": Seq(B, C, D).having(Count(A["x"], distinct=True, within=40, upto=B) < 0),
    **{
        str(context): Before(A, B, context=context).where(NEVER)
        for context in (eca.ALL, RECENT, CHRONICLE, CONTINUOUS, CUMULATIVE)
    },
}


def failure(pattern, events, max_work, batch=1000, restores=False, **options):
    limits = Limits(max_work=max_work)
    driver = Driver(pattern, limits=limits, **options)
    for first in range(0, len(events), batch):
        driver.push(events.slice(first, batch))
        if restores and not driver.engine.failures:
            driver.engine = driver.engine.restore(
                driver.plan, driver.engine.snapshot(), limits=limits
            )
    return driver.engine.failures.get("pattern")


@pytest.mark.parametrize("case", COSTLY)
def test_the_budget_is_passed_at_one_point_however_the_rule_runs(case):
    pattern, events = COSTLY[case].by("s"), random_events(300, 2)
    low, high = 1, 100_000
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if failure(pattern, events, middle) else (low, middle)
    error = failure(pattern, events, low)
    assert low > 10
    assert isinstance(error, WorkLimitError)
    assert str(error).startswith("rule 'pattern' has stopped: ")
    assert ", of the key '" in str(error)
    assert str(error).endswith("or raise `max_work`")

    ways = [{"strategy": strategy, "threads": 2} for strategy in ("pps", "ups")]
    for options in *ways, {"batch": 3}, {"batch": 70, "restores": True}:
        assert isinstance(failure(pattern, events, low, **options), WorkLimitError), options
        assert failure(pattern, events, high, **options) is None, options


def test_a_distinct_window_that_jumps_back_and_forth_meets_the_budget():
    jumping = Seq(B, C, D).having(Count(A["x"], distinct=True, within=100, upto=B) < 0)
    types = [*"A" * 100, "B", *"A" * 100, "B", *"C" * 100, "D"]
    events = pa.table({"type": types, "time": range(len(types)), "x": range(len(types))})
    assert failure(Seq(B, C, D), events, 1000) is None
    assert "the event with seq 303 takes" in str(failure(jumping, events, 1000))


def test_only_the_costly_rule_stops_under_the_default_budget():
    costly = Seq(A, B, C, D, E).where(A["f"] + B["f"] + C["f"] + D["f"] < 0).by("k")
    events = blocks("ABCDE", 200).append_column("f", [np.ones(1000)])
    with pytest.raises(eca.LimitError, match=r"'costly'.* seq 801, of the key 7, .*max_work") as e:
        eca.detect(rules_of(costly=costly, modest=Seq(Last(A), E).by("k")), events)
    assert [match.rule for match in e.value.matches] == ["modest"] * 200


def test_max_work_is_a_keyword_wherever_rules_run():
    pattern, events = Before(A, B).where(NEVER), blocks("AB", 20)
    state = eca.Detector(pattern).snapshot()

    def in_sandbox(**options):
        sandbox = Sandbox(rules_of(costly=pattern), **options)
        for row in events.to_pylist():
            sandbox.emit(row["type"], {"x": row["x"]})

    for run in (
        lambda **options: eca.detect(pattern, events, **options),
        lambda **options: eca.Detector(pattern, **options).push(events),
        lambda **options: eca.Detector.restore(pattern, state, **options).push(events),
        in_sandbox,
    ):
        run(max_work=30)
        with pytest.raises(eca.LimitError, match="more than 10 candidates"):
            run(max_work=10)
        with pytest.raises(eca.EcaError, match="max_work must be a whole number"):
            run(max_work=0)


@pytest.mark.parametrize("limits", [Limits(push_work=5000), Limits(push_matches=5000)])
def test_a_slice_is_renewed_for_each_push_and_stops_only_the_rule_that_passes_it(limits):
    rules = rules_of(greedy=Seq(A, B, C, within=30), modest=Seq(A, Not(B), within=2))
    driver, events = Driver(rules, limits=limits), random_events(4000, 1)
    for first in range(0, 2000, 100):
        assert not driver.push(events.slice(first, 100)).failures
    output = driver.push(events.slice(2000))
    assert {rule: type(error) for rule, error in output.failures.items()} == {
        "greedy": PushLimitError
    }
    assert list(output.counts()) == ["modest"]


@pytest.mark.parametrize(
    "pattern",
    [
        *COSTLY.values(),
        Scan(A, B, within=900).where(NEVER),
        Scan(A, Each(B), within=300, consume=[B]).where(NEVER),
        Seq(Before(A, B, context=CUMULATIVE), C).having(Sum(A["x"]) < 0),
    ],
    ids=str,
)
def test_every_operator_that_searches_counts_against_a_slice(pattern):
    output = Driver(pattern, limits=Limits(push_work=3000)).push(random_events(600, 1))
    assert isinstance(output.failures["pattern"], PushLimitError)


def test_matches_that_all_hold_one_large_tuple_are_refused_before_they_are_made():
    gathered = Seq(Before(A, B, context=CUMULATIVE), C)
    for pattern in gathered, gathered.having(Sum(A["x"]) < 0):
        output = Driver(pattern, limits=Limits(max_matches=10_000)).push(blocks("ABC", 200))
        assert "tuples of its matches" in str(output.failures["pattern"])


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_combinatorial_sequence_is_refused_in_little_memory(shuffled):
    """The 20 million matches that it may give would take over a gigabyte."""
    events = random_events(20_000, 1, types="ABCDE") if shuffled else blocks("ABCDE", 4000)
    driver, default = Driver(Seq(A, B, C, D, E), threads=1), pa.default_memory_pool()
    driver.push(blocks("BCDE", 50).set_column(1, "time", [np.arange(-200, 0)]))  # compiles
    pa.set_memory_pool(pool := POOLS.setdefault(shuffled, pa.proxy_memory_pool(default)))
    tracemalloc.start()
    try:
        output = driver.push(events)
        peak = tracemalloc.get_traced_memory()[1] + pool.max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(default)
    assert "max_matches" in str(output.failures["pattern"])
    assert 1 << 20 < peak < 300 << 20
