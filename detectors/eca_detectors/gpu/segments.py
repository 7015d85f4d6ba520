"""A store on the device: a few sorted segments, each of a stretch of time.

One sorted array would have to be rewritten for every batch. So a batch's rows are uploaded and
sorted as a segment of their own, and neighbours of like size are merged: there are O(log n)
segments, and a row is copied O(log n) times. Since no two overlap in position, a run is read in
order segment by segment, and a segment is freed whole once its newest row has expired.

A straggler is merged into the segment whose stretch it falls in. To keep that one small, a segment
that stragglers can still reach is never merged into one that they cannot.

Adding changes no array, so putting `parts` back undoes it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from eca_detectors.gpu.device import Array, Device
from eca_detectors.gpu.source import SORT_FAN_IN, Columns, Segment, packed
from eca_detectors.plan import Pick
from eca_detectors.state.runs import Retention
from eca_detectors.units import FOREVER
from eca_detectors.values.layout import Layout
from eca_detectors.values.rows import KEY, SEQ, TIME, Rows, Words, count_before, joined

_GROWTH = 2
_LEAST_TO_SWEEP = 1024


@dataclass(frozen=True, eq=False)
class Part:
    """A segment, as the host knows it."""

    rows: Array
    oldest: int
    last: tuple[int, int]  # no row lies after this position
    tiles: Array | None = None  # for a window aggregate

    def __len__(self) -> int:
        return len(self.rows)


class Segments:
    def __init__(self, device: Device, layout: Layout, retention: Retention, index: Words) -> None:
        self.layout = layout
        self.parts: tuple[Part, ...] = ()  # oldest first
        self._device, self._retention, self._index = device, retention, index
        self._floor = self._cutoff = -FOREVER
        self._kept = 0  # by the last sweep
        self._order = self._describe(())
        self._described: tuple[list[Segment], Array] = ([], self._order)

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    @property
    def due(self) -> int:
        if not self.parts or self._retention.keep is not None:
            return FOREVER
        return min(self.parts[0].last[TIME] + self._retention.duration + 1, FOREVER)

    def columns(self) -> Array:
        """The store as kernels take it."""
        segments = [self._segment(part) for part in self.parts]
        if segments != self._described[0]:
            self._described = segments, self._describe(tuple(segments))
        return self._described[1]

    def add(self, rows: Rows) -> None:
        """Takes rows that are sorted by position."""
        if not len(rows):
            return
        parts = list(self.parts)
        for number, part in enumerate(parts):
            if len(rows) and (rows[0, TIME], rows[0, SEQ]) <= part.last:
                inside = count_before(rows, part.last[TIME], part.last[SEQ] + 1)
                parts[number], rows = self._merged(part, self._sorted(rows[:inside])), rows[inside:]
        if len(rows):
            parts.append(self._sorted(rows))
        self.parts = self._balanced(parts)

    def rows(self) -> Rows:
        rows = self._downloaded(self.parts)
        return rows[self._is_needed(rows)]

    def clear(self) -> None:
        self.parts, self._kept = (), 0

    def expire(self, floor: int) -> None:
        self._floor = floor
        if self._retention.duration < FOREVER:
            self._cutoff = floor - self._retention.duration
        if self._retention.keep is None:
            while self.parts and self.parts[0].last[TIME] < self._cutoff:
                self.parts = self.parts[1:]
        elif len(self) > 2 * self._kept + _LEAST_TO_SWEEP:
            self.sweep()

    def sweep(self) -> None:
        """Goes through the host, and so cannot fail for want of memory on the device."""
        keeps = self._retention.keep is not None
        stale = [part for part in self.parts if keeps or part.oldest < self._cutoff]
        rows = self._downloaded(tuple(stale))
        is_needed, begin, swept = self._is_needed(rows), 0, []
        for part in stale:
            own = slice(begin, begin := begin + len(part))
            if len(kept := rows[own][is_needed[own]]):
                self._device.overwrite(part.rows[: len(kept)], kept)
                swept.append(Part(part.rows[: len(kept)], int(kept[:, TIME].min()), part.last))
        self.parts = (*swept, *self.parts[len(stale) :])
        self._kept = len(self)

    def _downloaded(self, parts: tuple[Part, ...]) -> Rows:
        return joined([self._device.download(part.rows) for part in parts], self.layout.width)

    def _is_needed(self, rows: Rows) -> NDArray[np.bool_]:
        is_recent: NDArray[np.bool_] = rows[:, TIME] >= self._cutoff
        keep = self._retention.keep
        if keep is None:
            return is_recent
        contenders = (
            np.arange(len(rows)) if keep is Pick.FIRST else np.flatnonzero(~is_recent)[::-1]
        )
        _, firsts = np.unique(rows[contenders][:, [KEY, *self._index]], axis=0, return_index=True)
        is_needed = is_recent if keep is Pick.LAST else np.zeros_like(is_recent)
        is_needed[contenders[firsts]] = True
        return is_needed

    def _sorted(self, rows: Rows) -> Part:
        array, block = self._device.upload(rows), 1
        has_runs = len(self.layout.key_kinds) or len(self._index)
        while has_runs and block < len(rows):
            out = self._device.empty(*rows.shape)
            self._device.launch("merge_blocks", len(rows), self._order, array, block, out)
            array, block = out, block * SORT_FAN_IN
        return Part(array, int(rows[0, TIME]), (int(rows[-1, TIME]), int(rows[-1, SEQ])))

    def _merged(self, older: Part, newer: Part) -> Part:
        out = self._device.empty(len(older) + len(newer), self.layout.width)
        self._device.launch(
            "merge_segments", len(out), self._order, older.rows, len(older), newer.rows, out
        )
        return Part(out, min(older.oldest, newer.oldest), max(older.last, newer.last))

    def _balanced(self, parts: list[Part]) -> tuple[Part, ...]:
        done: list[Part] = []
        for part in parts:
            while done and self._should_merge(done[-1], part):
                part = self._merged(done.pop(), part)
            done.append(part)
        return tuple(done)

    def _should_merge(self, older: Part, newer: Part) -> bool:
        unsettles = older.last[TIME] < self._floor <= newer.last[TIME]
        return len(older) <= _GROWTH * len(newer) and not unsettles

    def _segment(self, part: Part) -> Segment:
        address = self._device.address
        tiles = 0 if part.tiles is None else address(part.tiles)
        return Segment(address(part.rows), len(part), part.oldest, part.last[TIME], tiles)

    def _describe(self, segments: tuple[Segment, ...]) -> Array:
        columns = Columns(self.layout.width, self._index, np.array(segments, np.int64))
        return self._device.upload(packed(columns))
