"""One window's run, a block of 64 events at a time. It can stop anywhere and go on later.

A run is a row of words: those named here, then the fields of its events that terms read. What it
takes is listed on a *trail*, which belongs to whoever runs it and is not kept while it waits. A
run that matches without a whole trail starts again, and this time lists everything.
"""

from typing import NamedTuple

from eca_detectors.native.jit import inlined
from eca_detectors.native.memory import highest_bit, lowest_bit
from eca_detectors.operators.scan.index import CONSUMED, Index, nth_fitting
from eca_detectors.operators.scan.lanes import (
    BLOCK_BITS,
    LAST_LANE,
    before_first,
    first_lanes,
    first_row,
    lane_count,
    lanes_between,
    last_row,
    up_to,
)
from eca_detectors.operators.scan.pattern import (
    FILLED,
    FIRST_MOVE,
    FORBIDDEN,
    IN_BULK,
    IS_BLIND,
    IS_EACH,
    LEAST,
    MOST,
    NONE,
    OWN,
    PLANE,
    PROGRAM,
    RUN_WORDS,
    SOURCE,
    TARGET,
    Pattern,
)
from eca_detectors.program.instructions import LANES, passing
from eca_detectors.values.rows import NULL, Rows, Words

(
    LINK,  # is left to the run's owner
    START,  # the window's first row
    AT,  # the next row to read
    STEP,
    COUNT,  # of the events that the step has taken
    HAS_ENDED,
    ENDED_BY,  # the row of the event that broke it off, or 0
    TAKES,  # the length of the trail's takes, or NONE if some are missing
    ENDS,  # the length of its ends
    MUST_LIST,  # 1 if no take may be left out
    GIVEN,  # matches before this row have been given
    PROBE,  # how many rows to test at once
) = range(RUN_WORDS)

# An entry of a trail: events that a leaf has taken, or at which matches end.
LEAF, BLOCK, ENTRY_LANES, ENTRY_WORDS = range(4)

_FAR = 32 * LANES
_FIRST_PROBE = 4


class Runner(NamedTuple):
    """A run, and what it needs in order to go on."""

    runs: Rows
    slot: int
    takes: Rows
    ends: Rows
    hidden: Words  # the events to pass over, as the plane CONSUMED of the blocks from `base` on
    base: int
    programs: Words


def trail_length(pattern: Pattern, rows: int) -> int:
    """The most takes, or ends, that a window of so many rows can have."""
    return (rows >> BLOCK_BITS) + len(pattern.leaves) + 2


@inlined
def begin_run(run: Words, start: int, must_list: bool) -> None:
    for word in range(AT, RUN_WORDS):
        run[word] = 0
    for word in range(RUN_WORDS, len(run)):
        run[word] = NULL
    run[START] = run[AT] = run[GIVEN] = start
    run[MUST_LIST], run[PROBE] = must_list, _FIRST_PROBE


@inlined
def drop_trail(run: Words) -> None:
    run[TAKES], run[ENDS], run[MUST_LIST] = NONE, 0, 0


@inlined
def advance(pattern: Pattern, index: Index, runner: Runner, stop: int) -> None:
    """Reads on until the run has ended, or has come to the row `stop`."""
    run, steps = runner.runs[runner.slot], pattern.steps
    while run[AT] < stop and not run[HAS_ENDED]:
        step, block, span = run[STEP], run[AT] >> BLOCK_BITS, lanes_between(run[AT], stop)
        is_open_set = steps[step, FORBIDDEN] - steps[step, OWN] > 1 and _needs_more(pattern, run)
        if is_open_set and steps[step, IN_BULK] and run[COUNT]:
            ended_match = _fill_set(pattern, index, runner, block, span)
        else:
            ended_match = _read(pattern, index, runner, block, span)
        if ended_match:
            _match(pattern, runner, run[AT] - 1)
        elif not run[AT] & LAST_LANE and not (pattern.contiguous and run[COUNT]):
            _jump(pattern, index, run, stop)


@inlined
def _needs_more(pattern: Pattern, run: Words) -> bool:
    return bool(run[COUNT] < pattern.steps[run[STEP], LEAST])


