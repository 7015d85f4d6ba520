"""`Last` per period or history. Its state is each key's latest occurrence in its open period.

That occurrence keeps its own position, so its key is held back there until the period ends.
"""

from collections.abc import Sequence

import numpy as np

from eca_detectors.native.jit import kernel
from eca_detectors.operators.base import Heartbeat, Operator, Stream
from eca_detectors.plan import Period
from eca_detectors.state.buckets import BucketStore, Retention
from eca_detectors.state.directory import FULL, BucketView, locate, push
from eca_detectors.units import FOREVER
from eca_detectors.values.arrays import copy_row, empty_rows
from eca_detectors.values.order import sort_rows
from eca_detectors.values.periods import period_bounds
from eca_detectors.values.rows import DEADLINE, HEADER_WORDS, KEY, SEQ, TIME, Rows, Words


class LastInPeriod(Operator):
    waits = has_deadlines = True
    state_note = "one entry a key"

    def __init__(self, operand: Stream, period: Period | None) -> None:
        self._latest = BucketStore(operand.layout, Retention())
        super().__init__([operand], operand.layout, latest=self._latest)
        self._period = period
        self._first_end = FOREVER

    @property
    def due(self) -> int:
        return self._first_end

    def process(self, inputs: Sequence[Rows], heartbeat: Heartbeat) -> Rows:
        (rows,) = inputs
        given = [self.nothing]
        if len(rows):
            given.append(self._replace(rows))
        if heartbeat.time >= self._first_end:
            given.append(self._close_periods(heartbeat))
        return sort_rows(np.concatenate(given))

    def own_holds(self) -> Rows:
        return self._latest.rows()[:, :HEADER_WORDS]

    def restore(self, store: str, rows: Rows) -> None:
        self._keep(rows)

    def _replace(self, rows: Rows) -> Rows:
        """Stores each key's latest row. Returns those that a row of a later period replaced."""
        starts, ends = self._bounds(rows)
        self._first_end = min(self._first_end, int(ends[0]))
        out = empty_rows(*rows.shape)
        done, count = _replace(self._latest.view, rows, starts, 0, out, 0)
        while done < len(rows):
            self._latest.make_room(len(rows) - done)
            done, count = _replace(self._latest.view, rows, starts, done, out, count)
        return out[:count]

    def _close_periods(self, heartbeat: Heartbeat) -> Rows:
        rows = self._latest.rows()
        period_ends = rows[:, :HEADER_WORDS].copy()
        period_ends[:, TIME], period_ends[:, SEQ] = self._bounds(rows)[1] - 1, DEADLINE
        ended = (period_ends[:, TIME] < heartbeat.time) & ~heartbeat.is_held(period_ends)
        self._keep(rows[~ended])
        return rows.compress(ended, axis=0)

    def _keep(self, rows: Rows) -> None:
        self._latest.replace(rows)
        self._first_end = int(self._bounds(rows)[1].min(initial=FOREVER))

    def _bounds(self, rows: Rows) -> tuple[Words, Words]:
        if self._period is None:
            return np.full(len(rows), -FOREVER), np.full(len(rows), FOREVER)
        return period_bounds(self._period, rows[:, TIME])


@kernel
def _replace(
    latest: BucketView, rows: Rows, starts: Words, start: int, out: Rows, count: int
) -> tuple[int, int]:
    for at in range(start, len(rows)):
        _, begin, end = locate(latest, rows[at, KEY])
        if begin < end:
            if latest.rows[begin, TIME] < starts[at]:
                copy_row(out, count, latest.rows, begin)
                count += 1
            copy_row(latest.rows, begin, rows, at)
        elif push(latest, rows[at, KEY], rows, at) == FULL:
            return at, count
    return len(rows), count
