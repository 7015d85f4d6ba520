"""Splits a stream into shares of its keys, so that copies of the next operators run in parallel."""

import numpy as np
from numpy.typing import NDArray

from eca_detectors.native.intrinsics import shift_right, wrapping_multiply
from eca_detectors.native.jit import inlined, kernel
from eca_detectors.operators.base import Stream
from eca_detectors.operators.stateless import Stateless
from eca_detectors.values.arrays import copy_row, empty_rows
from eca_detectors.values.counting_sort import rows_of_each
from eca_detectors.values.rows import KEY, Rows, Words

_FACTOR = 0x2545F4914F6CDD1D
"""It differs from those of directories and shards, or a share's keys would cluster there."""


class SortByShare(Stateless):
    """Sorts rows by share, stably. They are then out of position order, and only for `KeyShare`."""

    def __init__(self, operand: Stream, shares: int) -> None:
        super().__init__([operand], operand.layout)
        self._shares = shares

    def apply(self, *inputs: Rows) -> Rows:
        (rows,) = inputs
        shares, out = np.empty(len(rows), np.int32), empty_rows(*rows.shape)
        _shares_of(rows, self._shares, shares)
        _take(rows, rows_of_each(shares, np.arange(self._shares))[0], out)
        return out


class KeyShare(Stateless):
    """Selects one share's rows from the output of `SortByShare`."""

    def __init__(self, by_share: Stream, share: int, shares: int) -> None:
        super().__init__([by_share], by_share.layout)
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
def _take(rows: Rows, selected: Words, out: Rows) -> None:
    for at in range(len(out)):
        copy_row(out, at, rows, selected[at])


@kernel
def _first_of(by_share: Rows, share: int, shares: int) -> int:
    low, high = 0, len(by_share)
    while low < high:
        middle = (low + high) >> 1
        if _share_of(by_share[middle, KEY], shares) < share:
            low = middle + 1
        else:
            high = middle
    return low
