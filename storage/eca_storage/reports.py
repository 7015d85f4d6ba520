"""Figures for those who watch over the live path."""

from typing import NamedTuple

from eca_storage import queries
from eca_storage.database import Connection
from eca_storage.stored_rules import SetAside

_SQL = queries.load("reports")


class Backlog(NamedTuple):
    inbox: int  # Committed events that are not yet in the history.
    inbox_age: float  # Of the first of them, in seconds.
    future: int  # Events whose time has not come.


class RuleFigures(NamedTuple):
    lag: (
        float  # How long ago, in seconds, the first event of the history that it has not read came.
    )
    state_size: int
    matches: int
    late: int
    rejected: int
    pending: int
    stranded: int  # Pending firings that no live worker can run.
    dead: int


def backlog(connection: Connection) -> Backlog:
    [row] = connection.execute(_SQL["backlog"])
    return Backlog(*row)


def rule_figures(connection: Connection) -> dict[str, RuleFigures]:
    return {name: RuleFigures(*rest) for name, *rest in connection.execute(_SQL["rules"])}


def last_set_aside(connection: Connection, most: int) -> list[SetAside]:
    """For each rule, the last `most` events that it passed over."""
    return [SetAside(*row) for row in connection.execute(_SQL["last_set_aside"], [most])]
