"""One Numba loop for each query, over hashed keys: about the most that one core can do.

A key has one row of an open-addressing table. Where it needs its waiting events, they are a linked
list through an array that is parallel to the events.
"""

from functools import partial

import numpy as np
from numba import njit

from benchmarks.peers import Run
from benchmarks.workloads import A, Answer, B, C, D, Workload

NONE = -1
KEY = 0
WINDOW_SUM, B_TIME, B_SUM = 1, 2, 3  # r5
NEWEST_A, NEWEST_B = 1, 2  # seq3
OLDEST, NEWEST = 1, 2  # chronicle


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


@njit(cache=True)
def _r5(types, keys, values, times, window, rows) -> Answer:
    """A's leave their windows in the order in which they came, so one queue serves all keys.

    Values are positive, so a sum of 0 means an empty window.
    """
    table, queue = np.zeros((rows, 4), np.int64), np.empty((len(types), 2), np.int32)
    table[:, KEY] = NONE
    count = checksum = head = tail = 0
    for event in range(len(types)):
        row = _row_of(table, keys[event])
        if types[event] == A:
            queue[tail, 0], queue[tail, 1] = event, row
            tail += 1
            table[row, WINDOW_SUM] += values[event]
        elif types[event] == B:
            while head < tail and times[event] - times[queue[head, 0]] > window:
                table[queue[head, 1], WINDOW_SUM] -= values[queue[head, 0]]
                head += 1
            table[row, B_TIME], table[row, B_SUM] = times[event], table[row, WINDOW_SUM]
        else:
            found = (table[row, B_SUM] > 0) & (times[event] - table[row, B_TIME] <= window)
            count += found
            checksum += found * table[row, B_SUM]
    return count, checksum


@njit(cache=True)
def _seq3(types, keys, values, times, window, rows) -> Answer:
    """A links to the A before it, and B to the B before it unless a C lies between them."""
    table, links = np.full((rows, 3), NONE), np.empty(len(types), np.int32)
    count = checksum = 0
    for event in range(len(types)):
        if types[event] > D:
            continue
        row = _row_of(table, keys[event])
        if types[event] == A:
            links[event], table[row, NEWEST_A] = table[row, NEWEST_A], event
        elif types[event] == B:
            links[event], table[row, NEWEST_B] = table[row, NEWEST_B], event
        elif types[event] == C:
            table[row, NEWEST_B] = NONE
        else:
            horizon, b = times[event] - window, table[row, NEWEST_B]
            while b != NONE and times[b] >= horizon:
                a = table[row, NEWEST_A]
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
            links[event] = NONE
            if table[row, OLDEST] == NONE:
                table[row, OLDEST] = event
            else:
                links[table[row, NEWEST]] = event
            table[row, NEWEST] = event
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


_KERNELS = {"r5": _r5, "seq3": _seq3, "chronicle": _chronicle}


def answer(query: str, columns: dict[str, np.ndarray], window: int, keys: int) -> Answer:
    """`keys` is at least the number of distinct keys."""
    arrays = (columns[name] for name in ("type", "k", "x", "time"))
    return _KERNELS[query](*arrays, window, 1 << (keys * 5 // 4 + 1).bit_length())


def load(workload: Workload) -> Run:
    return partial(answer, workload.name, workload.columns, workload.window, workload.keys)


r5 = seq3 = chronicle = load
