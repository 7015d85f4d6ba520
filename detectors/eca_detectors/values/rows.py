"""Occurrences as the rows of an int64 matrix, and the operations that need no layout.

Every row begins with a header: its position (time and seq) and its key. `layout` says what follows.
A value takes one or more words, and is null when its last word is NULL.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from eca_detectors.native.intrinsics import choose, copy_pair, highest_bit, pair_is_less
from eca_detectors.native.jit import WORD_BYTES, inlined, kernel

Words = NDArray[np.int64]
Rows = NDArray[np.int64]
Scalar = TypeVar("Scalar", bound=np.generic)

TIME, SEQ, KEY = 0, 1, 2
HEADER_WORDS = 3

NULL = -(2**63)
DEADLINE = 2**63 - 2
"""The seq of a deadline, which lies after every event of its time."""

NO_SOURCE = -1
"""In `Layout.sources`, a word that is to be NULL. Lower numbers are the words of a second row."""

_NEAR = 4
_SHORT_RANGE = 7
_POOLED_WORDS = 1 << 14


def empty_rows(count: int, width: int) -> Rows:
    """Uninitialized rows. Large arrays come from Arrow's pool, which avoids page faults."""
    if count * width < _POOLED_WORDS:
        return np.empty((count, width), np.int64)
    return np.ndarray((count, width), np.int64, pa.allocate_buffer(count * width * WORD_BYTES))


def read_only(array: NDArray[Scalar]) -> NDArray[Scalar]:
    """A read-only view. Numba would compile a kernel again for a column that is writable."""
    if array.flags.c_contiguous and not array.flags.writeable:
        return array
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def first_rows(rows: Rows, count: int) -> Rows:
    """The first `count` rows, copied if a view would keep a much larger array alive."""
    return rows[:count] if 2 * count >= len(rows) else rows[:count].copy()


def concat_rows(parts: Sequence[Rows], width: int) -> Rows:
    if len(parts) == 1:
        return parts[0]
    return np.concatenate(parts) if parts else empty_rows(0, width)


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


def project_rows(rows: Rows, sources: Words) -> Rows:
    out = empty_rows(len(rows), len(sources))
    _project(rows, sources, out)
    return out


def widen_rows(rows: Rows, width: int) -> Rows:
    """Pads rows with NULL to a greater width."""
    out = empty_rows(len(rows), width)
    _widen(rows, out)
    return out


def distinct(words: Words) -> Words:
    """The sorted distinct words. `np.unique` would hash them first, and take ten times as long."""
    ordered = np.sort(words, axis=None)
    is_new = np.ones(len(ordered), np.bool_)
    np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:])
    return ordered[is_new]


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
def address(rows: Rows, at: int, offset: int) -> int:
    return int(rows.ctypes.data + (at * rows.shape[1] + offset) * WORD_BYTES)


@inlined
def copy_row(target: Rows, at_target: int, source: Rows, at_source: int) -> None:
    """Copies a row of at least three words. The first is indexed, for NUMBA_BOUNDSCHECK's sake."""
    target[at_target, TIME] = source[at_source, TIME]
    _copy_words(address(target, at_target, 1), address(source, at_source, 1), source.shape[1] - 1)


@inlined
def _copy_words(target: int, source: int, count: int) -> None:
    """Copies at least two words, in pairs, of which the last may overlap."""
    for word in range(count - 2, 0, -2):
        copy_pair(target + word * WORD_BYTES, source + word * WORD_BYTES)
    copy_pair(target, source)


@inlined
def project_row(target: Rows, at_target: int, source: Rows, at_source: int, sources: Words) -> None:
    for word in range(len(sources)):
        target[at_target, word] = source[at_source, sources[word]] if sources[word] >= 0 else NULL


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
        _copy_words(address(out, at_left + at_right, 0), source, out.shape[1])
        at_left, at_right = at_left + 1 - is_right, at_right + is_right
    for at in range(at_left, len(left)):
        copy_row(out, at + at_right, left, at)
    for at in range(at_right, len(right)):
        copy_row(out, at + at_left, right, at)


@kernel
def _project(rows: Rows, sources: Words, out: Rows) -> None:
    for at in range(len(rows)):
        project_row(out, at, rows, at, sources)


@kernel
def _widen(rows: Rows, out: Rows) -> None:
    for at in range(len(rows)):
        copy_row(out, at, rows, at)
        for word in range(rows.shape[1], out.shape[1]):
            out[at, word] = NULL
