"""Gathers the findings of every operator of a rule."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import assert_never

from eca.explain.labels import title
from eca.why import joins, scans, selectors, sequences
from eca.why.inquiry import Finding, Inquiry
from eca.why.replay import TooMuch
from eca_detectors import plan
from eca_detectors.plan import nodes


@dataclass(frozen=True)
class Trace:
    findings: list[Finding]  # in time order; at one time, an operand's come first
    unfinished: list[str]  # the operators that were too much work to explain in full


def trace(inquiry: Inquiry, root: plan.Node) -> Trace:
    by_node: list[list[Finding]] = []
    unfinished = []
    for node in dict.fromkeys(root.descendants()):
        by_node.append([])
        try:
            for finding in _explain(inquiry, node):
                by_node[-1].append(replace(finding, operator=title(node)))
        except TooMuch:
            unfinished.append(title(node))
    distinct = {(f.operator, f.text): f for found in reversed(by_node) for f in found}
    return Trace(sorted(distinct.values(), key=lambda finding: finding.time), unfinished)


def _explain(inquiry: Inquiry, node: plan.Node) -> Iterable[Finding]:
    match node := nodes.concrete(node):
        case plan.Leaf() | nodes.Ticks() | nodes.Union():
            return ()
        case nodes.Sequence():
            return sequences.explain(inquiry, node)
        case nodes.Join():
            return joins.explain(inquiry, node)
        case nodes.Scan():
            return scans.explain(inquiry, node)
        case nodes.Having():
            return selectors.explain_having(inquiry, node)
        case nodes.Choose():
            return selectors.explain_choose(inquiry, node)
        case nodes.Once():
            return selectors.explain_once(inquiry, node)
        case nodes.Timer():
            return selectors.explain_timer(inquiry, node)
        case _:
            assert_never(node)
