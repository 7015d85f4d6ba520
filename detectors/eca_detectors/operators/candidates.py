"""Finds an arrival's candidates in a run. Every join, step and negation goes through here."""

from typing import NamedTuple

import numpy as np

from eca_detectors.native.jit import inlined
from eca_detectors.native.memory import choose, highest_bit, lowest_bit
from eca_detectors.plan import Call, Expression, Kind, Op, Pick, Terms
from eca_detectors.program.instructions import LANES, UNDECIDED, passing
from eca_detectors.program.reads import is_held, slot_of
from eca_detectors.values.groups import event_count, event_seq, holds_event
from eca_detectors.values.interning import PoolView
from eca_detectors.values.layout import POOLED_KINDS, Layout
from eca_detectors.values.rows import (
    DEADLINE,
    KEY,
    NULL,
    TIME,
    Rows,
    Words,
    search_from,
    search_front,
)

EACH, FIRST, LAST = range(3)
PICKS = {Pick.EACH: EACH, Pick.FIRST: FIRST, Pick.LAST: LAST}

# How far candidates may reach towards their upper bound
BEFORE_TIME, BEFORE_POSITION, UP_TO_POSITION, UP_TO_TIME = range(4)

UNBOUNDED = -1
NO_BINDINGS = np.zeros((0, 2), np.int64)


class Criteria(NamedTuple):
    """What makes a waiting row a candidate. Offsets are in the arrival's row, unless they say."""

    upper: int  # the offset of the position that bounds candidates from above
    delay: int  # is added to that position's time
    edge: int
    lower: int  # the offset of the position that bounds them from below, or UNBOUNDED
    lower_excluded: int  # 1 if that position itself is ruled out
    gap: int  # the furthest that a candidate's time lies before the upper bound
    within: int  # the furthest that a candidate's start lies before the arrival's time
    start: int
    candidate_start: int
    pick: int
    backward: int  # 1 to try the newest first
    is_plain: int  # 1 if every row between the bounds is a candidate
    indexed: Words  # the words that must equal those of the runs' index
    bindings: Words  # of the arrival and of a candidate; empty if they cannot share an event
    candidate_bindings: Words
    sources: Words  # of a result's words
    result_start: int  # the offset of a result's start, if the candidate can move it


# The part of the range not yet tested; then the block last tested, and those of its rows that
# passed and have not been given yet; and the size of the next block.
Cursor = tuple[int, int, int, int, int]


def equalities(terms: Terms, candidate: Layout, bound: Layout) -> tuple[list[int], list[int]]:
    """The words of each row that the terms require to be equal, and so can be indexed."""
    of_candidate: list[int] = []
    of_bound: list[int] = []
    for term in terms:
        match term:
            case Call(Op.EQUAL, operands=(one, other)) if is_held(one) and is_held(other):
                if not _alike(one, other):
                    continue
                for mine, theirs in (slot_of(one), slot_of(other)), (slot_of(other), slot_of(one)):
                    if mine in candidate and theirs not in candidate:
                        of_candidate += range(candidate.width)[candidate.span(mine)]
                        of_bound += range(bound.width)[bound.span(theirs)]
    return of_candidate, of_bound


def _alike(one: Expression, other: Expression) -> bool:
    kinds = {one.kind, other.kind}
    return len(kinds) == 1 or kinds <= POOLED_KINDS or kinds == {Kind.TIME, Kind.DATE}


@inlined
def upper_bound(criteria: Criteria, rows: Rows, at: int) -> tuple[int, int]:
    """The position before which an arrival's candidates lie."""
    time, seq = rows[at, criteria.upper] + criteria.delay, rows[at, criteria.upper + 1]
    if criteria.edge == BEFORE_TIME:
        return time, NULL
    if criteria.edge == UP_TO_TIME:
        return time, DEADLINE + 1
    return time, seq + (criteria.edge == UP_TO_POSITION)


@inlined
def lower_bound(criteria: Criteria, rows: Rows, at: int) -> tuple[int, int]:
    """The position from which they lie."""
    upper = rows[at, criteria.upper] + criteria.delay
    time = max(upper - criteria.gap, rows[at, TIME] - criteria.within)
    if criteria.lower == UNBOUNDED:
        return time, NULL
    mark, seq = rows[at, criteria.lower], rows[at, criteria.lower + 1] + criteria.lower_excluded
    return max(time, mark), choose(mark >= time, seq, NULL)


@inlined
def candidate_range(
    criteria: Criteria, rows: Rows, at: int, run: Rows, begin: int, end: int, hint: int
) -> tuple[int, int]:
    """The rows of a run that lie between an arrival's bounds. `hint` is a guess at their end."""
    time, seq = upper_bound(criteria, rows, at)
    high = search_from(run, begin, end, time, seq, hint)
    time, seq = lower_bound(criteria, rows, at)
    return search_front(run, begin, high, time, seq), high


@inlined
def open_cursor(criteria: Criteria, low: int, high: int) -> Cursor:
    # Where one candidate is enough, blocks start small, so that few are tested in vain.
    return low, high, 0, 0, LANES if criteria.pick == EACH else 1


@inlined
def next_candidate(
    criteria: Criteria,
    program: Words,
    pool: PoolView,
    rows: Rows,
    at: int,
    run: Rows,
    cursor: Cursor,
) -> tuple[int, Cursor]:
    """The next candidate's row, or 0 if there is none. Ask `undecided_lane` whether it passed."""
    low, high, first, lanes, block = cursor
    while lanes or low < high:
        if not lanes:
            count = min(block, high - low)
            first = high - count if criteria.backward else low
            low, high = (low, first) if criteria.backward else (low + count, high)
            lanes, block = passing(program, run, first, count, rows, at), min(4 * block, LANES)
            lanes |= program[UNDECIDED]
            continue
        lane = highest_bit(lanes) if criteria.backward else lowest_bit(lanes)
        lanes ^= 1 << lane
        if _can_combine(criteria, pool, rows, at, run, first + lane):
            return first + lane, (low, high, first, lanes, block)
    return 0, (low, high, first, lanes, block)


@inlined
def undecided_lane(program: Words, cursor: Cursor, found: int) -> int:
    """The bit of the candidate just found, if its terms overflowed; else 0."""
    return int(program[UNDECIDED] & (1 << (found - cursor[2]))) if found else 0


@inlined
def examined(criteria: Criteria, low: int, high: int, found: int) -> int:
    """The work that finding one candidate counts as: the rows up to it, or all if there is none.

    Blocks may have tested more, but this depends on nothing except the rows.
    """
    if not found:
        return high - low
    return high - found if criteria.backward else found - low + 1


@inlined
def _can_combine(
    criteria: Criteria, pool: PoolView, rows: Rows, at: int, run: Rows, candidate: int
) -> bool:
    # With an index, two keys may meet in one run.
    if run[candidate, KEY] != rows[at, KEY]:
        return False
    if run[candidate, criteria.candidate_start] < rows[at, TIME] - criteria.within:
        return False
    for name in range(len(criteria.bindings)):
        for member in range(event_count(rows, at, criteria.bindings, name, pool)):
            seq = event_seq(rows, at, criteria.bindings, name, member, pool)
            if holds_event(run, candidate, criteria.candidate_bindings, seq, pool):
                return False
    return True
