"""When a Scan gives its matches, what it keeps meanwhile, and where it stops."""

import numpy as np
import pyarrow as pa
import pytest

import eca
from eca import AllOf, Each, Event, Events, EventType, Not, Once, Repeat, Scan
from eca.compiler import compile_plan
from eca_detectors.explain import describe
from eca_detectors.operators.scan.run import AT, START
from eca_detectors.operators.scan.sequential import RUNS
from tests.scan.engines import scanner_of, scanners_of, state_of

A, B, C = (EventType(name, k=int, x=int) for name in "ABC")
SAME_X = Scan(A, B, C, within=20, consume=True).where(C["x"] == A["x"])


def events(text, start=1):
    """Such as "A1 B C1": types, each with its x, a second apart."""
    return [
        Event(word[0], time, {"k": 0, "x": int(word[1:] or 0)})
        for time, word in enumerate(text.split(), start)
    ]


def seconds(matches):
    return [match.time.timestamp() for match in matches]


def burst(*parts):
    types = [type_ for type_, count in parts for _ in range(count)]
    return pa.table({"type": types, "time": np.arange(len(types)), "x": np.arange(len(types))})


def test_a_quiet_key_releases_its_match_when_the_earlier_window_ends():
    detector = eca.Detector(SAME_X)
    assert not detector.push(events("A1 A2 B C2"))
    assert state_of(detector)[1] == 21_000_001
    assert not detector.advance(21)
    assert seconds(detector.advance(21.000001)) == [4]
    assert state_of(detector) == (0, None)


OUT_OF_TURN = "A1 A2 A3 B B C3 C1"
"""The first window matches at 7; the third at 6, but only once the second has ended."""


def test_a_rule_gets_a_match_as_soon_as_the_earlier_windows_have_ended():
    detector = eca.Detector(SAME_X)
    assert seconds(detector.push(events(OUT_OF_TURN))) == [7]
    assert seconds(detector.advance(23)) == [6]


def test_another_operator_gets_them_in_position_order():
    pattern = Once(SAME_X, cooldown=60)
    detector = eca.Detector(pattern)
    assert not detector.push(events(OUT_OF_TURN))
    detector = eca.Detector.restore(pattern, detector.snapshot())
    assert seconds(detector.advance(23)) == [6]


def test_a_held_key_does_not_delay_another():
    detector = eca.Detector(Once(SAME_X.by("k"), cooldown=60))
    other = [Event(e.type, e.time, {"k": 1, "x": 0}) for e in events("A B C", 8)]
    assert [match.key for match in detector.push(events(OUT_OF_TURN) + other)] == [(1,)]


@pytest.mark.parametrize("consume", [False, True])
def test_no_state_outlives_its_window(consume):
    detector = eca.Detector(Scan(A, B, within=10, consume=consume).by("k"))
    detector.push([Event("A", key / 10_000, {"k": key}) for key in range(10_000)])
    assert state_of(detector)[0] == 10_000
    assert not detector.advance(11)
    assert state_of(detector) == (0, None)


def test_events_outside_any_window_are_not_kept():
    detector = eca.Detector(Scan(A, B, within=Events(3)).by("k"))
    detector.push(events("B B A B B B"))
    assert state_of(detector) == (0, None)


def test_a_sliding_window_remembers_its_place_between_windows():
    pattern = Scan(A, within=Events(1), every=Events(3))
    detector, found = eca.Detector(pattern), []
    for event in events("A A A A A A A"):
        found += detector.push([event])
        detector = eca.Detector.restore(pattern, detector.snapshot())
    assert seconds(found) == [1, 4, 7]


@pytest.mark.parametrize("consume", [False, True])
@pytest.mark.parametrize("steps", [(Repeat(A, 5), B), (Repeat(A, 200_000),), (Repeat(A), C, B)])
def test_windows_that_cannot_complete_are_never_run(steps, consume):
    detector = eca.Detector(Scan(*steps, within="10d", consume=consume), threads=1)
    assert not detector.push(burst(("B", 1), ("A", 100_000), ("C", 1)))
    assert not detector.close()
    assert scanner_of(detector)._counters[RUNS] == 0


