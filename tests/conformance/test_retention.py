"""Every way of bounding the steps of a `Seq`: nothing is freed that a match still needs."""

import itertools
import random

import pytest

import eca
from eca import Before, Count, Each, Event, EventType, First, Last, Not, Rules, Seq
from tests.conformance.comparison import assert_same
from tests.conformance.running import sweep
from tests.reference import interpret

A, B, C, D, N = (EventType(letter) for letter in "ABCDN")
CHOICES = list(itertools.product([Each, First, Last], [None, 4]))


def sequences(terminator, within):
    for (first, first_gap), (second, second_gap) in itertools.product(CHOICES, CHOICES):
        steps = [first(A, within=first_gap), second(B, within=second_gap), terminator]
        yield Seq(*steps, within=within).select(n=Count(N, within=3, upto=A))
        for place, own in (0, 3), (1, None), (2, None), (3, 2):
            yield Seq(*steps[:place], Not(N, within=own), *steps[place:], within=within)


@pytest.mark.parametrize("within", [None, 9])
@pytest.mark.parametrize("terminator", [C, Before(C, D, within=3)], ids=["leaf", "composite"])
def test_sweeping_after_every_push_loses_no_match(terminator, within):
    rng = random.Random(3)
    events = [Event(rng.choice("AABBCCDDN"), time) for time in range(45)]
    rules = Rules()
    for number, pattern in enumerate(sequences(terminator, within)):
        rules.add(pattern, name=str(number))
    detector, found = eca.Detector(rules), {rule.name: [] for rule in rules}
    for start in range(0, len(events), 3):
        for match in detector.push(events[start : start + 3]):
            found[match.rule].append(match)
        sweep(detector)
    for match in detector.close():
        found[match.rule].append(match)
    assert sum(map(bool, found.values())) > len(rules) * 0.7
    for rule in rules:
        assert_same(found[rule.name], interpret(rule.pattern, events))
