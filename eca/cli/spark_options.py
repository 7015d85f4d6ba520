"""The flags of the commands that run on Spark."""

from typing import Annotated

import typer

_PANEL = "Spark"

Master = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        help="A Spark master, or sc://HOST for Spark Connect. Default: local[*].",
        rich_help_panel=_PANEL,
    ),
]

Conf = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY=VALUE", help="A Spark setting. May be repeated.", rich_help_panel=_PANEL
    ),
]

Partitions = Annotated[
    int | None,
    typer.Option(
        min=1,
        help="How many tasks share a rule's work. Default: by the events and the cores.",
        rich_help_panel=_PANEL,
    ),
]
