"""`eca pause` and `eca resume`."""

from typing import Annotated

import typer

from eca.cli.options import Db
from eca.cli.tables import printable

RuleName = Annotated[str, typer.Argument(metavar="RULE", help="An installed rule's name.")]


def register(app: typer.Typer) -> None:
    app.command()(pause)
    app.command()(resume)


def pause(rule: RuleName, db: Db = None) -> None:
    """Hold back a rule's actions. Detection goes on, and its firings wait."""
    from eca.live import operating
    from eca_storage import database, schema

    with schema.installed(database.resolve_url(db)) as connection:
        operating.pause(connection, rule)
    print(printable(f"Paused {rule}."))


def resume(rule: RuleName, db: Db = None) -> None:
    """Let a rule go on that was paused, or was stopped by a limit."""
    from eca.live import operating
    from eca_storage import database, schema

    with schema.installed(database.resolve_url(db)) as connection:
        operating.resume(connection, rule)
    print(printable(f"Resumed {rule}."))
