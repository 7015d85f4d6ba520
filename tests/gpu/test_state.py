"""State stays on the device, stays small, and comes back whole."""

import math
import random
from decimal import Decimal

import numpy as np
import pytest

import eca
from benchmarks.gpu import CHECKED, check
from eca import CHRONICLE, CUMULATIVE, Before, Count, First, Last, Min, Not, Seq, Sum
from eca.compiler import compile_plan
from eca_detectors.engine import Engine
from eca_detectors.explain import describe
from eca_detectors.gpu.device import DeviceError, open_device
from eca_detectors.gpu.segments import SegmentStore
from eca_detectors.limits import Limits
from eca_detectors.output import Output
from eca_detectors.plan import Kind, Pick
from eca_detectors.state.buckets import BucketStore, Retention
from eca_detectors.values.layout import ComputedSlot, Layout
from eca_detectors.values.order import sort_rows
from tests.engine.dead_ends import DEAD_ENDS, blocks
from tests.engine.support import A, B, C, Driver, random_events

RULE = (
    Seq(A, Not(C), B, within=300)
    .where(A["x"] < B["x"], C["x"] == B["x"])
    .by("s")
    .select(total=Sum(A["x"], within=500))
)


def batches(events, size):
    return [events.slice(begin, size) for begin in range(0, len(events), size)]


def table(outputs):
    return Output.concat(outputs).to_arrow()


def on_cpu(pattern, pushed):
    driver = Driver(pattern, strategy="sequential")
    matches = table([driver.push(batch) for batch in pushed])
    assert len(matches)
    return matches


@pytest.mark.parametrize("stragglers", [False, True])
@pytest.mark.parametrize("rule", CHECKED)
def test_long_histories_give_the_cpus_matches_in_its_order(gpu, caplog, rule, stragglers):
    assert check(CHECKED[rule], 3000, stragglers=stragglers) > 5
    assert not caplog.records


@pytest.mark.parametrize("keep", [None, Pick.FIRST, Pick.LAST])
def test_segments_hold_what_runs_do(gpu, keep):
    rng, layout = np.random.default_rng(1), Layout([ComputedSlot("x", Kind.TIME)], (Kind.INT,))
    options = layout, Retention(40, keep), np.array([3])
    buckets, segments = BucketStore(*options), SegmentStore(open_device(), *options)
    for now in range(0, 600, 5):
        rows = rng.integers(0, (15, 2, 4, 3), (rng.integers(0, 30), 4)) + np.array([now, 0, 0, 0])
        for store in buckets, segments:
            store.add(sort_rows(rows))
            store.expire(now)
        if rng.random() < 0.1:
            segments.sweep()
            assert len(segments) == len(buckets.rows())
        assert sorted(segments.rows().tolist()) == sorted(buckets.rows().tolist())


@pytest.mark.parametrize("slack", [0, 20])
def test_a_small_batch_costs_little_however_large_the_state(gpu, slack):
    driver = Driver(Before(A, B).where(A["x"] == B["x"] + 200).by("k"), slack, strategy="gpu")
    driver.push(random_events(20_000, 100, types="A"))
    driver.advance(20_020)
    # As one segment, so that no large merge is still to come.
    driver.engine = Engine.restore(driver.plan, driver.engine.snapshot(), "gpu")
    driver.push([("A", 20_025, {"k": 1})])
    rng, pushes = random.Random(1), 300
    gpu.words.clear()
    gpu.threads.clear()
    for now in range(20_030, 20_030 + pushes):
        driver.push([("A", now - rng.randint(0, slack), {"k": 1, "x": 1}), ("B", now, {"k": 1})])

    assert driver.state > 20_000
    assert gpu.words.total() < 150 * pushes
    assert gpu.threads["merge_segments"] < (math.log2(pushes) + 2 * slack) * pushes


@pytest.mark.parametrize("pattern", [RULE, Before(Last(A), B).by("k"), Before(First(A), B).by("k")])
def test_what_no_window_reaches_is_freed(gpu, pattern):
    driver, used = Driver(pattern, strategy="gpu"), []
    for batch in batches(random_events(40_000, 20), 500):
        driver.push(batch)
        used.append(gpu.used)

    assert driver.state < 2000
    assert max(used[40:]) < 1.5 * max(used[:20])
    driver.engine.close()
    assert gpu.used < 1000


