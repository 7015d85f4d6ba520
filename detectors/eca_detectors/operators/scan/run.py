"""One window's run, which can stop anywhere and go on later.

A run is a row of words: those named here, and then what `pattern` adds for its steps. What it
takes is listed on a *trail*, which belongs to whoever runs it and is not kept while it waits. A
run that matches without a whole trail starts again, and this time lists everything.
"""

from typing import NamedTuple

from eca_detectors.native.jit import inlined
from eca_detectors.native.memory import lowest_bit
from eca_detectors.operators.scan.index import Index
from eca_detectors.operators.scan.lanes import (
    BLOCK_BITS,
    LAST_LANE,
    lane_count,
    last_row,
)
from eca_detectors.operators.scan.pattern import (
    FIRST_MOVE,
    IS_EACH,
    LEAST,
    LEAVES_PER_WORD,
    NONE,
    OWN,
    RUN_WORDS,
    SOURCE,
    TAKES_ONE,
    TARGET,
    Pattern,
)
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
    SINGLY,  # after an overflow, how many events are still to be read one at a time; or AGAIN
    HAS_SET_ASIDE,
    WORK,  # the blocks read and the events tested, since its owner last took the count
) = range(RUN_WORDS)

# An entry of a trail: events that a leaf has taken, or at which matches end.
LEAF, BLOCK, ENTRY_LANES, ENTRY_WORDS = range(4)

AGAIN = -1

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
    log: Words  # of overflows. One without any room only marks the run, and never makes it stop


def trail_length(pattern: Pattern, rows: int) -> int:
    """The most takes, or ends, that a window of so many rows can have."""
    return (rows >> BLOCK_BITS) + len(pattern.leaves) + 2


@inlined
def begin_run(run: Words, start: int, must_list: bool) -> None:
    for word in range(AT, RUN_WORDS):
        run[word] = 0
    for word in range(RUN_WORDS, len(run)):
        run[word] = NULL  # which has no leaf's bit set
    run[START] = run[AT] = run[GIVEN] = start
    run[MUST_LIST], run[PROBE] = must_list, _FIRST_PROBE


@inlined
def drop_trail(run: Words) -> None:
    run[TAKES], run[ENDS], run[MUST_LIST] = NONE, 0, 0


@inlined
def needs_more(pattern: Pattern, run: Words) -> bool:
    return bool(run[COUNT] < pattern.steps[run[STEP], LEAST])


@inlined
def is_complete(pattern: Pattern, run: Words) -> bool:
    return bool(run[STEP] == len(pattern.steps) - 2 and not needs_more(pattern, run))


@inlined
def next_open(run: Words, leaf: int, stop: int) -> int:
    """The first leaf from `leaf` on that has room; `stop` or more if none before that has."""
    while leaf < stop:
        word, bit = divmod(leaf, LEAVES_PER_WORD)
        filled = min(lowest_bit(~(run[RUN_WORDS + word] >> bit)), LEAVES_PER_WORD - bit)
        if not filled:
            break
        leaf += filled
    return leaf


@inlined
def take(pattern: Pattern, index: Index, runner: Runner, leaf: int, block: int, lanes: int) -> None:
    run, row = runner.runs[runner.slot], last_row(block, lanes)
    run[COUNT] += lane_count(lanes)
    run[PROBE] = _FIRST_PROBE
    word, bit = divmod(leaf, LEAVES_PER_WORD)
    run[RUN_WORDS + word] |= pattern.leaves[leaf, TAKES_ONE] << bit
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
def end_match(pattern: Pattern, runner: Runner, row: int) -> None:
    run = runner.runs[runner.slot]
    if run[TAKES] == NONE:
        begin_run(run, run[START], True)
        run[GIVEN] = row
    elif row >= run[GIVEN]:
        last = len(pattern.steps) - 2
        leaf = pattern.steps[last, OWN] if pattern.steps[last, IS_EACH] else NONE
        run[ENDS] = _list(runner.ends, run[ENDS], leaf, row >> BLOCK_BITS, 1 << (row & LAST_LANE))
        run[HAS_ENDED] = pattern.matches_once
