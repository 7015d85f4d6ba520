"""The constructor of everything that consumes nothing: `Seq`, and `Before` and `And` under ALL
or RECENT. Its state is, for each step, the operand's occurrences in a run per key.

Work is delayed until an arrival (a terminator) comes, and then goes back through the steps.
A section's waiting occurrences are stored first, all of them: an arrival sees only those before
it, by binary search. So probing changes nothing, and can be left to any thread.

With stragglers, arrivals are kept for the slack as well, and meet a straggler when it comes. The
steps take theirs in turn, each with what the earlier ones have taken, so that a result with
several stragglers is formed exactly once.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from eca_detectors.operators.base import Deferred, Heartbeat, Operator, Resources, Stream
from eca_detectors.operators.step import Step
from eca_detectors.reach import FOREVER
from eca_detectors.state.directory import RunsView
from eca_detectors.state.runs import Retention, Runs
from eca_detectors.values.rows import DEADLINE, KEY, Rows, count_before, in_order, joined


class Probe(Operator):
    defers = True

    def __init__(
        self, arrivals: Stream, steps: Sequence[Step], resources: Resources, *, unordered: bool
    ) -> None:
        stores = {f"step{number}": step.runs for number, step in enumerate(steps)}
        self._arrived = Runs(arrivals.layout, Retention(0)) if unordered else None
        if self._arrived is not None:
            stores["arrived"] = self._arrived
        operands = [step.plan.operand for step in steps]
        super().__init__([arrivals, *operands], steps[-1].result, **stores)
        self.steps, self.retentions = steps, [step.runs.retention for step in steps]
        self._limits = resources.limits
        self._unfinished: list[None] = []  # counts probes; `+=` would not be safe between threads

    def process(self, inputs: Sequence[Rows], heartbeat: Heartbeat) -> Rows | Deferred:
        arrivals, *waiting = inputs
        amends = []
        for step, rows in zip(self.steps, waiting, strict=True):
            if len(rows):
                amends += self._amends(step, rows)
                step.runs.allow_reuse(not self._unfinished)
                step.runs.add(rows)
        self.keep(arrivals, heartbeat)
        views = [step.runs.view for step in self.steps]
        if amends:
            return in_order(self.gathered([*amends, *self._results(arrivals, views)]))
        if not len(arrivals):
            return self.nothing

        def probe() -> Rows:
            try:
                return self.gathered(self._results(arrivals, views))
            finally:
                self._unfinished.pop()

        self._unfinished.append(None)
        return probe

    def keep(self, arrivals: Rows, heartbeat: Heartbeat) -> None:
        """Keeps those arrivals that a later straggler can still come before."""
        if self._arrived is not None:
            self._arrived.add(arrivals[count_before(arrivals, heartbeat.time, -FOREVER) :])

    def overtaken(self, rows: Rows) -> tuple[Rows, Rows]:
        """The stragglers among a step's new rows, and the earlier arrivals that they may meet."""
        if self._arrived is None or not len(self._arrived):
            return self.nothing, self.nothing
        stragglers = rows[: count_before(rows, self._arrived.newest, DEADLINE)]
        _, firsts = np.unique(stragglers[:, KEY], return_index=True)
        arrivals = self._arrived.rows_since(stragglers[firsts]) if len(firsts) else self.nothing
        return stragglers, arrivals

    def _amends(self, step: Step, rows: Rows) -> list[Rows]:
        """The results that earlier arrivals form with the stragglers among a step's new rows."""
        stragglers, arrivals = self.overtaken(rows)
        if not len(arrivals):
            return []
        alone = Runs(step.runs.layout, Retention(), step.runs.view.indexed)
        alone.add(stragglers)
        views = [alone.view if other is step else other.runs.view for other in self.steps]
        amends = self.gathered(self._results(arrivals, views))
        return [amends] if len(amends) else []

    def _results(self, rows: Rows, views: Sequence[RunsView], depth: int = 0) -> Iterator[Rows]:
        if depth == len(self.steps):
            yield rows
            return
        for partial in self.steps[depth].extend(rows, views[depth]):
            self.work += len(partial)
            self._limits.check_push_work(self.work)
            yield from self._results(partial, views, depth + 1)

    def gathered(self, pieces: Iterator[Rows] | list[Rows]) -> Rows:
        kept, count = [], 0
        for piece in pieces:
            count += len(piece)
            self._limits.check_matches(count)
            kept.append(piece)
        return joined(kept, self.layout.width)
