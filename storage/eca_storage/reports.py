"""Figures for those who watch over the live path."""

from typing import NamedTuple

from eca_storage import queries
from eca_storage.database import Connection
from eca_storage.stored_rules import SetAside

_SQL = queries.load("reports")


class Backlog(NamedTuple):
    inbox: int  # Committed events that are not yet in the history.
    age: float  # In seconds, of the first of them, or of a future event whose time has come.
    future: int  # Events that were emitted ahead.


class ClockFigures(NamedTuple):
    """In seconds."""

    ahead: float  # How far the stored clock is ahead of the database's.
    idle: float | None  # Since the last drain.
    jump: float | None  # How far the database's clock has jumped, while that is not trusted.


class RuleFigures(NamedTuple):
    lag: float  # The age, in seconds, of its oldest unread event or overdue deadline.
    state_size: int
    matches: int
    late: int
    rejected: int
    pending: int
    stranded: int  # Pending firings that no live worker can run.
    dead: int
    failing: int  # Pending firings whose last attempt failed.
    last_error: str | None  # The latest of their errors.
    queue_wait: float  # For how many seconds a due firing has waited for a thread.


def clock(connection: Connection) -> ClockFigures:
    [row] = connection.execute(_SQL["clock"])
    return ClockFigures(*row)


def blockers(connection: Connection, label: str) -> list[int]:
    """The backends that hold a lock for which a transaction with this label waits."""
    return [pid for (pid,) in connection.execute(_SQL["leader_blockers"], [label])]


def backlog(connection: Connection) -> Backlog:
    [row] = connection.execute(_SQL["backlog"])
    return Backlog(*row)


def rule_figures(connection: Connection) -> dict[str, RuleFigures]:
    return {name: RuleFigures(*rest) for name, *rest in connection.execute(_SQL["rules"])}


def last_set_aside(connection: Connection, most: int) -> list[SetAside]:
    """For each rule, the last `most` events that it passed over."""
    return [SetAside(*row) for row in connection.execute(_SQL["last_set_aside"], [most])]