def test_time_alone_frees_the_device(gpu):
    driver = Driver(RULE, strategy="gpu")
    driver.push(random_events(1000, 20))
    assert driver.state
    while (due := driver.engine.next_due()) is not None:
        driver.engine.advance(due)

    assert driver.state == 0


def test_snapshots_and_live_events_do_not_depend_on_the_strategy(gpu):
    pushed = batches(random_events(2000, 7), 200)
    driver, twin, outputs = Driver(RULE, strategy="gpu"), Driver(RULE, strategy="sequential"), []
    for batch, strategy in zip(pushed, ["gpu", "pps"] * 5, strict=True):
        outputs.append(driver.push(batch))
        twin.push(batch)
        assert driver.engine.live_seqs().tolist() == twin.engine.live_seqs().tolist()
        driver.engine = Engine.restore(driver.plan, driver.engine.snapshot(), strategy)

    assert table(outputs) == on_cpu(RULE, pushed)


def test_texts_that_only_the_device_refers_to_outlive_a_collection(gpu, monkeypatch):
    pushed = batches(random_events(3000, 400), 100)
    expected = on_cpu(RULE, pushed)
    monkeypatch.setattr("eca_detectors.values.pool.Pool.is_worth_collecting", lambda *_: True)
    driver = Driver(RULE, strategy="gpu")

    assert table([driver.push(batch) for batch in pushed]) == expected
    assert driver.engine.operators_on_gpu == 2


def test_a_node_goes_back_when_memory_runs_short_and_returns_later(gpu, caplog):
    pushed = batches(random_events(4000, 7), 50)
    driver, outputs, placed = Driver(RULE, strategy="gpu"), [], []
    for number, batch in enumerate(pushed):
        gpu.refuses = lambda size, is_short=10 <= number < 20: is_short
        outputs.append(driver.push(batch))
        placed.append(driver.engine.operators_on_gpu)
        assert placed[-1] or not gpu.used

    assert (placed[9], placed[19], placed[-1]) == (2, 0, 2)
    assert table(outputs) == on_cpu(RULE, pushed)
    assert "rule 'pattern' falls back to the CPU: the GPU failed: Out of memory" in caplog.text


def test_any_allocation_of_a_section_may_be_the_one_that_fails(gpu):
    pushed = batches(random_events(300, 2), 150)
    expected = on_cpu(RULE, pushed)
    for allowed in range(1000):
        gpu.refuses = lambda size: False
        driver, answers = Driver(RULE, strategy="gpu"), iter([False] * allowed + [True])
        first = driver.push(pushed[0])
        gpu.refuses = lambda size, answers=answers: next(answers, False)
        assert table([first, driver.push(pushed[1])]) == expected
        if driver.engine.operators_on_gpu == 2:
            break

    assert 20 < allowed < 999


def test_threads_carry_sections_while_nodes_move(gpu, monkeypatch):
    events, rng = random_events(20_000, 50), random.Random(1)
    expected = on_cpu(RULE, [events])
    monkeypatch.setattr(
        "eca_detectors.gpu.placement.AlwaysOnDevice.wants_device", lambda *_: rng.random() < 0.5
    )

    assert Driver(RULE, strategy="gpu", threads=4).push(events).to_arrow() == expected
    assert gpu.launches["fill_results"]


def test_a_lost_device_is_an_error_and_not_a_loss_of_matches(gpu):
    driver, (first, second) = Driver(RULE, strategy="gpu"), batches(random_events(400, 3), 200)
    driver.push(first)
    gpu.is_lost = True

    with pytest.raises(DeviceError, match="the GPU failed: cudaErrorLaunchFailure"):
        driver.push(second)
    with pytest.raises(eca.EcaError, match="restore a snapshot"):
        driver.advance(1000)


@pytest.mark.parametrize(
    ("limits", "message"),
    [(Limits(max_state=100), "100 waiting entries"), (Limits(max_matches=100), "100 results")],
)
def test_limits_hold_on_the_device(gpu, limits, message):
    driver = Driver(Before(A, B), strategy="gpu", limits=limits)

    assert message in str(driver.push(random_events(500, 1)).failures["pattern"])
    assert gpu.launches["count_candidates"]


