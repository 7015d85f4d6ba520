"""Takes a run through its window, a block of 64 events at a time, and past those of no interest.

That tests events which the run then does not reach. So when a test overflows, the run reads the
block again one event at a time, and sets aside only what it meets then.
"""

from eca_detectors.native.jit import inlined
from eca_detectors.native.memory import highest_bit, lowest_bit
from eca_detectors.operators.scan.index import CONSUMED, Index, all_fitting, nth_fitting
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
    Pattern,
)
from eca_detectors.operators.scan.run import (
    AGAIN,
    AT,
    COUNT,
    ENDED_BY,
    ENDS,
    GIVEN,
    HAS_ENDED,
    HAS_SET_ASIDE,
    MUST_LIST,
    PROBE,
    SINGLY,
    STEP,
    TAKES,
    WORK,
    Runner,
    end_match,
    is_complete,
    needs_more,
    next_open,
    take,
)
from eca_detectors.program.instructions import LANES, UNDECIDED, passing
from eca_detectors.program.overflow import note_blamed, room_in
from eca_detectors.values.rows import Words

_FAR = 32 * LANES
"""A jump that is worth having to list the trail again if the run should match."""


@inlined
def advance(pattern: Pattern, index: Index, runner: Runner, stop: int) -> None:
    """Reads on until the run has ended, has come to the row `stop`, or has filled its log."""
    run, steps = runner.runs[runner.slot], pattern.steps
    while run[AT] < stop and not run[HAS_ENDED]:
        # A run that has started again must get back to where it was, or it would repeat matches.
        if run[AT] > run[GIVEN] and is_log_full(pattern, runner):
            return
        run[WORK] += 1
        step, block, span = run[STEP], run[AT] >> BLOCK_BITS, lanes_between(run[AT], stop)
        is_open_set = steps[step, FORBIDDEN] - steps[step, OWN] > 1 and needs_more(pattern, run)
        if is_open_set and steps[step, IN_BULK] and run[COUNT]:
            has_matched = _fill_set(pattern, index, runner, block, span)
        else:
            has_matched = _read(pattern, index, runner, block, span)
        if has_matched:
            end_match(pattern, runner, run[AT] - 1)
        elif not run[AT] & LAST_LANE and run[AT] < stop:
            _jump(pattern, index, run, stop)


@inlined
def is_log_full(pattern: Pattern, runner: Runner) -> bool:
    """Whether it may lack room for the next event, which each leaf may test twice."""
    return bool(len(runner.log) > 1 and room_in(runner.log) < 2 * len(pattern.leaves))


@inlined
def _read(pattern: Pattern, index: Index, runner: Runner, block: int, span: int) -> bool:
    """Reads the lanes of `span` up to the first event after which other tests apply.

    Returns whether the last event read ends a match.
    """
    run, steps = runner.runs[runner.slot], pattern.steps
    step, is_first, is_satisfied = run[STEP], run[COUNT] == 0, not needs_more(pattern, run)
    own, forbidden, following = steps[step, OWN], steps[step, FORBIDDEN], steps[step + 1, OWN]
    wanted = steps[step, MOST if is_satisfied else LEAST] - run[COUNT]
    live = span & ~runner.hidden[block - runner.base, CONSUMED]
    if run[SINGLY] or (is_first and not pattern.every):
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
    if run[SINGLY] == AGAIN:
        run[SINGLY] = LANES
        return False
    run[AT], run[SINGLY] = last_row(block, span) + 1, max(run[SINGLY] - 1, 0)
    if ending or (is_first and not taken and not pattern.every):
        run[HAS_ENDED], run[ENDED_BY] = True, first_row(block, ending) if ending else 0
        return False

    if taken:
        take(pattern, index, runner, leaf, block, taken)
    if moving:
        if steps[step + 1, IS_EACH]:
            return True
        run[STEP], run[COUNT] = step + 1, 0
        take(pattern, index, runner, next_leaf, block, moving)
    return is_complete(pattern, run)


