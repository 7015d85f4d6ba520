"""A pattern as a notebook shows it: its code, and its operators drawn."""

from html import escape

from eca.compiler import compile_plan
from eca.explain.labels import node_box
from eca.explain.svg import Box, draw
from eca.language.patterns import Pattern
from eca_detectors.errors import RuleError
from eca_detectors.plan import Node


def pattern_html(pattern: Pattern) -> str:
    code = f'<pre style="white-space: pre-wrap">{escape(str(pattern))}</pre>'
    try:
        root = compile_plan(pattern).rules[0].root
    except RuleError as error:
        # A part of a rule may be incomplete by itself, so this is a remark and not an exception.
        cause = str(error).partition(": ")[2]
        return f"{code}<p>By itself it does not compile: {escape(cause)}</p>"
    boxes: dict[Node, Box] = {}
    _add(root, boxes)
    return f'{code}<div style="overflow-x: auto">{draw(list(boxes.values()))}</div>'


def _add(node: Node, boxes: dict[Node, Box]) -> int:
    if node not in boxes:
        inputs = {n: _add(n, boxes) for n in (*node.children(), *node.watched())}
        boxes[node] = node_box(len(boxes), node, inputs)
    return boxes[node].index
