"""Conditions and actions: exactly once, in order, and what happens when they fail."""

import asyncio
import threading
from collections import Counter

import pytest
import sqlalchemy

import eca
from eca import EventType, Insert, Rules, Update
from eca.live import admin
from eca_storage import lanes
from tests.live.support import PATIENCE, each_order, note, note_order, run_to_the_end


def test_a_password_that_an_error_quotes_reaches_no_log_or_firing(shop, caplog):
    secret = "hunter2"

    def connect(match):
        raise OSError(f"cannot reach amqp://shop:{secret}@queue, nor host=db password={secret}")

    [firing] = run_to_the_end(shop, each_order(connect, retries=0), 1)
    for text in firing.error, caplog.text:
        assert "amqp://shop:***@queue, nor host=db password=***" in text
        assert secret not in text


def test_a_condition_chooses_and_may_read_the_database(shop):
    def is_unpaid(match, db):
        query = sqlalchemy.text("SELECT count(*) = 0 FROM payments WHERE order_id = :id")
        return db.scalar(query, {"id": match["order"]["id"]})

    shop.pay(2)
    firings = run_to_the_end(shop, each_order(when=is_unpaid), 1, 2, 3)
    assert [firing.state for firing in firings] == ["done", "skipped", "done"]
    assert shop.effects() == ["1", "3"]


@pytest.mark.parametrize("part", ["action", "when"])
def test_a_failure_undoes_only_its_own_work_and_dies_after_its_retries(shop, part):
    broken = True

    def fussy(match, db):
        note_order(match, db)
        if broken and match["order"]["id"] == 2:
            raise ValueError("no twos \0")
        return True

    rules = each_order(**{"action": lambda match: None, part: fussy}, retries=2)
    _, dead, _ = run_to_the_end(shop, rules, 1, 2, 3)
    assert (dead.state, dead.attempts, shop.effects()) == ("dead", 3, ["1", "3"])
    assert dead.error.splitlines()[1].endswith("in fussy")
    assert "ValueError: no twos" in dead.error

    broken = False
    assert admin.retry(shop.connection, ids=[dead.id]) == (1, 0)
    shop.run_once(rules)
    assert shop.effects() == ["1", "3", "2"]
    assert admin.retry(shop.connection, ids=[dead.id]) == (0, 0)


def test_the_wait_before_a_retry_doubles_and_varies(shop):
    rules = each_order(lambda match: 1 / 0, keyed=True)
    shop.install(rules)
    shop.order(*range(8))
    for expected in (100, 200):
        shop.run_once(rules, backoff=100)
        waits = {(firing.due_at - firing.ran_at).total_seconds() for firing in shop.firings()}
        assert len(waits) > 1
        assert all(0.75 * expected <= wait <= 1.25 * expected for wait in waits)
        assert admin.retry(shop.connection, rule="new").revived == 8


def test_pitfall_a_retry_overtakes(shop):
    tried = set()
    rules = Rules()

    @rules.on(Insert("orders").named("order").by("status"))
    def flaky(match, db):
        if match["order"]["id"] == 1 and match.id not in tried:
            tried.add(match.id)
            raise ConnectionError
        note_order(match, db)

    shop.install(rules)
    shop.run("INSERT INTO orders VALUES (1, 'key 1'), (2, 'key 1'), (3, 'key 2')")
    shop.run_once(rules, backoff="1h")
    assert shop.effects() == ["3"]
    admin.retry(shop.connection, rule="flaky")
    shop.run_once(rules)
    assert shop.effects() == ["3", "1", "2"]


def test_other_keys_run_at_the_same_time(shop):
    together = threading.Barrier(3, timeout=60)
    rules = each_order(lambda match: together.wait(), keyed=True, retries=0)
    assert {firing.state for firing in run_to_the_end(shop, rules, 1, 2, 3)} == {"done"}


def test_each_key_keeps_its_order_among_several_workers(shop):
    rules = Rules()
    rules.add(Insert("orders").named("order").by("status"), note_order, name="new")
    with shop.worker(rules) as worker, shop.worker(rules):
        for start in range(0, 600, 100):
            shop.run(
                "INSERT INTO orders SELECT n, mod(n, 7) FROM generate_series(%s::int, %s) n",
                start,
                start + 99,
            )
        worker.settle(PATIENCE)
    done = [int(id) for id in shop.effects()]
    assert sorted(done, key=lambda id: id % 7) == sorted(range(600), key=lambda id: id % 7)


