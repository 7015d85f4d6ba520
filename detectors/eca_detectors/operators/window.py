"""Adds an aggregate over a window of a leaf's events, at a cost that does not grow with it.

Its state is the leaf's values that are not null, in a run per key. A count is the distance between
two rows. For the rest, running totals would do for exact sums, but not for minima, nor for floats,
where one huge value or NaN would spoil all that follow. So time is cut into blocks as long as the
window, and each row also holds the fold of its block up to it (prefix) and from it on (suffix).
Any window is then one suffix and one prefix. A calendar period is a block, and needs no suffix.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eca_detectors.native.jit import inlined, kernel
from eca_detectors.operators.base import Heartbeat, Operator, Stream
from eca_detectors.operators.folds import Fold, address, fold_in, fold_of
from eca_detectors.plan import EVENT_TIME, Aggregate, Window
from eca_detectors.program.program import overflow
from eca_detectors.program.reads import counted, slot_of
from eca_detectors.program.scalars import copy_value, is_null
from eca_detectors.state.directory import FULL, RunsView, locate, look_ahead, push
from eca_detectors.state.runs import Retention, Runs
from eca_detectors.values.interning import PoolView
from eca_detectors.values.layout import Bound, Computed, Field, Layout
from eca_detectors.values.periods import period_bounds
from eca_detectors.values.pool import Pool
from eca_detectors.values.rows import (
    HEADER_WORDS,
    KEY,
    NULL,
    SEQ,
    TIME,
    Rows,
    Words,
    projected,
    search,
    search_from,
)

VALUE = HEADER_WORDS


class Query(NamedTuple):
    """The windows of a section's occurrences."""

    out: Rows
    times: Words  # where each window ends; NULL for one that is empty
    seqs: Words
    starts: Words  # where it begins
    blocks: Words  # where the block begins in which it ends
    count_offset: int
    total_offset: int


class WindowAggregate(Operator):
    """Adds the aggregate's slot, and that of its count."""

    def __init__(
        self, operand: Stream, leaf: Stream, aggregate: Aggregate, retention: int, pool: Pool
    ) -> None:
        assert isinstance(aggregate.over, Window)
        self._window, self.fold, self._pool = aggregate.over, fold_of(aggregate), pool
        count, total = slot_of(counted(aggregate)), slot_of(aggregate)
        values = {}
        if aggregate.input is not None:
            source = leaf.layout[Field(self._window.leaf.name, aggregate.input)]
            values[Computed("value", aggregate.input.kind)] = source
        stored = Layout(values, leaf.layout.key_kinds)
        self._value_sources = stored.sources(leaf.layout, renamed=dict(values.items()))
        self._values = Runs(stored, Retention(retention), scratch_words=self._scratch_words())
        layout = operand.layout.extended(count, total)
        super().__init__([operand, leaf], layout, values=self._values)
        self._sources = layout.sources(operand.layout)
        self._offsets, self._end = (layout[count], layout[total]), (TIME, SEQ)
        if (upto := self._window.upto) is not None:
            self._end = layout[Field(upto, EVENT_TIME)], layout[Bound(upto)]
        self.retentions = [self._values.retention]

    def process(self, inputs: Sequence[Rows], heartbeat: Heartbeat) -> Rows:
        occurrences, events = inputs
        if len(events):
            self._add(self.values_of(events))
        if not len(occurrences):
            return self.nothing
        query = self.query(occurrences)
        if self._measure(query):
            raise overflow()
        return query.out

    def restore(self, store: str, rows: Rows) -> None:
        self._add(rows)

    def values_of(self, events: Rows) -> Rows:
        values = projected(events, self._value_sources)
        nulls = values[:, -1] == NULL
        has_nulls = values.shape[1] > HEADER_WORDS and nulls.any()
        return values[~nulls] if has_nulls else values

    def _scratch_words(self) -> int:
        return 2 * self.fold.size

    def _add(self, values: Rows) -> None:
        self._values.allow_reuse(True)
        if not self.fold.size or not len(values):
            self._values.add(values)
            return
        blocks, done = self._blocks(values[:, TIME]), 0
        while True:
            view = self._values.view
            done, overflowed = _add(self.fold, view, values, blocks, done, self._pool.view)
            if overflowed:
                raise overflow()
            if done == len(values):
                break
            self._values.make_room(len(values) - done)
        self._values.note(int(values[-1, TIME]), len(values))

    def _measure(self, query: Query) -> bool:
        return _measure(self.fold, self._values.view, query, self._pool.view)

    def query(self, occurrences: Rows) -> Query:
        out = projected(occurrences, self._sources)
        times, seqs = (out[:, word].copy() for word in self._end)
        ends = times if self._window.upto is None else np.where(times == NULL, 0, times)
        blocks = self._blocks(ends)
        starts = blocks if self._window.within is None else ends - self._window.within
        return Query(out, times, seqs, starts, blocks, *self._offsets)

    def _blocks(self, times: Words) -> Words:
        if self._window.period is not None:
            return period_bounds(self._window.period, times)[0]
        length = (self._window.within or 0) + 1  # a window includes both of its bounds
        return times // length * length


