"""The threads that run actions. Each takes a turn at a lane, and makes its attempts in order."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from eca.live.attempts import Attempt, Performer, Result, Runnable, timeout_message
from eca.live.metrics import ActionMetrics
from eca.live.settings import Settings
from eca_storage import database
from eca_storage.history import StoredEvent
from eca_storage.lanes import Pending

logger = logging.getLogger(__name__)

SLICE = 0.1
"""A turn ends after about this many seconds, so that other keys and priorities get theirs."""

_RECONNECT_PAUSE = 0.5


@dataclass(eq=False)
class Turn:
    runnable: Runnable
    firings: list[Pending]  # The first of one lane.
    events: Mapping[int, StoredEvent]  # Those that were read ahead.
    attempt: Attempt | None = None  # The last that began.
    overran: bool = False

    @property
    def lane(self) -> tuple[str, int]:
        return self.runnable.rule.name, self.firings[0].lane


class Crew:
    """`finished` gets each turn once, and `on_change` is called if the dispatcher should look."""

    def __init__(
        self,
        url: str,
        worker: str,
        settings: Settings,
        metrics: ActionMetrics,
        on_change: Callable[[], None],
    ) -> None:
        self.finished: queue.SimpleQueue[Turn] = queue.SimpleQueue()
        self.seconds_each: dict[str, float] = {}  # A moving average of each rule's attempts.
        self.closing = False
        self._engine = database.engine(url)
        self._worker = worker
        self._settings = settings
        self._metrics = metrics
        self._on_change = on_change
        self._waiting: queue.SimpleQueue[Turn | None] = queue.SimpleQueue()
        self._running: set[Turn] = set()
        self._lock = threading.Lock()

    def start(self) -> None:
        for _ in range(self._settings.concurrency):
            self._add_thread()

    def offer(self, turn: Turn) -> None:
        self._waiting.put(turn)

    def withdraw(self) -> None:
        """Finishes the turns that no thread has taken."""
        try:
            while turn := self._waiting.get_nowait():
                self.finished.put(turn)
        except queue.Empty:
            return

    def stop_overdue(self) -> None:
        """Python cannot kill a thread. So it is left behind, and its transaction must be ended."""
        with self._lock:
            running = list(self._running)
        for turn in running:
            attempt = turn.attempt
            if attempt is None or (left := attempt.time_left) is None or left > 0:
                continue
            with self._lock:
                if turn in self._running and attempt.conclude(
                    Result.FAILED, timeout_message(attempt)
                ):
                    self._running.remove(turn)
                    turn.overran = True
            if turn.overran:
                self._measure(attempt)
                self.finished.put(turn)
                self._add_thread()

    def dismiss(self) -> None:
        for _ in range(self._settings.concurrency):
            self._waiting.put(None)

    def _add_thread(self) -> None:
        threading.Thread(target=self._work, name="eca-action", daemon=True).start()

    def _work(self) -> None:
        performer = Performer(self._engine, self._worker, self._settings.max_depth)
        while turn := self._waiting.get():
            with self._lock:
                self._running.add(turn)
            self._take(turn, performer)
            with self._lock:
                self._running.discard(turn)
            if turn.overran:
                break
            self.finished.put(turn)
            if self._waiting.empty():
                self._on_change()
        performer.close()

    def _take(self, turn: Turn, performer: Performer) -> None:
        ends_at = time.monotonic() + SLICE
        for firing in turn.firings:
            if self.closing:
                return
            attempt = turn.attempt = Attempt(turn.runnable, firing)
            try:
                performer.perform(attempt, turn.events)
            except Exception as error:
                attempt.conclude(Result.LEFT)
                performer.disconnect()
                cause = database.describe(getattr(error, "orig", error))
                logger.warning("an action waits for a connection: %s", cause)
                time.sleep(_RECONNECT_PAUSE)
            if attempt.result is Result.LEFT or turn.overran:
                return
            self._measure(attempt)
            if attempt.result not in (Result.DONE, Result.SKIPPED) or time.monotonic() > ends_at:
                return

    def _measure(self, attempt: Attempt) -> None:
        name, seconds = attempt.runnable.rule.name, time.monotonic() - attempt.began_at
        self.seconds_each[name] = 0.9 * self.seconds_each.get(name, seconds) + 0.1 * seconds
        self._metrics.observe(name, str(attempt.result), seconds)
        logger.debug("firing %s of rule %s: %s", attempt.firing.id, name, attempt.result)
