"""Formats the operator graph of `eca explain`, as a tree for each rule or as JSON rows."""

from collections.abc import Iterator

from rich.text import Text
from rich.tree import Tree

from eca.cli.output import printable
from eca.explain.graph import ExplainedPlan, RuleOutput, execution
from eca.explain.labels import details, title
from eca_detectors.runtime import NodeInfo
from eca_detectors.units import SECOND, from_micros

_SHARERS_NAMED = 3


def rows(graph: ExplainedPlan) -> Iterator[dict[str, object]]:
    """Yields one row for each rule. A part that rules share has the same `id` in each."""
    parts_of: dict[str, list[NodeInfo]] = {}
    for part in graph.parts:
        for name in part.rules:
            parts_of.setdefault(name, []).append(part)
    for outlet in graph.outlets:
        yield {
            "rule": outlet.rule.name,
            "slack": outlet.slack / SECOND,
            "spark": outlet.spark,
            "select": outlet.selected,
            "root": outlet.root,
            "parts": [_part_row(part) for part in parts_of[outlet.rule.name]],
        }


def _part_row(part: NodeInfo) -> dict[str, object]:
    return {
        "id": part.index,
        "operator": type(part.node).__name__.lower(),
        "title": title(part.node),
        "details": details(part.node),
        "inputs": part.inputs,
        "strategy": part.strategy,
        "state": part.state,
        "shared": len(part.rules) > 1,
    }


def trees(graph: ExplainedPlan) -> Iterator[Tree]:
    """Yields one tree for each rule. A shared part is written out only where it first appears."""
    seen: set[int] = set()
    for outlet in graph.outlets:
        tree = Tree(_heading(outlet), guide_style="dim")
        for index in dict.fromkeys([outlet.root, *outlet.windows]):
            _add_branch(tree, graph, index, outlet.rule.name, seen)
        yield tree


def _heading(outlet: RuleOutput) -> Text:
    return Text.assemble(
        (printable(outlet.rule.name), "bold green"),
        *(f"\nselect {printable(value)}" for value in outlet.selected),
        (f"\nslack {from_micros(outlet.slack)}", "dim"),
        (f"\nSpark runs it {outlet.spark} ({outlet.spark_reason})", "dim"),
    )


def _add_branch(tree: Tree, graph: ExplainedPlan, index: int, rule: str, seen: set[int]) -> None:
    part = graph.parts[index]
    label = Text.assemble((f"#{index} ", "dim"), (printable(title(part.node)), "bold"))
    if index in seen:
        tree.add(label.append("  shared: see above", "cyan"))
        return
    seen.add(index)
    label.append(printable(f"  {'; '.join(details(part.node))}".rstrip()))
    label.append("".join(f"\n{line}" for line in execution(part)), "dim")
    if others := [name for name in part.rules if name != rule]:
        more = f" and {len(others) - _SHARERS_NAMED:,} more" * (len(others) > _SHARERS_NAMED)
        label.append(printable(f"\nshared with {', '.join(others[:_SHARERS_NAMED])}{more}"), "cyan")
    branch = tree.add(label)
    for source in part.inputs:
        _add_branch(branch, graph, source, rule, seen)
