"""The kernels' view of `Runs`: a hash directory of keys, each with one contiguous run of rows.

A run is sorted by position, and may be followed by spare rows, whose time is VACANT. When it has
none, it reuses the room of rows that are no longer needed, or grows in place if it lies last, or
else moves to the top with as much room again.

Other threads may probe while one appends in order and reuses nothing. They are safe because
nothing that they can see changes: a row is written before the one word that says where its run
begins and how long it is, and a run that moves leaves its old rows as they were.
"""

from typing import NamedTuple

import numpy as np

from eca_detectors.native.jit import inlined
from eca_detectors.native.memory import (
    WORD_BYTES,
    acquire,
    choose,
    prefetch,
    release,
    scramble,
    spread,
)
from eca_detectors.values.rows import (
    KEY,
    NULL,
    SEQ,
    TIME,
    Rows,
    Words,
    address,
    blank,
    copy_row,
    precedes,
    search,
    search_front,
)

TOP, KEYS, SIZE, EXPIRED_BEFORE, SUPERSEDED_BEFORE = range(5)
ENTRY_KEY, ENTRY_EXTENT = range(2)

VACANT = NULL
GONE = NULL
"""The seq of a row that is about to be removed."""

FULL = -1
LOOKAHEAD = 12

_COUNT_BITS = 31
_COUNT_MASK = (1 << _COUNT_BITS) - 1


Cutoffs = tuple[int, int]
"""No row before the first time is needed, and of those before the second, only a run's newest."""


class RunsView(NamedTuple):
    directory: Words  # open addressing; an unused entry has the extent 0
    rows: Rows  # row 0 is all NULL, and stands for no row
    counters: Words  # TOP, KEYS, SIZE, and the cutoffs for overwriting rows
    indexed: Words  # the words of a row that, with its key, decide its run


def new_view(keys: int, rows: int, width: int, index: Words) -> RunsView:
    """With room for at least so many keys and rows."""
    slots = 1 << int(2 * keys + 7).bit_length()
    counters = np.array([1, 0, 0, NULL, NULL], np.int64)
    directory = blank(slots, 2)
    directory.fill(0)
    runs = RunsView(directory, blank(rows + 32, width), counters, index)
    runs.rows[0] = NULL
    return runs


@inlined
def run_key(rows: Rows, at: int, index: Words) -> int:
    key = rows[at, KEY]
    for word in range(len(index)):
        key = with_word(key, rows[at, index[word]])
    return int(key)


@inlined
def with_word(key: int, word: int) -> int:
    return int(scramble(key) ^ word)


@inlined
def _extent_address(runs: RunsView, slot: int) -> int:
    return int(runs.directory.ctypes.data + (2 * slot + ENTRY_EXTENT) * WORD_BYTES)


@inlined
def home(runs: RunsView, key: int) -> int:
    return int(spread(key, len(runs.directory)))


@inlined
def locate(runs: RunsView, key: int) -> tuple[int, int, int]:
    """The key's slot in the directory, and where its run begins and ends (0, 0 if it has none)."""
    return locate_from(runs, key, home(runs, key))


@inlined
def locate_from(runs: RunsView, key: int, slot: int) -> tuple[int, int, int]:
    extent = acquire(_extent_address(runs, slot))
    # One branch, for collisions alone: whether a key has a run cannot be predicted.
    while choose(extent != 0, runs.directory[slot, ENTRY_KEY] ^ key, 0):
        slot = (slot + 1) & (len(runs.directory) - 1)
        extent = acquire(_extent_address(runs, slot))
    begin, end = bounds(extent)
    return slot, begin, end


@inlined
def bounds(extent: int) -> tuple[int, int]:
    return extent >> _COUNT_BITS, (extent >> _COUNT_BITS) + (extent & _COUNT_MASK)


@inlined
def extent_of(begin: int, end: int) -> int:
    return begin << _COUNT_BITS | (end - begin)


@inlined
def publish(runs: RunsView, slot: int, begin: int, end: int) -> None:
    release(_extent_address(runs, slot), extent_of(begin, end))


@inlined
def look_ahead(runs: RunsView, rows: Rows, at: int, index: Words) -> None:
    """Starts to fetch what rows soon after `at` will need: first their entry, then their run."""
    if at + 2 * LOOKAHEAD < len(rows):
        prefetch_entry(runs, home(runs, run_key(rows, at + 2 * LOOKAHEAD, index)))
        slot = home(runs, run_key(rows, at + LOOKAHEAD, index))
        begin, end = bounds(runs.directory[slot, ENTRY_EXTENT])
        prefetch_row(runs.rows, begin)
        prefetch_row(runs.rows, end - 1)
        prefetch_row(runs.rows, end)
        prefetch_row(runs.rows, end + 1)


@inlined
def prefetch_entry(runs: RunsView, slot: int) -> None:
    prefetch(_extent_address(runs, slot))


