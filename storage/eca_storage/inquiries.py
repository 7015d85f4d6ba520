"""Bounded, read-only questions that `eca why` and the console ask."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa

from eca_storage import firings, history, queries
from eca_storage.database import Connection, storable
from eca_storage.firings import StoredFiring

_SQL = queries.load("inquiries")

OUTSIDE_ROWS = 20_000
_MOST_COUNTED = 50_000


class Activity(NamedTuple):
    """A rule's recent firings. Of a very busy rule, only the latest are counted."""

    counts: list[int]  # In equal steps of time, the oldest first.
    per_minute: float


@contextmanager
def one_snapshot(connection: Connection) -> Iterator[None]:
    with connection.transaction():
        connection.execute(_SQL["one_snapshot"])
        yield


def now(connection: Connection) -> int:
    [(micros,)] = connection.execute(_SQL["now"])
    return int(micros)


def outside_history(connection: Connection, types: Collection[str], after: int) -> pa.Table:
    """Events in the inbox or the future, as rows of the history, numbered on from `after`."""
    arguments = {"types": list(types), "most": OUTSIDE_ROWS, "bytes": history.BATCH_BYTES}
    found = connection.execute(_SQL["outside_history"], arguments, binary=True)
    rows = [
        (
            type_,
            time,
            seq,
            data.decode(errors="replace"),
            old and old.decode(errors="replace"),
            time,
        )
        for seq, (type_, time, data, old) in enumerate(found, after + 1)
    ]
    named = [dict(zip(history.SCHEMA.names, row, strict=True)) for row in rows]
    return pa.Table.from_pylist(named, history.SCHEMA)


def rejections(connection: Connection, rule: str, seqs: list[int]) -> dict[int, str]:
    """Why the worker rejected any of these events."""
    return dict(connection.execute(_SQL["rejections"], [rule, seqs]).fetchall())


def firings_of_key(
    connection: Connection, rule: str, key: str, *, until: int | None, most: int, search: int
) -> list[StoredFiring]:
    """The latest first, from among the rule's last `search` firings."""
    arguments = {"rule": rule, "key": storable(connection, key), "until": until}
    ids = connection.execute(_SQL["firings_of_key"], arguments | {"most": most, "search": search})
    return [
        each for (id,) in ids.fetchall() for each in firings.search(connection, rule=rule, id=id)
    ]


def can_be_run(connection: Connection, rule: str, pattern: str) -> bool:
    """Whether a live worker has this version of the rule."""
    [(found,)] = connection.execute(_SQL["can_be_run"], [rule, pattern])
    return bool(found)


def activity(connection: Connection, seconds: int, steps: int) -> dict[str, Activity]:
    """By rule, the firings whose match lies in the last so many seconds."""
    arguments = {"span": seconds, "step": seconds / steps, "most": _MOST_COUNTED}
    counts: dict[str, list[int]] = defaultdict(lambda: [0] * steps)
    oldest: dict[str, float] = defaultdict(float)
    lifetimes = {}
    for rule, ago, count, age, lifetime in connection.execute(_SQL["recent_firings"], arguments):
        counts[rule][-1 - min(ago, steps - 1)] += count
        oldest[rule], lifetimes[rule] = max(oldest[rule], age), min(lifetime, seconds)

    def per_minute(rule: str) -> float:
        total = sum(counts[rule])
        counted_for = max(oldest[rule], lifetimes[rule] if total < _MOST_COUNTED else 0, 1)
        return 60 * total / counted_for

    return {rule: Activity(own, per_minute(rule)) for rule, own in counts.items()}
