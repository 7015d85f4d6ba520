"""A store that is a priority queue: rows wait in it until the heartbeat passes their position.

They lie in a few sorted pieces, each at most half as long as the one before, so adding and taking
are cheap at any size. Rows of one position keep the order in which they came.
"""

import functools

from eca_detectors.units import FOREVER
from eca_detectors.values.arrays import empty_rows
from eca_detectors.values.layout import Layout
from eca_detectors.values.order import count_before, merge_rows, sort_rows
from eca_detectors.values.rows import DEADLINE, SEQ, TIME, Rows


class RowQueue:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._pieces: list[Rows] = []

    def __len__(self) -> int:
        return sum(len(piece) for piece in self._pieces)

    @property
    def due(self) -> int:
        firsts = (int(piece[0, TIME] + (piece[0, SEQ] == DEADLINE)) for piece in self._pieces)
        return min(firsts, default=FOREVER)

    def add(self, rows: Rows) -> None:
        if not len(rows):
            return
        piece = sort_rows(rows)
        while self._pieces and len(self._pieces[-1]) < 2 * len(piece):
            piece = merge_rows(self._pieces.pop(), piece)
        self._pieces.append(piece)

    def take(self, heartbeat: int) -> Rows:
        """Takes out the events up to the heartbeat's time, and the deadlines before it."""
        cuts = [(piece, count_before(piece, heartbeat, DEADLINE)) for piece in self._pieces]
        self._pieces = [piece[cut:] for piece, cut in cuts if cut < len(piece)]
        return self._merged([piece[:cut] for piece, cut in cuts])

    def put_back(self, rows: Rows) -> None:
        """Puts back rows that were taken, ahead of any others of the same position."""
        if len(rows):
            self._pieces[:1] = [merge_rows(rows, self._merged(self._pieces[:1]))]

    def rows(self) -> Rows:
        return self._merged(self._pieces)

    def clear(self) -> None:
        self._pieces = []

    def expire(self, floor: int) -> None:
        """Rows leave only by being taken."""

    def sweep(self) -> None:
        """Rows leave only by being taken."""

    def _merged(self, pieces: list[Rows]) -> Rows:
        return functools.reduce(merge_rows, pieces, empty_rows(0, self.layout.width))
