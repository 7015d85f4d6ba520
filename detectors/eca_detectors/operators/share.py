"""Splits a stream by key, so that copies of the operators behind it can run side by side."""

import numpy as np
from numpy.typing import NDArray

from eca_detectors.native.jit import inlined, kernel
from eca_detectors.native.memory import shift_right, wrapping_multiply
from eca_detectors.operators.base import Stream
from eca_detectors.operators.filters import Stateless
from eca_detectors.values.rows import KEY, Rows, Words, blank, copy_row
from eca_detectors.values.sorting import rows_of_each

_FACTOR = 0x2545F4914F6CDD1D
"""Not that of a directory or of a shard, or a share's keys would crowd together there."""


class Deal(Stateless):
    """Gives one share's rows after another's, each in order. Only `KeyShare` can read that."""

    def __init__(self, operand: Stream, shares: int) -> None:
        super().__init__([operand], operand.layout)
        self._shares = shares

    def apply(self, *inputs: Rows) -> Rows:
        (rows,) = inputs
        shares, out = np.empty(len(rows), np.int32), blank(*rows.shape)
        _shares_of(rows, self._shares, shares)
        _take(rows, rows_of_each(shares, np.arange(self._shares))[0], out)
        return out


class KeyShare(Stateless):
    def __init__(self, dealt: Stream, share: int, shares: int) -> None:
        super().__init__([dealt], dealt.layout)
        self._share, self._shares = share, shares

    def apply(self, *inputs: Rows) -> Rows:
        (rows,), share, shares = inputs, self._share, self._shares
        return rows[_first_of(rows, share, shares) : _first_of(rows, share + 1, shares)]


@inlined
def _share_of(key: int, shares: int) -> int:
    return int(shift_right(wrapping_multiply(key, _FACTOR), 32) * shares >> 32)


@kernel
def _shares_of(rows: Rows, count: int, shares: NDArray[np.int32]) -> None:
    for at in range(len(rows)):
        shares[at] = _share_of(rows[at, KEY], count)


@kernel
def _take(rows: Rows, picks: Words, out: Rows) -> None:
    for at in range(len(out)):
        copy_row(out, at, rows, picks[at])


@kernel
def _first_of(dealt: Rows, share: int, shares: int) -> int:
    low, high = 0, len(dealt)
    while low < high:
        middle = (low + high) >> 1
        if _share_of(dealt[middle, KEY], shares) < share:
            low = middle + 1
        else:
            high = middle
    return low
