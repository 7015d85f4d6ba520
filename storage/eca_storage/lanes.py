"""The queue as a worker sees it: lanes to claim, and attempts at their firings."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import psycopg
from psycopg import pq

from eca_storage import queries
from eca_storage.database import Connection, storable

_SQL = queries.load("lanes")

MAX_INTERRUPTIONS = 20
"""A firing that is cut off this often is taken to be the cause, and dies."""


class Pending(NamedTuple):
    id: str
    lane: int
    attempts: int
    seqs: list[int]
    record: str


def next_due(connection: Connection, patterns: Mapping[str, str]) -> dict[str, float]:
    """For each of these rules that has a free lane, in how many seconds the first is due."""
    return dict(connection.execute(_SQL["next_due"], [list(patterns), list(patterns.values())]))


def claim(connection: Connection, worker: str, rule: str, pattern: str, most: int) -> list[Pending]:
    """Up to `most` firings from the front of lanes that the worker now holds, each's in order."""
    rows = connection.execute(_SQL["claim"], [worker, rule, pattern, most], binary=True).fetchall()
    return [Pending(*row) for row in rows]


def release(connection: Connection, worker: str, in_use: Iterable[tuple[str, int]] = ()) -> bool:
    """Lets go of all the worker's lanes but those of the given (rule, lane). False: call again."""
    kept = [f"{lane}/{rule}" for rule, lane in in_use]
    [(complete,)] = connection.execute(_SQL["release"], [worker, kept])
    return bool(complete)


def begin_attempt(
    connection: Connection, firing: Pending, pattern: str, cause: str | None, label: str
) -> int | None:
    """Opens a transaction that marks the firing done, and gives its depth. None: leave it.

    This is all that a firing costs beyond its action, so it goes straight to libpq, where it
    shares the round trip of its BEGIN.
    """
    escape = pq.Escaping(connection.pgconn).escape_literal
    texts = (firing.id, pattern, cause, label)
    literals = [b"NULL" if text is None else escape(text.encode()) for text in texts]
    result = connection.pgconn.exec_(_SQL["begin_attempt"] % (firing.attempts, *literals))
    if result.status != pq.ExecStatus.TUPLES_OK:
        raise psycopg.errors.error_from_result(result)
    depth = result.get_value(0, 0)
    return None if depth is None else int(depth)


def mark_skipped(connection: Connection, firing: Pending) -> None:
    connection.execute(_SQL["mark_skipped"], [firing.id])


def record_failure(
    connection: Connection, firing: Pending, error: str, cause: str | None, delay: float | None
) -> None:
    """The firing is tried again after `delay` seconds; with None, it is dead."""
    arguments = {"error": storable(connection, error), "cause": cause, "delay": delay}
    connection.execute(_SQL["record_failure"], firing._asdict() | arguments)


def record_interruptions(connection: Connection, ids: list[str]) -> None:
    """Attempts that lost their worker or connection use up no retry."""
    connection.execute(_SQL["record_interruptions"], {"ids": ids, "most": MAX_INTERRUPTIONS})


def free_orphans(connection: Connection) -> None:
    """Releases the lanes of workers that are gone."""
    for (worker,) in connection.execute(_SQL["gone_holders"]).fetchall():
        first = [id for (id,) in connection.execute(_SQL["first_held"], [worker])]
        record_interruptions(connection, first)
        release(connection, worker)


def last_queued(connection: Connection) -> int:
    [(number,)] = connection.execute(_SQL["last_queued"])
    return int(number)


def has_work(connection: Connection, patterns: Mapping[str, str], upto: int) -> bool:
    """Whether a firing of these rules, numbered `upto` or less, is running or could be."""
    arguments = [list(patterns), list(patterns.values()), upto]
    [(found,)] = connection.execute(_SQL["has_work"], arguments)
    return bool(found)
