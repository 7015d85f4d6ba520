"""Finds a key's latest events, by reading the history backwards."""

from dataclasses import dataclass

import pyarrow as pa

from eca.why.keys import KeyReader
from eca_storage import history
from eca_storage.database import Connection

_FIRST_STRIDE = 5_000
_MOST_BYTES = 64 * 2**20


@dataclass(frozen=True)
class KeyHistory:
    rows: pa.Table  # of the history, in seq order
    after: int  # The rows are all of the key's events after this seq.
    keyless: list[int]  # events of the same types whose key is null or cannot be read


def read_key_history(
    connection: Connection, reader: KeyReader, selection: history.Selection, seqs: range, most: int
) -> KeyHistory:
    """The last `most` of the key's events among `seqs`."""
    rows, keyless = history.SCHEMA.empty_table(), list[int]()
    floor, after, stride = seqs.start - 1, seqs.stop - 1, _FIRST_STRIDE
    while selection.types and after > floor and len(rows) <= most and rows.nbytes < _MOST_BYTES:
        upto, after = after, max(after - stride, floor)
        found, lacking = history.SCHEMA.empty_table(), list[int]()
        for batch in history.read(connection, after, upto, selection):
            own, without = reader.split(batch)
            found = _last(pa.concat_tables([found, own]), most + 1)
            lacking += without["seq"].to_pylist()
        rows, keyless = pa.concat_tables([found, rows]), lacking + keyless
        stride = min(2 * stride, history.BATCH_ROWS)
    if len(rows) > most:
        after = rows["seq"][len(rows) - most - 1].as_py()
    return KeyHistory(_last(rows, most), after if selection.types else floor, keyless)


def _last(rows: pa.Table, count: int) -> pa.Table:
    """The last rows, as a copy, since a slice would keep all the others alive."""
    return rows if len(rows) <= count else rows.take(pa.array(range(len(rows) - count, len(rows))))
