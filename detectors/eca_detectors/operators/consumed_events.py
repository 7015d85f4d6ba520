"""The set of events that CHRONICLE has consumed: rows of the time of consumption, seq and key."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eca_detectors.native.jit import inlined, kernel
from eca_detectors.plan import Kind
from eca_detectors.state.buckets import BucketStore, Retention
from eca_detectors.state.directory import BucketView, bucket_key, has_room, locate, push
from eca_detectors.units import FOREVER
from eca_detectors.values.arrays import empty_rows
from eca_detectors.values.layout import Layout
from eca_detectors.values.pool import Pool, PoolView
from eca_detectors.values.rows import HEADER_WORDS, KEY, SEQ, TIME, Rows, Words
from eca_detectors.values.tuples import binding_table, event_count, event_seq

_FEW = 256
_ROWS_PER_EVENT = 8
"""Two would do for a bucket of one row; the rest allows for collisions."""


class ConsumedView(NamedTuple):
    is_kept: bool
    store: BucketView
    entry: Rows  # scratch space for one row


class ConsumedEvents:
    def __init__(
        self, key_kinds: tuple[Kind, ...], pool: Pool, *, is_kept: bool, within: int, span: int
    ) -> None:
        """Unless `is_kept`, it stays empty. `span` is the longest that an operand can last."""
        self.store = BucketStore(Layout((), key_kinds), Retention(within), [SEQ])
        self._pool, self._is_kept = pool, is_kept
        self._span = span if within == FOREVER else FOREVER
        self._entry = empty_rows(1, HEADER_WORDS)
        self._forget_at = _FEW

    def view(self) -> ConsumedView:
        return ConsumedView(self._is_kept, self.store.view, self._entry)

    def make_room(self, pairs: int) -> None:
        events = int(self._entry[0, 0])
        self.store.make_room(2 * pairs + _ROWS_PER_EVENT * events, new_keys=events)

    def forget_unused(self, waiting: Sequence[BucketStore], latest: int, floor: int) -> None:
        """Without a window, drops the events that no waiting or future occurrence can hold."""
        self.store.record_added(latest, 0)
        if self._span == FOREVER or len(self.store) < self._forget_at:
            return
        for store in waiting:
            rows = store.rows()
            spent = np.empty(len(rows), np.bool_)
            _find_consumed(self.view(), rows, binding_table(store.layout), self._pool.view, spent)
            store.replace(rows[~spent])
        rows = self.store.rows()
        self.store.replace(rows[rows[:, TIME] >= floor - self._span])
        self._forget_at = 2 * len(self.store) + sum(map(len, waiting)) + _FEW


@inlined
def _entry_key(consumed: ConsumedView, time: int, seq: int, key: int) -> int:
    consumed.entry[0, TIME], consumed.entry[0, SEQ], consumed.entry[0, KEY] = time, seq, key
    return bucket_key(consumed.entry, 0, consumed.store.indexed)


@inlined
def is_consumed(
    consumed: ConsumedView, rows: Rows, at: int, bindings: Words, pool: PoolView
) -> bool:
    """Whether an occurrence holds a consumed event."""
    for name in range(len(bindings) * consumed.is_kept):
        for member in range(event_count(rows, at, bindings, name, pool)):
            seq = event_seq(rows, at, bindings, name, member, pool)
            _, begin, end = locate(consumed.store, _entry_key(consumed, 0, seq, rows[at, KEY]))
            for kept in range(begin, end):
                if consumed.store.rows[kept, SEQ] == seq:
                    return True
    return False


@inlined
def _count_events(rows: Rows, at: int, bindings: Words, pool: PoolView) -> int:
    count = 0
    for name in range(len(bindings)):
        count += event_count(rows, at, bindings, name, pool)
    return count


@inlined
def has_room_for(
    consumed: ConsumedView,
    rows: Rows,
    at: int,
    bindings: Words,
    other_rows: Rows,
    other_at: int,
    other_bindings: Words,
    pool: PoolView,
) -> bool:
    """Whether both rows' events can be added. It leaves their count in `entry` for `make_room`."""
    if not consumed.is_kept:
        return True
    count = _count_events(rows, at, bindings, pool) + _count_events(
        other_rows, other_at, other_bindings, pool
    )
    consumed.entry[0, 0] = count
    return has_room(consumed.store, count, _ROWS_PER_EVENT * count)


@inlined
def mark_consumed(
    consumed: ConsumedView, rows: Rows, at: int, bindings: Words, time: int, pool: PoolView
) -> None:
    for name in range(len(bindings) * consumed.is_kept):
        for member in range(event_count(rows, at, bindings, name, pool)):
            seq = event_seq(rows, at, bindings, name, member, pool)
            push(consumed.store, _entry_key(consumed, time, seq, rows[at, KEY]), consumed.entry, 0)


@kernel
def _find_consumed(
    consumed: ConsumedView, rows: Rows, bindings: Words, pool: PoolView, spent: NDArray[np.bool_]
) -> None:
    for at in range(len(rows)):
        spent[at] = is_consumed(consumed, rows, at, bindings, pool)
