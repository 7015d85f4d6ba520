"""Runs a firing's condition and action, in the transaction that marks the firing done."""

import asyncio
import inspect
import logging
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import psycopg
import sqlalchemy
from psycopg.pq import TransactionStatus

from eca.callbacks import CAUGHT_FAILURE, Callback, chain_text
from eca.live.actions.attempt import Attempt, AttemptResult
from eca.live.actions.connection import ActionConnection
from eca.live.actions.driver_guard import ENDED, MUST_NOT_ROLL_BACK, GuardedConnection, SharedSocket
from eca.live.actions.event_loop import AsyncCall, LoopClosedError, default_loop
from eca.live.records import match_of
from eca.live.settings import WorkerSettings
from eca_detectors.errors import EcaError
from eca_detectors.records import MatchRecord
from eca_storage import firings, history, workers
from eca_storage.attempts import AttemptSession
from eca_storage.database import Connection
from eca_storage.history import StoredEvent
from eca_storage.lanes import PendingFiring

logger = logging.getLogger(__name__)

_FIRING_ID = re.compile("[0-9a-f]{32}")


class ActionExecutor:
    """Runs attempts one at a time, on a connection that it keeps while that is usable."""

    def __init__(self, engine: sqlalchemy.Engine, worker: str, settings: WorkerSettings) -> None:
        self._engine = engine
        self._worker = worker
        self._settings = settings
        self._pooled = engine.raw_connection()
        connection: Any = self._pooled.driver_connection
        self._pooled.detach()  # Or SQLAlchemy would roll it back when this object goes.
        self._connection: Connection = connection
        self._socket = SharedSocket(connection)
        self._guard_pool = sqlalchemy.NullPool(self._guarded_connection, reset_on_return=None)
        try:
            connection.autocommit = True
            self._session = AttemptSession(connection)
        except BaseException:
            self.close()
            raise

    @property
    def is_usable(self) -> bool:
        return not (self._socket.is_closing or self._connection.closed)

    def close(self) -> None:
        self._socket.close()

    def perform(self, attempt: Attempt, known: Mapping[int, StoredEvent]) -> None:
        """Runs the attempt and sets its result. Raises if the transaction cannot begin."""
        attempt.on_cancel.append(self.close)
        try:
            with self._socket:
                events = _load_events(self._connection, attempt.firing, known)
                record = MatchRecord.from_json(attempt.firing.record)
                attempt.cause = _cause(record, events)
                label = workers.label(self._worker, attempt.firing.id)
                pattern = attempt.runnable.pattern
                depth = self._session.begin(attempt.firing, pattern, attempt.cause, label)
                attempt.xid = self._session.xid
        except psycopg.Error:
            self.close()
            raise
        except Exception as error:
            attempt.conclude(AttemptResult.FAILED, error)
            return
        try:
            if depth is None:
                attempt.conclude(AttemptResult.LEFT)
            elif depth >= self._settings.max_depth:
                attempt.conclude(AttemptResult.REFUSED, self._depth_error(attempt.firing))
            else:
                self._run(attempt, _build_match(record, events, attempt))
                return
        except LoopClosedError as error:
            attempt.conclude(AttemptResult.LEFT, error)
        except BaseException as error:  # Not even sys.exit() in an action may end the thread.
            lost = self._is_lost()
            attempt.conclude(AttemptResult.INTERRUPTED if lost else AttemptResult.FAILED, error)
        self._roll_back()

    def _is_lost(self) -> bool:
        # After a failed write, libpq takes the connection for open until it reads its end.
        with suppress(psycopg.Error), self._socket:
            self._connection.pgconn.consume_input()
        return self._connection.closed

    def _guarded_connection(self) -> Any:
        return GuardedConnection(self._socket)

    def _run(self, attempt: Attempt, match: Any) -> None:
        db = ActionConnection(self._engine, self._guard_pool.connect())
        transaction = db.begin()
        condition, action = attempt.runnable.condition, attempt.runnable.action
        try:
            is_wanted = not condition or self._call(condition, attempt, match, db)
            if is_wanted and action and attempt.result is None:
                self._call(action, attempt, match, db)
            was_closed = db.driver.is_revoked or not transaction.is_active
        except BaseException as error:
            self._revoke(attempt, db, error)
            raise
        self._revoke(attempt, db, None)
        with self._socket:
            if db.driver.wanted_rollback:
                raise EcaError(MUST_NOT_ROLL_BACK)
            if was_closed or attempt.result is not None:
                raise EcaError(ENDED)
            if self._connection.pgconn.transaction_status == TransactionStatus.INERROR:
                raise EcaError(CAUGHT_FAILURE)
            if not is_wanted:
                self._session.mark_skipped(attempt.firing)
            self._commit(attempt)
        attempt.conclude(AttemptResult.DONE if is_wanted else AttemptResult.SKIPPED)
        if db.unflushed:
            logger.warning(
                "rule %s added objects to a Session and never flushed it, so they were not "
                "written: use `with Session(db) as session, session.begin():`",
                attempt.runnable.rule.name,
            )

    def _call(self, function: Callback, attempt: Attempt, match: Any, db: ActionConnection) -> Any:
        value = function(match, db)
        if not inspect.isawaitable(value):
            return value
        loop = self._settings.loop or default_loop()
        call = attempt.call = AsyncCall(value, loop, may_block=function.takes_db)
        attempt.on_cancel.append(call.cancel)
        if attempt.result is not None:
            call.cancel()
        excused, asked_at, attempt.excused = attempt.excused, time.monotonic(), math.inf

        def on_start() -> None:
            attempt.excused = excused + time.monotonic() - asked_at

        try:
            return call.run(on_start)
        except asyncio.CancelledError:
            if self._settings.loop and not loop.is_running():  # As when `asyncio.run` ends.
                raise LoopClosedError from None
            raise

    def _revoke(self, attempt: Attempt, db: ActionConnection, error: BaseException | None) -> None:
        """Takes the connection away from the action, and checks the state it is in."""
        db.driver.close()
        status = self._connection.pgconn.transaction_status
        if self._socket.users or status == TransactionStatus.ACTIVE:
            attempt.needs_ending = True
            busy = EcaError("the action has returned while one of its statements was still running")
            attempt.conclude(AttemptResult.FAILED, error or busy)
            self.close()
        elif status == TransactionStatus.IDLE:
            self._refuse(attempt, error)

    def _commit(self, attempt: Attempt) -> None:
        try:
            self._session.commit()
        except psycopg.errors.InvalidCursorName:  # No guard cursor: the transaction was replaced.
            self._refuse(attempt, None)
            raise

    def _refuse(self, attempt: Attempt, cause: BaseException | None) -> None:
        """Fails an attempt that got past the guard. A retry might repeat its writes."""
        error = EcaError(f"{ENDED}, and is not tried again")
        error.__cause__ = cause
        attempt.conclude(AttemptResult.REFUSED, error)
        self.close()

    def _roll_back(self) -> None:
        with suppress(psycopg.Error), self._socket:
            if self._connection.pgconn.transaction_status != TransactionStatus.IDLE:
                self._session.rollback()
                return
        self.close()

    def _depth_error(self, firing: PendingFiring) -> EcaError:
        with self._socket:
            chain = chain_text(firings.chain(self._connection, firing.id))
        return EcaError(
            f"the depth limit of {self._settings.max_depth} stopped a chain of firings, each "
            f"caused by the one before: {chain}. Narrow a pattern so that the chain ends, or "
            "raise --max-depth"
        )


def _load_events(
    connection: Connection, firing: PendingFiring, known: Mapping[int, StoredEvent]
) -> dict[int, StoredEvent]:
    events = {seq: known[seq] for seq in firing.seqs if seq in known}
    if len(events) < len(firing.seqs):
        events |= history.look_up(connection, [seq for seq in firing.seqs if seq not in events])
    return events


def _build_match(record: MatchRecord, events: Mapping[int, StoredEvent], attempt: Attempt) -> Any:
    if missing := [seq for seq in attempt.firing.seqs if seq not in events]:
        raise EcaError(f"the match's event {missing[0]} is no longer in the history")
    return match_of(record, events, attempt.runnable.schemas)


def _cause(record: MatchRecord, events: Mapping[int, StoredEvent]) -> str | None:
    """The firing whose action made the completing event. A match at a deadline has none."""
    instant = [event for event in events.values() if event.time == record.time]
    cause = max(instant).cause if instant else None
    return cause if cause and _FIRING_ID.fullmatch(cause) else None
