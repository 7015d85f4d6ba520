"""Bounded, read-only questions that `eca why` and the console ask."""

from collections.abc import Collection

import pyarrow as pa

from eca_storage import firings, history, queries
from eca_storage.database import Connection, storable
from eca_storage.firings import StoredFiring

_SQL = queries.load("why_queries")

OUTSIDE_ROWS = 20_000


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
