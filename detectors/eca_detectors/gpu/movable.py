"""An operator that can move, with its state, between the CPU and the device.

It moves only between two sections. A section on the device is all or nothing: if memory runs short
or a kernel gives up, the state is put back as it was and downloaded, and the CPU runs the same
section. So no match is lost, and none is given twice.
"""

import logging
import time
from collections.abc import Sequence

from eca_detectors.gpu import device
from eca_detectors.gpu.device import DeviceError
from eca_detectors.gpu.placement import Placement, Stopwatch
from eca_detectors.gpu.support import Twin, twin_of
from eca_detectors.operators.base import Deferred, Heartbeat, Operator, Stream
from eca_detectors.strategies.pace import Pace
from eca_detectors.values.rows import Rows, in_order

logger = logging.getLogger(__name__)


class Movable(Operator):
    def __init__(self, operator: Operator, rule: str, placement: Placement, pace: Pace) -> None:
        """`rule` is one that needs it, for the log."""
        inputs = [Stream(each, each.layout) for each in operator.inputs]
        super().__init__(inputs, operator.layout, **operator.stores)
        self.defers, self.has_holds_read = operator.defers, operator.has_holds_read
        self._operator, self._rule, self._placement, self._pace = operator, rule, placement, pace
        self._twin: Twin | None = None
        self._stopwatch = Stopwatch()

    @property
    def is_on_device(self) -> bool:
        return self._twin is not None

    def process(self, inputs: Sequence[Rows], heartbeat: Heartbeat) -> Rows | Deferred:
        rows = sum(map(len, inputs))
        if not rows:
            return self.nothing
        if self._placement.wants_device(rows, self._stopwatch.seconds):
            try:
                return self._on_device(self._twin or self._move_to_device(), inputs, heartbeat)
            except DeviceError as error:
                cause = str(error)  # a record that held the error would keep its frames' arrays
                logger.warning("a node of rule %r falls back to the CPU: %s", self._rule, cause)
                self._placement.failed()
        if self._twin is not None:
            self._move_to_cpu(self._twin)
        with self._stopwatch:
            result = self._operator.process(inputs, heartbeat)
        return (lambda: self._finish(result)) if callable(result) else result

    def end_call(self) -> dict[int, str]:
        return self._operator.end_call()

    def restore(self, store: str, rows: Rows) -> None:
        self._operator.restore(store, rows)  # which is done before the first section

    def _finish(self, deferred: Deferred) -> Rows:
        with self._stopwatch:
            return deferred()

    def _on_device(self, twin: Twin, inputs: Sequence[Rows], heartbeat: Heartbeat) -> Rows:
        before = [(store, store.parts) for store in twin.stores.values()]
        try:
            with self._stopwatch:
                return twin.process(inputs, heartbeat)
        except DeviceError:
            for store, parts in before:
                store.parts = parts
            raise

    def _move_to_device(self) -> Twin:
        twin, began = twin_of(self._operator, device.open_device()), time.perf_counter()
        for name, store in twin.stores.items():
            store.add(in_order(self._operator.stores[name].rows()))
        # Threads that still probe earlier sections hold on to the arrays that they read.
        for name in twin.stores:
            self._operator.stores[name].clear()
        self._settle(twin, began)
        return twin

    def _move_to_cpu(self, twin: Twin) -> None:
        began = time.perf_counter()
        state = {name: in_order(store.rows()) for name, store in twin.stores.items()}
        for store in twin.stores.values():
            store.clear()
        device.open_device().release_memory()
        self._settle(None, began)
        for name, rows in state.items():
            self._operator.restore(name, rows)

    def _settle(self, twin: Twin | None, began: float) -> None:
        self._twin = twin
        self.stores = {**self._operator.stores, **(twin.stores if twin else {})}
        (self._pace.on_device.add if twin else self._pace.on_device.discard)(self)
        self._placement.moved(time.perf_counter() - began)
        logger.info("a node of rule %r is now on the %s", self._rule, "GPU" if twin else "CPU")
