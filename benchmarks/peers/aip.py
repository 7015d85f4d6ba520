"""Automata-based incremental processing (AIP), the baseline of Cugola and Margara.

Each state of a rule has its automata in the order in which they came to it. An event drops those
of the state before its own that have expired, tests the key of the others from the newest on, and
advances a copy of those that pass. An aggregate is a scan of a column, made once a sequence is
complete. As in the paper, nothing is indexed by key; the scans are written for vector instructions.
"""

from functools import partial

import numpy as np
from numba import njit

from benchmarks.families import Family
from benchmarks.peers import Run
from benchmarks.workloads import Answer

KEY, TIME, LOAD = range(3)  # an automaton's load is the time of its start; an event's, its value
OLDEST, END = range(2)
BLOCK = 256
NONE = -1


@njit
def _with_room(lists: np.ndarray) -> np.ndarray:
    return np.concatenate((lists, np.empty_like(lists)), axis=2)


@njit(inline="always")
def _append(lists, bounds, number, key, time, load) -> None:
    end = bounds[number, END]
    lists[number, KEY, end], lists[number, TIME, end], lists[number, LOAD, end] = key, time, load
    bounds[number, END] = end + 1


@njit
def _newest_with(keys: np.ndarray, key: np.int32, oldest: int, end: int) -> int:
    while end > oldest:
        start = max(oldest, end - BLOCK)
        block, hit = keys[start:end], False
        for at in range(len(block)):
            hit |= block[at] == key
        if hit:
            while keys[end - 1] != key:
                end -= 1
            return end - 1
        end = start
    return NONE


@njit
def _sum(column: np.ndarray, end: int, key: np.int32, upto: int, window: int) -> int:
    start = np.searchsorted(column[TIME, :end], upto - window)
    stop = np.searchsorted(column[TIME, :end], upto, side="right")
    keys, values, total = column[KEY, start:stop], column[LOAD, start:stop], 0
    for at in range(len(keys)):
        total += values[at] if keys[at] == key else 0
    return total


@njit(cache=True)
def _one_rule(steps, keys, values, times, length, window, aggregates, each) -> Answer:
    room = np.bincount(steps, minlength=1).max() + 1
    automata, waiting = np.empty((length, 3, room), np.int32), np.zeros((length, 2), np.int64)
    columns, held = np.empty((length, 3, room), np.int32), np.zeros((length, 2), np.int64)
    count = checksum = 0
    for event in range(len(steps)):
        step, key, time = steps[event], np.int32(keys[event]), times[event]
        if step < aggregates:
            _append(columns, held, step, key, time, values[event])
        if step == 0:
            _append(automata, waiting, step, key, time, time)
            continue
        before = automata[step - 1]
        oldest, at = waiting[step - 1]
        while oldest < at and time - before[TIME, oldest] > window:
            oldest += 1
        waiting[step - 1, OLDEST] = oldest
        while True:
            at = _newest_with(before[KEY], key, oldest, at)
            start = NONE if at == NONE else before[LOAD, at]
            if step == length - 1 and start != NONE:
                count += 1
                checksum += time - start
                for number in range(aggregates):
                    end = held[number, END]
                    checksum += _sum(columns[number], end, key, before[TIME, at], window)
            # `Last` does not try an older event, so one that advances nothing stays as a dead end.
            elif step < length - 1 and (start != NONE or not each):
                if waiting[step, END] == automata.shape[2]:
                    automata = _with_room(automata)
                _append(automata, waiting, step, key, time, start)
            if at == NONE or not each:
                break
    return count, checksum


def _all_rules(family: Family, inputs: list[list[np.ndarray]]) -> Answer:
    answers = [
        _one_rule(*columns, family.length, family.window + number, family.aggregates, family.each)
        for number, columns in enumerate(inputs)
    ]
    return sum(count for count, _ in answers), sum(checksum for _, checksum in answers)


def load(family: Family) -> Run:
    """Finding the rules that an event concerns is not timed, as in the paper."""
    events = family.workload.columns
    group, step = np.divmod(events["type"], family.length)
    inputs = []
    for number in range(family.rules):
        rows = (group == number % family.groups) & (events["x"] > number)
        inputs.append([step[rows], *(events[name][rows] for name in ("k", "x", "time"))])
    return partial(_all_rules, family, inputs)
