"""Rows in position order: comparing, sorting, merging and binary search."""

import numpy as np

from eca_detectors.native.intrinsics import choose, highest_bit, pair_is_less
from eca_detectors.native.jit import inlined, kernel
from eca_detectors.values.arrays import address, copy_row, copy_words, empty_rows
from eca_detectors.values.rows import SEQ, TIME, Rows

_NEAR = 4
_SHORT_RANGE = 7


def sort_rows(rows: Rows) -> Rows:
    """A stable sort by position."""
    if _is_ordered(rows):
        return rows
    return rows.take(np.lexsort((rows[:, SEQ], rows[:, TIME])), axis=0)


def merge_rows(left: Rows, right: Rows) -> Rows:
    """Merges two sorted streams, `left` first on a tie."""
    if not len(left) or not len(right):
        return left if len(left) else right
    out = empty_rows(len(left) + len(right), left.shape[1])
    _merge(left, right, out)
    return out


def count_before(rows: Rows, time: int, seq: int) -> int:
    """How many of the sorted rows lie before a position."""
    return _count_before(rows, time, seq) if len(rows) else 0


@inlined
def precedes(time: int, seq: int, other_time: int, other_seq: int) -> bool:
    return bool(pair_is_less(time, seq, other_time, other_seq))


@inlined
def left_is_next(left: Rows, at_left: int, right: Rows, at_right: int) -> bool:
    """Whether a merge of two sorted streams reads `left` next. One of them must have rows left."""
    if at_left == len(left) or at_right == len(right):
        return at_left < len(left)
    return not precedes(
        right[at_right, TIME], right[at_right, SEQ], left[at_left, TIME], left[at_left, SEQ]
    )


@inlined
def search(rows: Rows, low: int, high: int, time: int, seq: int) -> int:
    """Binary search: the first of the sorted rows in [low, high) at or after a position.

    It reads a row even if the range is empty, so `rows` must have at least one.
    """
    # Short ranges all take the same number of steps, and no step branches, to avoid mispredictions.
    step, last = 1 << highest_bit((high - low) | _SHORT_RANGE), max(high - 1, 0)
    while step:
        row = min(low + step - 1, last)
        low += choose(precedes(rows[row, TIME], rows[row, SEQ], time, seq), step, 0)
        step >>= 1
    return min(low, high)


@inlined
def search_from(rows: Rows, low: int, high: int, time: int, seq: int, hint: int) -> int:
    """As `search`, but in constant time if the answer lies shortly after `hint`.

    The previous answer is such a hint whenever one key gets many events in a row.
    """
    is_near = (low < hint) & (hint <= high)
    if is_near and precedes(rows[hint - 1, TIME], rows[hint - 1, SEQ], time, seq):
        low, stride = hint, _NEAR
        for ahead in range(_NEAR):  # loads that do not wait for each other
            row = min(hint + ahead, high - 1)
            low += precedes(rows[row, TIME], rows[row, SEQ], time, seq)
        if low < hint + _NEAR or low >= high:
            return min(low, high)
        while low + stride < high and precedes(
            rows[low + stride, TIME], rows[low + stride, SEQ], time, seq
        ):
            low += stride
            stride *= 2
        high = min(high, low + stride)
    return search(rows, low, high, time, seq)


@inlined
def search_front(rows: Rows, low: int, high: int, time: int, seq: int) -> int:
    """As `search`, for an answer that is usually one of the first two rows."""
    last = max(high - 1, 0)
    low += (low < high) & precedes(rows[min(low, last), TIME], rows[min(low, last), SEQ], time, seq)
    if (low < high) & precedes(rows[min(low, last), TIME], rows[min(low, last), SEQ], time, seq):
        return search_from(rows, low, high, time, seq, low + 1)
    return low


@kernel
def _count_before(rows: Rows, time: int, seq: int) -> int:
    return search(rows, 0, len(rows), time, seq)


@kernel
def _is_ordered(rows: Rows) -> bool:
    for at in range(1, len(rows)):
        if precedes(rows[at, TIME], rows[at, SEQ], rows[at - 1, TIME], rows[at - 1, SEQ]):
            return False
    return True


@kernel
def _merge(left: Rows, right: Rows, out: Rows) -> None:
    at_left = at_right = 0
    while at_left < len(left) and at_right < len(right):
        is_right = precedes(
            right[at_right, TIME], right[at_right, SEQ], left[at_left, TIME], left[at_left, SEQ]
        )
        source = choose(is_right, address(right, at_right, 0), address(left, at_left, 0))
        copy_words(address(out, at_left + at_right, 0), source, out.shape[1])
        at_left, at_right = at_left + 1 - is_right, at_right + is_right
    for at in range(at_left, len(left)):
        copy_row(out, at + at_right, left, at)
    for at in range(at_right, len(right)):
        copy_row(out, at + at_left, right, at)
