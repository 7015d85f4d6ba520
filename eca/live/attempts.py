"""One attempt at a firing: its condition and action, in one transaction with the mark "done"."""

import asyncio
import inspect
import re
import threading
import time
import traceback
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NoReturn

import psycopg
import sqlalchemy
from psycopg.pq import TransactionStatus

from eca.live.calling import CAUGHT_FAILURE, Caller, callers, chain_text
from eca.live.records import match_of
from eca.rules import Rule
from eca_detectors import plan_format
from eca_detectors.errors import EcaError
from eca_detectors.records import MatchRecord
from eca_detectors.units import from_micros
from eca_storage import database, firings, history, lanes, urls, workers
from eca_storage.database import Connection
from eca_storage.history import StoredEvent
from eca_storage.lanes import Pending
from eca_storage.stored_rules import Definition

_FIRING_ID = re.compile("[0-9a-f]{32}")
_ERROR_CHARACTERS = 20_000


class Result(StrEnum):
    DONE = "done"
    SKIPPED = "skipped"  # The condition said no.
    FAILED = "failed"
    REFUSED = "refused"  # It failed in a way that no retry can mend.
    INTERRUPTED = "interrupted"  # The connection was lost.
    LEFT = "left"  # It did not begin: the rule is paused, or another worker came first.


class Runnable:
    """A rule, ready to be run for the firings of one pattern."""

    def __init__(self, rule: Rule, definition: Definition) -> None:
        self.rule = rule
        self.pattern = definition.pattern
        self.schemas = {each.type: each for each in plan_format.loads(definition.plan).schemas}
        self.condition, self.action = callers(rule)


@dataclass(eq=False)
class Attempt:
    runnable: Runnable
    firing: Pending
    began_at: float = field(default_factory=time.monotonic)
    cause: str | None = None
    result: Result | None = None
    error: str = ""
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def time_left(self) -> float | None:
        timeout = self.runnable.rule.timeout
        return None if timeout is None else self.began_at + timeout / 1e6 - time.monotonic()

    def conclude(self, result: Result, error: str = "") -> bool:
        """Its own thread and the one that watches its timeout may race. Says who was first."""
        with self._lock:
            if self.result is not None:
                return False
            self.error, self.result = urls.without_passwords(error)[-_ERROR_CHARACTERS:], result
            return True


class ActionConnection(sqlalchemy.Connection):
    """The `db` of conditions and actions, whose transaction is not theirs to end."""

    def commit(self) -> NoReturn:
        raise EcaError(
            "an action must not commit: its work commits when it returns, together with the mark "
            "that the firing is done"
        )

    def rollback(self) -> NoReturn:
        raise EcaError(
            "an action must not roll back: raise to undo all its work, or use db.begin_nested() "
            "to undo a part"
        )

    def close(self) -> None:
        """`with db:` is harmless."""


