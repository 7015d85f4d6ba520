"""The pytest fixtures. Every pytest run loads this module, so they import eca only when used."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from eca.rules import Rules
    from eca.testing import LiveSandbox, Sandbox


@pytest.fixture
def eca_sandbox() -> "Iterator[Callable[..., Sandbox]]":
    """A function with the arguments of `Sandbox`. Any failure of the test shows its timeline."""
    from eca.testing import Sandbox

    made: list[Sandbox] = []

    def make(rules: "Rules", **options: Any) -> Sandbox:
        made.append(Sandbox(rules, **options))
        return made[-1]

    yield make
    for sandbox in made:
        print(sandbox.timeline())


@pytest.fixture(scope="session")
def eca_server() -> Iterator[str]:
    """The URL of the Postgres server on which `eca_database` creates databases.

    It is `ECA_TEST_SERVER_URL`, whose role needs `CREATEDB`, or else a temporary local server.
    """
    from eca_storage import urls
    from eca_storage.local_server import temporary_server

    if url := os.environ.get("ECA_TEST_SERVER_URL"):
        yield urls.normalize(url)
    else:
        with temporary_server(fsync="off") as server:
            yield server.url


@pytest.fixture
def eca_database(eca_server: str, monkeypatch: pytest.MonkeyPatch) -> Iterator[str]:
    """The URL of a new, empty database. `ECA_DATABASE_URL` is set to it during the test."""
    from eca_storage.database import URL_VARIABLE
    from eca_storage.testing import temporary_database

    with temporary_database(eca_server) as url:
        monkeypatch.setenv(URL_VARIABLE, url)
        yield url


@pytest.fixture
def eca_live(eca_database: str) -> "Iterator[Callable[..., LiveSandbox]]":
    """A function `(rules, **options)` that runs a `LiveSandbox` on `eca_database` for the test."""
    from eca.testing import LiveSandbox

    with ExitStack() as stack:

        def start(rules: "Rules", **options: Any) -> LiveSandbox:
            return stack.enter_context(LiveSandbox(rules, eca_database, **options))

        yield start
