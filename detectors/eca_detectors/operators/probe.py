"""The constructor of everything that consumes nothing: `Seq`, and `Before` and `And` under ALL
or RECENT. Its state is, for each step, the operand's occurrences in a run per key.

Work is delayed until an arrival (a terminator) comes, and then goes back through the steps.
A section's waiting occurrences are stored first, all of them: an arrival sees only those before
it, by binary search. So probing changes nothing, and can be left to any thread.

With stragglers, arrivals are kept for the slack as well, and meet a straggler when it comes. The
steps take theirs in turn, each with what the earlier ones have taken, so that a result with
several stragglers is formed exactly once.

A section's arrivals go through the steps in bulk, which is fastest while few partial results are
wasted. If too many are, or a budget may have been passed, or a term overflows, that is abandoned
and `search` starts again. It alone decides what is over budget and what is set aside, so neither
depends on the section.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from eca_detectors.operators.base import Deferred, Heartbeat, Operator, Resources, Stream
from eca_detectors.operators.search.search import Search
from eca_detectors.operators.step import Abandoned, Allowance, Role, Step
from eca_detectors.plan import Pick
from eca_detectors.state.directory import RunsView
from eca_detectors.state.runs import Retention, Runs
from eca_detectors.units import FOREVER
from eca_detectors.values.rows import DEADLINE, KEY, Rows, blank, count_before, in_order, joined

_MOST_UNCOUNTED_WORDS = 1 << 23
"""Results beyond this are counted before they are kept, since they may be far too many."""

# The work that is tolerated in bulk, where steps multiply. A partial result costs more than a test.
_WORK_PER_ARRIVAL, _WORK_PER_RESULT, _WORK_PER_PARTIAL = 2048, 128, 16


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
        self.limits = resources.limits
        plans = [step.plan for step in steps if step.plan.role is Role.BIND]
        self.multiplies = any(plan.pick is Pick.EACH for plan in plans[:-1])
        """Whether one arrival can have many partial results, for later steps to bind."""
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
            return self.amended(amends, self._results(arrivals, views))
        if not len(arrivals):
            return self.nothing

        def probe() -> Rows:
            try:
                return self._results(arrivals, views)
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
        amends = self._results(arrivals, views)
        return [amends] if len(amends) else []

    def amended(self, amends: list[Rows], results: Rows) -> Rows:
        self.limits.check_matches(sum(map(len, amends)) + len(results))
        return in_order(joined([*amends, results], self.layout.width))

    def gathered(self, pieces: Callable[[], Iterable[Rows]]) -> Rows:
        """Holds the results to their limit. If they are many, it asks for them twice."""
        kept, count, most_kept = [], 0, _MOST_UNCOUNTED_WORDS // self.layout.width
        for piece in pieces():
            count += len(piece)
            self.limits.check_matches(count)
            if count <= most_kept:
                kept.append(piece)
        if count <= most_kept:
            return joined(kept, self.layout.width)
        kept.clear()
        out, count = blank(count, self.layout.width), 0
        for piece in pieces():
            out[count : count + len(piece)] = piece
            count += len(piece)
        return out

    @cached_property
    def _search(self) -> Search:
        return Search(self.steps, self.limits)

    def _results(self, arrivals: Rows, views: Sequence[RunsView]) -> Rows:
        if not len(arrivals):
            return self.nothing
        try:
            return self.gathered(lambda: self._in_bulk(arrivals, views))
        except Abandoned:
            pass  # Its traceback holds on to partial results.
        return self.gathered(lambda: self._search.results(self, arrivals, views))

    def _in_bulk(self, arrivals: Rows, views: Sequence[RunsView]) -> Iterator[Rows]:
        budget = min(self.limits.max_work, self.limits.push_work_left(self.work))
        tolerated = _WORK_PER_ARRIVAL * len(arrivals) if self.multiplies else FOREVER
        allowance = Allowance(min(budget, tolerated))
        pending = [self.steps[0].extend(arrivals, views[0], allowance)]
        while pending:
            piece, depth = next(pending[-1], None), len(pending)
            if piece is None:
                pending.pop()
                continue
            is_result = depth == len(self.steps)
            tolerated += len(piece) * (_WORK_PER_RESULT if is_result else -_WORK_PER_PARTIAL)
            allowance.most = min(budget, tolerated) if self.multiplies else allowance.most
            if is_result:
                yield piece
            else:
                pending.append(self.steps[depth].extend(piece, views[depth], allowance))
        self.spend(allowance.spent, self.limits)
