"""The worker's lease thread: renews its lease, and frees what workers without one still hold."""

import logging
import time
from collections.abc import Callable, Mapping
from datetime import datetime

from eca.live.actions.failures import log_deaths
from eca.live.worker_loop import WorkerLoop
from eca_storage import clock, database, lanes, workers
from eca_storage.database import Connection
from eca_storage.workers import WorkerReport

logger = logging.getLogger(__name__)

_RENEWALS_PER_LEASE = 5


class LeaseLoop(WorkerLoop):
    def __init__(
        self,
        url: str,
        worker: str,
        patterns: Mapping[str, str],
        lease: float,
        detection: WorkerLoop,
        report: Callable[[], WorkerReport],
    ) -> None:
        super().__init__("heartbeat", url)
        self._worker = worker
        self._patterns = patterns
        self._lease = lease
        self._detection = detection
        self._make_report = report
        self._renewed_at = float("-inf")
        self._database_time: datetime | None = None
        self._clock_went_back = True  # It may have, while no worker ran.

    @property
    def has_lease(self) -> bool:
        return time.monotonic() - self._renewed_at < self._lease

    def renew(self, connection: Connection) -> None:
        asked_at = time.monotonic()
        # With no worker's label: it must get through even if the lease has run out.
        with database.transaction(connection):
            report = self._make_report()
            now = workers.renew(connection, self._worker, self._patterns, self._lease, report)
        self._renewed_at = asked_at
        self._clock_went_back |= self._database_time is not None and now < self._database_time
        self._database_time = now

    def step(self, connection: Connection) -> float:
        self.renew(connection)
        with database.transaction(connection, workers.label(self._worker)):
            gone = workers.remove_expired(connection)
            deaths = lanes.free_orphans(connection, pause=self._lease)
            if self._clock_went_back:
                clock.repair_queue(connection)
            if self._detection.has_failed_for(self._lease):  # Another worker may do better.
                workers.step_down(connection, self._worker)
        self._clock_went_back = False
        for worker in gone:
            logger.warning("worker %s has lost its lease, and its work is taken over", worker)
        log_deaths(deaths)
        return self._lease / _RENEWALS_PER_LEASE

    def finish(self, connection: Connection) -> None:
        """Gives up the lease and ends this worker's transactions, so another takes over now."""
        with database.transaction(connection):
            workers.end_transactions(connection, workers.label(self._worker))
            workers.leave(connection, self._worker)
