"""`eca firings` and `eca retry`."""

from typing import TYPE_CHECKING, Annotated

import typer

from eca import EcaError
from eca.cli.options import Db, Json
from eca.cli.tables import print_rows, printable

if TYPE_CHECKING:
    from eca_storage.firings import StoredFiring

OfRule = Annotated[str | None, typer.Option("--rule", help="Only this rule's.")]

_COLUMNS = ("id", "rule", "time", "key", "state", "attempts", "error")


def register(app: typer.Typer) -> None:
    app.command()(firings)
    app.command()(retry)


def firings(
    id: Annotated[str | None, typer.Argument(help="Show this one in full.")] = None,
    rule: OfRule = None,
    state: Annotated[str | None, typer.Option(help="pending, done, skipped or dead.")] = None,
    limit: Annotated[int, typer.Option(min=0, help="At most this many; 0 for all.")] = 50,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List firings, the latest first."""
    from eca.live import operating
    from eca_storage import database, schema

    with schema.installed(database.resolve_url(db)) as connection:
        found = operating.list_firings(
            connection, rule=rule, state=state, id=id, limit=limit + 1 if limit else None
        )
    if id and not found:
        raise EcaError(f"there is no firing {id}")
    rows = [_row(firing) for firing in found[: limit or None]]
    if as_json:
        print_rows(rows, as_json=True)
    elif id:
        print_rows({"field": k, "value": v} for k, v in rows[0].items() if k != "error")
        print(printable(found[0].error or ""))
    else:
        brief = (
            row | {"error": operating.headline(each.error)}
            for row, each in zip(rows, found, strict=False)
        )
        print_rows(brief, columns=_COLUMNS, empty="No firings.")
    if len(found) > len(rows):
        typer.echo(f"Only the latest {limit} are shown: see --limit.", err=True)


def retry(
    ids: Annotated[list[str] | None, typer.Argument(help="These firings.")] = None,
    rule: OfRule = None,
    everything: Annotated[bool, typer.Option("--all", help="Those of every rule.")] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Run firings that are dead, waiting for a retry, or of a version that no worker has."""
    from eca.live import operating
    from eca_storage import database, schema

    if not (ids or rule or everything):
        raise EcaError("say which firings to retry: their ids, --rule NAME, or --all")
    with schema.installed(database.resolve_url(db)) as connection:
        done = operating.retry(connection, rule=rule, ids=ids or None)
    if as_json:
        print_rows([done._asdict()], as_json=True)
        return
    print(f"{done.revived:,} firing(s) will be tried again.")
    if done.handed_over:
        print(f"{done.handed_over:,} firing(s) were handed to their rule's current version.")


def _row(firing: "StoredFiring") -> dict[str, object]:
    from eca_detectors.records import MatchRecord

    record = MatchRecord.from_json(firing.record)
    row = firing._asdict() | {"key": record.key, "bindings": record.bindings}
    del row["record"], row["pattern"]
    return row | {"values": record.values}