@inlined
def prefetch_row(rows: Rows, at: int) -> None:
    prefetch(address(rows, at, 0))


@inlined
def prefetch_run(rows: Rows, begin: int, end: int) -> None:
    """All of a short run, and of a long one what a search reads first."""
    first, last = address(rows, begin, 0), address(rows, end, -1)
    prefetch(first)
    prefetch((first + last) >> 1)
    prefetch(last)


@inlined
def has_room(runs: RunsView, new_keys: int, new_rows: int) -> bool:
    return bool(
        runs.counters[TOP] + new_rows <= len(runs.rows)
        and 2 * (runs.counters[KEYS] + new_keys) <= len(runs.directory)
    )


@inlined
def allot(runs: RunsView, source: Rows, begin: int, end: int, spare: int) -> int:
    """Copies a run to the top, with spare rows after it, and returns where it now begins."""
    top, count = runs.counters[TOP], end - begin
    for row in range(count):
        copy_row(runs.rows, top + row, source, begin + row)
    for row in range(top + count, top + count + spare):
        runs.rows[row, TIME] = VACANT
    runs.counters[TOP] = top + count + spare
    return int(top)


@inlined
def first_needed(rows: Rows, begin: int, end: int, cutoffs: Cutoffs) -> int:
    expired_before, superseded_before = cutoffs
    first = search_front(rows, begin, end, expired_before, NULL)
    if superseded_before > expired_before:
        return max(first, search(rows, first, end, superseded_before, NULL) - 1)
    return first


@inlined
def _reuse_front(runs: RunsView, begin: int, end: int) -> int:
    """Moves a run over its rows that are not needed, if those are half of it. Returns its new end.

    A busy key then stays in the same few cache lines, and leaves nothing to be swept.
    """
    cutoffs = runs.counters[EXPIRED_BEFORE], runs.counters[SUPERSEDED_BEFORE]
    middle = (begin + end - 1) >> 1
    is_superseded = middle + 1 < end and runs.rows[middle + 1, TIME] < cutoffs[1]
    if runs.rows[middle, TIME] >= cutoffs[0] and not is_superseded:
        return end
    freed = first_needed(runs.rows, middle + 1, end, cutoffs) - begin
    for row in range(begin, end - freed):
        copy_row(runs.rows, row, runs.rows, row + freed)
    for row in range(end - freed, end):
        runs.rows[row, TIME] = VACANT
    runs.counters[SIZE] -= freed
    return end - freed


@inlined
def push(runs: RunsView, key: int, rows: Rows, at: int) -> int:
    """Puts a row in its place in the key's run. Returns that place, or FULL having done nothing."""
    slot, begin, end = locate(runs, key)
    is_last = end == runs.counters[TOP]
    if begin < end and (is_last or runs.rows[end, TIME] != VACANT):
        end = _reuse_front(runs, begin, end)
    if end == runs.counters[TOP] and end < len(runs.rows):
        runs.counters[TOP] += 1
    elif end == 0 or end == runs.counters[TOP] or runs.rows[end, TIME] != VACANT:
        count, is_new = end - begin, int(end == 0)
        if not has_room(runs, is_new, 2 * count + 2):
            return FULL
        runs.directory[slot, ENTRY_KEY] = key
        runs.counters[KEYS] += is_new
        begin = allot(runs, runs.rows, begin, end, count + 2)
        end = begin + count
    place = end
    while place > begin and precedes(
        rows[at, TIME], rows[at, SEQ], runs.rows[place - 1, TIME], runs.rows[place - 1, SEQ]
    ):
        copy_row(runs.rows, place, runs.rows, place - 1)
        place -= 1
    copy_row(runs.rows, place, rows, at)
    for word in range(rows.shape[1], runs.rows.shape[1]):
        runs.rows[place, word] = NULL
    runs.counters[SIZE] += 1
    publish(runs, slot, begin, end + 1)
    return place


@inlined
def drop_front(runs: RunsView, slot: int, begin: int, new_begin: int, end: int) -> None:
    runs.counters[SIZE] -= new_begin - begin
    publish(runs, slot, new_begin, end)


@inlined
def close_gaps(runs: RunsView, slot: int, begin: int, end: int, first: int, last: int) -> None:
    """Removes the GONE rows between `first` and `last`, moving the shorter side of the run."""
    rows = runs.rows
    # A run's first row must never become VACANT, or the run before it would grow into it.
    if first == begin or last - begin <= end - first:
        target = last
        for row in range(last - 1, begin - 1, -1):
            if rows[row, SEQ] != GONE:
                copy_row(rows, target, rows, row)
                target -= 1
        drop_front(runs, slot, begin, target + 1, end)
        return
    target = first
    for row in range(first + 1, end):
        if rows[row, SEQ] != GONE:
            copy_row(rows, target, rows, row)
            target += 1
    for row in range(target, end):
        rows[row, TIME] = VACANT
    runs.counters[SIZE] -= end - target
    publish(runs, slot, begin, target)
