"""Where windows open and end, and how soon one could match."""

from eca_detectors.native.jit import inlined
from eca_detectors.operators.scan.index import Index, nth_free
from eca_detectors.operators.scan.pattern import FORBIDDEN, LEAST, NONE, OWN, PLANE, Pattern
from eca_detectors.units import FOREVER
from eca_detectors.values.rows import DEADLINE, TIME, search_from


@inlined
def next_window(pattern: Pattern, index: Index, start: int, end: int) -> int:
    """The first row from `start` on at which one may open. A sliding window's is known."""
    if pattern.every:
        return start
    for leaf in range(pattern.steps[0, OWN], pattern.steps[0, FORBIDDEN]):
        end = nth_free(index, pattern.leaves[leaf, PLANE], start, end, 1)
    return end


@inlined
def after_window(pattern: Pattern, start: int) -> int:
    """Where to look for the window that follows the one at `start`."""
    return start + max(pattern.every, 1)


@inlined
def window_end(
    pattern: Pattern, index: Index, start: int, end: int, heartbeat: int, hint: int
) -> tuple[int, bool]:
    """The row after its last so far, and whether that is for good. `hint` is an earlier answer."""
    if pattern.within == NONE:
        stop = start + pattern.events
        return min(stop, end), stop <= end or heartbeat == FOREVER
    time = index.rows[start, TIME] + pattern.within
    if index.rows[end - 1, TIME] <= time:
        return end, time < heartbeat
    return search_from(index.rows, start, end, time, DEADLINE, hint), True


@inlined
def earliest_match(pattern: Pattern, index: Index, start: int, stop: int) -> int:
    """A row before which no window from `start` on can match, or `stop`.

    It is where a run would end if all terms passed and no `Not` occurred. That costs a search for
    each leaf, however long the window.
    """
    for step in range(len(pattern.steps) - 1):
        own, forbidden = pattern.steps[step, OWN], pattern.steps[step, FORBIDDEN]
        nth, last = pattern.steps[step, LEAST] if forbidden - own == 1 else 1, start
        for leaf in range(own, forbidden):
            last = max(last, nth_free(index, pattern.leaves[leaf, PLANE], start, stop, nth))
            if last >= stop:
                return stop
        start = last + 1
    return start - 1
