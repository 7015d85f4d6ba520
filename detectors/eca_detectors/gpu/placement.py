"""Policies that decide, section by section, whether an operator runs on the GPU.

An operator's cost depends on its events, so it is measured, as the time during which any thread
works for it. That allows for the cores that it really gets. One that stays heavy is tried on the
device, and is left there while a row costs clearly less. Each time that it comes back it waits
twice as long for the next try, so tries take a shrinking share of the time.
"""

import threading
from time import perf_counter
from typing import NamedTuple

_SAMPLE_SECTIONS, _SAMPLE_SECONDS = 16, 0.02

# Below either of these, copying rows and launching kernels would cost more than the work.
_HEAVY_ROW_SECONDS, _HEAVY_SECTION_SECONDS = 0.2e-6, 100e-6

_PATIENCE_SECONDS = 0.1
_OPENING_SECONDS = 2.0  # about what importing CuPy and starting CUDA take
_LEASE_SECONDS = 60.0  # after which the CPU is measured again, since the events may have changed
_MOVES_REPAID = 20  # a stay lasts this many times as long as the move before it
_LEAST_GAIN = 1.25
_RETRY_SECTIONS = 32


class Sample(NamedTuple):
    """The measurement of enough sections to judge by."""

    seconds: float
    sections: int
    rows: int

    @property
    def row_seconds(self) -> float:
        return self.seconds / self.rows

    @property
    def is_heavy(self) -> bool:
        return (
            self.row_seconds >= _HEAVY_ROW_SECONDS
            and self.seconds >= _HEAVY_SECTION_SECONDS * self.sections
        )


class Stopwatch:
    """Measures the time during which any thread is inside its `with`."""

    def __init__(self) -> None:
        self.seconds = self._since = 0.0
        self._inside = 0
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._note(1)

    def __exit__(self, *_: object) -> None:
        self._note(-1)

    def _note(self, change: int) -> None:
        with self._lock:
            now = perf_counter()
            if self._inside:
                self.seconds += now - self._since
            self._since, self._inside = now, self._inside + change


class AlwaysOnDevice:
    """The policy of `strategy="gpu"`: on the device, except for a while after a failure."""

    def __init__(self) -> None:
        self._wait, self._next_wait = 0, _RETRY_SECTIONS

    def wants_device(self, rows: int, seconds: float) -> bool:
        self._wait -= 1
        return self._wait < 0

    def moved(self, seconds: float) -> None:
        pass

    def failed(self) -> None:
        self._wait, self._next_wait = self._next_wait, 2 * self._next_wait


class CostPlacement:
    """The policy of `strategy="auto"`: on the device while that is measured to be faster.

    It judges by two samples in a row, since one may be slow for another reason: a kernel was
    compiled, the machine was busy, or sections were still small.
    """

    def __init__(self, *, is_device_open: bool) -> None:
        self._patience = _PATIENCE_SECONDS if is_device_open else _OPENING_SECONDS
        self._lease = _LEASE_SECONDS
        self._cpu_row_seconds = 0.0
        self._on_device = False
        self._stayed = 0.0  # on the device; or on the CPU, while heavy
        self._previous: Sample | None = None
        self._started: float | None = None  # the time at which this sample began
        self._sections = self._rows = 0

    def wants_device(self, rows: int, seconds: float) -> bool:
        """Decides for a section of `rows`. `seconds` is the operator's total time so far."""
        if self._started is None:
            self._started = seconds
        if self._sections >= _SAMPLE_SECTIONS and seconds - self._started >= _SAMPLE_SECONDS:
            sample = Sample(seconds - self._started, self._sections, self._rows)
            previous, self._previous = self._previous, sample
            self._started, self._sections, self._rows = seconds, 0, 0
            if previous is not None:
                (self._judge_device if self._on_device else self._judge_cpu)(previous, sample)
        self._sections += 1
        self._rows += rows
        return self._on_device

    def moved(self, seconds: float) -> None:
        """Records how long the state took to move."""
        self._patience = max(self._patience, _MOVES_REPAID * seconds)
        self._lease = max(self._lease, _MOVES_REPAID * seconds)

    def failed(self) -> None:
        self._patience *= 2
        self._begin(on_device=False)

    def _begin(self, *, on_device: bool) -> None:
        self._on_device, self._stayed = on_device, 0.0
        self._previous = self._started = None
        self._sections = self._rows = 0

    def _judge_cpu(self, *samples: Sample) -> None:
        is_heavy = all(sample.is_heavy for sample in samples)
        self._stayed = self._stayed + min(sample.seconds for sample in samples) if is_heavy else 0.0
        if self._stayed >= self._patience:
            self._cpu_row_seconds = min(sample.row_seconds for sample in samples)
            self._begin(on_device=True)

    def _judge_device(self, *samples: Sample) -> None:
        self._stayed += samples[-1].seconds
        if _LEAST_GAIN * min(sample.row_seconds for sample in samples) > self._cpu_row_seconds:
            self.failed()
        elif self._stayed >= self._lease:
            self._patience, self._lease = _PATIENCE_SECONDS, 2 * self._lease
            self._begin(on_device=False)


Placement = AlwaysOnDevice | CostPlacement
