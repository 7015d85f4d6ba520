"""Who is at work, and who leads. A worker counts as gone once its lease has run out."""

import json
import os
import socket
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from eca_storage import queries
from eca_storage.database import Connection

_SQL = queries.load("workers")


class LiveWorker(NamedTuple):
    id: str
    host: str
    pid: int
    started_at: datetime
    leads: bool


def label(worker: str, firing: str = "") -> str:
    """The application_name of a worker's transactions, and of its attempt at a firing."""
    return f"eca worker {worker} {firing}".rstrip()


def renew(connection: Connection, worker: str, patterns: Mapping[str, str], lease: float) -> None:
    arguments = [worker, socket.gethostname(), os.getpid(), json.dumps(patterns), lease]
    connection.execute(_SQL["renew"], arguments)


def leave(connection: Connection, worker: str) -> None:
    connection.execute(_SQL["leave"], [worker])


def live(connection: Connection) -> list[LiveWorker]:
    return [LiveWorker(*row) for row in connection.execute(_SQL["live"])]


def lead(connection: Connection, worker: str) -> int | None:
    """Takes the lead unless another live worker has it, and gives the new epoch."""
    row = connection.execute(_SQL["lead"], {"worker": worker}).fetchone()
    return row[0] if row else None


def step_down(connection: Connection, worker: str) -> None:
    connection.execute(_SQL["step_down"], [worker])


def end_transactions(connection: Connection, prefix: str) -> None:
    """Ends the backends whose transaction has a `label` that begins so."""
    connection.execute(_SQL["end_transactions"], [prefix])


def dismiss_expired(connection: Connection) -> list[str]:
    """Forgets the workers whose lease has run out, and ends their transactions. Gives their ids."""
    connection.execute(_SQL["end_abandoned"])
    return [worker for (worker,) in connection.execute(_SQL["forget_expired"])]
