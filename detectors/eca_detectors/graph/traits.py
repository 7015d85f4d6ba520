"""What can be known of a node's occurrences from the plan alone."""

from collections.abc import Iterator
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
    Sequence,
    Step,
    Ticks,
    Timer,
    Union,
)
from eca_detectors.reach import trailing, with_values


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
    """Whether copies of it can each take a share of the keys, and that is worth it.

    Merging them restores the order only if different keys never occur at one position, as they do
    at a deadline, or for an event that is keyed in two ways.
    """
    parts = list(plan_walk.descendants(node))
    leaves = [part for part in parts if isinstance(part, Leaf)]
    keyings = {(accept.type, leaf.key) for leaf in leaves for accept in leaf.accepts}
    return (
        any(map(_keeps_runs, parts))
        and not any(map(_has_deadlines, parts))
        and all(leaf.key for leaf in leaves)
        and len(keyings) == len(dict(keyings))
    )


def split_roots(node: Node) -> Iterator[Node]:
    """The largest parts of it that are split by key."""
    if is_split_by_key(node):
        yield node
        return
    for operand in plan_walk.operands(node):
        yield from split_roots(operand)


def _keeps_runs(node: Node) -> bool:
    if isinstance(node, Having):
        return bool(plan_walk.watched(node))
    return not isinstance(node, Leaf | Union)


def _has_deadlines(node: Node) -> bool:
    return isinstance(node, Ticks | Timer) or (isinstance(node, Sequence) and bool(trailing(node)))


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
