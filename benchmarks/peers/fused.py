"""One Numba loop for each query, over hashed keys: about the most that one core can do.

A key has one row of an open-addressing table. Its waiting events are a linked list through an
array that is parallel to the events.
"""

from collections.abc import Callable

import numpy as np
from numba import njit

from benchmarks.peers import Run
from benchmarks.workloads import A, Answer, B, C, D, Workload

NONE = -1
KEY, OLDEST, NEWEST = 0, 1, 2
WINDOW_SUM, B_TIME, B_SUM = 3, 4, 5  # r5
NEWEST_B = 3  # seq3


@njit(inline="always")
def _row_of(table: np.ndarray, key: int) -> int:
    mask = len(table) - 1
    row = (key * 0x2545F4914F6CDD1D >> 32) & mask
    while table[row, KEY] != key:
        if table[row, KEY] == NONE:
            table[row, KEY] = key
            break
        row = (row + 1) & mask
    return row


@njit(inline="always")
def _enqueue(table: np.ndarray, row: int, links: np.ndarray, event: int) -> None:
    links[event] = NONE
    if table[row, OLDEST] == NONE:
        table[row, OLDEST] = event
    else:
        links[table[row, NEWEST]] = event
    table[row, NEWEST] = event


@njit(cache=True)
def _r5(types, keys, values, times, window, rows) -> Answer:
    table, links = np.full((rows, 6), NONE), np.empty(len(types), np.int32)
    table[:, WINDOW_SUM] = 0
    count = checksum = 0
    for event in range(len(types)):
        row = _row_of(table, keys[event])
        if types[event] == A:
            _enqueue(table, row, links, event)
            table[row, WINDOW_SUM] += values[event]
        elif types[event] == B:
            oldest = table[row, OLDEST]
            while oldest != NONE and times[event] - times[oldest] > window:
                table[row, WINDOW_SUM] -= values[oldest]
                oldest = links[oldest]
            table[row, OLDEST] = oldest
            table[row, B_TIME] = NONE if oldest == NONE else times[event]
            table[row, B_SUM] = table[row, WINDOW_SUM]
        elif table[row, B_TIME] != NONE and times[event] - table[row, B_TIME] <= window:
            count += 1
            checksum += table[row, B_SUM]
    return count, checksum


@njit(cache=True)
def _seq3(types, keys, values, times, window, rows) -> Answer:
    """A links to the A before it, and B to the B before it unless a C lies between them."""
    table, links = np.full((rows, 4), NONE), np.empty(len(types), np.int32)
    count = checksum = 0
    for event in range(len(types)):
        if types[event] > D:
            continue
        row = _row_of(table, keys[event])
        if types[event] == A:
            links[event], table[row, NEWEST] = table[row, NEWEST], event
        elif types[event] == B:
            links[event], table[row, NEWEST_B] = table[row, NEWEST_B], event
        elif types[event] == C:
            table[row, NEWEST_B] = NONE
        else:
            horizon, b = times[event] - window, table[row, NEWEST_B]
            while b != NONE and times[b] >= horizon:
                a = table[row, NEWEST]
                while a != NONE and times[a] >= horizon:
                    if a < b:
                        count += 1
                        checksum += times[event] - times[a]
                    a = links[a]
                b = links[b]
    return count, checksum


@njit(cache=True)
def _chronicle(types, keys, values, times, window, rows) -> Answer:
    table, links = np.full((rows, 3), NONE), np.empty(len(types), np.int32)
    count = checksum = 0
    for event in range(len(types)):
        row = _row_of(table, keys[event])
        if types[event] == A:
            _enqueue(table, row, links, event)
            continue
        oldest = table[row, OLDEST]
        while oldest != NONE and times[event] - times[oldest] > window:
            oldest = links[oldest]
        if oldest != NONE:
            count += 1
            checksum += times[event] - times[oldest]
            oldest = links[oldest]
        table[row, OLDEST] = oldest
    return count, checksum


def _peer(kernel: Callable[..., Answer]) -> Callable[[Workload], Run]:
    def load(workload: Workload) -> Run:
        columns = [workload.columns[name] for name in ("type", "k", "x", "time")]
        rows = 2 << workload.keys.bit_length()
        return lambda: kernel(*columns, workload.window, rows)

    return load


r5, seq3, chronicle = _peer(_r5), _peer(_seq3), _peer(_chronicle)
