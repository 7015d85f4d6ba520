"""A consuming `Before` in which nothing but the bounds decides, so that each run is a queue.

An arrival takes the oldest row of its range, or all of them, and so only ever moves the front of
the run. That needs none of the tests and gaps of `consume`.
"""

from eca_detectors.native.jit import inlined, kernel
from eca_detectors.operators.candidates import EACH, Criteria, lower_bound, upper_bound
from eca_detectors.operators.results import ARRIVED, FOUND, MOST_PAIRS, new_pairs, write_results
from eca_detectors.operators.step import Step
from eca_detectors.plan import Pick
from eca_detectors.state.directory import ENTRY_EXTENT, RunsView, bounds, drop_front
from eca_detectors.state.lookups import (
    AT,
    BLOCK,
    HIGH,
    LOW,
    SLOT,
    new_block,
    whole_runs,
)
from eca_detectors.values.rows import SEQ, TIME, Rows, Words, blank, precedes, search_front, trimmed


def is_queue(step: Step) -> bool:
    """Candidates that started too long ago can be passed over only at the front."""
    pick = step.plan.pick
    return step.plan.tests_nothing and (
        pick is Pick.FIRST or (pick is Pick.EACH and step.criteria.is_plain == 1)
    )


def take_from_queues(step: Step, arrivals: Rows, arrival_word: int) -> Rows:
    """Unless it is 0, `arrival_word` of a result gets the number of its arrival."""
    runs, criteria = step.runs, step.criteria
    most = len(runs) if criteria.pick == EACH else min(len(runs), len(arrivals))
    out = blank(most, step.result.width)
    return trimmed(out, _take(criteria, runs.view, arrivals, arrival_word, out))


@kernel
def _take(criteria: Criteria, runs: RunsView, rows: Rows, arrival_word: int, out: Rows) -> int:
    block, pairs, written = new_block(), new_pairs(), 0
    for first in range(0, len(rows), BLOCK):
        listed = whole_runs(runs, rows, first, criteria.indexed, False, block)
        count, entry = _dequeue(criteria, runs, rows, block, listed), 0
        while entry < count:
            paired = 0
            while entry < count and paired < MOST_PAIRS:
                pairs[paired, ARRIVED], pairs[paired, FOUND] = block[entry, AT], block[entry, LOW]
                block[entry, LOW] += 1
                if block[entry, LOW] == block[entry, HIGH]:
                    entry += 1
                paired += 1
            write_results(criteria, rows, runs.rows, pairs, paired, out, written)
            for pair in range(paired if arrival_word else 0):
                out[written + pair, arrival_word] = pairs[pair, ARRIVED]
            written += paired
    return written


@inlined
def _dequeue(criteria: Criteria, runs: RunsView, rows: Rows, block: Words, listed: int) -> int:
    """Leaves the ranges that were taken in the block. Their rows stay where they are."""
    count, run = 0, runs.rows
    for entry in range(listed):
        at, slot = block[entry, AT], block[entry, SLOT]
        begin, end = bounds(runs.directory[slot, ENTRY_EXTENT])  # an earlier entry may have taken
        time, seq = lower_bound(criteria, rows, at)
        low = search_front(run, begin, end, time, seq)
        while (
            not criteria.is_plain
            and low < end
            and run[low, criteria.candidate_start] < rows[at, TIME] - criteria.within
        ):
            low += 1
        time, seq = upper_bound(criteria, rows, at)
        if criteria.pick == EACH:
            high = search_front(run, low, end, time, seq)
        else:
            oldest = min(low, end - 1)
            high = low + ((low < end) & precedes(run[oldest, TIME], run[oldest, SEQ], time, seq))
        # What lies before this arrival's window lies before every later one's too.
        drop_front(runs, slot, begin, high, end)
        block[count, AT], block[count, LOW], block[count, HIGH] = at, low, high
        count += low < high
    return count