@pytest.mark.parametrize("contiguous", [False, True])
def test_many_long_runs_that_break_off(contiguous):
    pattern = Scan(Repeat(A), Not(C), B, within="10d", contiguous=contiguous)
    assert not eca.detect(pattern, burst(("A", 30_000), ("C", 1), ("B", 1)))


@pytest.mark.parametrize(("contiguous", "taken"), [(False, 20_000), (True, 11_000)])
def test_a_run_that_jumped_over_its_events_lists_them_all(contiguous, taken):
    steps = Repeat(A.where(A["x"] != 9000)), B
    pattern = Scan(*steps, within="10d", consume=True, contiguous=contiguous).select(n=eca.Count(A))
    (match,) = eca.detect(pattern, burst(("A", 20_001), ("B", 1)))
    assert match["n"] == taken


def test_a_waiting_run_goes_on_where_it_stopped():
    detector = eca.Detector(Scan(A, B, within="1d", consume=True).where(B["x"] < A["x"]))
    for pushed in range(1, 4):
        detector.push(events("A B B B", 10 * pushed))
        run = scanner_of(detector)._runs[0]
        assert run[AT] - run[START] == 4 * pushed


def test_each_gives_the_repeat_as_it_stood():
    found = eca.detect(Scan(Repeat(A), Each(B), within=9, consume=[B]), events("A B A A B"))
    assert [[event.seq for event in match["A"]] for match in found] == [[1], [1, 3, 4]]


def test_more_leaves_than_a_word_has_bits():
    leaves = [A.where(x=x).named(f"x{x}") for x in range(150)]
    pattern = Scan(B, AllOf(*leaves), within=Events(400), consume=True)
    history = events("B " + " ".join(f"A{x}" for x in reversed(range(200))))
    detector = eca.Detector(pattern)
    detector.push(history[:100])
    (match,) = eca.Detector.restore(pattern, detector.snapshot()).push(history[100:])
    assert [match[f"x{x}"]["x"] for x in range(150)] == list(range(150))


@pytest.mark.parametrize("around", [lambda scan: scan, lambda scan: Once(scan, cooldown=500)])
def test_keys_are_spread_over_threads_and_still_make_one_snapshot(around):
    count, rng = 300_000, np.random.default_rng(1)
    types = pa.DictionaryArray.from_arrays(rng.integers(0, 3, count), ["A", "B", "C"])
    columns = {"k": rng.integers(0, 50, count), "x": rng.integers(0, 4, count)}
    table = pa.table({"type": types, "time": np.arange(count), **columns})
    scan = Scan(Repeat(A, 2), B, C, within=900, consume=True).where(C["x"] == B["x"])
    pattern = around(scan.by("k"))
    detector = eca.Detector(pattern, threads=3)
    parts = [detector.push(table[:-1000])]
    assert len(scanners_of(detector)) == 3
    detector = eca.Detector.restore(pattern, detector.snapshot())
    parts += [detector.push(table[-1000:]), detector.close()]
    found = [id_ for part in parts for id_ in part.to_arrow()["id"].to_pylist()]
    expected = eca.detect(pattern, table, strategy="sequential").to_arrow()["id"].to_pylist()
    assert len(found) > 1000
    assert sorted(found) == sorted(expected)


@pytest.mark.parametrize(
    ("first", "history", "limit", "cause"),
    [
        (A, [("A", 2000)], {"max_state": 1000}, "waiting entries"),
        (A, [("A", 2000), ("B", 1)], {"max_matches": 1000}, "results at once"),
        (Repeat(A), [("A", 900), ("B", 1)], {"max_matches": 1000}, "tuples of its matches"),
    ],
)
def test_limits(first, history, limit, cause):
    with pytest.raises(eca.LimitError, match=cause):
        eca.detect(Scan(first, B, within="1d"), burst(*history), **limit)


def test_explain_describes_a_scan_and_its_leaves():
    pattern = Scan(A.where(x=1), Not(C), B, within="10m", consume=True)
    *leaves, scan = describe(compile_plan(pattern), strategy="speculative")
    assert [leaf.node.name for leaf in leaves] == ["A", "B", "C"]
    assert (scan.inputs, scan.strategy, scan.state) == ((0, 1, 2), "speculative", "the last 10m")
