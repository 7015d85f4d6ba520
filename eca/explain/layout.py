"""Places the boxes of a graph in columns, so that every edge runs from left to right."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

GAP = 18

Point = tuple[int, float]
"""A column, counted from the right, and a height."""


@dataclass
class BoxLayout:
    """A box's column is just left of its first reader's. An edge that must cross columns gets a
    lane of its own in each, so that it never passes behind a box.
    """

    heights: Mapping[int, float]
    inputs: Mapping[int, Sequence[int]]
    columns: dict[int, int] = field(default_factory=dict)
    middles: dict[int, float] = field(default_factory=dict)
    lanes: dict[tuple[int, int], list[Point]] = field(default_factory=dict)
    _free: dict[int, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """The boxes must be listed with inputs before their readers."""
        for box in reversed(list(self.inputs)):
            column = self.columns.setdefault(box, 0)
            for source in self.inputs[box]:
                self.columns[source] = max(self.columns.get(source, 0), column + 1)
        for box in self.inputs:
            if self.columns[box] == 0:
                self._start_below_all_unless_joined(box)
                self._place(box)

    @property
    def height(self) -> float:
        return max(self._free.values(), default=GAP) - GAP

    def _start_below_all_unless_joined(self, root: int) -> None:
        if self._free and not self._reaches_placed(root, set()):
            self._free = dict.fromkeys(self.columns.values(), self.height + 2 * GAP)

    def _reaches_placed(self, box: int, seen: set[int]) -> bool:
        unseen = set(self.inputs[box]) - seen
        seen |= unseen
        return box in self.middles or any(self._reaches_placed(each, seen) for each in unseen)

    def _place(self, box: int) -> None:
        column, height = self.columns[box], self.heights[box]
        arrivals = []
        for source in dict.fromkeys(self.inputs[box]):
            if source not in self.middles:
                self._place(source)
            lane, level = [], self.middles[source]
            for crossed in range(self.columns[source] - 1, column, -1):
                level = self._reserve(crossed, level, 0)
                lane.append((crossed, level))
            self.lanes[source, box] = lane
            arrivals.append(level)
        if arrivals:
            wanted = (min(arrivals) + max(arrivals)) / 2
        else:
            wanted = self._free.get(column - 1, 0) + height / 2
        self.middles[box] = self._reserve(column, wanted, height)

    def _reserve(self, column: int, wanted: float, height: float) -> float:
        middle = max(wanted, self._free.get(column, 0) + height / 2)
        self._free[column] = middle + height / 2 + GAP
        return middle
