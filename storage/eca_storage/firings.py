"""Queuing firings."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from eca_storage import queries
from eca_storage.database import Connection

_SQL = queries.load("firings")

_CHUNK = 5000


class NewFiring(NamedTuple):
    id: str  # The match's.
    rule: str
    pattern: str  # The hash of the pattern that matched.
    key: str
    time: int
    seq: int | None  # The completing event; None if `time` is a deadline.
    seqs: list[int]  # All the stored events of the match.
    record: str


def enqueue(
    connection: Connection, firings: Iterable[NewFiring], *, backfilled: bool = False
) -> Counter[str]:
    """Queues those whose id is new, in the given order, and counts them by rule."""
    queued: Counter[str] = Counter()
    remaining = iter(firings)
    while chunk := list(islice(remaining, _CHUNK)):
        for rule, count in connection.execute(
            _SQL["enqueue"], [queries.records(chunk), backfilled]
        ):
            queued[rule] += count
    return queued