class Performer:
    """Makes attempts on one thread, with a connection and an event loop of its own."""

    def __init__(self, engine: sqlalchemy.Engine, worker: str, max_depth: int) -> None:
        self._engine = engine
        self._worker = worker
        self._max_depth = max_depth
        self._db: ActionConnection | None = None
        self._loop = asyncio.Runner()

    def perform(self, attempt: Attempt, known: Mapping[int, StoredEvent]) -> None:
        """Concludes the attempt, unless it cannot reach the database: then it raises."""
        db = self._db or self._connect()
        raw: Any = db.connection.driver_connection
        transaction = db.begin()
        began = False
        try:
            events = _events(raw, attempt.firing, known)
            record = MatchRecord.from_json(attempt.firing.record)
            depth = self._begin(raw, attempt, _cause(record, events))
            began = True
            if depth is None:
                attempt.conclude(Result.LEFT)
            elif depth >= self._max_depth:
                attempt.conclude(Result.REFUSED, _too_deep(raw, attempt.firing, self._max_depth))
            else:
                result = self._run(attempt, _match(record, events, attempt), db, raw)
                _check_still_open(transaction, raw)
                if attempt.result is None:
                    transaction.commit()
                    attempt.conclude(result)
                    return
        except BaseException as error:  # Not even sys.exit() in an action may end the thread.
            if raw.closed and not began:
                raise
            attempt.conclude(Result.INTERRUPTED if raw.closed else Result.FAILED, _described(error))
        self._roll_back(db, raw)

    def disconnect(self) -> None:
        db, self._db = self._db, None
        if db is not None:
            with suppress(sqlalchemy.exc.SQLAlchemyError):
                db.invalidate()
                sqlalchemy.Connection.close(db)

    def close(self) -> None:
        self.disconnect()
        self._loop.close()

    def _connect(self) -> ActionConnection:
        self._db = ActionConnection(self._engine)
        raw: Any = self._db.connection.driver_connection
        database.prepare_if_direct(raw)
        return self._db

    def _begin(self, raw: Connection, attempt: Attempt, cause: str | None) -> int | None:
        attempt.cause = cause
        label = workers.label(self._worker, attempt.firing.id)
        return lanes.begin_attempt(raw, attempt.firing, attempt.runnable.pattern, cause, label)

    def _run(self, attempt: Attempt, match: Any, db: ActionConnection, raw: Connection) -> Result:
        condition, action = attempt.runnable.condition, attempt.runnable.action
        if condition and not self._call(condition, attempt, match, db):
            lanes.mark_skipped(raw, attempt.firing)
            return Result.SKIPPED
        if action and attempt.result is None:
            self._call(action, attempt, match, db)
        return Result.DONE

    def _call(self, function: Caller, attempt: Attempt, match: Any, db: ActionConnection) -> Any:
        value = function(match, db)
        return self._loop.run(_awaited(value, attempt)) if inspect.isawaitable(value) else value

    def _roll_back(self, db: ActionConnection, raw: Connection) -> None:
        try:
            sqlalchemy.Connection.rollback(db)
            raw.rollback()
        except (sqlalchemy.exc.SQLAlchemyError, psycopg.Error):
            self.disconnect()


def timeout_message(attempt: Attempt) -> str:
    timeout = from_micros(attempt.runnable.rule.timeout or 0)
    return f"TimeoutError: it ran past its timeout of {timeout}"


async def _awaited(value: Awaitable[Any], attempt: Attempt) -> Any:
    limit = asyncio.timeout(attempt.time_left)
    try:
        async with limit:
            return await value
    except TimeoutError:
        if limit.expired():
            attempt.conclude(Result.FAILED, timeout_message(attempt))
        raise


def _events(
    raw: Connection, firing: Pending, known: Mapping[int, StoredEvent]
) -> dict[int, StoredEvent]:
    events = {seq: known[seq] for seq in firing.seqs if seq in known}
    if len(events) < len(firing.seqs):
        events |= history.look_up(raw, [seq for seq in firing.seqs if seq not in events])
        raw.commit()  # The attempt opens a transaction of its own.
    return events


def _match(record: MatchRecord, events: Mapping[int, StoredEvent], attempt: Attempt) -> Any:
    if missing := [seq for seq in attempt.firing.seqs if seq not in events]:
        raise EcaError(f"the match's event {missing[0]} is no longer in the history")
    return match_of(record, events, attempt.runnable.schemas)


def _cause(record: MatchRecord, events: Mapping[int, StoredEvent]) -> str | None:
    """The firing that made the event which set this one off. A wait for a deadline ends chains."""
    instant = [event for event in events.values() if event.time == record.time]
    cause = max(instant).cause if instant else None
    return cause if cause and _FIRING_ID.fullmatch(cause) else None


def _too_deep(raw: Connection, firing: Pending, limit: int) -> str:
    chain = chain_text(firings.chain(raw, firing.id))
    return (
        f"the depth limit of {limit} stopped a chain of firings, each caused by the one before: "
        f"{chain}. Narrow a pattern so that the chain ends, or raise --max-depth"
    )


def _check_still_open(transaction: sqlalchemy.RootTransaction, raw: Connection) -> None:
    """Committing a failed transaction is a silent rollback, and the firing would run for ever."""
    status = raw.pgconn.transaction_status
    if status == TransactionStatus.INERROR:
        raise EcaError(CAUGHT_FAILURE)
    if not transaction.is_active or status != TransactionStatus.INTRANS:
        raise EcaError("the action has ended its transaction, which it must leave open")


def _described(error: BaseException) -> str:
    """The traceback, from the first frame that is not the worker's own."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()
