"""The reference gives the worked examples' answers, and the generators give it real work."""

import random
from collections import Counter

import pytest

from eca.compiler import compile_plan
from eca_detectors import plan
from eca_detectors.plan import nodes
from tests.conformance.cases import CASES, assert_answers
from tests.conformance.generators import scenario
from tests.reference import interpret


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_worked_example(case):
    assert_answers(case, interpret(case.pattern, case.events))


def test_random_rules_are_legal_and_every_kind_of_node_often_matches():
    rng = random.Random(1)
    scenarios = [scenario(rng) for _ in range(400)]
    matching = [each for each in scenarios if each.expected]
    kinds = Counter()
    for each in scenarios:
        used = list(compile_plan(each.pattern).rules[0].root.descendants())
        if each.expected:
            kinds.update({type(node) for node in used})
            kinds.update({node.context for node in used if isinstance(node, nodes.Join)})

    assert len(matching) > 0.8 * len(scenarios)
    assert sum(len(each.expected) for each in matching) > 5 * len(matching)
    assert min(kinds[kind] for kind in (*plan.Node.__subclasses__(), *plan.Context)) >= 5
