"""What an operator does to rules and firings: list, retry, pause and resume."""

from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID

from eca.wording import suggestion
from eca_detectors.errors import EcaError
from eca_storage import database, firings, head, stored_rules
from eca_storage.database import Connection
from eca_storage.firings import StoredFiring
from eca_storage.stored_rules import StoredRule


class Retried(NamedTuple):
    revived: int  # Dead, or waiting for their next attempt.
    handed_over: int  # From a pattern that no worker has, to the current one.


def list_firings(
    connection: Connection,
    *,
    rule: str | None = None,
    state: str | None = None,
    id: str | None = None,
    limit: int | None = None,
) -> list[StoredFiring]:
    """The latest matches first."""
    if rule is not None:
        find_rule(connection, rule)
    if state is not None and state not in firings.STATES:
        raise EcaError(f"a firing's state is one of {', '.join(firings.STATES)}, not {state!r}")
    id = None if id is None else _firing_id(id)
    return firings.search(connection, rule=rule, state=state, id=id, limit=limit)


def retry(
    connection: Connection, *, rule: str | None = None, ids: Sequence[str] | None = None
) -> Retried:
    """Makes the chosen firings, or else all, run now if they are dead, waiting or stranded."""
    if rule is not None:
        find_rule(connection, rule)
    chosen = None if ids is None else [_firing_id(id) for id in ids]
    for id in chosen or ():
        if not firings.search(connection, rule=rule, id=id):
            raise EcaError(f"there is no firing {id}" + (f" of rule {rule!r}" if rule else ""))
    with database.transaction(connection):
        revived = firings.revive(connection, rule, chosen)
        return Retried(revived, firings.hand_over(connection, rule, chosen))


def pause(connection: Connection, rule: str) -> None:
    """Holds back the rule's actions. Detection goes on, and its firings wait."""
    find_rule(connection, rule)
    stored_rules.set_paused(connection, rule, True)


def resume(connection: Connection, rule: str) -> None:
    """Ends a pause. If a limit has stopped the rule's detection, that goes on from its place."""
    found = find_rule(connection, rule)
    with database.transaction(connection):
        if found.failure:
            head.announce_change(connection)
            stored_rules.set_failure(connection, rule, None)
        stored_rules.set_paused(connection, rule, False)


def find_rule(connection: Connection, name: str) -> StoredRule:
    stored = stored_rules.load(connection)
    if name not in stored:
        raise EcaError(f"no rule named {name!r} is installed{suggestion(name, stored)}")
    return stored[name]


def headline(error: str | None) -> str | None:
    """The line of a traceback that names the exception."""
    lines = (error or "").rpartition("Traceback (most recent call last):\n")[2].splitlines()
    return next((line for line in lines if line and not line.startswith(" ")), None)


def _firing_id(text: str) -> str:
    try:
        return UUID(text).hex
    except ValueError:
        raise EcaError(f"{text!r} is not a firing's id, which has 32 hex digits") from None
