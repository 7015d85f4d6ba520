"""`At`: a timer per key.

Its state is one row per key: the occurrence that set the timer, moved to its deadline, with its
`when`. Once the timer has gone off the row stays, with the seq RUNG, to remember that `when`.
The agenda lists deadlines and keys in order; an entry whose timer has since changed is passed over.
"""

from collections.abc import Sequence

import numpy as np

from eca_detectors.native.jit import inlined, kernel
from eca_detectors.operators.base import Heartbeat, Operator, Stream
from eca_detectors.operators.gate import release
from eca_detectors.plan import Kind
from eca_detectors.state.directory import FULL, RunsView, drop_front, locate, push
from eca_detectors.state.runs import Retention, Runs
from eca_detectors.state.timeline import Timeline
from eca_detectors.units import MAX_TIME
from eca_detectors.values.layout import START, Computed, Layout
from eca_detectors.values.rows import (
    DEADLINE,
    HEADER_WORDS,
    KEY,
    NULL,
    SEQ,
    TIME,
    Rows,
    Words,
    blank,
    copy_row,
    left_is_next,
    projected,
)

WHEN = Computed("when", Kind.TIME)

_RUNG = 0
_NEVER = MAX_TIME + 1
"""The year 10000. A timer for then or later, such as for `infinity`, is not set."""


class Timer(Operator):
    state_note = "one entry a key"

    def __init__(
        self, operand: Stream, unless: Stream | None, layout: Layout, *, remembers: bool
    ) -> None:
        """The operand has WHEN. `remembers` is False if a `when` that has passed cannot recur."""
        self._timers = Runs(layout.extended(WHEN), Retention())
        super().__init__([operand, *filter(None, [unless])], layout, timers=self._timers)
        self._agenda = Timeline(Layout((), layout.key_kinds))
        self._sources = self._timers.layout.sources(operand.layout)
        self._remembers = remembers

    @property
    def due(self) -> int:
        return self._agenda.due

    def process(self, inputs: Sequence[Rows], heartbeat: Heartbeat) -> Rows:
        rows, clears = inputs[0], inputs[1] if len(inputs) > 1 else self.nothing
        timers = projected(rows, self._sources)
        timers[timers[:, -1] >= _NEVER, -1] = NULL
        timers[:, TIME], timers[:, SEQ] = np.maximum(timers[:, TIME], timers[:, -1]), DEADLINE
        self._agenda.add(timers[timers[:, -1] != NULL, :HEADER_WORDS])
        due = release(self._agenda, heartbeat)
        out, done = (
            blank(len(due) + len(rows) + len(clears), timers.shape[1]),
            np.zeros(3, np.int64),
        )
        while not _run(self._timers.view, clears, rows, timers, due, self._remembers, out, done):
            self._timers.make_room(len(rows) - done[1])
        if len(self._agenda) > 2 * len(self._timers) + 64 * bool(len(self._timers)):
            self._list_timers()
        return self._in_order(np.ascontiguousarray(out[: done[2], :-1]))

    def _in_order(self, rung: Rows) -> Rows:
        """Ties go by their starts, since the order of ringing depends on how sections were cut."""
        if (rung[1:, TIME] > rung[:-1, TIME]).all():
            return rung
        start = self.layout[START]
        return rung.take(np.lexsort((rung[:, start + 1], rung[:, start], rung[:, TIME])), axis=0)

    def restore(self, store: str, rows: Rows) -> None:
        self._timers.add(rows)
        self._list_timers()

    def _list_timers(self) -> None:
        rows = self._timers.rows()
        self._agenda = Timeline(self._agenda.layout)
        self._agenda.add(rows[rows[:, SEQ] == DEADLINE, :HEADER_WORDS])


@kernel
def _run(
    timers: RunsView,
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
        _ring_before(timers, arrivals[at, KEY], arrivals[at, TIME], remembers, out, done)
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
        _ring_before(timers, due[at, KEY], due[at, TIME] + 1, remembers, out, done)
    return True


@inlined
def _ring_before(
    timers: RunsView, key: int, time: int, remembers: bool, out: Rows, done: Words
) -> None:
    slot, begin, end = locate(timers, key)
    if begin < end and timers.rows[begin, SEQ] == DEADLINE and timers.rows[begin, TIME] < time:
        copy_row(out, done[2], timers.rows, begin)
        done[2] += 1
        timers.rows[begin, SEQ] = _RUNG
        if not remembers:
            drop_front(timers, slot, begin, end, end)
