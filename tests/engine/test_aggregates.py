"""Long windows against the obvious computation, and values that spoil running totals."""

import math

import numpy as np
import pyarrow as pa
import pytest

from eca import Avg, Count, Detector, Event, Max, Min, Seq, Sum, detect
from eca import Last as Newest
from tests.engine.support import A, B, C, random_events

FUNCTIONS = {"count": (Count, len), "sum": (Sum, sum), "min": (Min, min), "max": (Max, max)}


@pytest.mark.parametrize("upto", [False, True])
@pytest.mark.parametrize("distinct", [False, True])
def test_long_windows(distinct, upto):
    events, window = random_events(12_000, keys=2, types="ABC"), 300
    options = {"within": window, "distinct": distinct, "upto": B if upto else None}
    # The B that is chosen jumps back and forth, and with it the window.
    pattern = Seq(Newest(B, within=900), C).by("k").where(B["x"] == C["x"])
    pattern = pattern.select(**{name: f(A["x"], **options) for name, (f, _) in FUNCTIONS.items()})
    is_a, keys, values = (
        np.array(events["type"]) == "A",
        np.array(events["k"]),
        np.array(events["x"]),
    )
    matches = detect(pattern, events)
    assert len(matches) > 1000
    for match in matches:
        end = match["B" if upto else "C"].seq
        rows = slice(max(end - 1 - window, 0), end)
        seen = values[rows][is_a[rows] & (keys[rows] == match.key[0])].tolist()
        if seen := set(seen) if distinct else seen:
            assert match.values == {name: f(seen) for name, (_, f) in FUNCTIONS.items()}


@pytest.mark.parametrize("distinct", [False, True])
@pytest.mark.parametrize("spoiler", [1e300, math.inf, math.nan])
def test_a_float_that_has_left_the_window_leaves_no_trace(spoiler, distinct):
    values = [0.25, spoiler, 0.5, 0.125, 1.0, 2.0]
    events = [Event("A", time, {"f": value}) for time, value in enumerate(values)]
    matches = detect(A.select(total=Sum(A["f"], within=2, distinct=distinct)), events)
    assert [match["total"] for match in matches[-2:]] == [1.625, 3.125]


def test_sums_of_ints_are_exact_beyond_64_bits():
    events = [Event("A", time, {"x": 2**63 - 1}) for time in range(4)]
    pattern = A.having(Sum(A["x"], within=9) > 3 * (2**63 - 1)).select(mean=Avg(A["x"], within=9))
    assert [(match["A"].seq, match["mean"]) for match in detect(pattern, events)] == [(4, 2.0**63)]


@pytest.mark.parametrize("field", ["x", "f"])
def test_windows_that_grow_long_and_short_again(field):
    """A window is folded row by row or from stored folds, and the rows are widened in between."""
    gaps = np.repeat([20, 4, 1, 30, 2], 400)
    times, values = np.cumsum(gaps), np.random.default_rng(0).integers(-99, 99, len(gaps))
    events = pa.table({"type": ["A"] * len(gaps), "time": times, "x": values, "f": values / 4})
    detector = Detector(A.select(s=Sum(A[field], within=100), m=Min(A[field], within=100)))
    found = [
        m.values for at in range(0, len(gaps), 70) for m in detector.push(events[at : at + 70])
    ]
    windows = (events[field].to_numpy()[(times >= time - 100) & (times <= time)] for time in times)
    assert found == [{"s": window.sum(), "m": window.min()} for window in windows]
