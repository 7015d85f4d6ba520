"""However events are cut into batches, which decides how they are stored, the matches are one."""

import pyarrow as pa
import pytest

from eca import (
    CHRONICLE,
    CONTINUOUS,
    CUMULATIVE,
    RECENT,
    And,
    At,
    Before,
    First,
    Last,
    Not,
    Seq,
    Sum,
)
from tests.engine.support import A, B, C, D, Driver, random_events

PATTERNS = [
    Seq(Last(A, within=3000), Last(B, within=2000), C).select(s=Sum(A["x"], within=9000, upto=B)),
    Seq(A, Not(C), B, within=2000),
    Seq(First(A), Last(Before(B, C, within=900)), D, within=4000),
    Seq(A, Not(B), within=1500),
    At(A, A.time + A["x"] * 10, unless=B),
    And(A, B, within=5000).where(A["x"] == B["x"]),
    Before(A, B, within=2000, context=RECENT),
    Before(Before(A, B), C, within=3000).context(CHRONICLE),
    Before(A, B, within=3000, context=CONTINUOUS),
    Before(A, B, within=3000, context=CUMULATIVE),
    Before(A, B, within=3000, context=CHRONICLE).where(A["x"] < B["x"]),
]


@pytest.mark.parametrize("keys", [60, 4000])
@pytest.mark.parametrize("pattern", PATTERNS, ids=repr)
def test_large_and_mixed_batches_give_the_matches_of_small_ones(pattern, keys):
    events = random_events(40_000, keys)

    def matches(sizes):
        driver, outputs, at = Driver(pattern.by("k"), threads=1), [], 0
        while at < len(events):
            size = sizes[len(outputs) % len(sizes)]
            outputs.append(driver.push(events.slice(at, size)))
            at += size
        outputs.append(driver.engine.close())
        return pa.concat_tables(output.to_arrow() for output in outputs)

    expected = matches([1000])
    assert len(expected) > 10
    assert matches([len(events)]).equals(expected)
    assert matches([9000, 3, 200, 6000]).equals(expected)
