"""Occurrences as the rows of a matrix of words, and what can be done without knowing more.

Every row begins with its position and key; `layout` says what follows. A value takes one or more
words, and is null when its last word is NULL.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from eca_detectors.native.jit import inlined, kernel

Words = NDArray[np.int64]
Rows = NDArray[np.int64]
Scalar = TypeVar("Scalar", bound=np.generic)

TIME, SEQ, KEY = 0, 1, 2
HEADER_WORDS = 3

NULL = -(2**63)
DEADLINE = 2**63 - 2
"""The seq of a deadline, which lies after every event of its time."""

NO_SOURCE = -1
"""In a table of sources, a word that is to be NULL. Below it lie the words of a second row."""


def blank(count: int, width: int) -> Rows:
    return np.empty((count, width), np.int64)


def read_only(array: NDArray[Scalar]) -> NDArray[Scalar]:
    """Kernels take all input columns as read-only, or each would be compiled twice."""
    if array.flags.c_contiguous and not array.flags.writeable:
        return array
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def trimmed(rows: Rows, count: int) -> Rows:
    """The first rows, without keeping a much larger array alive."""
    return rows[:count] if 2 * count >= len(rows) else rows[:count].copy()


def joined(parts: Sequence[Rows], width: int) -> Rows:
    if len(parts) == 1:
        return parts[0]
    return np.concatenate(parts) if parts else blank(0, width)


def in_order(rows: Rows) -> Rows:
    """Sorted by position; ties stay as they are."""
    if _is_ordered(rows):
        return rows
    return rows.take(np.lexsort((rows[:, SEQ], rows[:, TIME])), axis=0)


def merged(left: Rows, right: Rows) -> Rows:
    """Two sorted streams as one, `left` first on a tie."""
    if not len(left) or not len(right):
        return left if len(left) else right
    out = blank(len(left) + len(right), left.shape[1])
    _merge(left, right, out)
    return out


def projected(rows: Rows, sources: Words) -> Rows:
    out = blank(len(rows), len(sources))
    _project(rows, sources, out)
    return out


def count_before(rows: Rows, time: int, seq: int) -> int:
    """How many of the sorted rows lie before a position."""
    return _count_before(rows, time, seq)


@inlined
def precedes(time: int, seq: int, other_time: int, other_seq: int) -> bool:
    return time < other_time or (time == other_time and seq < other_seq)


@inlined
def left_is_next(left: Rows, at_left: int, right: Rows, at_right: int) -> bool:
    """Which of two sorted streams a merge reads next. One of them has rows left."""
    if at_left == len(left) or at_right == len(right):
        return at_left < len(left)
    return not precedes(
        right[at_right, TIME], right[at_right, SEQ], left[at_left, TIME], left[at_left, SEQ]
    )


@inlined
def copy_row(target: Rows, at_target: int, source: Rows, at_source: int) -> None:
    for word in range(source.shape[1]):
        target[at_target, word] = source[at_source, word]


@inlined
def project_row(target: Rows, at_target: int, source: Rows, at_source: int, sources: Words) -> None:
    for word in range(len(sources)):
        target[at_target, word] = source[at_source, sources[word]] if sources[word] >= 0 else NULL


@inlined
def search(rows: Rows, low: int, high: int, time: int, seq: int) -> int:
    """The first of the sorted rows in [low, high) that does not lie before a position."""
    while low < high:
        middle = (low + high) >> 1
        if precedes(rows[middle, TIME], rows[middle, SEQ], time, seq):
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def search_from(rows: Rows, low: int, high: int, time: int, seq: int, hint: int) -> int:
    """As `search`, but in constant time if the answer lies shortly after `hint`.

    The previous answer is such a hint whenever one key gets many events in a row.
    """
    if low < hint <= high and precedes(rows[hint - 1, TIME], rows[hint - 1, SEQ], time, seq):
        low, stride = hint, 1
        while low + stride < high and precedes(
            rows[low + stride, TIME], rows[low + stride, SEQ], time, seq
        ):
            low += stride
            stride *= 2
        high = min(high, low + stride)
    return search(rows, low, high, time, seq)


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
    for at in range(len(out)):
        if left_is_next(left, at_left, right, at_right):
            copy_row(out, at, left, at_left)
            at_left += 1
        else:
            copy_row(out, at, right, at_right)
            at_right += 1


@kernel
def _project(rows: Rows, sources: Words, out: Rows) -> None:
    for at in range(len(rows)):
        project_row(out, at, rows, at, sources)
