"""`At`: a timer for each key.

Its state is one row per key: the occurrence that set the timer, moved to its deadline, with its
`when`. After firing, the row stays with the seq _FIRED, so that the same `when` does not fire
again. A queue orders the deadlines; an entry whose timer has since changed is skipped.
"""

from collections.abc import Sequence

import numpy as np

from eca_detectors.native.jit import inlined, kernel
from eca_detectors.operators.base import Heartbeat, Operator, Stream
from eca_detectors.operators.buffers import take_ready
from eca_detectors.plan import Kind
from eca_detectors.state.buckets import BucketStore, Retention
from eca_detectors.state.directory import FULL, BucketView, drop_front, locate, push
from eca_detectors.state.row_queue import RowQueue
from eca_detectors.units import MAX_TIME
from eca_detectors.values.arrays import copy_row, empty_rows, project_rows
from eca_detectors.values.layout import START, ComputedSlot, Layout
from eca_detectors.values.order import left_is_next
from eca_detectors.values.rows import DEADLINE, HEADER_WORDS, KEY, NULL, SEQ, TIME, Rows, Words

WHEN = ComputedSlot("when", Kind.TIME)

_FIRED = 0
_NEVER = MAX_TIME + 1
"""The year 10000. A timer for then or later, such as for `infinity`, is not set."""


class TimerOperator(Operator):
    has_deadlines = True
    state_note = "one entry a key"

    def __init__(
        self, operand: Stream, unless: Stream | None, layout: Layout, *, remembers: bool
    ) -> None:
        """The operand has a WHEN slot. `remembers` is False if a past `when` cannot recur."""
        self._timers = BucketStore(layout.extended(WHEN), Retention())
        super().__init__([operand, *filter(None, [unless])], layout, timers=self._timers)
        self._deadlines = RowQueue(Layout((), layout.key_kinds))
        self._sources = self._timers.layout.sources(operand.layout)
        self._remembers = remembers

    @property
    def due(self) -> int:
        return self._deadlines.due

    def process(self, inputs: Sequence[Rows], heartbeat: Heartbeat) -> Rows:
        rows, clears = inputs[0], inputs[1] if len(inputs) > 1 else self.nothing
        timers = project_rows(rows, self._sources)
        timers[timers[:, -1] >= _NEVER, -1] = NULL
        timers[:, TIME], timers[:, SEQ] = np.maximum(timers[:, TIME], timers[:, -1]), DEADLINE
        self._deadlines.add(timers[timers[:, -1] != NULL, :HEADER_WORDS])
        due = take_ready(self._deadlines, heartbeat)
        out = empty_rows(len(due) + len(rows) + len(clears), timers.shape[1])
        done = np.zeros(3, np.int64)
        while not _set_and_fire(
            self._timers.view, clears, rows, timers, due, self._remembers, out, done
        ):
            self._timers.make_room(len(rows) - done[1])
        if len(self._deadlines) > 2 * len(self._timers) + 64 * bool(len(self._timers)):
            self._rebuild_deadlines()
        return self._sorted(np.ascontiguousarray(out[: done[2], :-1]))

    def _sorted(self, fired: Rows) -> Rows:
        """Breaks ties by start, since the order of firing depends on how sections were cut."""
        if (fired[1:, TIME] > fired[:-1, TIME]).all():
            return fired
        start = self.layout[START]
        return fired.take(
            np.lexsort((fired[:, start + 1], fired[:, start], fired[:, TIME])), axis=0
        )

    def restore(self, store: str, rows: Rows) -> None:
        self._timers.add(rows)
        self._rebuild_deadlines()

    def _rebuild_deadlines(self) -> None:
        rows = self._timers.rows()
        self._deadlines = RowQueue(self._deadlines.layout)
        self._deadlines.add(rows[rows[:, SEQ] == DEADLINE, :HEADER_WORDS])


@kernel
def _set_and_fire(
    timers: BucketView,
    clears: Rows,
    rows: Rows,
    settings: Rows,
    due: Rows,
    remembers: bool,
    out: Rows,
    done: Words,
) -> bool:
    """`done` counts clears, rows and results. Returns False if `timers` has no room."""
    while done[0] + done[1] < len(clears) + len(rows):
        is_clear = left_is_next(clears, done[0], rows, done[1])
        arrivals, at = (clears, done[0]) if is_clear else (rows, done[1])
        _fire_before(timers, arrivals[at, KEY], arrivals[at, TIME], remembers, out, done)
        slot, begin, end = locate(timers, arrivals[at, KEY])
        if is_clear or settings[at, -1] == NULL:
            if begin < end:
                drop_front(timers, slot, begin, end, end)
        elif begin == end:
            if push(timers, rows[at, KEY], settings, at) == FULL:
                return False
        elif timers.rows[begin, -1] != settings[at, -1]:
            copy_row(timers.rows, begin, settings, at)
        done[0 if is_clear else 1] += 1
    for at in range(len(due)):
        _fire_before(timers, due[at, KEY], due[at, TIME] + 1, remembers, out, done)
    return True


@inlined
def _fire_before(
    timers: BucketView, key: int, time: int, remembers: bool, out: Rows, done: Words
) -> None:
    slot, begin, end = locate(timers, key)
    if begin < end and timers.rows[begin, SEQ] == DEADLINE and timers.rows[begin, TIME] < time:
        copy_row(out, done[2], timers.rows, begin)
        done[2] += 1
        timers.rows[begin, SEQ] = _FIRED
        if not remembers:
            drop_front(timers, slot, begin, end, end)
