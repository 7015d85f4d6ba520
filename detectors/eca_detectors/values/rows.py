"""Occurrences as the rows of a matrix of words, and what can be done without knowing more.

Every row begins with its position and key; `layout` says what follows. A value takes one or more
words, and is null when its last word is NULL.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from eca_detectors.native.jit import inlined, kernel
from eca_detectors.native.memory import WORD_BYTES, choose, copy_pair, highest_bit, pair_is_less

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

_NEAR = 4
_SHORT_RUN = 7
_POOLED_WORDS = 1 << 14


def blank(count: int, width: int) -> Rows:
    """Arrow's pool reuses the pages of large arrays, where NumPy's would be faulted in anew."""
    if count * width < _POOLED_WORDS:
        return np.empty((count, width), np.int64)
    return np.ndarray((count, width), np.int64, pa.allocate_buffer(count * width * WORD_BYTES))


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


def widened(rows: Rows, width: int) -> Rows:
    """The same rows, with NULL after them."""
    out = blank(len(rows), width)
    _widen(rows, out)
    return out


def distinct(words: Words) -> Words:
    """Sorted, each once. `np.unique` would hash them first, which takes over ten times as long."""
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
    """Which of two sorted streams a merge reads next. One of them has rows left."""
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
    """Of three words or more. Only the first goes by index, which NUMBA_BOUNDSCHECK can check."""
    target[at_target, TIME] = source[at_source, TIME]
    _copy_words(address(target, at_target, 1), address(source, at_source, 1), source.shape[1] - 1)


@inlined
def _copy_words(target: int, source: int, count: int) -> None:
    """At least two, in pairs, of which the last may overlap."""
    for word in range(count - 2, 0, -2):
        copy_pair(target + word * WORD_BYTES, source + word * WORD_BYTES)
    copy_pair(target, source)


@inlined
def project_row(target: Rows, at_target: int, source: Rows, at_source: int, sources: Words) -> None:
    for word in range(len(sources)):
        target[at_target, word] = source[at_source, sources[word]] if sources[word] >= 0 else NULL


@inlined
def search(rows: Rows, low: int, high: int, time: int, seq: int) -> int:
    """The first of the sorted rows in [low, high) that does not lie before a position.

    It reads a row even if the range is empty, so `rows` must not be.
    """
    # Short runs all take the same steps, and no step branches: neither could be predicted.
    step, last = 1 << highest_bit((high - low) | _SHORT_RUN), max(high - 1, 0)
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
    """As `search`, where the answer is mostly one of the first two rows."""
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
