"""Every way of running a Scan gives what the reference interpreter does."""

import random

import pytest

import eca
from tests.conformance.cases import CASES, assert_answers
from tests.conformance.comparison import assert_same
from tests.conformance.generators import scenario
from tests.scan.long_scans import long_scenario

STRATEGIES = ["auto", "sequential", "pps", "ups", "speculative"]
THREADS = [1, 2, 8]
SCALE = [1, pytest.param(20, marks=pytest.mark.slow)]


def streamed(rng, case, **options):
    """In pushes of any size, and now and then through a snapshot."""
    detector, matches, at = eca.Detector(case.pattern, slack=case.slack, **options), [], 0
    most = max(2, len(case.events) // 8)
    while at < len(case.events):
        size = rng.choice([1, rng.randint(1, most)])
        matches += detector.push(case.events[at : at + size])
        at += size
        if rng.random() < 0.2:
            detector = eca.Detector.restore(case.pattern, detector.snapshot(), **options)
    return [*matches, *detector.close()]


@pytest.mark.parametrize("case", [c for c in CASES if "Scan" in c.code], ids=lambda c: c.name)
def test_worked_cases(case):
    for strategy in STRATEGIES:
        assert_answers(case, eca.detect(case.pattern, case.events, strategy=strategy, threads=2))


@pytest.mark.parametrize("scale", SCALE)
@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_short_histories(strategy, threads, scale):
    rng = random.Random(f"{strategy} {threads}")
    for _ in range(6 * scale):
        case = scenario(rng, top="scan", depth=1, slack=rng.choice([0, 3]))
        options = {"strategy": strategy, "threads": threads}
        assert_same(eca.detect(case.pattern, case.events, **options), case.expected)
        assert_same(streamed(rng, case, **options), case.expected)


@pytest.mark.parametrize("scale", SCALE)
@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_long_histories(strategy, threads, scale):
    rng = random.Random(f"{strategy} {threads}")
    for _ in range(2 * scale):
        case, options = long_scenario(rng), {"strategy": strategy, "threads": threads}
        assert_same(eca.detect(case.pattern, case.events, **options), case.expected)
        assert_same(streamed(rng, case, **options), case.expected)


@pytest.mark.parametrize("scale", SCALE)
def test_inside_other_operators(scale):
    rng, tried = random.Random(5), 0
    while tried < 20 * scale:
        case = scenario(rng, depth=2, slack=rng.choice([0, 3]))
        if "Scan(" in repr(case.pattern)[1:]:
            assert_same(streamed(rng, case), case.expected)
            tried += 1
