"""A `WindowAggregate` on the device. cuda/window.cu says how a window is folded."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from eca_detectors.gpu.device import Device
from eca_detectors.gpu.programs import Alarm
from eca_detectors.gpu.segments import Part, Segments
from eca_detectors.gpu.source import TILE_ROWS, WINDOW_BLOCK, WINDOW_START, WINDOW_WORDS, packed
from eca_detectors.operators.base import Heartbeat
from eca_detectors.operators.window import VALUE, WindowAggregate
from eca_detectors.values.rows import KEY, SEQ, TIME, Rows, blank


class DeviceWindow:
    def __init__(self, device: Device, window: WindowAggregate) -> None:
        self._device, self._window, self._alarm = device, window, Alarm(device)
        self._fold, self._size = device.upload(packed(window.fold)), window.fold.size
        self._is_tiled = self._size > 0 and not window.fold.depends_on_order
        ((name, store),), (retention,) = window.stores.items(), window.retentions
        self._values = Segments(device, store.layout, retention, np.zeros(0, np.int64))
        self.stores = {name: self._values}

    def process(self, inputs: Sequence[Rows], heartbeat: Heartbeat) -> Rows:
        occurrences, events = inputs
        if len(events):
            self._values.add(self._window.values_of(events))
        if not len(occurrences):
            return self._window.nothing
        query, windows = self._window.query(occurrences), blank(len(occurrences), WINDOW_WORDS)
        out = query.out
        windows[:, TIME], windows[:, SEQ], windows[:, KEY] = query.times, query.seqs, out[:, KEY]
        windows[:, WINDOW_START], windows[:, WINDOW_BLOCK] = query.starts, query.blocks
        measured = self._measured(windows)
        out[:, query.count_offset], out[:, query.count_offset + 1] = measured[:, 0], 0
        out[:, query.total_offset : query.total_offset + self._size] = measured[:, 1:]
        return out

    def _measured(self, windows: Rows) -> Rows:
        device, values = self._device, self._values
        if self._is_tiled:
            values.parts = tuple(map(self._with_tiles, values.parts))
        out = device.empty(len(windows), 1 + self._size)
        device.launch(
            "measure_windows", len(windows), self._fold, int(self._is_tiled), values.columns(),
            device.upload(windows), out, self._alarm.flag,
        )  # fmt: skip
        self._alarm.check()
        return device.download(out)

    def _with_tiles(self, part: Part) -> Part:
        if part.tiles is not None or len(part) < TILE_ROWS:
            return part
        tiles = self._device.empty(len(part) // (TILE_ROWS - 1), self._size)  # for all the levels
        below, first, count = (part.rows, VALUE, self._values.layout.width), 0, len(part)
        while count := count // TILE_ROWS:
            self._device.launch(
                "fold_tiles", count, self._fold, *below, tiles, first, self._alarm.flag
            )
            below, first = (tiles, first * self._size, self._size), first + count
        return replace(part, tiles=tiles)
