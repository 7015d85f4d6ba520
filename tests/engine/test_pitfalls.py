"""Faults that users of other engines have met."""

from eca import Not, Seq
from tests.engine.support import SECOND, A, B, Driver

UNANSWERED = Seq(A, Not(B), within=10).by("k")


def test_a_quiet_key_fires_at_its_deadline_and_leaves_no_state():
    driver = Driver(UNANSWERED)
    assert not driver.push([("A", 0, {"k": 1})])
    assert driver.engine.next_due() == 10 * SECOND + 1
    assert not driver.advance(10)
    (match,) = driver.advance(3600).records()
    assert (match.time, match.key, match.bindings) == (10 * SECOND, (1,), {"A": 1})
    assert not driver.advance(7200)
    assert driver.state == 0
    assert driver.engine.next_due() is None


def test_state_does_not_outlive_its_window():
    for pattern in UNANSWERED, Seq(A, B, within=10).by("s"):
        driver = Driver(pattern)
        driver.push([("A", 0, {"k": key, "s": str(key)}) for key in range(10_000)])
        assert driver.state == 10_000
        driver.advance(11)
        assert driver.state == 0
        assert not len(driver.engine.live_seqs())


def test_swapped_arrivals_never_fire():
    driver = Driver(UNANSWERED, slack=5)
    assert not driver.push([("B", 1, {"k": 1})])
    assert not driver.push([("A", 0, {"k": 1})])
    assert not driver.advance(100)
    assert not driver.engine.close()
