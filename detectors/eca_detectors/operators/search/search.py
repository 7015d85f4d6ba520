"""Runs the backtracking kernel for a probe, and makes room for it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import numpy as np

from eca_detectors.limits import Limits
from eca_detectors.native.records import as_records
from eca_detectors.operators.base import Operator
from eca_detectors.operators.naming import event_name
from eca_detectors.operators.search import backtracking, dead_ends
from eca_detectors.operators.search.backtracking import (
    COUNTERS,
    FRAME_WORDS,
    TAKEN,
    WORK,
    Progress,
    backtrack,
)
from eca_detectors.operators.search.levels import Level, anchors
from eca_detectors.operators.search.lookahead import (
    Finder,
    Lookahead,
    Relaxed,
    choices,
    relaxed_steps,
)
from eca_detectors.operators.step import LARGEST_PIECE, Step
from eca_detectors.plan import Pick
from eca_detectors.program.overflow import drained, new_log
from eca_detectors.state.directory import RunsView
from eca_detectors.units import FOREVER
from eca_detectors.values.rows import Rows, blank, trimmed

_LOG_ROOM = 4096


class Search:
    """It gives the results of stepping in bulk, in the same order, and never counts more work."""

    def __init__(self, steps: Sequence[Step], limits: Limits) -> None:
        self._steps, self._limits, self._pool = steps, limits, steps[0].program.pool
        self._anchors, self._relaxed = anchors(steps), relaxed_steps(steps)
        self._lookaheads, self._chosen = choices(self._relaxed, len(steps))

    def results(self, probe: Operator, arrivals: Rows, views: Sequence[RunsView]) -> Iterator[Rows]:
        """In pieces. The work and the events that are set aside go to `probe`."""
        limits, steps, room = self._limits, self._steps, len(arrivals)
        progress = Progress(
            np.zeros(COUNTERS, np.int64),
            np.zeros((len(steps), FRAME_WORDS), np.int64),
            blank(len(steps), max(step.arrival.width for step in steps)),
            dead_ends.new_table(),
            new_log(_LOG_ROOM),
        )
        with ExitStack() as programs:
            levels = [self._level(depth, view, programs) for depth, view in enumerate(views)]
            records, lookahead = as_records(levels), self._lookahead(views, programs)
            while True:
                out = blank(room, steps[-1].result.width)
                status, count = backtrack(
                    records, levels[0], lookahead, self._pool.view, arrivals, progress,
                    min(limits.max_work, FOREVER), limits.push_work_left(probe.work), out,
                )  # fmt: skip
                if status == backtracking.PAST_MAX_WORK:
                    arrival = arrivals[progress.counters[TAKEN] - 1]
                    raise limits.too_much_work(event_name(arrival, probe.layout, self._pool))
                probe.spend(int(progress.counters[WORK]), limits)
                progress.counters[WORK] = 0
                probe.set_aside(drained(progress.log))
                if count:
                    yield trimmed(out, count)
                if status == backtracking.DONE:
                    return
                if status == backtracking.NO_ROOM_TABLE:
                    progress = progress._replace(dead_ends=dead_ends.doubled(progress.dead_ends))
                elif status == backtracking.NO_ROOM_OUT:
                    room = max(room, min(8 * room, LARGEST_PIECE))

    def _level(self, depth: int, view: RunsView, programs: ExitStack) -> Level:
        step = self._steps[depth]
        program, role = programs.enter_context(step.program.loaded()), step.plan.role.value
        return Level(
            step.criteria, program, view, role, self._anchors[depth], self._lookaheads[depth]
        )

    def _lookahead(self, views: Sequence[RunsView], programs: ExitStack) -> Lookahead:
        # The kernel takes the type of a finder from one, even if it has none to use.
        relaxed = self._relaxed or [Relaxed(self._steps[0], 0, 0)]
        finders = [_finder(each, views[each.depth], programs) for each in relaxed]
        times, seqs = np.empty_like(self._chosen), np.empty_like(self._chosen)
        return Lookahead(as_records(finders), finders[0], self._chosen, times, seqs)


def _finder(relaxed: Relaxed, view: RunsView, programs: ExitStack) -> Finder:
    step, retention = relaxed.step, relaxed.step.runs.retention
    program = programs.enter_context(step.program.loaded())
    expired, superseded = retention.cutoffs(0)
    ages = -expired, -superseded, int(retention.keep is Pick.FIRST)
    return Finder(step.criteria, program, view, relaxed.known, *ages)
