"""Arguments and options that several commands share."""

from typing import Annotated

import typer

Db = Annotated[
    str | None,
    typer.Option(
        "--db",
        metavar="URL",
        show_default=False,
        help="The database. By default ECA_DATABASE_URL, or else a local server under .eca/.",
    ),
]

Json = Annotated[bool, typer.Option("--json", help="Print JSON lines instead of a table.")]

RulesSource = Annotated[
    str,
    typer.Argument(
        metavar="RULES",
        show_default=False,
        help="A Python file or module that holds the rules. Add :name to choose among several.",
    ),
]