@inlined
def window_rows(
    values: RunsView, query: Query, at: int, low: int, high: int
) -> tuple[int, int, int]:
    """The first row of a key's run, and the rows in a window. `low` and `high` are hints."""
    _, begin, end = locate(values, query.out[at, KEY])
    if query.times[at] == NULL:
        return begin, begin, begin
    high = search_from(values.rows, begin, end, query.times[at], query.seqs[at] + 1, high)
    return begin, search_from(values.rows, begin, high, query.starts[at], NULL, low), high


@inlined
def write_count(query: Query, at: int, count: int) -> None:
    query.out[at, query.count_offset], query.out[at, query.count_offset + 1] = count, 0


@kernel
def _add(
    fold: Fold, runs: RunsView, values: Rows, blocks: Words, start: int, pool: PoolView
) -> tuple[int, bool]:
    overflowed, prefix = False, VALUE + fold.size
    for at in range(start, len(values)):
        look_ahead(runs, values, at, runs.indexed)
        row = push(runs, values[at, KEY], values, at)
        if row == FULL:
            return at, overflowed
        _, begin, _ = locate(runs, values[at, KEY])
        total = address(runs.rows, row, prefix)
        copy_value(total, address(values, at, VALUE), fold.size)
        if row > begin and runs.rows[row - 1, TIME] >= blocks[at]:
            overflowed |= fold_in(fold, total, address(runs.rows, row - 1, prefix), pool)
    return len(values), overflowed


@kernel
def _measure(fold: Fold, values: RunsView, query: Query, pool: PoolView) -> bool:
    rows, prefix, suffix = values.rows, VALUE + fold.size, VALUE + 2 * fold.size
    overflowed, low, high = False, 0, 0
    for at in range(len(query.out)):
        look_ahead(values, query.out, at, values.indexed)
        _, low, high = window_rows(values, query, at, low, high)
        write_count(query, at, high - low)
        if low == high or not fold.size:
            continue
        total = address(query.out, at, query.total_offset)
        if rows[low, TIME] < query.blocks[at]:
            if is_null(address(rows, low, suffix), fold.size):
                block_end = search(rows, low, high, query.blocks[at], NULL)
                overflowed |= _fill_suffixes(fold, rows, low, block_end, pool)
            copy_value(total, address(rows, low, suffix), fold.size)
        if rows[high - 1, TIME] >= query.blocks[at]:
            overflowed |= fold_in(fold, total, address(rows, high - 1, prefix), pool)
    return overflowed


@inlined
def _fill_suffixes(fold: Fold, rows: Rows, low: int, block_end: int, pool: PoolView) -> bool:
    """When first needed, by which time the block is complete. Each row's is computed once."""
    suffix, overflowed, known = VALUE + 2 * fold.size, False, low
    while known < block_end and is_null(address(rows, known, suffix), fold.size):
        known += 1
    for row in range(known - 1, low - 1, -1):
        total = address(rows, row, suffix)
        copy_value(total, address(rows, row, VALUE), fold.size)
        if row + 1 < block_end:
            overflowed |= fold_in(fold, total, address(rows, row + 1, suffix), pool)
    return overflowed
