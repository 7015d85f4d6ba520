"""Order, deadlines and lateness on the live path."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

import eca
from eca import At, EventType, Every, Insert, Not, Rules, Seq, Truncate, Update
from tests.live.support import PATIENCE, each_order, note, unpaid, wait_until

A = EventType("a", key=int)
B = EventType("b", key=int)


def test_pitfall_a_quiet_key(shop):
    seen = []
    rules = Rules()
    rules.add(Seq(A, Not(B), within="200ms").by("key"), seen.append, name="quiet", slack=0)
    with shop.worker(rules):
        eca.emit(shop.connection, A, {"key": 1})
        wait_until(lambda: seen)
    [match] = seen
    assert match.time == match["a"].time + timedelta(milliseconds=200)
    assert shop.status("quiet").state_size == 0


def test_pitfall_state_outlives_its_window(shop):
    rules = Rules()
    rules.add(Seq(A, B, within="2s").by("key"), name="pair", slack=0)
    with shop.worker(rules) as worker:
        shop.run(
            "SELECT eca.emit('a', json_build_object('key', n)) FROM generate_series(1, 10000) n"
        )
        worker.settle(PATIENCE)
        wait_until(lambda: shop.status("pair").state_size == 0)
    assert shop.status("pair").matches == 0


def test_pitfall_swapped_arrivals(shop):
    seen = []
    rules = Rules()
    rules.add(Seq(A, Not(B), within="1s").by("key"), seen.append, name="missed", slack="3s")
    with shop.worker(rules):
        shop.run(
            "SELECT eca.emit(type, json_build_object('key', key), now() - ago::interval) FROM"
            " (VALUES ('b', 1, '1s'), ('a', 1, '1.5s'), ('a', 2, '1.4s')) AS e (type, key, ago)"
        )
        wait_until(lambda: seen)
    assert [match.key for match in seen] == [(2,)]
    assert (shop.status("missed").matches, shop.status("missed").late) == (1, 0)


def test_pitfall_ids_commit_out_of_order(shop):
    with shop.worker(each_order()) as worker, shop.transaction() as slow:
        for id, end in ((1, slow.commit), (3, slow.rollback)):
            slow.execute("INSERT INTO orders VALUES (%s)", [id])
            shop.order(id + 1)
            worker.settle(PATIENCE)
            end()
            worker.settle(PATIENCE)
    assert shop.effects() == ["2", "1", "4"]


def test_pitfall_a_long_transaction(shop):
    with shop.worker(each_order()), shop.transaction() as unrelated:
        unrelated.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        unrelated.execute("INSERT INTO payments VALUES (1)")
        for id in range(1, 6):
            shop.order(id)
            wait_until(lambda id=id: len(shop.effects()) == id)


def test_pitfall_one_transaction_one_timestamp(shop):
    paid, shipped = (
        Update("orders", "status").where(status=status).named(status)
        for status in ("paid", "shipped")
    )
    rules = Rules()
    rules.add(Seq(paid, shipped).by("id"), name="forward")
    rules.add(Seq(shipped, paid).by("id"), name="backward")
    rules.add(eca.Before(paid, shipped).by("id"), name="strictly")
    shop.install(rules)
    shop.run(
        "BEGIN; INSERT INTO orders VALUES (1); UPDATE orders SET status = 'paid';"
        "UPDATE orders SET status = 'shipped'; COMMIT"
    )
    shop.run_once(rules)
    assert sorted(firing.rule for firing in shop.firings()) == ["forward", "strictly"]


def test_pitfall_truncate(shop):
    rules = Rules()
    changes = eca.Or(Insert("orders"), Truncate("orders"))
    rules.add(changes, lambda match, db: note(db, match.events[0].type), name="log")
    shop.install(rules)
    shop.run("INSERT INTO orders VALUES (1); TRUNCATE orders; INSERT INTO orders VALUES (1)")
    shop.run_once(rules)
    assert shop.effects() == ["orders.insert", "orders.truncate", "orders.insert"]


def test_pitfall_an_outage(shop):
    shop.install(unpaid("300ms"))
    shop.run("INSERT INTO orders VALUES (1), (2), (3); INSERT INTO payments VALUES (1)")
    shop.wait_for_clock(0.31)
    shop.pay(3)
    shop.run_once(unpaid("300ms"))
    shop.run_once(unpaid("300ms"))
    assert sorted(shop.effects()) == ["2", "3"]


def test_a_late_event_is_counted_and_skipped_by_the_rules_that_it_is_late_for(shop, caplog):
    rules = Rules()
    rules.add(A, name="strict")
    rules.add(A, name="lenient", slack="2h")
    shop.install(rules)
    eca.emit(shop.connection, A, {"key": 1}, time=datetime.now(UTC) - timedelta(hours=1))
    shop.run_once(rules)
    shop.run("DELETE FROM eca.snapshots")
    shop.run_once(rules)
    strict, lenient = shop.status("strict"), shop.status("lenient")
    assert (strict.matches, strict.late, lenient.matches, lenient.late) == (0, 1, 1, 0)
    assert "the slack is 5s" in strict.set_aside[0].detail
    assert caplog.text.count("passed over 1 late") == 1


def test_a_future_event_fires_when_its_time_comes(shop):
    seen = []
    rules = Rules()
    rules.add(A, lambda match: seen.append((match.time, datetime.now(UTC))), name="due")
    with shop.worker(rules):
        soon = datetime.now(UTC) + timedelta(milliseconds=300)
        eca.emit(shop.connection, A, time=soon + timedelta(days=1))
        eca.emit(shop.connection, A, time=soon)
        [(time, ran_at)] = wait_until(lambda: seen)
    assert time == soon <= ran_at


def test_a_timer_that_sets_itself_again_is_no_runaway_chain(shop):
    rules = Rules()

    @rules.on(At(A, A.time + "10ms").by("key"), slack=0)
    def again(match, db):
        if match["a"]["key"] < 4:
            eca.emit(db, A, {"key": match["a"]["key"] + 1})

    with shop.worker(rules, max_depth=2):
        eca.emit(shop.connection, A, {"key": 0})
        wait_until(lambda: len(shop.firings(state="done")) == 5 or shop.firings(state="dead"))
    assert not shop.firings(state="dead")


def test_every_tick_since_the_installation_fires_once_across_workers_and_outages(shop):
    seen = []
    rules = Rules()
    rules.add(Every("100ms"), lambda match: seen.append(match.time), name="tick")
    shop.install(rules)
    for _ in range(2):
        shop.wait_for_clock(0.3)
        with shop.worker(rules) as one, shop.worker(rules):
            one.settle(PATIENCE)
    step = timedelta(milliseconds=100)
    assert len(seen) >= 5
    assert timedelta(0) <= seen[0] - shop.value("SELECT start_clock FROM eca.rules") <= step
    assert {later - earlier for earlier, later in pairwise(seen)} == {step}


def test_events_emitted_ahead_for_one_instant_are_not_late(shop):
    seen = []
    rules = Rules()
    rules.add(A, seen.append, name="due", slack=0)
    shop.install(rules)
    soon = datetime.now(UTC) + timedelta(milliseconds=300)
    shop.run(
        "SELECT eca.emit('a', json_build_object('key', n), %s) FROM generate_series(0, 9) n", soon
    )
    shop.wait_for_clock(0.3)
    shop.run_once(rules)
    assert [(match["a"]["key"], match.time) for match in seen] == [(n, soon) for n in range(10)]
