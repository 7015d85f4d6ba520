"""Builds runs from many rows at once, by a counting sort on their keys' slots.

Pushing a row may have to move its run, and whether it must cannot be predicted. Here no row takes a
branch, and the runs come out without gaps, so that probes find more of them in the caches.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from eca_detectors.native.jit import kernel
from eca_detectors.state.directory import (
    ENTRY_EXTENT,
    ENTRY_KEY,
    KEYS,
    LOOKAHEAD,
    SIZE,
    TOP,
    Cutoffs,
    RunsView,
    bounds,
    extent_of,
    locate_from,
    new_view,
    prefetch_entry,
    prefetch_row,
)
from eca_detectors.state.lookups import BLOCK, RUN_KEY, SLOT, home_slots, new_block
from eca_detectors.values.rows import KEY, NULL, TIME, Rows, Words, blank, copy_row

Slots = NDArray[np.uint32]


def packed(parts: Sequence[Rows], width: int, index: Words, expected_keys: int) -> RunsView:
    """Runs of the parts' rows, which are in order within each key."""
    size = sum(map(len, parts))
    slots = [np.empty(len(part), np.uint32) for part in parts]
    # `_count` may overshoot half of the directory by a block, and must not fill it.
    runs = new_view(max(min(expected_keys, size), BLOCK), size, width, index)
    while not all(_count(runs, part, own) for part, own in zip(parts, slots, strict=True)):
        runs = new_view(min(4 * int(runs.counters[KEYS]), size), size, width, index)
    _lay_out(runs)
    for part, own in zip(parts, slots, strict=True):
        _scatter(runs, part, own)
    return runs


def needed_rows(runs: RunsView, cutoffs: Cutoffs) -> Rows | None:
    """None if the runs have gaps, and so must be read one by one."""
    size = int(runs.counters[SIZE])
    if runs.counters[TOP] != size + 1:
        return None
    out = blank(size, runs.rows.shape[1])
    return out[: _keep_needed(runs.rows[1 : size + 1], cutoffs, out)]


@kernel
def _count(runs: RunsView, rows: Rows, slots: Slots) -> bool:
    """Counts each key's rows in its extent. Returns whether the directory had room."""
    keys, most = runs.counters[KEYS], len(runs.directory) // 2
    block = new_block()
    for first in range(0, len(rows), BLOCK):
        for entry in range(home_slots(runs, rows, first, runs.indexed, block)):
            slot, _, count = locate_from(runs, block[entry, RUN_KEY], block[entry, SLOT])
            runs.directory[slot, ENTRY_KEY] = block[entry, RUN_KEY]
            runs.directory[slot, ENTRY_EXTENT] = count + 1
            slots[first + entry] = slot
            keys += count == 0
        if keys > most:
            break
    runs.counters[KEYS] = keys
    return bool(keys <= most)


@kernel
def _lay_out(runs: RunsView) -> None:
    """Turns each count into an empty run with that much room."""
    top = 1
    for slot in range(len(runs.directory)):
        count = runs.directory[slot, ENTRY_EXTENT]
        runs.directory[slot, ENTRY_EXTENT] = extent_of(top, top) * (count > 0)
        top += count
    runs.counters[TOP], runs.counters[SIZE] = top, top - 1


@kernel
def _scatter(runs: RunsView, rows: Rows, slots: Slots) -> None:
    for at in range(len(rows)):
        if at + 2 * LOOKAHEAD < len(rows):
            prefetch_entry(runs, slots[at + 2 * LOOKAHEAD])
            _, soon = bounds(runs.directory[slots[at + LOOKAHEAD], ENTRY_EXTENT])
            prefetch_row(runs.rows, soon)
            prefetch_row(runs.rows, soon + 1)
        _, end = bounds(runs.directory[slots[at], ENTRY_EXTENT])
        runs.directory[slots[at], ENTRY_EXTENT] += 1
        copy_row(runs.rows, end, rows, at)
        for word in range(rows.shape[1], runs.rows.shape[1]):
            runs.rows[end, word] = NULL


@kernel
def _keep_needed(rows: Rows, cutoffs: Cutoffs, out: Rows) -> int:
    (expired_before, superseded_before), count = cutoffs, 0
    for at in range(len(rows)):
        later = min(at + 1, len(rows) - 1)
        is_followed = (later > at) & (rows[later, KEY] == rows[at, KEY])
        is_superseded = is_followed & (rows[later, TIME] < superseded_before)
        is_needed = (rows[at, TIME] >= expired_before) & (not is_superseded)
        copy_row(out, count, rows, at)
        count += is_needed
    return count
