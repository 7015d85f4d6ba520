"""Claims lanes for the crew, records what went wrong in them, and releases them."""

import logging
import random
import time
from collections.abc import Mapping
from itertools import groupby

from eca.live.attempts import Attempt, Result, Runnable
from eca.live.crew import SLICE, Crew, Turn
from eca.live.loops import Loop
from eca.live.metrics import ActionMetrics
from eca.live.settings import Settings
from eca_storage import database, history, lanes, workers
from eca_storage.database import Connection

logger = logging.getLogger(__name__)

# Seconds between polls. In the leader's process, new firings wake the dispatcher at once.
_BUSY = 0.02
_IDLE = 0.25
_HOARDING = 0.5  # Turns that no thread has taken by then go back, for other workers.

_MOST_CLAIMED = 500
_LONGEST_BACKOFF = 3600.0
# Events are read ahead only for small matches, which bounds the memory of a claim.
_AHEAD_EVENTS = 8
_AHEAD_BYTES = 16_384


class Dispatcher(Loop):
    def __init__(
        self,
        url: str,
        worker: str,
        runnables: Mapping[str, Runnable],
        settings: Settings,
        metrics: ActionMetrics,
    ) -> None:
        super().__init__("dispatch", url)
        self._worker = worker
        self._label = workers.label(worker)
        self._runnables = runnables
        self._patterns = {name: runnable.pattern for name, runnable in runnables.items()}
        self._settings = settings
        self._crew = Crew(url, worker, settings, metrics, self.wake)
        self._out: set[Turn] = set()
        self._troubled: list[Turn] = []
        self._holds_unused_lanes = False
        self._claimed_at = 0.0

    def start(self) -> None:
        self._crew.start()
        super().start()

    def stop(self) -> None:
        self._crew.closing = True
        super().stop()

    def join(self, timeout: float) -> None:
        super().join(timeout)
        self._crew.dismiss()

    def step(self, connection: Connection) -> float:
        if time.monotonic() - self._claimed_at > _HOARDING:
            self._crew.withdraw()
        self._tidy(connection)
        if len(self._out) >= self._settings.concurrency:
            return _BUSY
        due = lanes.next_due(connection, self._patterns)
        if ready := [self._runnables[name] for name, seconds in due.items() if seconds <= 0]:
            return 0 if self._claim(connection, ready) else _BUSY
        busy = self._out or self._holds_unused_lanes or time.monotonic() - self._claimed_at < 1
        return min([_BUSY if busy else _IDLE, *due.values()])

    def reset(self) -> None:
        self._holds_unused_lanes = True  # A claim may have committed unheard.

    def finish(self, connection: Connection) -> None:
        deadline = time.monotonic() + self._settings.grace
        self._crew.withdraw()
        self._tidy(connection)
        while (self._out or self._holds_unused_lanes) and time.monotonic() < deadline:
            self._wait(_BUSY)
            self._tidy(connection)
        for turn in self._out:
            logger.warning("an action of rule %s is cut off, and will run again", turn.lane[0])

    def _tidy(self, connection: Connection) -> None:
        self._crew.stop_overdue()
        while not self._crew.finished.empty():
            turn = self._crew.finished.get()
            self._out.remove(turn)
            self._holds_unused_lanes = True
            if turn.attempt and turn.attempt.error:
                self._troubled.append(turn)
        if not self._holds_unused_lanes:
            return
        with database.transaction(connection, self._label):
            for turn in self._troubled:
                self._record(connection, turn)
            complete = lanes.release(connection, self._worker, (turn.lane for turn in self._out))
        self._troubled.clear()
        self._holds_unused_lanes = not complete

    def _record(self, connection: Connection, turn: Turn) -> None:
        attempt = turn.attempt
        assert attempt is not None
        rule, firing = turn.runnable.rule.name, attempt.firing
        if turn.overran:
            workers.end_transactions(connection, workers.label(self._worker, firing.id))
        if attempt.result is Result.INTERRUPTED:
            logger.warning("firing %s of rule %s has lost its connection", firing.id, rule)
            lanes.record_interruptions(connection, [firing.id])
            return
        delay = self._backoff(attempt)
        lanes.record_failure(connection, firing, attempt.error, attempt.cause, delay)
        if delay is None:
            logger.error("firing %s of rule %s is dead:\n%s", firing.id, rule, attempt.error)
        else:
            message = "firing %s of rule %s has failed, and runs again in %.1f s:\n%s"
            logger.warning(message, firing.id, rule, delay, attempt.error)

    def _backoff(self, attempt: Attempt) -> float | None:
        earlier = attempt.firing.attempts
        if attempt.result is Result.REFUSED or earlier >= attempt.runnable.rule.retries:
            return None
        delay = min(self._settings.backoff * 2.0 ** min(earlier, 60), _LONGEST_BACKOFF)
        return delay * random.uniform(0.75, 1.25)

    def _claim(self, connection: Connection, ready: list[Runnable]) -> bool:
        """Only the highest priority is served, and its rules share the threads evenly."""
        top = max(runnable.rule.priority for runnable in ready)
        chosen = [runnable for runnable in ready if runnable.rule.priority == top]
        with database.transaction(connection, self._label):
            claims = {
                runnable: lanes.claim(
                    connection,
                    self._worker,
                    runnable.rule.name,
                    runnable.pattern,
                    self._share(runnable, len(chosen)),
                )
                for runnable in chosen
            }
        small = [f for claim in claims.values() for f in claim if len(f.seqs) <= _AHEAD_EVENTS]
        seqs = {seq for firing in small for seq in firing.seqs}
        events = history.look_up(connection, seqs, max_bytes=_AHEAD_BYTES)
        self._claimed_at = time.monotonic()
        for runnable, claim in claims.items():
            self._holds_unused_lanes |= not claim  # A lane may have turned out empty.
            for _, firings in groupby(claim, lambda firing: firing.lane):
                turn = Turn(runnable, list(firings), events)
                self._out.add(turn)
                self._crew.offer(turn)
        return any(claims.values())

    def _share(self, runnable: Runnable, among: int) -> int:
        """As many firings as the idle threads can run in a slice of time."""
        idle = self._settings.concurrency - len(self._out)
        each = self._crew.seconds_each.get(runnable.rule.name, SLICE)
        return max(1, min(idle * max(1, int(SLICE / each)), _MOST_CLAIMED) // among)
