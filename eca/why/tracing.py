"""Gathers the findings of every operator of a rule."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import assert_never

from eca.explain.labels import title
from eca.why import joins, scans, selectors, sequences
from eca.why.findings import ExplainContext, OperatorFinding
from eca.why.replay import ReplayLimitError
from eca_detectors import plan
from eca_detectors.plan import nodes


@dataclass(frozen=True)
class Trace:
    findings: list[OperatorFinding]  # in time order; at one time, an operand's come first
    unfinished: list[str]  # the operators that were too much work to explain in full


def trace(context: ExplainContext, root: plan.Node) -> Trace:
    by_node: list[list[OperatorFinding]] = []
    unfinished = []
    for node in dict.fromkeys(root.descendants()):
        by_node.append([])
        try:
            for finding in _explain(context, node):
                by_node[-1].append(replace(finding, operator=title(node)))
        except ReplayLimitError:
            unfinished.append(title(node))
    distinct = {(f.operator, f.text): f for found in reversed(by_node) for f in found}
    return Trace(sorted(distinct.values(), key=lambda finding: finding.time), unfinished)


def _explain(context: ExplainContext, node: plan.Node) -> Iterable[OperatorFinding]:
    match node := nodes.concrete(node):
        case plan.Leaf() | nodes.Ticks() | nodes.Union():
            return ()
        case nodes.Sequence():
            return sequences.explain(context, node)
        case nodes.Join():
            return joins.explain(context, node)
        case nodes.Scan():
            return scans.explain(context, node)
        case nodes.Having():
            return selectors.explain_having(context, node)
        case nodes.Choose():
            return selectors.explain_choose(context, node)
        case nodes.Once():
            return selectors.explain_once(context, node)
        case nodes.Timer():
            return selectors.explain_timer(context, node)
        case _:
            assert_never(node)
