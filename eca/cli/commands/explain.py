"""`eca explain`: the operator graph, and how each part of it will run."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from eca import EcaError
from eca.cli.options import Db, Json, RulesSource
from eca.cli.output import print_rows
from eca.cli.rules_loader import load_rules

Svg = Annotated[
    Path | None,
    typer.Option("--svg", metavar="FILE", show_default=False, help="Also draw the graph to FILE."),
]


def explain(source: RulesSource, db: Db = None, json: Json = False, svg: Svg = None) -> None:
    """Show the rules' operator graph, with each part's strategy and the bound on its state.

    Uses the database only for tables given by name.
    """
    from eca.catalog import catalog_for
    from eca.cli import explain_report
    from eca.compiler import compile_plan
    from eca.explain.graph import graph_of, to_svg
    from eca.live.definitions import live_slack

    rules = load_rules(source)
    plan = compile_plan(rules, catalog_for(db))
    graph = graph_of(plan, {rule.name: live_slack(rules[rule.name], plan) for rule in plan.rules})
    if svg is not None:
        try:
            svg.write_text(to_svg(graph), encoding="utf-8")
        except OSError as error:
            raise EcaError(f"cannot write {svg}: {error.strerror}") from None
    if json:
        print_rows(explain_report.rows(graph), as_json=True)
        return
    console = Console(highlight=False)
    for tree in explain_report.trees(graph):
        console.print(tree, "")
