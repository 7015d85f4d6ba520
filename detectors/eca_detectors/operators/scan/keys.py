"""Each key's stream, and the record of how far its windows have come.

A key's stream is kept from its oldest open window on. Its record has the position at which it is
held back, and names rows of the stream; when those have moved, it is corrected at the next visit.
"""

from typing import NamedTuple

from eca_detectors.native.jit import inlined, kernel
from eca_detectors.operators.scan.index import Index, enter_rows
from eca_detectors.operators.scan.pattern import NONE
from eca_detectors.operators.scan.run import AT, GIVEN, LINK, START
from eca_detectors.state.directory import FULL, RunsView, locate, look_ahead, push
from eca_detectors.units import FOREVER
from eca_detectors.values.rows import HEADER_WORDS, KEY, NULL, SEQ, TIME, Rows, Words, precedes

SKIP = HEADER_WORDS
"""With no window open, the events before the next sliding one. Snapshots hold a record to here."""

(
    GENERATION,  # of the streams, when the key was last visited; NULL before that
    BEGIN,  # the stream's rows at that time
    END,
    NEXT,  # the row from which windows have not been run yet
    FIRST_RUN,  # a list of the runs that wait for events, oldest first
    LAST_RUN,
    UNREAD,  # the row from which events are new to those runs
    ALARM,  # the heartbeat at which the key will be visited in any case
    RECORD_WORDS,
) = range(SKIP + 1, SKIP + 10)


class Keys(NamedTuple):
    streams: RunsView
    records: RunsView
    generation: int
    new_record: Rows


@kernel
def append(
    streams: RunsView, rows: Rows, start: int, touched: Words, count: int
) -> tuple[int, int]:
    """Adds events, and lists each of their keys, as a rule once."""
    for at in range(start, len(rows)):
        look_ahead(streams, rows, at, streams.indexed)
        place = push(streams, rows[at, KEY], rows, at)
        if place == FULL:
            return at, count
        before = streams.rows[place - 1]
        touched[count] = rows[at, KEY]
        count += (
            place == 1
            or before[KEY] != rows[at, KEY]
            or precedes(before[TIME], before[SEQ], rows[0, TIME], rows[0, SEQ])
        )
    return len(rows), count


@inlined
def find_record(keys: Keys, key: int) -> tuple[int, int]:
    """The slot and the row of a key's record, which is made if need be; the row may be FULL."""
    slot, row, end = locate(keys.records, key)
    if row == end:
        keys.new_record[0, KEY] = key
        row = push(keys.records, key, keys.new_record, 0)
    return slot, row


@inlined
def catch_up(keys: Keys, index: Index, runs: Rows, record: Words, begin: int, end: int) -> None:
    """Brings the record, its runs and the index up to date with the rows of the stream."""
    if record[GENERATION] == NULL:
        record[BEGIN] = record[END] = record[UNREAD] = begin
        record[NEXT], record[ALARM] = begin + record[SKIP], FOREVER
        record[FIRST_RUN] = record[LAST_RUN] = NONE
    elif record[GENERATION] != keys.generation or record[BEGIN] != begin:
        moved, slot = begin - record[BEGIN], record[FIRST_RUN]
        record[NEXT] += moved
        record[UNREAD] += moved
        record[BEGIN] = record[END] = begin
        while slot != NONE:
            runs[slot, START] += moved
            runs[slot, AT] += moved
            runs[slot, GIVEN] += moved
            slot = runs[slot, LINK]
    enter_rows(index, record[END], end)
    record[GENERATION], record[END] = keys.generation, end
