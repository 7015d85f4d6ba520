"""The worked examples, under every strategy."""

import pytest

import eca
from tests.conformance.cases import CASES, assert_answers
from tests.conformance.running import STRATEGIES, THREADS

pytestmark = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def test_detect(case):
    ids = set()
    for strategy in STRATEGIES:
        for threads in THREADS:
            matches = eca.detect(case.pattern, case.events, strategy=strategy, threads=threads)
            assert_answers(case, matches)
            ids.add(tuple(match.id for match in matches))
    assert len(ids) == 1


def test_one_event_at_a_time(case):
    times = [event.time.timestamp() for event in case.events]
    slack = max(max(times[: index + 1]) - time for index, time in enumerate(times))
    for strategy in STRATEGIES:
        detector = eca.Detector(case.pattern, slack=slack, strategy=strategy, threads=2)
        matches = [match for event in case.events for match in detector.push([event])]
        assert_answers(case, [*matches, *detector.close()])
