import pytest

from tests.live.support import Database, Processes


@pytest.fixture
def db(database_url):
    with Database(database_url) as db:
        yield db


@pytest.fixture
def shop(db):
    """A database with orders, their payments, and a table for actions to write in."""
    db.create_shop()
    return db


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as processes:
        yield processes
