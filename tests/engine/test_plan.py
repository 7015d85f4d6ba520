"""What a new kind of node must get right, and no type checker can see."""

import dataclasses
import random
from typing import get_args

import pytest

from eca.compiler import compile_plan
from eca_detectors.plan import Expression, Leaf, Node, nodes, windows
from eca_detectors.plan import format as plan_format
from tests.conformance.generators import scenario

RELEASED_TAGS = """Absence Accept Aggregate Call Change Choose Constant Context EventSchema Function
Having Input Join Kind Leaf Once Op Period Pick Plan Read RulePlan Scan ScanStep Sequence Step Ticks
Timer Union Window"""


@pytest.fixture(scope="module")
def samples():
    rng = random.Random(2)
    rules = (compile_plan(scenario(rng).pattern).rules[0] for _ in range(200))
    return {node for rule in rules for node in rule.nodes}


def held(value, kind):
    """The outermost values of a class in a node's fields, found without asking the node."""
    if dataclasses.is_dataclass(value):
        value = tuple(getattr(value, field.name) for field in dataclasses.fields(value))
    for item in value if isinstance(value, tuple) else ():
        if isinstance(item, kind):
            yield item
        elif not isinstance(item, Node):
            yield from held(item, kind)


def test_every_kind_of_node_is_dispatched_on_and_sampled(samples):
    assert set(Node.__subclasses__()) == set(get_args(nodes.AnyNode)) == set(map(type, samples))


def test_a_node_states_every_node_and_expression_that_it_holds(samples):
    for node in samples:
        assert set(held(node, Node)) == {*node.children(), *node.watched()}, node
        assert {window.leaf for window in windows(node.expressions())} <= set(node.watched())
        if not isinstance(node, Leaf):
            assert set(held(node, Expression)) == set(node.expressions()), node


def test_no_stored_class_has_been_renamed():
    assert set(RELEASED_TAGS.split()) <= plan_format._CLASSES.keys()
