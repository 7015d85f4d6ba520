"""Lets those operators of a graph that can run on the device move there."""

from eca_detectors.gpu.device import DeviceError, may_have_gpu, open_device
from eca_detectors.gpu.movable import Movable
from eca_detectors.gpu.placement import Always, ByCost
from eca_detectors.gpu.support import has_twin
from eca_detectors.graph.graph import Graph
from eca_detectors.strategies.pace import Pace
from eca_detectors.strategies.planner import Strategy


def offload(graph: Graph, strategy: Strategy, pace: Pace) -> list[Movable]:
    """Where there is no sign of a GPU, `auto` leaves the graph as it is, and measures nothing."""
    if strategy is Strategy.GPU:
        _require_gpu()
    elif strategy is not Strategy.AUTO or not may_have_gpu():
        return []
    is_open = open_device.cache_info().currsize > 0
    rules = {number: rule for rule, numbers in graph.of_rule.items() for number in numbers}
    movables = []
    for number, operator in enumerate(graph.operators):
        if has_twin(operator):
            placement = Always() if strategy is Strategy.GPU else ByCost(is_device_open=is_open)
            movables.append(Movable(operator, rules[number], placement, pace))
            graph.operators[number] = movables[-1]
    return movables


def _require_gpu() -> None:
    try:
        open_device()
    except DeviceError as error:
        raise DeviceError(
            f"strategy 'gpu' needs an NVIDIA GPU, but {error}. Strategy 'auto' does without one"
        ) from error
