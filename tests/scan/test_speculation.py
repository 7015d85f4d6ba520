"""Speculation guesses, is sometimes wrong, and still gives the sequential matches."""

import random
import threading
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import eca
from eca import Events, EventType, Not, Repeat, Scan
from eca_detectors.operators.scan.speculation.markov import MarkovModel
from eca_detectors.operators.scan.speculation.speculator import SpeculationTuner
from tests.conformance.comparison import assert_same
from tests.scan.engines import scanner_of
from tests.scan.long_scans import long_scenario

Q = EventType("Q", x=int)
FIRST, SECOND, STOPPER = Q.named("first"), Q.named("second"), Q.named("stopper")


def quotes(count, values):
    x = np.random.default_rng(1).integers(0, values, count)
    return pa.table({"type": pa.repeat("Q", count), "time": np.arange(count), "x": x})


def speculated(pattern, events, threads, model=None):
    detector = eca.Detector(pattern, strategy="speculative", threads=threads)
    speculator = scanner_of(detector).speculator
    speculator.model = model or speculator.model
    return [*detector.push(events), *detector.close()], speculator.counts


def ids(matches):
    return sorted(match.id for match in matches)


def echo(window):
    """A value comes again, which among 100 values is likelier the longer the window is."""
    windows = {"within": Events(window), "every": Events(20)}
    return Scan(FIRST, SECOND, **windows, consume=True).where(SECOND["x"] == FIRST["x"])


@pytest.mark.parametrize("scale", [1, pytest.param(20, marks=pytest.mark.slow)])
@pytest.mark.parametrize("threads", [2, 8])
def test_wrong_guesses_and_rollbacks_leave_no_trace(threads, scale):
    rng, totals = random.Random(threads), Counter()
    for _ in range(20 * scale):
        case = long_scenario(rng, consuming=True)
        model = MarkovModel(rng.choice([None, None, 0.0, 1.0]))
        matches, counts = speculated(case.pattern, case.events, threads, model)
        assert_same(matches, case.expected)
        totals.update(counts._asdict())
    assert totals["wrong_guesses"] > 20
    assert totals["rollbacks"] > 20
    assert 0 < totals["useful_pieces"] < totals["pieces"] <= threads * totals["rounds"]


def test_a_version_that_a_consumed_event_broke_off_is_rolled_back():
    pattern = Scan(
        FIRST, Not(STOPPER), Repeat(SECOND, 3), within=Events(40), every=Events(3), consume=True
    ).where(STOPPER["x"] == FIRST["x"], SECOND["x"] < 2, FIRST["x"] < 6)
    events = quotes(3000, 10)
    matches, counts = speculated(pattern, events, 8, MarkovModel(1.0))
    assert ids(matches) == ids(eca.detect(pattern, events, strategy="sequential"))
    assert counts.rollbacks > 0


@pytest.mark.parametrize(("window", "wrong_way"), [(10, 1.0), (600, 0.0)])
def test_the_model_learns_which_way_to_guess(window, wrong_way):
    events = quotes(20_000, 100)

    def useful_share(model):
        _, counts = speculated(echo(window), events, 4, model)
        return counts.useful_pieces / counts.pieces

    learnt = useful_share(MarkovModel())
    assert learnt > useful_share(MarkovModel(0.5)) > useful_share(MarkovModel(wrong_way))


def test_windows_that_mostly_match_are_speculated_on_before_they_close():
    pattern, events = echo(5000), quotes(4000, 100)
    detector = eca.Detector(pattern, strategy="speculative", threads=4)
    speculator = scanner_of(detector).speculator
    speculator.model = MarkovModel(1.0)
    matches = [
        match for at in range(0, 4000, 500) for match in detector.push(events[at : at + 500])
    ]
    assert speculator.counts.completed > 100
    matches += detector.close()
    assert ids(matches) == ids(eca.detect(pattern, events, strategy="sequential"))


def test_threads_are_gone_after_a_call_even_if_it_fails():
    before = threading.active_count()
    with pytest.raises(eca.LimitError):
        eca.detect(echo(600), quotes(20_000, 100), strategy="speculative", threads=2, max_matches=5)
    assert threading.active_count() == before


def test_auto_can_change_its_way_in_the_middle_of_a_window():
    pattern, events = echo(600), quotes(6000, 100)
    detector, matches = eca.Detector(pattern, threads=2), []
    scanner = scanner_of(detector)
    for at in range(0, 6000, 500):
        scanner._tuner.speculates = at % 1000 == 0
        matches += detector.push(events[at : at + 500])
    matches += detector.close()
    assert 0 < scanner.speculator.counts.completed < len(matches)
    assert ids(matches) == ids(eca.detect(pattern, events, strategy="sequential"))


def tuned(seconds_by_way, calls=2000, runs=10):
    """The share of calls in which a tuner speculates, if they take these seconds."""
    tuner, speculated_calls = SpeculationTuner(), 0
    for _ in range(calls):
        speculated_calls += tuner.speculates
        tuner.observe(1000, runs * (not tuner.speculates), seconds_by_way[tuner.speculates])
    return speculated_calls / calls


def test_auto_speculates_only_where_that_is_faster():
    assert tuned({False: 0.004, True: 0.0025}) > 0.95
    assert 0 < tuned({False: 0.004, True: 0.006}) < 0.03
    assert 0 < tuned({False: 0.004, True: 0.0039}) < 0.03


def test_auto_does_not_even_try_on_short_work():
    assert tuned({False: 0.0001, True: 0.00001}) == 0
    assert tuned({False: 0.004, True: 0.001}, runs=10_000) == 0
