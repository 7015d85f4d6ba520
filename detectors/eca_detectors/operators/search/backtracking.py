"""Fills a probe's steps depth first. All its state is in arrays, so it can stop and go on.

Dead ends are cut in two ways: `lookahead` rules out what lies too early for the later steps, and a
candidate that has led to no result is not tried again while the later steps would see nothing new.

Looking ahead does not count against `max_work`, so that the search never counts more than stepping
in bulk. It is left out while it has cost an event clearly more than the counted work has.
"""

from typing import NamedTuple

from eca_detectors.native.jit import inlined, kernel
from eca_detectors.native.records import record_at
from eca_detectors.operators.candidates import (
    EACH,
    candidate_range,
    examined,
    next_candidate,
    open_cursor,
    undecided_lane,
)
from eca_detectors.operators.naming import is_same_event
from eca_detectors.operators.results import ARRIVED, FOUND, MOST_PAIRS, new_pairs, write_results
from eca_detectors.operators.search.dead_ends import Scope, dead_rows, first_alive, mark_dead
from eca_detectors.operators.search.levels import NOT_REMEMBERED, Level
from eca_detectors.operators.search.lookahead import NONE, Lookahead, look_ahead
from eca_detectors.operators.step import Role
from eca_detectors.program.overflow import note_blamed, room_in
from eca_detectors.state.directory import locate, run_key
from eca_detectors.values.interning import PoolView
from eca_detectors.values.rows import (
    Rows,
    Words,
    address,
    copy_row,
    search_front,
)

_FREE_LOOKAHEAD = 1 << 12

# Why the kernel has returned
DONE, NO_ROOM_OUT, NO_ROOM_LOG, NO_ROOM_TABLE, PAST_MAX_WORK, PAST_PUSH_WORK = range(6)

(
    TAKEN,  # the arrivals that have been begun
    OPEN_STEPS,
    EVENT_WORK,  # which counts against `max_work`
    _LOOKAHEAD_WORK,  # for this event
    WORK,  # since the kernel was called
    RESULTS,
    _STAMPS,
    _ENTRIES,  # in the table of dead ends, for this arrival
    COUNTERS,
) = range(9)

# A frame: one step's progress with the partial result that it extends. It begins with a cursor.
(
    _LOW,  # the range
    _HIGH,
    _RUN,
    _BEGIN,
    _STAMP,  # tells that partial result from all others
    _TRIED,  # the candidate that the later steps are extending, or 0
    _RESULTS_BEFORE,
    _IS_SPENT,  # 1 once it has no more to give
    _LOOKAHEAD,  # the row of earliest positions that holds for it, or NONE
    FRAME_WORDS,
) = range(5, 15)


class Progress(NamedTuple):
    counters: Words
    frames: Words
    partials: Rows  # the one that each step extends
    dead_ends: Words
    log: Words


@kernel
def backtrack(
    levels: Words,
    like: Level,
    lookahead: Lookahead,
    pool: PoolView,
    arrivals: Rows,
    progress: Progress,
    max_work: int,
    push_work: int,
    out: Rows,
) -> tuple[int, int]:
    """Each row of `levels` is a record. Returns why it has stopped, and the number of results."""
    counters, frames, partials = progress.counters, progress.frames, progress.partials
    pairs, written, is_new = new_pairs(), 0, False
    while True:
        depth = counters[OPEN_STEPS] - 1
        if depth < 0 and counters[WORK] <= push_work:
            if counters[TAKEN] == len(arrivals):
                return DONE, written
            _begin(arrivals, progress)
            counters[OPEN_STEPS], is_new = 1, True
            continue
        level = record_at(address(levels, max(depth, 0), 0), like)
        if is_new:
            is_new = False
            if not _may_succeed(level, depth, lookahead, pool, progress):
                counters[OPEN_STEPS] = depth
                continue
            _open(level, depth, lookahead, progress)
        status = _obstacle(progress, max_work, push_work, len(out) - written)
        if status:
            return status, written
        is_last = depth == len(levels) - 1
        wanted = min(MOST_PAIRS, len(out) - written) if is_last else 1
        count = _advance(level, depth, pool, progress, pairs, wanted)
        if counters[EVENT_WORK] > max_work:
            return PAST_MAX_WORK, written
        if count:
            target, first = (out, written) if is_last else (partials, depth + 1)
            write_results(level.criteria, partials, level.runs.rows, pairs, count, target, first)
        if is_last:
            written, counters[RESULTS] = written + count, counters[RESULTS] + count
        if count and not is_last:
            counters[OPEN_STEPS], is_new = depth + 2, True
        elif frames[depth, _IS_SPENT]:
            counters[OPEN_STEPS] = depth


@inlined
def _obstacle(progress: Progress, max_work: int, push_work: int, room: int) -> int:
    if progress.counters[EVENT_WORK] > max_work:
        return PAST_MAX_WORK
    if progress.counters[WORK] > push_work:
        return PAST_PUSH_WORK
    if 2 * progress.counters[_ENTRIES] >= len(progress.dead_ends):
        return NO_ROOM_TABLE
    return NO_ROOM_OUT if not room else NO_ROOM_LOG if not room_in(progress.log) else 0


