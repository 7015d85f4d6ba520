"""Chooses a strategy for each operator.

The hybrid follows table 6 of Jaeger and Obermaier: UPS where nothing is consumed and no consumer
needs order, and PPS for the rest.
"""

from enum import StrEnum

from eca_detectors.errors import EcaError
from eca_detectors.gpu.support import can_offload
from eca_detectors.graph.graph import Graph
from eca_detectors.graph.reuse import split_roots
from eca_detectors.plan import Node, Plan

_MOST_SHARES = 8
"""Each share adds steps to every section, and Python runs those one at a time."""


class Strategy(StrEnum):
    AUTO = "auto"
    SEQUENTIAL = "sequential"
    PPS = "pps"
    UPS = "ups"
    SPECULATIVE = "speculative"
    GPU = "gpu"


def strategy_named(name: str) -> Strategy:
    if name not in tuple(Strategy):
        raise EcaError(f"there is no strategy {name!r}: use one of {', '.join(Strategy)}")
    return Strategy(name)


def key_shares(plan: Plan, threads: int) -> int:
    """The number of shares to split keys into, if there are too few rules for the threads."""
    roots: set[Node] = set()
    for rule in plan.rules:
        roots.update(split_roots(rule.output))
        if len(roots) >= threads:
            break
    return max(1, min(threads // len(roots), _MOST_SHARES)) if roots else 1


def assign(graph: Graph, wanted: Strategy) -> list[Strategy]:
    if wanted in (Strategy.SEQUENTIAL, Strategy.PPS):
        return [wanted] * len(graph.operators)
    if wanted in (Strategy.SPECULATIVE, Strategy.GPU):
        allows = can_offload if wanted is Strategy.GPU else lambda each: each.can_speculate
        hybrid = zip(graph.operators, assign(graph, Strategy.AUTO), strict=True)
        return [wanted if allows(operator) else strategy for operator, strategy in hybrid]
    feeds_consumption = [False] * len(graph.operators)
    if wanted is Strategy.AUTO:
        for number in reversed(range(len(graph.operators))):
            feeds_consumption[number] = graph.labels[number].owner.node.properties.consumes or any(
                feeds_consumption[consumer] for consumer in graph.consumers[number]
            )
    return [
        Strategy.UPS if operator.defers and not feeds else Strategy.PPS
        for operator, feeds in zip(graph.operators, feeds_consumption, strict=True)
    ]


def allow_speculation(graph: Graph, wanted: Strategy, threads: int) -> None:
    if wanted is Strategy.SPECULATIVE or (wanted is Strategy.AUTO and threads > 1):
        for operator in graph.operators:
            operator.speculate(threads, always=wanted is Strategy.SPECULATIVE)
