"""What can be known of a node's occurrences from the plan alone."""

from itertools import combinations

from eca_detectors import plan_walk
from eca_detectors.plan import (
    Choose,
    Context,
    Having,
    Join,
    Leaf,
    Node,
    Once,
    Pick,
    RulePlan,
    Scan,
    Sequence,
    Step,
    Ticks,
    Timer,
    Union,
)
from eca_detectors.reach import with_values


def takes_stragglers(rule: RulePlan) -> bool:
    """Whether no straggler can invalidate a match, so that none need wait for the slack."""
    return all(map(_is_monotone, plan_walk.descendants(with_values(rule))))


def _is_monotone(node: Node) -> bool:
    match node:
        case Leaf() | Union():
            return True
        case Join():
            return node.context is Context.ALL and node.pick is Pick.EACH
        case Sequence():
            return all(isinstance(step, Step) and step.pick is Pick.EACH for step in node.steps)
        case Having():
            return not plan_walk.windows(node.terms)
        case _:
            return False


def is_split_by_key(node: Node) -> bool:
    """Whether it reads one arrival at a time, so that only its keys can spread its work."""
    in_turn = isinstance(node, Join) and node.context in (Context.CHRONICLE, Context.CONTINUOUS)
    if not in_turn and not isinstance(node, Scan):
        return False
    return any(isinstance(each, Leaf) and each.key for each in plan_walk.descendants(node))


def may_repeat(node: Node) -> bool:
    """Whether two of its occurrences can have the same key and bindings."""
    operands = plan_walk.operands(node)
    if any(map(may_repeat, operands)):
        return True
    if isinstance(node, Union):
        return any(
            share_types(one, other) and plan_walk.names(one).keys() & plan_walk.names(other).keys()
            for one, other in combinations(operands, 2)
        )
    # Different occurrences may add up to the same tuples.
    return isinstance(node, Join) and node.context is Context.CUMULATIVE and not node.ordered


def uses_events_once(node: Node) -> bool:
    """Whether an event is in at most one of its occurrences of a key."""
    operands = plan_walk.operands(node)
    match node:
        case Leaf() | Ticks() | Join(context=Context.CHRONICLE):
            return True
        case Union():
            return are_exclusive(*operands)
        case Having() | Choose() | Once() | Timer() | Sequence():
            return len(operands) == 1 and uses_events_once(operands[0])
        case _:
            return False


def are_exclusive(*nodes: Node) -> bool:
    """Whether an event is in at most one occurrence of all of them."""
    return all(map(uses_events_once, nodes)) and not any(
        share_types(one, other) for one, other in combinations(nodes, 2)
    )


def share_types(one: Node, other: Node) -> bool:
    return not plan_walk.bound_types(one).isdisjoint(plan_walk.bound_types(other))