@pytest.mark.parametrize("case", ["no first", "first too late", "blocked", "term to the fourth"])
def test_dead_ends_are_left_to_the_cpu(gpu, caplog, monkeypatch, case):
    monkeypatch.setattr("eca_detectors.gpu.probe._PARTIALS_PER_ARRIVAL", 16)
    monkeypatch.setattr("eca_detectors.gpu.probe._PARTIALS", 1000)
    pattern, types, most_work = DEAD_ENDS[case]
    driver = Driver(pattern, strategy="gpu", limits=Limits(push_work=most_work))
    output = driver.push(blocks(types, 200))

    assert (len(output), output.failures) == (0, {})
    assert "dead ends" in caplog.text


def test_the_work_budget_is_passed_where_it_is_on_the_cpu(gpu, sizes):
    pattern = Seq(A, B, C).where(A["x"] + B["x"] < C["x"] - 90).by("k")

    def run(strategy, max_work):
        driver = Driver(pattern, strategy=strategy, limits=Limits(max_work=max_work))
        output = driver.push(random_events(120, 2))
        return len(output), [str(error) for error in output.failures.values()]

    least = next(work for work in range(1, 1000) if not run("sequential", work)[1])
    for max_work in least // 2, least - 1, least, 100 * least:
        assert run("gpu", max_work) == run("sequential", max_work)
    assert gpu.launches["count_candidates"]


def test_an_overflow_sets_events_aside_as_on_the_cpu(gpu):
    priced = eca.EventType("priced", d=Decimal)
    one, other = priced.named("one"), priced.named("other")
    values = [Decimal(d) for d in (1, *[9 * 10**37] * 7, 2, -(9 * 10**37))]
    events = [eca.Event("priced", at, {"d": d}) for at, d in enumerate(values)]
    for pattern in (
        Before(one, other).where(one["d"] * other["d"] > 0),
        one.select(total=Sum(other["d"], within=10)),
    ):
        gpu.launches.clear()
        with pytest.warns(eca.OverflowWarning, match="more than 38 digits") as caught:
            on_gpu, on_cpu = (eca.detect(pattern, events, strategy=s) for s in ("gpu", "ups"))
        assert [(m.id, m.values) for m in on_gpu] == [(m.id, m.values) for m in on_cpu] != []
        assert caught[0].message.events == caught[1].message.events
        assert gpu.launches


def nested(depth):
    return A["x"] if not depth else (A["x"] + B["x"]) * nested(depth - 1)


@pytest.mark.parametrize(
    ("pattern", "is_on_gpu"),
    [
        (Before(A, B).where(A["s"] == B["s"], nested(3) > 0), True),
        (Before(A, B, context=eca.RECENT), True),
        (Before(A, B, context=CHRONICLE), False),
        (Before(A, B).where(A["s"] < B["s"]), False),
        (Before(A, B).where(nested(20) > 0), False),
        (Before(Before(A, B, context=CUMULATIVE), C), True),
        (eca.And(Before(A, B, context=CUMULATIVE), A.named("again")), False),
        (A.having(Count(B["s"], within=5) > 0), True),
        (A.having(Min(B["s"], within=5) > ""), False),
        (A.having(Count(B["x"], within=5, distinct=True) > 0), False),
    ],
)
def test_what_goes_to_the_device_is_what_explain_says(gpu, pattern, is_on_gpu):
    events = [("AABBC"[at % 5], at, {"x": at % 2, "s": str(at % 3)}) for at in range(60)]
    driver = Driver(pattern, strategy="gpu")

    assert driver.push(events).to_arrow() == on_cpu(pattern, [events])
    assert driver.engine.operators_on_gpu == is_on_gpu
    parts = describe(compile_plan(pattern), strategy="gpu")
    assert any(part.strategy == "gpu" for part in parts) == is_on_gpu


def test_folds_of_infinities_and_nans_have_the_cpus_bits(gpu):
    rng, odd = random.Random(1), [math.nan, math.inf, -math.inf, 1e300, -0.0, None]
    values = [rng.choice(odd) if rng.random() < 0.02 else rng.gauss(0, 1) for _ in range(600)]
    events = [("A", at, {"f": value}) for at, value in enumerate(values)]
    pattern = A.select(**{f.__name__: f(A["f"], within=40) for f in (Sum, Min, eca.Max)})
    found = Driver(pattern, strategy="gpu").push(events).to_arrow()

    assert repr(found["values"].to_pylist()) == repr(
        on_cpu(pattern, [events])["values"].to_pylist()
    )
    assert gpu.launches["fold_tiles"]
