import asyncio
from datetime import UTC, datetime
from decimal import Decimal

import psycopg
import pytest
import sqlalchemy
from sqlalchemy.orm import Session

import eca
from eca import EventError, EventType, Rules
from eca_storage import database

Paid = EventType("paid", order=int, amount=Decimal)


@pytest.fixture
def installed(db):
    db.install(Rules())
    return db


@pytest.mark.parametrize("open_", [sqlalchemy.Engine.connect, Session])
def test_an_event_belongs_to_the_callers_transaction(installed, open_):
    with open_(database.engine(installed.url)) as connection:
        eca.emit(connection, Paid, {"order": 1})
        connection.rollback()
        eca.emit(connection, Paid, {"order": 2, "extra": "it's :x %s"})
        connection.commit()
    assert installed.history() == [("paid", {"order": 2, "extra": "it's :x %s"}, None)]


def test_psycopg_connections_and_explicit_times(installed):
    async def emit_async():
        async with await psycopg.AsyncConnection.connect(installed.url) as connection:
            await eca.emit(connection, "plain", time=1.5)

    eca.emit(installed.connection, Paid, {"order": 1}, time=datetime(2020, 1, 1, tzinfo=UTC))
    asyncio.run(emit_async())
    assert installed.history() == [("paid", {"order": 1}, None), ("plain", {}, None)]
    assert installed.column("SELECT eca.micros(time) FROM eca.history ORDER BY seq") == [
        1_577_836_800_000_000,
        1_500_000,
    ]


def test_what_does_not_fit_is_refused_before_it_is_sent(installed):
    with pytest.raises(EventError, match="order"):
        eca.emit(installed.connection, Paid, {"order": "one"})
    with pytest.raises(EventError, match="time"):
        eca.emit(installed.connection, Paid, time=datetime(2020, 1, 1))
    with pytest.raises(EventError, match="Connection or Session"):
        eca.emit(database.engine(installed.url), Paid)
    assert installed.history() == []