@inlined
def _is_complete(pattern: Pattern, run: Words) -> bool:
    return bool(run[STEP] == len(pattern.steps) - 2 and not _needs_more(pattern, run))


@inlined
def _read(pattern: Pattern, index: Index, runner: Runner, block: int, span: int) -> bool:
    """Reads the lanes of `span` up to the first event after which other tests apply.

    Returns whether the last event read ends a match.
    """
    run, steps = runner.runs[runner.slot], pattern.steps
    step, is_first, is_satisfied = run[STEP], run[COUNT] == 0, not _needs_more(pattern, run)
    own, forbidden, following = steps[step, OWN], steps[step, FORBIDDEN], steps[step + 1, OWN]
    wanted = steps[step, MOST if is_satisfied else LEAST] - run[COUNT]
    live = span & ~runner.hidden[block - runner.base, CONSUMED]
    if is_first and not pattern.every:
        span = 1 << lowest_bit(span)
    if is_first or not steps[step, IN_BULK]:
        wanted = min(wanted, 1)
        if pattern.contiguous and live and not is_first:
            span &= up_to(lowest_bit(live))

    leaf, taken = _fitting(pattern, index, runner, own, forbidden, block, live & span, wanted)
    if taken and lane_count(taken) == wanted:
        span &= up_to(highest_bit(taken))
    beyond = steps[step + 1, FORBIDDEN]
    next_leaf, moving = _fitting(
        pattern, index, runner, following, beyond, block, live & span, int(is_satisfied)
    )
    if moving:
        span &= up_to(lowest_bit(moving))
        taken &= before_first(moving)
    ending = live & span & ~taken & ~moving
    if is_first or not pattern.contiguous:
        _, ending = _fitting(
            pattern, index, runner, forbidden, following, block, ending, int(is_satisfied)
        )
    run[AT] = last_row(block, span) + 1
    if ending or (is_first and not taken and not pattern.every):
        run[HAS_ENDED], run[ENDED_BY] = True, first_row(block, ending) if ending else 0
        return False

    if taken:
        _take(pattern, index, runner, leaf, block, taken)
    if moving:
        if steps[step + 1, IS_EACH]:
            return True
        run[STEP], run[COUNT] = step + 1, 0
        _take(pattern, index, runner, next_leaf, block, moving)
    return _is_complete(pattern, run)


@inlined
def _fill_set(pattern: Pattern, index: Index, runner: Runner, block: int, span: int) -> bool:
    """An event fills the first open leaf that it fits, which comes to the same as this: each
    leaf in turn takes the first event that those before it have left."""
    run, taken = runner.runs[runner.slot], 0
    live = span & ~runner.hidden[block - runner.base, CONSUMED]
    for leaf in range(pattern.steps[run[STEP], OWN], pattern.steps[run[STEP], FORBIDDEN]):
        lanes = index.planes[block, pattern.leaves[leaf, PLANE]] & live & ~taken
        if lanes and _is_open(pattern, run, leaf):
            lanes = _passing(pattern, index, runner, leaf, block, lanes, 1)
            if lanes:
                _take(pattern, index, runner, leaf, block, lanes)
                taken |= lanes
    run[AT] = last_row(block, span if _needs_more(pattern, run) else taken) + 1
    return _is_complete(pattern, run)


@inlined
def _is_open(pattern: Pattern, run: Words, leaf: int) -> bool:
    filled = pattern.leaves[leaf, FILLED]
    return bool(filled == NONE or run[filled] == NULL)


@inlined
def _fitting(
    pattern: Pattern,
    index: Index,
    runner: Runner,
    first: int,
    stop: int,
    block: int,
    live: int,
    wanted: int,
) -> tuple[int, int]:
    """Of a range of leaves, the first that the earliest event fits, and up to `wanted` lanes."""
    found, found_lanes = NONE, 0
    for leaf in range(first, stop if wanted else first):
        lanes = index.planes[block, pattern.leaves[leaf, PLANE]] & live
        if lanes and _is_open(pattern, runner.runs[runner.slot], leaf):
            lanes = _passing(pattern, index, runner, leaf, block, lanes, wanted)
            if lanes:
                found, found_lanes, live = leaf, lanes, live & before_first(lanes)
    return found, found_lanes


