"""Runs the backtracking kernel for a probe, and makes room for it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import numpy as np

from eca_detectors.limits import Limits
from eca_detectors.native.records import record_words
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
from eca_detectors.operators.search.levels import Level, anchors, early_steps
from eca_detectors.operators.step import LARGEST_PIECE, Step
from eca_detectors.plan import Pick
from eca_detectors.program.overflow import drained, new_log
from eca_detectors.reach import FOREVER
from eca_detectors.state.directory import RunsView
from eca_detectors.values.rows import Rows, blank, trimmed

_LOG_ROOM = 4096


class Search:
    """It gives the results of stepping in bulk, in the same order, and never counts more work."""

    def __init__(self, steps: Sequence[Step], limits: Limits) -> None:
        self._steps, self._limits, self._pool = steps, limits, steps[0].program.pool
        self._anchors, self._early = anchors(steps), early_steps(steps)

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
            records = np.array([list(record_words(level)) for level in levels], np.int64)
            while True:
                out = blank(room, steps[-1].result.width)
                status, count = backtrack(
                    records, levels[0], self._pool.view, arrivals, progress,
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
        step, early = self._steps[depth], self._early[depth]
        expired, superseded = step.runs.retention.cutoffs(0)
        return Level(
            step.criteria,
            programs.enter_context(step.program.loaded()),
            view,
            step.plan.role.value,
            self._anchors[depth],
            is_bounded=int(early is not None),
            early_criteria=(early or step).criteria,
            early_program=programs.enter_context((early or step).program.loaded()),
            expires=-expired,
            superseded=-superseded,
            keeps_first=int(step.runs.retention.keep is Pick.FIRST),
        )
