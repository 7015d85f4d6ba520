"""Bounds a probe's work on the device, which can neither cut dead ends nor stop a rule.

The device never counts less for an event than the CPU's search would. So a section that stays
within `max_work` here does so there, and any other is left to the CPU to decide.
"""

from collections import Counter

import numpy as np

from eca_detectors.gpu.device import Array, Device, DeviceError
from eca_detectors.operators.probe import Probe
from eca_detectors.values.rows import DEADLINE, SEQ, TIME

# The partial results that are tolerated: in any case, and for each arrival and each result.
_PARTIALS, _PARTIALS_PER_ARRIVAL, _PARTIALS_PER_RESULT = 1 << 22, 1 << 14, 64


class Budget:
    """For the arrivals of one section."""

    def __init__(self, device: Device, probe: Probe, arrivals: int) -> None:
        self._device, self._probe = device, probe
        self._partials_left = _PARTIALS + _PARTIALS_PER_ARRIVAL * arrivals
        self._unattributed = 0
        self._by_event: Counter[int] = Counter()

    def note_work(self, rows: Array, work: Array) -> None:
        """`work` has the same number of counts for each row."""
        device, limits = self._device, self._probe.limits
        total = int(device.download(device.prefix_sums(work)[len(work) - 1 :])[0])
        self._probe.spend(total, limits)
        # Telling the events apart takes a download, which only much work can call for.
        if not self._by_event and self._unattributed + total <= limits.max_work // 2:
            self._unattributed += total
            return
        own = device.download(rows)
        seqs = np.where(own[:, SEQ] == DEADLINE, DEADLINE - own[:, TIME] % 2**61, own[:, SEQ])
        events, owners = np.unique(seqs, return_inverse=True)
        sums = np.bincount(owners, device.download(work).reshape(len(own), -1).sum(axis=1))
        self._by_event.update(dict(zip(events.tolist(), map(int, sums), strict=True)))
        if self._unattributed + max(self._by_event.values()) > limits.max_work:
            raise DeviceError("an event may take more than `max_work`")

    def note_partials(self, count: int) -> None:
        self._partials_left -= count
        if self._partials_left < 0:
            raise DeviceError("most of its partial sequences are dead ends")

    def note_results(self, count: int) -> None:
        self._partials_left += _PARTIALS_PER_RESULT * count
