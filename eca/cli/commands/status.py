"""`eca status`."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import typer

from eca.cli.options import Db, Json
from eca.cli.tables import print_rows, printable

if TYPE_CHECKING:
    from eca.live.status import RuleStatus, Status

_COLUMNS = ("rule", "state", "lag", "state_size", "matches", "pending", "dead", "late", "rejected")


def register(app: typer.Typer) -> None:
    app.command()(status)


def status(db: Db = None, as_json: Json = False) -> None:
    """Show the workers, and each rule's lag (in seconds), state, firings and problems."""
    from eca.live.status import status as read_status
    from eca_storage import database, schema

    with schema.installed(database.resolve_url(db)) as connection:
        found = read_status(connection)
    rows = [
        asdict(rule)
        | {"set_aside": [each._asdict() for each in rule.set_aside], "workers": len(found.workers)}
        for rule in found.rules
    ]
    if as_json:
        print_rows(rows, as_json=True)
        return
    print(printable(_summary(found)))
    print_rows(rows, columns=_COLUMNS, empty="No rules are installed.")
    for rule in found.rules:
        for note in _notes(rule, bool(found.workers)):
            print(printable(f"{rule.rule}: {note}"))


def _summary(found: "Status") -> str:
    lines = [
        f"Events: {found.events:,} so far, {found.inbox:,} in the inbox, "
        f"{found.future:,} in the future"
    ]
    for worker in found.workers:
        role = ", leads" if worker.leads else ""
        lines.append(f"Worker {worker.id} on {worker.host}, pid {worker.pid}{role}")
    return "\n".join(lines if found.workers else [*lines, "No worker is running."])


def _notes(rule: "RuleStatus", any_worker: bool) -> list[str]:
    notes = [rule.problem] if rule.problem else []
    if rule.stranded and any_worker:
        notes.append(
            f"no worker has the version that {rule.stranded:,} firing(s) were found by: "
            "`eca retry --rule` hands them to the current one"
        )
    return notes + [f"event {each.seq} was {each.reason}: {each.detail}" for each in rule.set_aside]
