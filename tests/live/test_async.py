"""Async conditions and actions, which all run on one event loop."""

import asyncio
import threading

import pytest
import sqlalchemy
from sqlalchemy import text
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import Session

import eca
from eca import EcaError
from eca_storage import urls
from tests.live.support import PATIENCE, each_order, note, note_order, run_to_the_end, wait_until


def asyncpg_engine(url):
    parts = urls.parse(url)
    address = sqlalchemy.URL.create(
        "postgresql+asyncpg", parts["user"], database=parts["dbname"], query={"host": parts["host"]}
    )
    return create_async_engine(address, pool_size=2, max_overflow=0)


def noting_through(engine):
    async def act(match):
        async with engine.begin() as connection:
            statement = text("INSERT INTO effects (note) VALUES (:id)")
            await connection.execute(statement, {"id": str(match["order"]["id"])})

    return each_order(act, keyed=True, retries=0)


def test_actions_share_the_applications_asyncpg_engine_across_workers(shop):
    engine = asyncpg_engine(shop.url)
    run_to_the_end(shop, noting_through(engine), *range(21))
    firings = run_to_the_end(shop, noting_through(engine), *range(21, 30))
    assert [firing.state for firing in firings] == ["done"] * 30
    assert sorted(map(int, shop.effects())) == list(range(30))

    async def dispose(match):
        await engine.dispose()

    run_to_the_end(shop, each_order(dispose, keyed=True), 30)


@pytest.mark.parametrize("given_by", ["async with", "loop="])
def test_actions_run_on_the_applications_own_loop(shop, given_by):
    async def application():
        engine = asyncpg_engine(shop.url)
        async with engine.connect() as connection:  # This binds the pool to the loop.
            await connection.execute(text("SELECT 1"))

        async def use(worker):
            shop.order(*range(21))
            with pytest.raises(EcaError, match="would block the event loop"):
                worker.settle()
            await asyncio.to_thread(worker.settle, PATIENCE)

        if given_by == "loop=":
            with shop.worker(noting_through(engine), loop=asyncio.get_running_loop()) as worker:
                await use(worker)
        else:
            async with shop.worker(noting_through(engine)) as worker:
                await use(worker)
        await engine.dispose()

    asyncio.run(application())
    assert [firing.state for firing in shop.firings()] == ["done"] * 21
    assert len(shop.effects()) == 21


def test_async_actions_that_take_db_can_wait_for_each_others_locks(shop):
    shop.run("CREATE TABLE counter AS SELECT 0 AS n")

    async def count(db):
        db.execute(text("UPDATE counter SET n = n + 1"))
        await asyncio.sleep(0.01)  # With the row locked.

    async def act(match, db):
        await asyncio.gather(count(db), count(db))
        with Session(db) as session, session.begin():
            note_order(match, session)

    firings = run_to_the_end(shop, each_order(act, keyed=True, retries=0), *range(12))
    assert [firing.state for firing in firings] == ["done"] * 12
    assert (shop.value("SELECT n FROM counter"), len(shop.effects())) == (24, 12)


def test_a_task_that_outlives_its_action_cannot_write(shop):
    go, refused, tasks = threading.Event(), [], []

    async def later(db):
        await asyncio.to_thread(go.wait, PATIENCE)
        try:
            note(db, "late")
        except Exception as error:
            refused.append(str(error))

    async def act(match, db):
        tasks.append(asyncio.create_task(later(db)))

    with shop.worker(each_order(act)) as worker:
        shop.order(1)
        worker.settle(PATIENCE)
        go.set()
        assert "this db is closed" in wait_until(lambda: refused)[0]
    assert shop.effects() == []


def test_stopping_on_the_loop_gives_its_actions_back_uncounted(shop):
    async def application():
        began = asyncio.Event()

        async def act(match, db):
            note_order(match, db)
            began.set()
            await asyncio.sleep(PATIENCE)

        loop = asyncio.get_running_loop()
        with shop.worker(each_order(act), loop=loop, grace="1h"):
            shop.order(1)
            await began.wait()

    asyncio.run(application())
    assert shop.column("SELECT attempts + interruptions FROM eca.firings") == [0]
    shop.run_once(each_order())
    assert shop.effects() == ["1"]


def test_a_closed_loop_is_reported_and_costs_no_retry(shop):
    loop = asyncio.new_event_loop()
    loop.close()

    async def act(match): ...

    rules = each_order(act, retries=0)
    rules.add(eca.Insert("orders"), lambda match, db: note(db, "plain"), name="plain")
    with shop.worker(rules, loop=loop) as worker:
        shop.order(1)
        wait_until(shop.effects)
        assert "event loop is closed, so it cannot run rule new" in wait_until(
            lambda: worker.trouble
        )
    assert [(firing.rule, firing.attempts) for firing in shop.firings(state="pending")] == [
        ("new", 0)
    ]


def test_a_loop_must_be_one():
    with pytest.raises(EcaError, match="loop is an asyncio event loop, not a bool"):
        eca.Worker(eca.Rules(), loop=True)
