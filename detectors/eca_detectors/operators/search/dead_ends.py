"""A hash table of the candidates that have led the current arrival to no result.

A candidate is identified by its step's depth, its bucket and its offset in that bucket, since
another thread may move the bucket. Entries are never removed: an earlier arrival's count as unused.
"""

import numpy as np

from eca_detectors.native.intrinsics import hash_slot, scramble
from eca_detectors.native.jit import inlined, kernel
from eca_detectors.values.rows import Words

# An entry. Its stamp is that of the anchor's candidate, and its length says how many rows from this
# one on are known to be dead under it.
_ARRIVAL, _BUCKET, _PLACE, _STAMP, _LENGTH, _ENTRY_WORDS = range(6)

_DEPTH_BITS = 16

Scope = tuple[int, int, int, int, int]
"""The stamps of the arrival and of the anchor; the depth; the bucket's key, and its first row."""


def new_table(slots: int = 256) -> Words:
    return np.zeros((slots, _ENTRY_WORDS), np.int64)


def grow_table(table: Words) -> Words:
    larger = new_table(2 * len(table))
    _copy(table, table[:, _ARRIVAL].max(), larger)
    return larger


@kernel
def _copy(table: Words, arrival: int, larger: Words) -> None:
    for old in range(len(table)):
        if table[old, _ARRIVAL] == arrival:
            slot = _slot(larger, arrival, table[old, _BUCKET], table[old, _PLACE])
            for word in range(_ENTRY_WORDS):
                larger[slot, word] = table[old, word]


@inlined
def _slot(table: Words, arrival: int, bucket: int, place: int) -> int:
    slot = hash_slot(scramble(bucket) ^ place, len(table))
    while table[slot, _ARRIVAL] == arrival and (
        table[slot, _BUCKET] != bucket or table[slot, _PLACE] != place
    ):
        slot = (slot + 1) & (len(table) - 1)
    return int(slot)


@inlined
def _entry(table: Words, scope: Scope, row: int) -> tuple[int, int]:
    arrival, _, depth, bucket, begin = scope
    place = (row - begin) << _DEPTH_BITS | depth
    return _slot(table, arrival, bucket, place), place


@inlined
def dead_rows(table: Words, scope: Scope, row: int) -> int:
    """How many rows from this one on are known to be dead."""
    slot, _ = _entry(table, scope, row)
    is_known = table[slot, _ARRIVAL] == scope[0] and table[slot, _STAMP] == scope[1]
    return int(table[slot, _LENGTH]) if is_known else 0


@inlined
def mark_dead(table: Words, scope: Scope, row: int) -> int:
    """Records a dead end. Returns 1 if that took a new entry, and else 0."""
    slot, place = _entry(table, scope, row)
    is_new = table[slot, _ARRIVAL] != scope[0]
    table[slot, _ARRIVAL], table[slot, _BUCKET], table[slot, _PLACE] = scope[0], scope[3], place
    table[slot, _STAMP], table[slot, _LENGTH] = scope[1], 1
    return int(is_new)


@inlined
def first_alive(table: Words, scope: Scope, low: int, high: int) -> int:
    """Skips the dead rows at the front of a range, and compresses the path for the next call."""
    alive = low
    while alive < high:
        length = dead_rows(table, scope, alive)
        if not length:
            break
        alive += length
    while low < alive:
        slot, _ = _entry(table, scope, low)
        length, table[slot, _LENGTH] = table[slot, _LENGTH], alive - low
        low += length
    return min(alive, high)