@inlined
def _begin(arrivals: Rows, progress: Progress) -> None:
    """One event can complete many arrivals, and they share its budget."""
    counters, at = progress.counters, progress.counters[TAKEN]
    if not (at and is_same_event(arrivals, at - 1, at)):
        counters[EVENT_WORK], counters[_LOOKAHEAD_WORK] = 0, 0
    counters[TAKEN], counters[_ENTRIES] = at + 1, 0
    copy_row(progress.partials, 0, arrivals, at)


@inlined
def _may_succeed(
    level: Level, depth: int, lookahead: Lookahead, pool: PoolView, progress: Progress
) -> bool:
    counters, frames = progress.counters, progress.frames
    frames[depth, _LOOKAHEAD] = frames[depth - 1, _LOOKAHEAD] if depth else NONE
    is_affordable = counters[_LOOKAHEAD_WORK] <= counters[EVENT_WORK] + _FREE_LOOKAHEAD
    if level.lookahead == NONE or not is_affordable:
        return True
    is_possible, work = look_ahead(lookahead, level.lookahead, depth, pool, progress.partials)
    frames[depth, _LOOKAHEAD] = level.lookahead
    counters[_LOOKAHEAD_WORK] += work
    counters[WORK] += work
    return is_possible


@inlined
def _scope(level: Level, depth: int, frames: Words) -> Scope:
    anchor = frames[level.anchor + 1, _STAMP]
    return frames[0, _STAMP], anchor, depth, frames[depth, _RUN], frames[depth, _BEGIN]


@inlined
def _spend(counters: Words, work: int) -> None:
    counters[EVENT_WORK] += work
    counters[WORK] += work


@inlined
def _open(level: Level, depth: int, lookahead: Lookahead, progress: Progress) -> None:
    criteria, run, counters = level.criteria, level.runs.rows, progress.counters
    frame, key = progress.frames[depth], run_key(progress.partials, depth, level.criteria.indexed)
    _, begin, end = locate(level.runs, key)
    low, high = candidate_range(criteria, progress.partials, depth, run, begin, end, frame[_HIGH])
    counters[_STAMPS] += 1
    frame[_RUN], frame[_BEGIN], frame[_STAMP] = key, begin, counters[_STAMPS]
    # `First` and `Last` choose before the rest is known to fail, and so must see every candidate.
    if criteria.pick == EACH and low < high:
        if frame[_LOOKAHEAD] != NONE:
            earliest = frame[_LOOKAHEAD], depth
            low = search_front(run, low, high, lookahead.times[earliest], lookahead.seqs[earliest])
        if level.anchor != NOT_REMEMBERED and counters[_ENTRIES]:
            low = first_alive(progress.dead_ends, _scope(level, depth, progress.frames), low, high)
        _spend(counters, high - low)
    _spend(counters, 1)
    frame[_LOW], frame[_HIGH], frame[_TRIED], frame[_IS_SPENT] = low, high, 0, 0
    frame[0], frame[1], frame[2], frame[3], frame[4] = open_cursor(criteria, low, high)


@inlined
def _advance(
    level: Level, depth: int, pool: PoolView, progress: Progress, pairs: Words, wanted: int
) -> int:
    """Lists the step's next results as pairs, and returns their number."""
    criteria, program, run = level.criteria, level.program, level.runs.rows
    counters, frame, table = progress.counters, progress.frames[depth], progress.dead_ends
    remembers = level.anchor != NOT_REMEMBERED
    if remembers and frame[_TRIED] and frame[_RESULTS_BEFORE] == counters[RESULTS]:
        counters[_ENTRIES] += mark_dead(table, _scope(level, depth, progress.frames), frame[_TRIED])
    frame[_TRIED], frame[_RESULTS_BEFORE] = 0, counters[RESULTS]
    cursor, count = (frame[0], frame[1], frame[2], frame[3], frame[4]), 0
    while count < wanted and not frame[_IS_SPENT] and room_in(progress.log):
        found, cursor = next_candidate(
            criteria, program, pool, progress.partials, depth, run, cursor
        )
        lane = undecided_lane(program, cursor, found)
        if lane:
            note_blamed(progress.log, program, lane)
            continue
        frame[_IS_SPENT] = criteria.pick != EACH or not found
        if criteria.pick != EACH:
            _spend(counters, examined(criteria, frame[_LOW], frame[_HIGH], found))
        if not level.role & (Role.BIND.value if found else Role.FORBID.value):
            continue
        may_be_dead = remembers and counters[_ENTRIES] > 0
        if may_be_dead and dead_rows(table, _scope(level, depth, progress.frames), found):
            continue
        pairs[count, ARRIVED], pairs[count, FOUND], frame[_TRIED] = depth, found, found
        count += 1
    frame[0], frame[1], frame[2], frame[3], frame[4] = cursor
    return count
