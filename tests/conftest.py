"""Fixtures that give tests a real Postgres."""

import itertools

import pytest

from eca_storage import database, urls
from eca_storage.local_server import temporary_server

_numbers = itertools.count()


@pytest.fixture(scope="session")
def shared_server():
    with temporary_server(fsync="off", max_connections="200") as server:
        yield server


@pytest.fixture
def database_url(shared_server):
    """A fresh, empty database on a server that all tests share."""
    name = f"test_{next(_numbers)}"
    with database.session(shared_server.url) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield urls.with_database(shared_server.url, name)
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def own_server():
    """A running `LocalServer` that the test may `stop(immediate=True)` and `start()` again."""
    with temporary_server(fsync="off") as server:
        yield server
