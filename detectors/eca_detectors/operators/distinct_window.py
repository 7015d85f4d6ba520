"""A window's count or sum in which each value counts once.

Beside the values in a run per key, its state has them in a run per key and value. Each key keeps
the range that it measured last, with its result, and moves that range's ends row by row to the next
window: a row changes the result if no other in the range has its value.
"""

import math

from eca_detectors import opcodes
from eca_detectors.native.jit import inlined, kernel
from eca_detectors.native.memory import as_float, load
from eca_detectors.operators.base import Resources, Stream
from eca_detectors.operators.distinct import same_run
from eca_detectors.operators.folds import Fold, take_carry
from eca_detectors.operators.naming import event_name, is_same_event
from eca_detectors.operators.window import (
    VALUE,
    Query,
    WindowAggregate,
    finish_sum,
    window_rows,
    write_count,
)
from eca_detectors.plan import Aggregate
from eca_detectors.program.scalars import add, copy_value
from eca_detectors.state.directory import RunsView, locate, run_key
from eca_detectors.state.lookups import BLOCK, HIGH, LOW, PLACE, new_block
from eca_detectors.state.runs import Runs
from eca_detectors.units import FOREVER
from eca_detectors.values.rows import SEQ, TIME, Rows, address, precedes, search

# The measured range, in the words after the value of a run's first row. It counts from that row,
# and so holds until the next sweep.
_GENERATION, _LOW, _HIGH, _COUNT, _CARRY, _TOTAL = range(6)

_NONE = -1

_CANCELLATION = 2.0**12
"""A float this many times larger than the sum of the rest has taken that sum's precision."""


class DistinctWindowAggregate(WindowAggregate):
    def __init__(
        self,
        operand: Stream,
        leaf: Stream,
        aggregate: Aggregate,
        retention: int,
        resources: Resources,
    ) -> None:
        super().__init__(operand, leaf, aggregate, retention, resources)
        self._values.widen(_TOTAL + self.fold.size)
        layout = self._values.layout
        self._by_value = Runs(layout, self._values.retention, range(VALUE, layout.width))
        self.stores["by_value"] = self._by_value

    def _add(self, values: Rows) -> None:
        self._values.add(values)
        self._by_value.add(values)

    def _measure(self, query: Query) -> bool:
        # The two are swept at different times, and a range must not reach what either has freed.
        generation = self._values.generation + self._by_value.generation
        limits, views = self.limits, (self._values.view, self._by_value.view)
        budgets = min(limits.max_work, FOREVER), limits.push_work_left(self.work)
        overflowed, work, costly = _measure(self.fold, *views, generation, query, budgets)
        if costly != _NONE:
            raise limits.too_much_work(event_name(query.out[costly], self.layout, self._pool))
        self.spend(work, limits)
        return overflowed


@kernel
def _measure(
    fold: Fold,
    values: RunsView,
    by_value: RunsView,
    generation: int,
    query: Query,
    budgets: tuple[int, int],
) -> tuple[bool, int, int]:
    """Returns whether a sum has overflowed, the rows moved, and the row that passed `max_work`.

    What an event's first window takes depends on sweeps, so it counts only against `push_work`.
    """
    (max_work, push_work), out = budgets, query.out
    block, hints, overflowed, work, event_work, previous = new_block(), (0, 0), False, 0, 0, _NONE
    for first in range(0, len(out), BLOCK):
        count, hints = window_rows(values, query, first, block, hints)
        for entry in range(count):
            at, window = first + entry, (block[entry, LOW], block[entry, PLACE], block[entry, HIGH])
            carry, moves = _slide(fold, values.rows, by_value, generation, query, at, window)
            overflowed, work = overflowed | finish_sum(query, at, carry), work + moves
            if window[1] < window[2]:
                is_same = previous != _NONE and is_same_event(out, previous, at)
                event_work, previous = (event_work + moves) * is_same, at
            if event_work > max_work or work > push_work:
                return overflowed, work, at if event_work > max_work else _NONE
    return overflowed, work, _NONE


@inlined
def _slide(
    fold: Fold,
    rows: Rows,
    by_value: RunsView,
    generation: int,
    query: Query,
    at: int,
    window: tuple[int, int, int],
) -> tuple[int, int]:
    """Moves the range that the key measured last to a window: its run's first row, and its rows.

    Returns the carry, and how many rows entered or left.
    """
    (first, low, high), moves = window, 0
    kept = VALUE + len(by_value.indexed)
    write_count(query, at, 0)
    if low == high:
        return 0, 0
    measured = rows[first, kept:]
    total = address(rows, first, kept + _TOTAL)
    begin, end = first + max(measured[_LOW], 0), first + max(measured[_HIGH], 0)
    is_stale = measured[_GENERATION] != generation or end <= low or high <= begin
    while is_stale or begin != low or end != high:
        if is_stale:
            measured[_COUNT:] = 0
            begin, end, is_stale = low, low, False
        enters, moves = end < high or begin > low, moves + 1
        if enters:
            row = end if end < high else begin - 1
            begin, end = min(begin, row), max(end, row + 1)
        else:
            row = begin if begin < low else end - 1
        if _is_alone(by_value, rows, row, begin, end):
            measured[_COUNT] += 1 if enters else -1
            value = address(rows, row, VALUE)
            if fold.size:
                add(fold.opcode if enters else fold.inverse, total, total, value)
                measured[_CARRY] += take_carry(fold, total)
            is_stale = not enters and _has_cancelled(fold, total, value)
        if not enters:
            begin, end = (begin + 1, end) if row == begin else (begin, end - 1)
    measured[_GENERATION], measured[_LOW], measured[_HIGH] = (
        generation,
        low - first,
        high - first,
    )
    write_count(query, at, measured[_COUNT])
    copy_value(address(query.out, at, query.total_offset), total, fold.size)
    return measured[_CARRY], moves


@inlined
def _is_alone(by_value: RunsView, rows: Rows, row: int, begin: int, end: int) -> bool:
    """Whether no other row in [begin, end) has this one's value."""
    _, first, stop = locate(by_value, run_key(rows, row, by_value.indexed))
    same = by_value.rows
    for other in range(search(same, first, stop, rows[begin, TIME], rows[begin, SEQ]), stop):
        if precedes(rows[end - 1, TIME], rows[end - 1, SEQ], same[other, TIME], same[other, SEQ]):
            break
        if same[other, SEQ] != rows[row, SEQ] and same_run(by_value, other, rows, row):
            return False
    return True


@inlined
def _has_cancelled(fold: Fold, total: int, removed: int) -> bool:
    if fold.opcode != opcodes.ADD_FLOATS:
        return False
    rest, value = as_float(load(total)), as_float(load(removed))
    return not math.isfinite(rest) or abs(value) > _CANCELLATION * abs(rest)
