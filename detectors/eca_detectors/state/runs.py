"""State as one sorted run of rows for each key. `directory` has the kernels' side of it.

When the arrays are full, or most of their rows have expired, a sweep copies what is still needed
to new ones, which also frees the keys that have gone quiet. `packing` does so for a large batch.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eca_detectors.native.jit import kernel
from eca_detectors.plan import Pick
from eca_detectors.state.directory import (
    ENTRY_EXTENT,
    ENTRY_KEY,
    EXPIRED_BEFORE,
    FULL,
    KEYS,
    LOOKAHEAD,
    SIZE,
    SUPERSEDED_BEFORE,
    Cutoffs,
    RunsView,
    allot,
    bounds,
    first_needed,
    locate,
    look_ahead,
    new_view,
    prefetch_row,
    publish,
    push,
    run_key,
)
from eca_detectors.state.packing import needed_rows, packed
from eca_detectors.units import FOREVER
from eca_detectors.values.layout import Layout
from eca_detectors.values.rows import (
    DEADLINE,
    KEY,
    NULL,
    SEQ,
    TIME,
    Rows,
    Words,
    blank,
    copy_row,
    in_order,
    search,
)

_KEY, _BEGIN, _END = range(3)

_NO_CUTOFFS = -FOREVER, -FOREVER

_FEW = 1024
_MOST_WINDOWS = 4
"""A sweep is put off while the rows of the last window are at least one in this many."""

_FEWEST_PACKED = 1024
_MOST_REPACKED = 2
"""Packing a row costs a fraction of pushing it, so it pays with this many old for each new."""

_LONG_RUN = 32
"""Runs that average more rows seldom move, so that pushing is the cheaper."""


@dataclass(frozen=True)
class Retention:
    """Rows are needed for `duration`. With `keep`, a key's first or last row is needed for good.

    Where only the newest is picked, a row is `superseded` once a later one of its key is that old.
    """

    duration: int = FOREVER
    keep: Pick | None = None
    superseded: int = FOREVER

    def cutoffs(self, floor: int) -> Cutoffs:
        expired = floor - self.duration if self.duration < FOREVER else -FOREVER
        superseded = floor - self.superseded if self.superseded < FOREVER else -FOREVER
        return (expired, superseded) if self.keep is None else (-FOREVER, expired)


class Runs:
    def __init__(
        self, layout: Layout, retention: Retention, index: Sequence[int] | Words = ()
    ) -> None:
        self.layout = layout
        self.retention = retention
        self.generation = 0  # counts the times that every row has moved
        self._index = np.array(index, np.int64)
        self._width = layout.width
        self._cutoffs = _NO_CUTOFFS
        self.clear()

    def __len__(self) -> int:
        return int(self.view.counters[SIZE])

    @property
    def newest(self) -> int:
        return self._last_position[0]

    def clear(self) -> None:
        self.view = new_view(0, 0, self._width, self._index)
        self.generation += 1
        self._last_position = -FOREVER, NULL
        self._last_added = 0
        self._added_since_due = 0
        self.due = FOREVER

    def add(self, rows: Rows) -> None:
        """Takes rows that are sorted by position."""
        if not len(rows):
            return
        if len(rows) >= _FEWEST_PACKED and self._is_worth_packing(rows):
            self._pack(rows)
        else:
            done = _add(self.view, rows, 0)
            while done < len(rows):
                self.make_room(len(rows) - done)
                done = _add(self.view, rows, done)
        self.note(int(rows[-1, TIME]), len(rows), int(rows[-1, SEQ]))

    def allow_reuse(self, is_allowed: bool) -> None:
        """Whether adding may overwrite unneeded rows. Not while another thread may be probing."""
        is_allowed &= self.retention.keep is not Pick.FIRST
        counters, cutoffs = self.view.counters, self._cutoffs if is_allowed else _NO_CUTOFFS
        counters[EXPIRED_BEFORE], counters[SUPERSEDED_BEFORE] = cutoffs

    def replace(self, rows: Rows) -> None:
        self.clear()
        self.add(in_order(rows))

    def widen(self, scratch_words: int) -> None:
        """Gives rows more words than `layout` has, NULL at first, for what can be computed anew."""
        rows, self._width = self.rows(), self.layout.width + scratch_words
        self.replace(rows)

    def note(self, latest: int, count: int, seq: int = DEADLINE) -> None:
        """Is told that up to `count` rows have been added, none after `latest` and `seq`."""
        self._last_position, self._last_added = max(self._last_position, (latest, seq)), count
        if self.due == FOREVER:
            self._schedule_sweep()
        self._added_since_due += count

    def expire(self, floor: int) -> None:
        self._cutoffs = self.retention.cutoffs(floor)
        if floor < self.due:
            return
        if (
            self.newest >= self._cutoffs[0]
            and _FEW < len(self) <= _MOST_WINDOWS * self._added_since_due
        ):
            self._schedule_sweep()
        else:
            self.sweep()

    def sweep(self) -> None:
        if self.newest < self._cutoffs[0]:
            self.clear()
        else:
            self.make_room(self._last_added)

    def make_room(self, incoming: int, new_keys: int = 1) -> None:
        """Sweeps, and leaves room for at least one of `incoming` more rows, mostly for all."""
        old, (kept, size) = self.view, self._kept()
        keys = len(kept)
        # As many keys as there were before this sweep is the best guess at what will come.
        guess = max(int(old.counters[KEYS]), _FEW)
        expected_keys = max(keys + keys // 2, min(guess, keys + incoming))
        room = 5 * size + keys + 3 * incoming
        self.view = new_view(expected_keys + new_keys, room, self._width, self._index)
        if keys:
            _copy_runs(old.rows, kept, self.view)
        self.generation += 1
        self._schedule_sweep()

    def rows(self) -> Rows:
        return self._without_scratch(self._collect(*self._kept()))

    def rows_since(self, firsts: Rows) -> Rows:
        """For each of `firsts`, whose keys differ, the rows of its key from its time on."""
        extents = blank(len(firsts), 3)
        size = _extents_since(self.view, firsts, extents)
        return self._without_scratch(self._collect(extents, size))

    def _is_worth_packing(self, rows: Rows) -> bool:
        keys = int(self.view.counters[KEYS])
        return (
            len(self) <= _MOST_REPACKED * len(rows)
            and (not keys or len(self) + len(rows) <= _LONG_RUN * keys)
            and (int(rows[0, TIME]), int(rows[0, SEQ])) >= self._last_position
        )

    def _pack(self, rows: Rows) -> None:
        """Sweeps and adds in one go."""
        old = None if self.retention.keep is Pick.FIRST else needed_rows(self.view, self._cutoffs)
        old = self._collect(*self._kept()) if old is None else old
        keys = int(self.view.counters[KEYS])
        self.view = packed([old, rows], self._width, self._index, keys + keys // 8 or len(rows))
        self.generation += 1
        self.due = FOREVER  # until `note` schedules the next sweep

    def _schedule_sweep(self) -> None:
        self._added_since_due = 0
        if self.retention.keep is None and len(self):
            self.due = min(self.newest + self.retention.duration + 1, FOREVER)
        else:
            self.due = FOREVER

    def _kept(self) -> tuple[Words, int]:
        """The parts of runs that are still needed, and how many rows they have."""
        extents = blank(int(self.view.counters[KEYS]), 3)
        if not len(extents):
            return extents, 0
        count, size = _kept(self.view, self._cutoffs, self.retention.keep is Pick.FIRST, extents)
        return extents[:count], size

    def _collect(self, extents: Words, size: int) -> Rows:
        out = blank(size, self._width)
        _collect(self.view.rows, extents, out)
        return out

    def _without_scratch(self, rows: Rows) -> Rows:
        return np.ascontiguousarray(rows[:, : self.layout.width])


@kernel
def _add(runs: RunsView, rows: Rows, start: int) -> int:
    for at in range(start, len(rows)):
        look_ahead(runs, rows, at, runs.indexed)
        if push(runs, run_key(rows, at, runs.indexed), rows, at) == FULL:
            return at
    return len(rows)


@kernel
def _kept(runs: RunsView, cutoffs: Cutoffs, keeps_oldest: bool, extents: Words) -> tuple[int, int]:
    count = 0
    # Without a branch, since about every other entry is unused.
    for slot in range(len(runs.directory)):
        if count < len(extents):
            extents[count, _KEY] = runs.directory[slot, ENTRY_KEY]
            extents[count, _BEGIN], extents[count, _END] = bounds(
                runs.directory[slot, ENTRY_EXTENT]
            )
            count += extents[count, _BEGIN] < extents[count, _END]
    kept = size = 0
    for at in range(count):
        prefetch_row(runs.rows, extents[min(at + 2 * LOOKAHEAD, count - 1), _BEGIN])
        begin, end = extents[at, _BEGIN], extents[at, _END]
        if keeps_oldest:
            end = begin + 1
        else:
            begin = first_needed(runs.rows, begin, end, cutoffs)
        extents[kept, _KEY] = extents[at, _KEY]
        extents[kept, _BEGIN], extents[kept, _END] = begin, end
        kept, size = kept + (begin < end), size + end - begin
    return kept, size


@kernel
def _copy_runs(rows: Rows, extents: Words, runs: RunsView) -> None:
    for at in range(len(extents)):
        key, count = extents[at, _KEY], extents[at, _END] - extents[at, _BEGIN]
        prefetch_row(rows, extents[min(at + 2 * LOOKAHEAD, len(extents) - 1), _BEGIN])
        slot, _, _ = locate(runs, key)
        begin = allot(runs, rows, extents[at, _BEGIN], extents[at, _END], count // 2 + 1)
        runs.directory[slot, ENTRY_KEY] = key
        publish(runs, slot, begin, begin + count)
        runs.counters[SIZE] += count
    runs.counters[KEYS] = len(extents)


@kernel
def _extents_since(runs: RunsView, firsts: Rows, extents: Words) -> int:
    size = 0
    for at in range(len(firsts)):
        _, begin, end = locate(runs, firsts[at, KEY])
        extents[at, _BEGIN] = search(runs.rows, begin, end, firsts[at, TIME], NULL)
        extents[at, _END] = end
        size += end - extents[at, _BEGIN]
    return size


@kernel
def _collect(rows: Rows, extents: Words, out: Rows) -> None:
    count = 0
    for at in range(len(extents)):
        for row in range(extents[at, _BEGIN], extents[at, _END]):
            copy_row(out, count, rows, row)
            count += 1
