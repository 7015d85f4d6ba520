"""A `Probe` on the device. Partial sequences stay there between steps; only results come back."""

from collections.abc import Callable, Iterator, Sequence

from eca_detectors.gpu.budget import Budget
from eca_detectors.gpu.device import Array, Device
from eca_detectors.gpu.programs import Alarm, for_threads
from eca_detectors.gpu.segments import Segments
from eca_detectors.gpu.source import packed
from eca_detectors.operators.base import Heartbeat
from eca_detectors.operators.candidates import EACH
from eca_detectors.operators.probe import Probe
from eca_detectors.operators.step import Step
from eca_detectors.state.runs import Retention
from eca_detectors.values.rows import Rows

_FULL_THREADS = 1 << 18  # about what a large GPU holds at once
_LEAST_SLICE = 64  # fewer candidates would not repay a thread's binary searches
_LARGEST_PIECE = 1 << 19


class DeviceStep:
    def __init__(self, device: Device, step: Step) -> None:
        self._device, self._step, self._alarm = device, step, Alarm(device)
        self._criteria = device.upload(packed(step.criteria))
        self._program = device.upload(for_threads(step.program))
        self.waiting = self.new_store(step.runs.retention)

    def new_store(self, retention: Retention) -> Segments:
        runs = self._step.runs
        return Segments(self._device, runs.layout, retention, runs.view.indexed)

    def extend(
        self, rows: Array, waiting: Segments, note_work: Callable[[Array, Array], None]
    ) -> Iterator[Array]:
        """The results, in pieces, so that a step with many cannot fill the memory."""
        device, (arrivals, width) = self._device, rows.shape
        slices = max(min(_FULL_THREADS // arrivals, len(waiting) // _LEAST_SLICE), 1)
        threads = arrivals * slices
        search = self._criteria, self._program, waiting.columns(), rows, width, slices
        counts, firsts, work = (device.empty(threads) for _ in range(3))
        device.launch("count_candidates", threads, *search, counts, firsts, work, self._alarm.flag)
        note_work(rows, work)
        if self._step.criteria.pick != EACH:
            role = self._step.plan.role.value
            device.launch("choose_candidate", arrivals, role, slices, counts, firsts)
        ends = device.prefix_sums(counts)
        self._alarm.check()
        total = int(device.download(ends[threads - 1 :])[0])
        for begin in range(0, total, _LARGEST_PIECE):
            end = min(begin + _LARGEST_PIECE, total)
            out = device.empty(end - begin, self._step.result.width)
            device.launch("fill_results", threads, *search, ends, firsts, begin, end, out)
            yield out


class DeviceProbe:
    """The arrivals that wait for stragglers stay on the host, with the probe itself."""

    def __init__(self, device: Device, probe: Probe) -> None:
        self._device, self._probe = device, probe
        self._steps = [DeviceStep(device, step) for step in probe.steps]
        names = {id(store): name for name, store in probe.stores.items()}
        self.stores = {
            names[id(step.runs)]: own.waiting
            for step, own in zip(probe.steps, self._steps, strict=True)
        }

    def process(self, inputs: Sequence[Rows], heartbeat: Heartbeat) -> Rows:
        arrivals, *waiting = inputs
        amends = []
        for step, rows in zip(self._steps, waiting, strict=True):
            amends += self._amends(step, rows)
            step.waiting.add(rows)
        results = self._results(arrivals, [step.waiting for step in self._steps])
        if amends:
            results = self._probe.amended(amends, results)
        # Last, since the section may have to be run again if anything before this fails.
        self._probe.keep(arrivals, heartbeat)
        return results

    def _amends(self, step: DeviceStep, rows: Rows) -> list[Rows]:
        stragglers, arrivals = self._probe.overtaken(rows)
        if not len(arrivals):
            return []
        alone = step.new_store(Retention())
        alone.add(stragglers)
        stores = [alone if other is step else other.waiting for other in self._steps]
        amends = self._results(arrivals, stores)
        return [amends] if len(amends) else []

    def _results(self, arrivals: Rows, stores: Sequence[Segments]) -> Rows:
        if not len(arrivals):
            return self._probe.nothing
        device, probe = self._device, self._probe
        rows = device.upload(arrivals)
        return probe.gathered(
            lambda: self._extended(rows, stores, Budget(device, probe, len(arrivals)))
        )

    def _extended(
        self, rows: Array, stores: Sequence[Segments], budget: Budget, depth: int = 0
    ) -> Iterator[Rows]:
        if depth == len(stores):
            budget.note_results(len(rows))
            yield self._device.download(rows)
            return
        budget.note_partials(len(rows))
        for partial in self._steps[depth].extend(rows, stores[depth], budget.note_work):
            yield from self._extended(partial, stores, budget, depth + 1)
