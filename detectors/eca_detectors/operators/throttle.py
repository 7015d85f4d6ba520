"""`Once`, and `First` per period or history: passes an occurrence, then silences its key.

Its state is one row for each silenced key, whose time is the last instant of the silence.
"""

from collections.abc import Callable, Sequence

import numpy as np

from eca_detectors.native.jit import kernel
from eca_detectors.operators.base import Heartbeat, Operator, Stream
from eca_detectors.state.buckets import BucketStore, Retention
from eca_detectors.state.directory import FULL, BucketView, drop_front, locate, push
from eca_detectors.values.arrays import copy_row, empty_rows, first_rows
from eca_detectors.values.layout import Layout
from eca_detectors.values.order import left_is_next
from eca_detectors.values.rows import HEADER_WORDS, KEY, TIME, Rows, Words


class Throttle(Operator):
    state_note = "one entry a key"

    def __init__(
        self, operand: Stream, until: Stream | None, quiet_until: Callable[[Words], Words]
    ) -> None:
        """`quiet_until` maps an occurrence's time to the silence's end. `until` ends it early."""
        self._quiet = BucketStore(Layout((), operand.layout.key_kinds), Retention(0))
        super().__init__([operand, *filter(None, [until])], operand.layout, quiet=self._quiet)
        self._quiet_until = quiet_until

    def process(self, inputs: Sequence[Rows], heartbeat: Heartbeat) -> Rows:
        rows, resets = inputs[0], inputs[1] if len(inputs) > 1 else self.nothing
        quiets = rows[:, :HEADER_WORDS].copy()
        quiets[:, TIME] = self._quiet_until(rows[:, TIME])
        out, done = empty_rows(*rows.shape), np.zeros(3, np.int64)
        while not _throttle(self._quiet.view, resets, rows, quiets, out, done):
            self._quiet.make_room(len(rows) - done[1])
        if len(rows):
            self._quiet.record_added(int(quiets[-1, TIME]), len(rows))
        return first_rows(out, done[2])


@kernel
def _throttle(
    quiet: BucketView, resets: Rows, rows: Rows, quiets: Rows, out: Rows, done: Words
) -> bool:
    """`done` counts resets, rows and results. Returns False if the store has no room."""
    while done[0] + done[1] < len(resets) + len(rows):
        if left_is_next(resets, done[0], rows, done[1]):
            slot, begin, end = locate(quiet, resets[done[0], KEY])
            if begin < end:
                drop_front(quiet, slot, begin, end, end)
            done[0] += 1
            continue
        at = done[1]
        _, begin, end = locate(quiet, rows[at, KEY])
        if begin == end or quiet.rows[begin, TIME] < rows[at, TIME]:
            if begin < end:
                copy_row(quiet.rows, begin, quiets, at)
            elif push(quiet, rows[at, KEY], quiets, at) == FULL:
                return False
            copy_row(out, done[2], rows, at)
            done[2] += 1
        done[1] += 1
    return True
