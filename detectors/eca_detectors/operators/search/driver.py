"""Runs the depth-first kernel for a probe: prepares its arrays, grows them and checks limits."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import numpy as np

from eca_detectors.limits import Limits
from eca_detectors.native.jit import as_records
from eca_detectors.operators.base import Operator, describe_event
from eca_detectors.operators.search import dead_ends, depth_first
from eca_detectors.operators.search import lookahead as pruning
from eca_detectors.operators.search.depth_first import SearchState, StepView, anchors, backtrack
from eca_detectors.operators.search.lookahead import Lookahead, RelaxedStep, RelaxedView
from eca_detectors.operators.step import MAX_CHUNK_ROWS, ProbeStep
from eca_detectors.plan import Pick
from eca_detectors.program.overflow import drained, new_log
from eca_detectors.state.directory import BucketView
from eca_detectors.units import FOREVER
from eca_detectors.values.arrays import empty_rows, first_rows
from eca_detectors.values.rows import Rows

_LOG_ROOM = 4096


class DepthFirstSearch:
    """Gives the same results as bulk probing, in the same order, and never counts more work."""

    def __init__(self, steps: Sequence[ProbeStep], limits: Limits) -> None:
        self._steps, self._limits, self._pool = steps, limits, steps[0].program.pool
        self._anchors, self._relaxed = anchors(steps), pruning.relaxed_steps(steps)
        self._lookaheads, self._chosen = pruning.lookahead_table(self._relaxed, len(steps))

    def results(
        self, probe: Operator, arrivals: Rows, views: Sequence[BucketView]
    ) -> Iterator[Rows]:
        """Yields results in chunks. Work and events set aside are recorded on `probe`."""
        limits, steps, room = self._limits, self._steps, len(arrivals)
        state = SearchState(
            np.zeros(depth_first.COUNTERS, np.int64),
            np.zeros((len(steps), depth_first.FRAME_WORDS), np.int64),
            empty_rows(len(steps), max(step.arrival.width for step in steps)),
            dead_ends.new_table(),
            new_log(_LOG_ROOM),
        )
        with ExitStack() as programs:
            step_views = [
                self._step_view(depth, view, programs) for depth, view in enumerate(views)
            ]
            records, lookahead = as_records(step_views), self._lookahead(views, programs)
            while True:
                out = empty_rows(room, steps[-1].result.width)
                status, count = backtrack(
                    records, step_views[0], lookahead, self._pool.view, arrivals, state,
                    min(limits.max_work, FOREVER), limits.push_work_left(probe.work), out,
                )  # fmt: skip
                if status == depth_first.PAST_MAX_WORK:
                    arrival = arrivals[state.counters[depth_first.TAKEN] - 1]
                    raise limits.too_much_work(describe_event(arrival, probe.layout, self._pool))
                probe.spend(int(state.counters[depth_first.WORK]), limits)
                state.counters[depth_first.WORK] = 0
                probe.set_aside(drained(state.log))
                if count:
                    yield first_rows(out, count)
                if status == depth_first.DONE:
                    return
                if status == depth_first.NO_ROOM_TABLE:
                    state = state._replace(dead_ends=dead_ends.grow_table(state.dead_ends))
                elif status == depth_first.NO_ROOM_OUT:
                    room = max(room, min(8 * room, MAX_CHUNK_ROWS))

    def _step_view(self, depth: int, view: BucketView, programs: ExitStack) -> StepView:
        step = self._steps[depth]
        program, role = programs.enter_context(step.program.loaded()), step.plan.role.value
        return StepView(
            step.criteria, program, view, role, self._anchors[depth], self._lookaheads[depth]
        )

    def _lookahead(self, views: Sequence[BucketView], programs: ExitStack) -> Lookahead:
        # The kernel needs one view for its type, even if it has none to use.
        relaxed = self._relaxed or [RelaxedStep(self._steps[0], 0, 0)]
        relaxed_views = [_relaxed_view(each, views[each.depth], programs) for each in relaxed]
        times, seqs = np.empty_like(self._chosen), np.empty_like(self._chosen)
        return Lookahead(as_records(relaxed_views), relaxed_views[0], self._chosen, times, seqs)


def _relaxed_view(relaxed: RelaxedStep, view: BucketView, programs: ExitStack) -> RelaxedView:
    step, retention = relaxed.step, relaxed.step.store.retention
    program = programs.enter_context(step.program.loaded())
    expired, superseded = retention.cutoffs(0)
    ages = -expired, -superseded, int(retention.keep is Pick.FIRST)
    return RelaxedView(step.criteria, program, view, relaxed.known, *ages)