def test_a_higher_priority_runs_first(shop):
    rules = Rules()
    for name, priority in (("low", -1), ("high", 5), ("usual", 0)):
        rules.add(Insert("orders"), lambda m, db: note(db, m.rule), name=name, priority=priority)
    shop.install(rules)
    shop.order(1, 2, 3)
    shop.run_once(rules, concurrency=1)
    assert shop.effects() == ["high"] * 3 + ["usual"] * 3 + ["low"] * 3


def test_async_conditions_and_actions(shop):
    async def is_odd(match):
        await asyncio.sleep(0)
        return match["order"]["id"] % 2

    async def act(match, db):
        await asyncio.sleep(0)
        note_order(match, db)

    run_to_the_end(shop, each_order(act, when=is_odd), 1, 2, 3)
    assert shop.effects() == ["1", "3"]


@pytest.mark.parametrize("stuck_in", ["python", "postgres", "asyncio"])
def test_a_timeout_undoes_the_action_and_frees_its_thread(shop, stuck_in):
    released, ended = threading.Event(), threading.Event()

    def slow(match, db):
        note_order(match, db)
        if stuck_in == "asyncio":
            return asyncio.sleep(PATIENCE)
        if stuck_in == "postgres":
            db.execute(sqlalchemy.text("SELECT pg_sleep(600)"))
        released.wait(PATIENCE)
        ended.set()
        return None

    rules = each_order(slow, timeout="200ms", retries=0, priority=1)
    rules.add(Insert("orders"), lambda match, db: note(db, "other"), name="other")
    run_to_the_end(shop, rules, 1, concurrency=1)
    released.set()
    assert stuck_in != "python" or ended.wait(PATIENCE)
    [dead] = shop.firings(state="dead")
    assert "TimeoutError: it ran past its timeout of 200ms" in dead.error
    assert ("in sleep" if stuck_in == "asyncio" else "in slow") in dead.error
    assert shop.effects() == ["other"]


def test_a_lost_connection_uses_no_retry_but_cannot_go_on_for_ever(shop, monkeypatch):
    monkeypatch.setattr(lanes, "MAX_INTERRUPTIONS", 3)
    tries = Counter()

    def act(match, db):
        id = match["order"]["id"]
        tries[id] += 1
        note_order(match, db)
        if id == 2 or tries[id] == 1:
            db.execute(sqlalchemy.text("SELECT pg_terminate_backend(pg_backend_pid())"))

    done, dead = run_to_the_end(shop, each_order(act, retries=0), 1, 2)
    assert (done.state, dead.state, tries, shop.effects()) == ("done", "dead", {1: 2, 2: 3}, ["1"])
    assert "lost 3 times" in dead.error


def test_a_pause_loses_nothing(shop):
    with shop.worker(each_order()) as worker:
        admin.pause(shop.connection, "new")
        shop.order(1, 2)
        worker.settle(PATIENCE)
        assert (shop.status("new").state, shop.status("new").pending) == ("paused", 2)
        admin.resume(shop.connection, "new")
        worker.settle(PATIENCE)
    assert shop.effects() == ["1", "2"]


def test_an_actions_changes_and_events_trigger_further_rules_and_carry_their_cause(shop):
    Done = EventType("done")
    rules = each_order(
        lambda match, db: db.execute(sqlalchemy.text("INSERT INTO payments VALUES (1)"))
    )
    rules.add(Insert("payments"), lambda match, db: eca.emit(db, Done), name="second")
    rules.add(Done, name="third")
    first, second, third = run_to_the_end(shop, rules, 1)
    assert [(f.cause, f.depth) for f in (first, second, third)] == [
        (None, 0),
        (first.id, 1),
        (second.id, 2),
    ]


def test_pitfall_a_rule_feeds_itself(shop):
    def touch(match, db):
        db.execute(sqlalchemy.text("UPDATE orders SET total = coalesce(total, 0) + 1"))

    rules = each_order(touch)
    rules.add(Update("orders"), touch, name="again")
    *done, dead = run_to_the_end(shop, rules, 1, max_depth=4)
    assert (len(done), dead.state, shop.value("SELECT total FROM orders")) == (4, "dead", 4)
    assert "depth limit of 4" in dead.error
    assert "new -> again (4 times)" in dead.error
