"""Exactly when a match that has to wait is returned."""

from eca import Before, Detector, Event, EventType, Last, Not, Scan, Seq

A, B, C = (EventType(name, k=int, x=int) for name in "ABC")


def keys(matches):
    return [match.key[0] for match in matches]


def test_a_deadline_passes_when_it_is_older_than_the_clock_less_the_slack():
    detector = Detector(Seq(A, Not(B), within=10).by("k"), slack=5)
    assert keys(detector.push([Event("A", 0, {"k": 1})])) == []
    assert keys(detector.advance(15)) == []
    assert keys(detector.advance(15.000001)) == [1]


def test_a_last_period_holds_back_only_its_own_key():
    detector = Detector(Before(Last(A, per=10), B).by("k"))
    detector.push([Event("A", 1, {"k": 1}), Event("A", 2, {"k": 2}), Event("A", 11, {"k": 1})])
    assert keys(detector.push([Event("B", 12, {"k": 1}), Event("B", 13, {"k": 2})])) == [2]
    assert keys(detector.advance(19.999999)) == []
    assert keys(detector.advance(20)) == [1, 1]


def test_an_open_window_of_a_consuming_scan_holds_back_only_its_own_key():
    detector = Detector(Scan(A, B, within=10, consume=True).where(A["x"] == B["x"]).by("k"))
    events = [Event("A", 0, {"k": 1, "x": 0})]
    events += [Event(type_, 1, {"k": k, "x": 1}) for k in (1, 2) for type_ in "AB"]
    assert keys(detector.push(events)) == [2]
    assert keys(detector.advance(10)) == []
    assert keys(detector.advance(10.000001)) == [1]


def test_a_scan_that_consumes_nothing_waits_for_no_earlier_window():
    detector = Detector(Scan(A, B, within=10).where(A["x"] == B["x"]).by("k"))
    events = [Event("A", 0, {"k": 1, "x": 0}), *(Event(t, 1, {"k": 1, "x": 1}) for t in "AB")]
    assert keys(detector.push(events)) == [1]
