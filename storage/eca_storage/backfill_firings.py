"""Reads the stored firings for `eca backfill --diff` and `--fire`."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eca_storage import queries, stored_rules
from eca_storage.database import Connection, one_snapshot
from eca_storage.firings import NewFiring
from eca_storage.stored_rules import StoredRule

_SQL = queries.load("backfill_firings")
_STREAMED = 1000


class FiringRange(NamedTuple):
    """A rule's firings between two times (both included), as they stood at one moment."""

    rule: str
    since: int
    until: int
    last: int  # the number of the firing that had been queued last


def not_yet_fired(connection: Connection, firings: Sequence[NewFiring]) -> list[NewFiring]:
    """Filters one rule's firings to those whose completing event or deadline has not fired it."""
    given = json.dumps([{"time": f.time, "seq": f.seq, "key": f.key} for f in firings])
    arguments = {"rule": firings[0].rule, "given": given}
    fired = {place for (place,) in connection.execute(_SQL["fired"], arguments)}
    return [firing for place, firing in enumerate(firings) if place not in fired]


def lock(connection: Connection, rule: str) -> None:
    """Keeps other backfills from queuing for the rule until the transaction ends."""
    connection.execute(_SQL["lock"], [rule])


def checkpoint(connection: Connection) -> tuple[dict[str, StoredRule], int]:
    """Returns the rules with their places, and the last firing's number, from one snapshot."""
    with one_snapshot(connection):
        [(number,)] = connection.execute(_SQL["last_number"])
        return stored_rules.active(connection), number


def split(connection: Connection, span: FiringRange, rows: int) -> list[FiringRange]:
    """Splits a range into equal lengths of time, with about `rows` firings each."""
    [(first, last, count)] = connection.execute(_SQL["times"], span[:3])
    parts = -(-count // rows)
    cuts = [first + (last + 1 - first) * part // parts for part in range(parts)]
    ends = [*(cut - 1 for cut in cuts[1:]), last]
    return [span._replace(since=a, until=b) for a, b in zip(cuts, ends, strict=False) if a <= b]


def read(connection: Connection, span: FiringRange) -> Iterator[tuple[str, str, bool]]:
    """Streams each firing's id and record, and whether a backfill queued it."""
    yield from connection.cursor().stream(_SQL["read"], span._asdict(), size=_STREAMED)
