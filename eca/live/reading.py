"""Reads the history for groups, once for all those that stand at the same seq."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa

from eca.live.groups import Group
from eca_storage import history
from eca_storage.database import Connection
from eca_storage.stored_rules import Place

_NO_ROWS = history.SCHEMA.empty_table()


class Batch(NamedTuple):
    groups: list[Group]
    rows: pa.Table
    place: Place  # Where the groups stand after these rows.


def next_batches(
    connection: Connection, groups: Iterable[Group], end: Place, most: int = history.BATCH_ROWS
) -> list[Batch]:
    """A step of at most `most` events towards `end`, for every group that is not there yet."""
    together = defaultdict(list)
    for group in groups:
        if group.place < end:
            together[group.position].append(group)
    return [_batch(connection, alike, end, most) for alike in together.values()]


def _batch(connection: Connection, groups: list[Group], end: Place, most: int) -> Batch:
    after = groups[0].place.seq
    reached = min(group.next_stop(end.seq) for group in groups)
    types = {type_ for group in groups for type_ in group.types}
    rows = _NO_ROWS
    if types and reached > after:
        selection = history.Selection(types, existing_upto=groups[0].existing_upto)
        rows, reached = history.read_batch(connection, after, min(reached, after + most), selection)
    place = end if reached == end.seq else Place(reached, history.arrival(connection, reached))
    return Batch(groups, rows, place)
