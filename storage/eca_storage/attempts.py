"""Begins and ends the transaction of an attempt at a firing, and resets the session after it.

This is all that a firing costs beyond its action, so it goes straight to libpq, in two round trips.
"""

import psycopg
from psycopg import pq

from eca_storage import database, queries
from eca_storage.database import Connection
from eca_storage.lanes import PendingFiring

_SQL = queries.load("attempts")

# Outside an attempt's transaction, nothing can write. A pooler's backends are shared, and get none
# of this: they are put back as they were found.
_OWN_SESSION = b"'{{default_transaction_read_only,on},{idle_session_timeout,0}}'"


class AttemptSession:
    """Runs attempts' transactions, one after another, on a connection in autocommit mode."""

    def __init__(self, connection: Connection) -> None:
        self._pgconn = connection.pgconn
        self._escape = pq.Escaping(self._pgconn).escape_literal
        self._is_pooled = database.is_pooled(connection)
        self._settings = _OWN_SESSION
        self.xid: str | None = None  # Of the transaction that began last.
        if not self._is_pooled:
            self._end(b"")

    def begin(
        self, firing: PendingFiring, pattern: str, cause: str | None, label: str
    ) -> int | None:
        """Opens a transaction that marks the firing done, and returns its depth in its chain.

        Returns None if the firing must not run: its rule is paused, or another worker came first.
        """
        settings = b"eca.session_settings()" if self._is_pooled else b"NULL"
        texts = (firing.id, pattern, cause, label)
        literals = [b"NULL" if text is None else self._escape(text.encode()) for text in texts]
        result = self._run(_SQL["begin"] % (settings, firing.attempts, *literals))
        if found := result.get_value(0, 0):
            self._settings = self._escape(found)
        depth, xid = result.get_value(0, 1), result.get_value(0, 2)
        self.xid = xid.decode() if xid else None
        return None if depth is None else int(depth)

    def mark_skipped(self, firing: PendingFiring) -> None:
        self._run(_SQL["mark_skipped"] % self._escape(firing.id.encode()))

    def commit(self) -> None:
        self._end(_SQL["commit"])

    def rollback(self) -> None:
        self._end(_SQL["rollback"])

    def _end(self, ending: bytes) -> None:
        """Ends and resets in one message, so that a pooler cannot lend the backend between."""
        self._run(ending + _SQL["reset"] % self._settings)
        while self._pgconn.notifies():
            pass

    def _run(self, script: bytes) -> pq.abc.PGresult:
        result = self._pgconn.exec_(script)
        if result.status not in (pq.ExecStatus.TUPLES_OK, pq.ExecStatus.COMMAND_OK):
            raise psycopg.errors.error_from_result(result)
        return result
