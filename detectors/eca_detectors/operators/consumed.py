"""The events that CHRONICLE has consumed, each as a row of when, its seq, and its key."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eca_detectors.native.jit import inlined, kernel
from eca_detectors.plan import Kind
from eca_detectors.state.directory import RunsView, has_room, locate, push, run_key
from eca_detectors.state.runs import Retention, Runs
from eca_detectors.units import FOREVER
from eca_detectors.values.groups import binding_table, event_count, event_seq
from eca_detectors.values.interning import PoolView
from eca_detectors.values.layout import Layout
from eca_detectors.values.pool import Pool
from eca_detectors.values.rows import HEADER_WORDS, KEY, SEQ, TIME, Rows, Words, blank

_FEW = 256
_ROWS_PER_EVENT = 8
"""Two would do for a run of one; the rest is for runs that two events share by a collision."""


class ConsumedView(NamedTuple):
    is_kept: bool
    runs: RunsView
    entry: Rows  # room for one row


class Consumed:
    def __init__(
        self, key_kinds: tuple[Kind, ...], pool: Pool, *, is_kept: bool, within: int, span: int
    ) -> None:
        """`span` is the longest that an operand's occurrence lasts."""
        self.runs = Runs(Layout((), key_kinds), Retention(within), [SEQ])
        self._pool, self._is_kept = pool, is_kept
        self._span = span if within == FOREVER else FOREVER
        self._entry = blank(1, HEADER_WORDS)
        self._forget_at = _FEW

    def view(self) -> ConsumedView:
        return ConsumedView(self._is_kept, self.runs.view, self._entry)

    def make_room(self, pairs: int) -> None:
        events = int(self._entry[0, 0])
        self.runs.make_room(2 * pairs + _ROWS_PER_EVENT * events, new_keys=events)

    def settle(self, waiting: Sequence[Runs], latest: int, floor: int) -> None:
        """Without a window, an event is forgotten once no occurrence that holds it is left."""
        self.runs.note(latest, 0)
        if self._span == FOREVER or len(self.runs) < self._forget_at:
            return
        for runs in waiting:
            rows = runs.rows()
            spent = np.empty(len(rows), np.bool_)
            _find_spent(self.view(), rows, binding_table(runs.layout), self._pool.view, spent)
            runs.replace(rows[~spent])
        rows = self.runs.rows()
        self.runs.replace(rows[rows[:, TIME] >= floor - self._span])
        self._forget_at = 2 * len(self.runs) + sum(map(len, waiting)) + _FEW


@inlined
def _entry_key(consumed: ConsumedView, time: int, seq: int, key: int) -> int:
    consumed.entry[0, TIME], consumed.entry[0, SEQ], consumed.entry[0, KEY] = time, seq, key
    return run_key(consumed.entry, 0, consumed.runs.indexed)


@inlined
def is_spent(consumed: ConsumedView, rows: Rows, at: int, bindings: Words, pool: PoolView) -> bool:
    """Whether an occurrence holds a consumed event."""
    for name in range(len(bindings) * consumed.is_kept):
        for member in range(event_count(rows, at, bindings, name, pool)):
            seq = event_seq(rows, at, bindings, name, member, pool)
            _, begin, end = locate(consumed.runs, _entry_key(consumed, 0, seq, rows[at, KEY]))
            for kept in range(begin, end):
                if consumed.runs.rows[kept, SEQ] == seq:
                    return True
    return False


@inlined
def _events(rows: Rows, at: int, bindings: Words, pool: PoolView) -> int:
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
    """If not, `entry` says how many events there must be room for."""
    if not consumed.is_kept:
        return True
    count = _events(rows, at, bindings, pool) + _events(other_rows, other_at, other_bindings, pool)
    consumed.entry[0, 0] = count
    return has_room(consumed.runs, count, _ROWS_PER_EVENT * count)


@inlined
def spend(
    consumed: ConsumedView, rows: Rows, at: int, bindings: Words, time: int, pool: PoolView
) -> None:
    for name in range(len(bindings) * consumed.is_kept):
        for member in range(event_count(rows, at, bindings, name, pool)):
            seq = event_seq(rows, at, bindings, name, member, pool)
            push(consumed.runs, _entry_key(consumed, time, seq, rows[at, KEY]), consumed.entry, 0)


@kernel
def _find_spent(
    consumed: ConsumedView, rows: Rows, bindings: Words, pool: PoolView, spent: NDArray[np.bool_]
) -> None:
    for at in range(len(rows)):
        spent[at] = is_spent(consumed, rows, at, bindings, pool)
