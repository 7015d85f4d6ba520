"""A rule's work is bounded: dead ends are cut, and what remains meets a budget."""

import pytest

from eca import Not, Rules, Seq
from eca_detectors.engine import Limits
from eca_detectors.errors import PushLimitError
from tests.engine.support import A, B, C, Driver, random_events


def rules_of(**patterns):
    rules = Rules()
    for name, pattern in patterns.items():
        rules.add(pattern, name=name)
    return rules


@pytest.mark.parametrize("limits", [Limits(push_work=5000), Limits(push_matches=5000)])
def test_a_slice_is_renewed_for_each_push_and_stops_only_the_rule_that_passes_it(limits):
    rules = rules_of(greedy=Seq(A, B, C, within=30), modest=Seq(A, Not(B), within=2))
    driver, events = Driver(rules, limits=limits), random_events(4000, 1)
    for first in range(0, 2000, 100):
        assert not driver.push(events.slice(first, 100)).failures
    output = driver.push(events.slice(2000))
    assert {rule: type(error) for rule, error in output.failures.items()} == {
        "greedy": PushLimitError
    }
    assert list(output.counts()) == ["modest"]