@inlined
def _fill_set(pattern: Pattern, index: Index, runner: Runner, block: int, span: int) -> bool:
    """An event fills the first open leaf that it fits, which comes to the same as this: each
    leaf in turn takes the first event that those before it have left."""
    run, taken = runner.runs[runner.slot], 0
    live = span & ~runner.hidden[block - runner.base, CONSUMED]
    stop = pattern.steps[run[STEP], FORBIDDEN]
    leaf = next_open(run, pattern.steps[run[STEP], OWN], stop)
    while leaf < stop:
        lanes = index.planes[block, pattern.leaves[leaf, PLANE]] & live & ~taken
        lanes = _passing(pattern, index, runner, leaf, block, lanes, 1)
        if lanes:
            take(pattern, index, runner, leaf, block, lanes)
            taken |= lanes
        leaf = next_open(run, leaf + 1, stop)
    run[AT] = last_row(block, span if needs_more(pattern, run) else taken) + 1
    return is_complete(pattern, run)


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
    run, found, found_lanes = runner.runs[runner.slot], NONE, 0
    leaf = next_open(run, first, stop) if wanted else stop
    while leaf < stop:
        lanes = index.planes[block, pattern.leaves[leaf, PLANE]] & live
        lanes = _passing(pattern, index, runner, leaf, block, lanes, wanted)
        if lanes:
            found, found_lanes, live = leaf, lanes, live & before_first(lanes)
        leaf = next_open(run, leaf + 1, stop)
    return found, found_lanes


@inlined
def _passing(
    pattern: Pattern, index: Index, runner: Runner, leaf: int, block: int, lanes: int, wanted: int
) -> int:
    """The first lanes that pass the leaf's terms. After a take, few are tested at a time."""
    if not lanes or pattern.leaves[leaf, PROGRAM] == NONE:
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
        if program[UNDECIDED] & (probed >> first):
            _overflowed(runner, program, row)
        run[WORK] += count
        lanes ^= probed
        run[PROBE] = min(4 * run[PROBE], LANES)
    return first_lanes(passed, wanted)


@inlined
def _overflowed(runner: Runner, program: Words, row: int) -> None:
    run = runner.runs[runner.slot]
    if run[SINGLY] <= 0:
        run[SINGLY] = AGAIN
    elif row >= run[GIVEN]:  # A run that has started again was here before.
        run[HAS_SET_ASIDE] = True
        note_blamed(runner.log, program, program[UNDECIDED])


@inlined
def _jump(pattern: Pattern, index: Index, run: Words, stop: int) -> None:
    """Passes over the blocks in which no event fits a leaf that the run watches."""
    steps, step, at = pattern.steps, run[STEP], run[AT]
    own, forbidden = steps[step, OWN], steps[step, FORBIDDEN]
    first = own if run[COUNT] < steps[step, MOST] else forbidden
    beyond = forbidden if needs_more(pattern, run) else steps[step + 1, FORBIDDEN]
    if at < run[GIVEN] and steps[step + 1, IS_EACH]:
        # The run has been here before, so only its own takes are of interest.
        beyond, stop = forbidden, min(stop, run[GIVEN])
    stop = _next_fitting(pattern, index, run, forbidden, beyond, stop)
    is_blind = steps[step, IS_BLIND] and beyond > forbidden and not (run[MUST_LIST] or run[ENDS])
    if is_blind and pattern.contiguous:
        stop = all_fitting(index, pattern.leaves[own, PLANE], at, stop)
    if is_blind and stop - at > _FAR:
        run[AT], run[TAKES] = stop, NONE
    elif not (pattern.contiguous and run[COUNT]):
        run[AT] = _next_fitting(pattern, index, run, first, forbidden, stop)


@inlined
def _next_fitting(
    pattern: Pattern, index: Index, run: Words, leaf: int, beyond: int, stop: int
) -> int:
    """A row up to which no event fits an open leaf of a range. Within a block, any will do."""
    leaf = next_open(run, leaf, beyond)
    while leaf < beyond and stop - run[AT] >= LANES:
        stop = nth_fitting(index, pattern.leaves[leaf, PLANE], run[AT], stop, 1)
        leaf = next_open(run, leaf + 1, beyond)
    return stop if leaf >= beyond else run[AT]
