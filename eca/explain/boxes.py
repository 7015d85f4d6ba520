"""The box that stands for a node in a drawing."""

from collections.abc import Mapping

from eca.explain.labels import details, title
from eca.explain.svg import Box
from eca_detectors.plan import Node


def node_box(index: int, node: Node, inputs: Mapping[Node, int]) -> Box:
    bound = node.children()
    return Box(
        index,
        "operator" if bound else "leaf",
        title(node),
        details(node),
        inputs=list(inputs.values()),
        watched=[at for source, at in inputs.items() if source not in bound],
    )
