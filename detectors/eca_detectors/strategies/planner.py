"""Chooses a strategy for each operator.

The hybrid follows table 6 of Jaeger and Obermaier: UPS where nothing is consumed and no consumer
needs order, and PPS for the rest.
"""

from enum import StrEnum
from typing import TypeGuard

from eca_detectors.errors import EcaError
from eca_detectors.gpu.support import has_twin
from eca_detectors.graph.graph import Graph
from eca_detectors.graph.traits import is_split_by_key
from eca_detectors.operators.base import Operator
from eca_detectors.operators.scan.operator import Scanner
from eca_detectors.reach import consumes

_MOST_SHARES = 8
"""Each share reads all the rows to find its own, so that more would gain little."""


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


def key_shares(graph: Graph, threads: int) -> int:
    """Into how many shares to split keys, where there are too few stages to occupy the threads."""
    stages = sum(is_split_by_key(part.node) for part in graph.of_part)
    return max(1, min(threads // stages, _MOST_SHARES)) if stages else 1


def assign(graph: Graph, wanted: Strategy) -> list[Strategy]:
    if wanted in (Strategy.SEQUENTIAL, Strategy.PPS):
        return [wanted] * len(graph.operators)
    if wanted in (Strategy.SPECULATIVE, Strategy.GPU):
        allows = has_twin if wanted is Strategy.GPU else _may_speculate
        hybrid = zip(graph.operators, assign(graph, Strategy.AUTO), strict=True)
        return [wanted if allows(operator) else strategy for operator, strategy in hybrid]
    feeds_consumption = [False] * len(graph.operators)
    if wanted is Strategy.AUTO:
        for number in reversed(range(len(graph.operators))):
            feeds_consumption[number] = consumes(graph.labels[number].part.node) or any(
                feeds_consumption[consumer] for consumer in graph.consumers[number]
            )
    return [
        Strategy.UPS if operator.defers and not feeds else Strategy.PPS
        for operator, feeds in zip(graph.operators, feeds_consumption, strict=True)
    ]


def allow_speculation(graph: Graph, wanted: Strategy, threads: int) -> None:
    if wanted is Strategy.SPECULATIVE or (wanted is Strategy.AUTO and threads > 1):
        for scanner in filter(_may_speculate, graph.operators):
            scanner.speculate(threads, always=wanted is Strategy.SPECULATIVE)


def _may_speculate(operator: Operator) -> TypeGuard[Scanner]:
    return isinstance(operator, Scanner) and operator.waits
