"""Operators that buffer rows until the heartbeat has passed them. Their state is those rows."""

from collections.abc import Sequence

import numpy as np

from eca_detectors.operators.base import Heartbeat, Operator, Stream
from eca_detectors.state.row_queue import RowQueue
from eca_detectors.values.arrays import project_rows
from eca_detectors.values.layout import POSITION, Layout, PositionSlot
from eca_detectors.values.rows import DEADLINE, SEQ, TIME, Rows

FORMED = PositionSlot("formed")
"""The position that an occurrence had before it was postponed."""


class ReorderBuffer(Operator):
    """Releases rows in position order once the heartbeat has passed them.

    After a leaf, it waits out the slack. With `peers`, the other inputs of its consumer, it holds
    back the keys that they hold.
    """

    has_deadlines = True

    def __init__(
        self, operand: Stream, peers: Sequence[Stream] = (), layout: Layout | None = None
    ) -> None:
        self._waiting = RowQueue(layout or operand.layout)
        super().__init__([operand, *peers], self._waiting.layout, waiting=self._waiting)
        self.state_note = "the events of held keys" if peers else "the slack"

    def process(self, inputs: Sequence[Rows], heartbeat: Heartbeat) -> Rows:
        self._waiting.add(inputs[0])
        return take_ready(self._waiting, heartbeat)


class DeadlineBuffer(ReorderBuffer):
    """Moves each occurrence to the latest of its deadlines, each a delay after a position."""

    def __init__(
        self, operand: Stream, deadlines: Sequence[tuple[PositionSlot, int]], layout: Layout
    ) -> None:
        super().__init__(operand, layout=layout)
        self.state_note = "what waits for a deadline"
        self._deadlines = [(layout[mark], delay) for mark, delay in deadlines]
        self._sources = layout.sources(operand.layout, renamed={FORMED: operand.layout[POSITION]})

    def process(self, inputs: Sequence[Rows], heartbeat: Heartbeat) -> Rows:
        rows = project_rows(inputs[0], self._sources)
        rows[:, TIME] = np.max([rows[:, at] + delay for at, delay in self._deadlines], axis=0)
        rows[:, SEQ] = DEADLINE
        return super().process([rows], heartbeat)


def take_ready(waiting: RowQueue, heartbeat: Heartbeat) -> Rows:
    """Removes and returns the rows that the heartbeat of their key has passed."""
    rows = waiting.take(heartbeat.time)
    if heartbeat.holds is None:
        return rows
    held = heartbeat.is_held(rows)
    waiting.put_back(rows[held])
    return rows[~held]
