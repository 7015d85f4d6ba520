"""Detection, by the one worker that leads: drain, read, detect, checkpoint, and again.

The history is the truth. On any error the whole `Leader` is thrown away, and the next one, here or
in another worker, recovers from what was committed.
"""

import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from eca.live.checkpoints import Checkpoints
from eca.live.groups import Findings, Group
from eca.live.needs import Plans
from eca.live.reading import Batch, next_batches
from eca.live.recovery import recover
from eca_detectors.engine import Limits
from eca_storage import database, head, stored_rules
from eca_storage.database import Connection
from eca_storage.errors import FencedError
from eca_storage.head import Head
from eca_storage.stored_rules import Place

logger = logging.getLogger(__name__)

_IDLE_CLOCK = 2_000_000  # With nothing due, the clock is committed this often.
_TABLES_EVERY = 2.0  # seconds between looks at the tables, when no event prompts one


class Leader:
    def __init__(
        self,
        connection: Connection,
        label: str,
        epoch: int,
        limits: Limits,
        on_queued: Callable[[], None],
    ) -> None:
        self._connection = connection
        self._label = label
        self._epoch = epoch
        self._limits = limits
        self._on_queued = on_queued
        self._since: str | None = None
        self._drained_ahead: tuple[Head, str | None] | None = None
        self._problems: dict[str, str] = {}
        self._load()

    def step(self) -> int | None:
        """One round. Gives how many events it drained, or None if more are waiting already."""
        drained = self._drain()
        end = Place(self._head.seq, self._head.clock)
        batches = next_batches(self._connection, self._running(), end)
        # After the read, so that no event written since a column went is taken to hold a null.
        if self._have_tables_changed(urgent=any(batch.rows.num_rows for batch in batches)):
            self._reload(self._head)
            return None
        findings = self._detect(batches)
        if self._checkpoints.save(findings, self._head):
            self._on_queued()
        self._checkpoints.take_snapshots(self._head)
        behind = any(group.place < end for group in self._running())
        return None if behind or self._since is None else drained

    def close(self) -> None:
        """Leaves the next leader nothing to replay."""
        self._checkpoints.save(Findings(), self._head, all_places=True)
        self._checkpoints.take_snapshots(self._head, forced=True)

    def _load(self) -> None:
        # The head first: should the rules change after this, the revision is found to be stale.
        self._head = replace(head.read(self._connection), epoch=self._epoch)
        stored = stored_rules.load(self._connection)
        sound = [rule for rule in stored.values() if not rule.removed and not rule.failure]
        self._plans = Plans(sound)
        known, self._problems = self._problems, self._plans.problems(self._connection)
        self._tables_at = time.monotonic()
        for name, problem in self._problems.items() - known.items():
            logger.error("rule %s waits until this is mended: %s", name, problem)
        ready = [rule for rule in sound if rule.name not in self._problems]
        self._groups: list[Group] = []  # Frees the old state before the new is built.
        self._checkpoints = Checkpoints(self._connection, self._label, stored, [])
        self._groups, failures = recover(
            self._connection, ready, self._plans, self._head, self._limits
        )
        self._checkpoints = Checkpoints(self._connection, self._label, stored, self._groups)
        self._checkpoints.save(Findings(failures=failures), self._head)

    def _reload(self, now: Head) -> None:
        # A prune may have taken events from under a group that was replaying them.
        if now.pruned_seq == self._head.pruned_seq:
            self._checkpoints.take_snapshots(now, forced=True)
        self._load()

    def _detect(self, batches: list[Batch]) -> Findings:
        if self._since is not None:
            return _feed(batches)
        # There is a backlog: let Postgres move its next part in the meantime.
        with ThreadPoolExecutor(1, "eca-detection") as pool:
            feeding = pool.submit(_feed, batches)
            self._drained_ahead = self._move_events(wanted_clock=0)
            return feeding.result()

    def _move_events(self, wanted_clock: int) -> tuple[Head, str | None]:
        with database.transaction(self._connection, self._label):
            return head.drain(
                self._connection, epoch=self._epoch, since=self._since, wanted_clock=wanted_clock
            )

    def _drain(self) -> int:
        due = (group.engine.next_due() for group in self._running())
        wanted = min([self._head.clock + _IDLE_CLOCK, *(at for at in due if at is not None)])
        now, self._since = self._drained_ahead or self._move_events(wanted)
        self._drained_ahead = None
        if now.epoch != self._epoch or now.seq < self._head.seq:
            raise FencedError("another worker leads now")
        drained = now.seq - self._head.seq
        if now.revision == self._head.revision:
            self._head = now
        else:
            self._reload(now)
        return drained

    def _running(self) -> list[Group]:
        return [group for group in self._groups if group.rules]

    def _have_tables_changed(self, urgent: bool) -> bool:
        if not urgent and time.monotonic() - self._tables_at < _TABLES_EVERY:
            return False
        self._tables_at = time.monotonic()
        return self._plans.problems(self._connection) != self._problems


def _feed(batches: list[Batch]) -> Findings:
    findings = Findings()
    for batch in batches:
        for group in batch.groups:
            try:
                group.feed(batch.rows, batch.place, findings)
            except Exception as error:
                # It would happen again on every restart, and so stop the other groups for good.
                logger.exception("detection has failed for %s", ", ".join(group.rules))
                findings.failures |= dict.fromkeys(group.rules, f"detection failed: {error!r}")
                group.rules.clear()
    return findings
