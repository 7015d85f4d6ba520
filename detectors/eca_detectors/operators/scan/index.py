"""Finds the next event that fits a leaf, or the n-th, in logarithmic time.

Leaves that differ only in name share a *plane*: a bitmap over the rows of all keys' streams. Plane
0 has the consumed events. Each row also carries its own bits, as its *marks*, so the planes can be
built again when rows have moved. A block's *rank* counts a plane's bits before the block, from an
arbitrary base, and holds for the key that has the row just before the block.
"""

from typing import NamedTuple

import numpy as np

from eca_detectors.native.jit import inlined
from eca_detectors.native.memory import lowest_bit
from eca_detectors.operators.scan.lanes import (
    BLOCK_BITS,
    LAST_LANE,
    first_lanes,
    first_row,
    lane_count,
    last_row,
)
from eca_detectors.values.rows import Rows, Words

CONSUMED = 0
MARKS_PER_WORD = 63
"""Without the sign, so that no word of marks reads as null."""


class Index(NamedTuple):
    rows: Rows
    planes: Words  # by block and plane
    ranks: Words
    marks: int  # the first of a row's last words, which hold its marks


def empty_index(rows: Rows, planes: int) -> Index:
    shape = (len(rows) >> BLOCK_BITS) + 2, planes
    marks = rows.shape[1] - mark_words(planes)
    return Index(rows, np.zeros(shape, np.int64), np.zeros(shape, np.int64), marks)


def mark_words(planes: int) -> int:
    return -(-planes // MARKS_PER_WORD)


@inlined
def enter_rows(index: Index, start: int, stop: int) -> None:
    """Enters the next rows of a key."""
    for row in range(start, stop):
        block, lane = row >> BLOCK_BITS, row & LAST_LANE
        for word in range(index.rows.shape[1] - index.marks):
            marks = index.rows[row, index.marks + word]
            while marks:
                index.planes[block, word * MARKS_PER_WORD + lowest_bit(marks)] |= 1 << lane
                marks &= marks - 1
        if lane == LAST_LANE:
            for plane in range(index.planes.shape[1]):
                fitting = lane_count(index.planes[block, plane])
                index.ranks[block + 1, plane] = index.ranks[block, plane] + fitting


@inlined
def consume(index: Index, block: int, lanes: int) -> None:
    index.planes[block, CONSUMED] |= lanes
    while lanes:
        index.rows[first_row(block, lanes), index.marks] |= 1 << CONSUMED
        lanes ^= 1 << lowest_bit(lanes)


@inlined
def nth_fitting(index: Index, plane: int, start: int, stop: int, nth: int) -> int:
    """The row of the n-th fitting event in [start, stop), consumed or not; else `stop`."""
    if start >= stop:
        return stop
    block = start >> BLOCK_BITS
    lanes = index.planes[block, plane] & (-1 << (start & LAST_LANE))
    if lane_count(lanes) < nth:
        last = (stop - 1) >> BLOCK_BITS
        if block == last:
            return stop
        rank = index.ranks[block + 1, plane] + nth - lane_count(lanes)
        block = _last_block_below(index.ranks, plane, block + 1, last, rank)
        lanes, nth = index.planes[block, plane], rank - index.ranks[block, plane]
        if lane_count(lanes) < nth:
            return stop
    return min(last_row(block, first_lanes(lanes, nth)), stop)


@inlined
def _last_block_below(ranks: Words, plane: int, low: int, high: int, rank: int) -> int:
    """Of the blocks from `low` to `high`, where that of `low` is below. Near ones cost less."""
    stride = 1
    while low + stride <= high and ranks[low + stride, plane] < rank:
        low += stride
        stride *= 2
    while stride > 1:
        stride >>= 1
        if low + stride <= high and ranks[low + stride, plane] < rank:
            low += stride
    return low


@inlined
def all_fitting(index: Index, plane: int, start: int, stop: int) -> int:
    """The row up to which every event fits, in whole blocks. `start` begins one, within a key."""
    first = low = start >> BLOCK_BITS
    high = stop >> BLOCK_BITS
    while low < high:
        middle = (low + high + 1) >> 1
        if index.ranks[middle, plane] - index.ranks[first, plane] == (middle - first) << BLOCK_BITS:
            low = middle
        else:
            high = middle - 1
    return low << BLOCK_BITS


@inlined
def nth_free(index: Index, plane: int, start: int, stop: int, nth: int) -> int:
    """As `nth_fitting`, but it goes on from there to the first that is not consumed."""
    while True:
        row = nth_fitting(index, plane, start, stop, nth)
        if row == stop:
            return stop
        block = row >> BLOCK_BITS
        free = index.planes[block, plane] & ~index.planes[block, CONSUMED]
        free &= -1 << (row & LAST_LANE)
        if free:
            return min(first_row(block, free), stop)
        start, nth = (block + 1) << BLOCK_BITS, 1
