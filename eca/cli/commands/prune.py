"""`eca prune`."""

from dataclasses import asdict
from typing import Annotated

import typer

from eca.cli.options import Db, Json
from eca.cli.tables import print_rows, printable
from eca.language.durations import to_micros
from eca_detectors.errors import EcaError


def register(app: typer.Typer) -> None:
    app.command()(prune)


def prune(
    older_than: Annotated[str, typer.Option(metavar="DURATION", help='An age, such as "30d".')],
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Drop old history and finished firings. No rule's future matches change."""
    from eca.live import retention
    from eca_storage import database, schema

    age = _age(older_than)
    with schema.installed(database.resolve_url(db)) as connection:
        pruned = retention.prune(connection, age)
    if as_json:
        print_rows([asdict(pruned)], as_json=True)
        return
    print(f"Pruned {pruned.events:,} event(s) and {pruned.firings:,} firing(s).")
    if pruned.kept:
        print(f"{pruned.kept:,} old event(s) are kept for waiting matches and for firings.")
    if pruned.held_back_by:
        names = ", ".join(pruned.held_back_by)
        print(printable(f"More can go once these rules have read it: {names}."))


def _age(text: str) -> int:
    """Elsewhere a bare number is seconds. Here it likely means days, and there is no undo."""
    age, number = to_micros(text), text.strip()
    if not any(map(str.isalpha, number)):
        raise EcaError(f"--older-than needs a unit: {number}d for days, or {number}s for seconds")
    return age