@inlined
def _passing(
    pattern: Pattern, index: Index, runner: Runner, leaf: int, block: int, lanes: int, wanted: int
) -> int:
    """The first lanes that pass the leaf's terms. After a take, few are tested at a time."""
    if pattern.leaves[leaf, PROGRAM] == NONE:
        return first_lanes(lanes, wanted)
    run, passed = runner.runs[runner.slot], 0
    program = runner.programs[pattern.leaves[leaf, PROGRAM] :]
    while lanes and lane_count(passed) < wanted:
        first = lowest_bit(lanes)
        probed = lanes & up_to(min(first + max(run[PROBE], min(wanted, LANES)) - 1, LAST_LANE))
        row, count = (block << BLOCK_BITS) + first, highest_bit(probed) - first + 1
        passed |= probed & (
            passing(program, index.rows, row, count, runner.runs, runner.slot) << first
        )
        lanes ^= probed
        run[PROBE] = min(4 * run[PROBE], LANES)
    return first_lanes(passed, wanted)


@inlined
def _take(
    pattern: Pattern, index: Index, runner: Runner, leaf: int, block: int, lanes: int
) -> None:
    run, row = runner.runs[runner.slot], last_row(block, lanes)
    run[COUNT] += lane_count(lanes)
    run[PROBE] = _FIRST_PROBE
    for move in range(pattern.leaves[leaf, FIRST_MOVE], pattern.leaves[leaf + 1, FIRST_MOVE]):
        run[pattern.moves[move, TARGET]] = index.rows[row, pattern.moves[move, SOURCE]]
    if run[TAKES] != NONE:
        run[TAKES] = _list(runner.takes, run[TAKES], leaf, block, lanes)


@inlined
def _list(entries: Rows, count: int, leaf: int, block: int, lanes: int) -> int:
    if count and entries[count - 1, LEAF] == leaf and entries[count - 1, BLOCK] == block:
        entries[count - 1, ENTRY_LANES] |= lanes
        return count
    entries[count, LEAF], entries[count, BLOCK], entries[count, ENTRY_LANES] = leaf, block, lanes
    return count + 1


@inlined
def _match(pattern: Pattern, runner: Runner, row: int) -> None:
    run = runner.runs[runner.slot]
    if run[TAKES] == NONE:
        begin_run(run, run[START], True)
        run[GIVEN] = row
    elif row >= run[GIVEN]:
        last = len(pattern.steps) - 2
        leaf = pattern.steps[last, OWN] if pattern.steps[last, IS_EACH] else NONE
        run[ENDS] = _list(runner.ends, run[ENDS], leaf, row >> BLOCK_BITS, 1 << (row & LAST_LANE))
        run[HAS_ENDED] = pattern.matches_once


@inlined
def _jump(pattern: Pattern, index: Index, run: Words, stop: int) -> None:
    """Passes over the blocks in which no event fits a leaf that the run watches."""
    steps, step, at = pattern.steps, run[STEP], run[AT]
    own, forbidden = steps[step, OWN], steps[step, FORBIDDEN]
    first = own if run[COUNT] < steps[step, MOST] else forbidden
    beyond = forbidden if _needs_more(pattern, run) else steps[step + 1, FORBIDDEN]
    if at < run[GIVEN] and steps[step + 1, IS_EACH]:
        # The run has been here before, so only its own takes are of interest.
        beyond, stop = forbidden, min(stop, run[GIVEN])
    is_blind = steps[step, IS_BLIND] and beyond > forbidden and not (run[MUST_LIST] or run[ENDS])
    # Backwards, so that on coming to the step's own leaves `stop` is where it could be left.
    for leaf in range(beyond - 1, first - 1, -1):
        if is_blind and leaf == own and stop - at > _FAR:
            run[TAKES] = NONE
        elif _is_open(pattern, run, leaf):
            stop = nth_fitting(index, pattern.leaves[leaf, PLANE], at, stop, 1)
            if stop - at < LANES:
                return
    run[AT] = stop
