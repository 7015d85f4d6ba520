"""Operators that keep rows until the heartbeat has passed them. Their state is those rows."""

from collections.abc import Sequence

import numpy as np

from eca_detectors.operators.base import Heartbeat, Operator, Stream
from eca_detectors.state.timeline import Timeline
from eca_detectors.values.layout import POSITION, Layout, Mark
from eca_detectors.values.rows import DEADLINE, SEQ, TIME, Rows, projected

FORMED = Mark("formed")
"""The position that an occurrence had before it was postponed."""


class Gate(Operator):
    """After a leaf, it is the reorder buffer. Before an operator whose other inputs, the `peers`,
    hold keys back, it holds back the same keys."""

    def __init__(
        self, operand: Stream, peers: Sequence[Stream] = (), layout: Layout | None = None
    ) -> None:
        self._waiting = Timeline(layout or operand.layout)
        super().__init__([operand, *peers], self._waiting.layout, waiting=self._waiting)
        self.state_note = "the events of held keys" if peers else "the slack"

    def process(self, inputs: Sequence[Rows], heartbeat: Heartbeat) -> Rows:
        self._waiting.add(inputs[0])
        return release(self._waiting, heartbeat)


class Postpone(Gate):
    """Moves each occurrence to the latest of some deadlines, each a delay after a mark."""

    def __init__(
        self, operand: Stream, deadlines: Sequence[tuple[Mark, int]], layout: Layout
    ) -> None:
        super().__init__(operand, layout=layout)
        self.state_note = "what waits for a deadline"
        self._deadlines = [(layout[mark], delay) for mark, delay in deadlines]
        self._sources = layout.sources(operand.layout, renamed={FORMED: operand.layout[POSITION]})

    def process(self, inputs: Sequence[Rows], heartbeat: Heartbeat) -> Rows:
        rows = projected(inputs[0], self._sources)
        rows[:, TIME] = np.max([rows[:, at] + delay for at, delay in self._deadlines], axis=0)
        rows[:, SEQ] = DEADLINE
        return super().process([rows], heartbeat)


def release(waiting: Timeline, heartbeat: Heartbeat) -> Rows:
    """Takes the rows that the heartbeat of their key has passed."""
    rows = waiting.take(heartbeat.time)
    if heartbeat.holds is None:
        return rows
    held = heartbeat.is_held(rows)
    waiting.put_back(rows[held])
    return rows[~held]
