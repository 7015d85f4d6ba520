"""Whatever keeps a rule from firing shows, with its cause, wherever an operator looks."""

import asyncio
import json
import logging
import threading
from datetime import timedelta

import pytest

from eca.live import status
from eca.live.actions import thread_usage
from eca.live.tracebacks import headline
from tests.live.monitoring import eca_says, get, samples
from tests.live.support import PATIENCE, each_order, run_to_the_end, unpaid, wait_until


def assert_shows(shop, worker, kind, rule, cause):
    """In `eca status`, its JSON, /health and /metrics."""
    port = worker.serve_metrics(0)
    wait_until(lambda: cause in eca_says("status", "--db", shop.url), cause)
    [row] = map(json.loads, eca_says("status", "--json", "--db", shop.url).splitlines())
    assert any(each["kind"] == kind and cause in each["cause"] for each in row["troubles"])
    code, text = get(port, "/health?strict")
    assert code == 503
    assert cause in text
    assert cause in get(port, "/health")[1]
    metric = ("eca_rule_trouble", *sorted([kind, rule])) if rule else ("eca_trouble", kind)
    assert samples(port)[metric] == 1
    return port


def test_with_no_worker_an_overdue_deadline_counts_as_lag(shop):
    shop.install(unpaid("1h"))
    shop.order(1)
    shop.run_once(unpaid("1h"))
    assert shop.status("unpaid").lag == 0
    due = shop.value("SELECT next_due - time FROM eca.progress, eca.history")
    assert timedelta(hours=1) <= due < timedelta(hours=1, seconds=1)

    shop.run("UPDATE eca.progress SET next_due = next_due - interval '3h'")  # Time passes.
    assert shop.status("unpaid").lag > 7200
    said = eca_says("status", "--db", shop.url)
    assert "No worker is running" in said
    assert "unpaid: An event or a deadline has waited 2" in said


def test_a_rule_whose_attempts_fail_shows_its_last_error(shop):
    def call(match):
        raise ConnectionError("the mail server is down")

    with shop.worker(each_order(call), backoff="1h") as worker:
        shop.order(1)
        cause = "ConnectionError: the mail server is down"
        port = assert_shows(shop, worker, "failing", "new", cause)
        assert samples(port)["eca_rule_firings_failing", "new"] == 1
        assert get(port, "/health")[0] == 200  # A restart would not help.


def test_hung_attempts_show_and_so_do_the_firings_behind_them(shop, monkeypatch):
    monkeypatch.setattr(thread_usage, "HUNG", 0.2)
    monkeypatch.setattr(status, "TROUBLE_AFTER", 0.2)
    release = threading.Event()
    with shop.worker(each_order(lambda m: release.wait(PATIENCE), keyed=True), lease=2) as worker:
        shop.order(*range(6))
        port = assert_shows(shop, worker, "hung", "new", "4 attempts hung")
        assert samples(port)["eca_rule_attempts_hung", "new"] == 4
        assert_shows(shop, worker, "queued", "new", "threads are busy")
        release.set()
        monkeypatch.setattr(status, "TROUBLE_AFTER", PATIENCE)
        wait_until(lambda: get(port, "/health?strict") == (200, "ok\n"))


def test_a_stuck_leader_shows_who_blocks_it(shop, monkeypatch):
    monkeypatch.setattr(status, "TROUBLE_AFTER", 0.2)
    with shop.worker(each_order()) as worker, shop.transaction() as blocker:
        worker.settle(PATIENCE)
        blocker.execute("SELECT FROM eca.head FOR UPDATE")
        shop.order(1)
        cause = f"held by Postgres backend {blocker.info.backend_pid}"
        assert_shows(shop, worker, "leader_stuck", None, cause)
        blocker.rollback()
        wait_until(shop.effects)


def test_a_blocked_event_loop_shows(shop, monkeypatch):
    monkeypatch.setattr(thread_usage, "HUNG", 0.2)
    blocking, release = threading.Event(), threading.Event()

    async def block(match):
        blocking.set()
        release.wait(PATIENCE)

    with shop.worker(each_order(block, keyed=True), lease=2) as worker:
        shop.order(1)
        assert blocking.wait(PATIENCE)
        shop.order(2)
        port = assert_shows(shop, worker, "worker", None, "event loop, which is blocked")
        assert get(port, "/health")[0] == 503
        release.set()


def test_a_firing_that_dies_is_logged_with_its_exception_and_fields(shop, caplog):
    def fail(match):
        raise KeyError("sku")

    [firing] = run_to_the_end(shop, each_order(fail, retries=1), 1)
    [record] = [each for each in caplog.records if each.levelno == logging.ERROR]
    assert (record.rule, record.firing, record.exc_info[0]) == ("new", firing.id, KeyError)
    assert record.exc_info[2] is not None
    assert record.getMessage().endswith("is dead: KeyError: 'sku'")


def at_length(match):
    raise ValueError("x" * 50_000)


async def in_a_group(match):
    async def fail():
        raise ValueError("x")

    async with asyncio.TaskGroup() as group:
        group.create_task(fail())


@pytest.mark.parametrize("action", [at_length, in_a_group])
def test_the_name_and_traceback_of_any_exception_are_kept(shop, action):
    [firing] = run_to_the_end(shop, each_order(action, retries=0), 1)
    assert headline(firing.error).startswith("ValueError: x")
    assert f"in {action.__name__}" in firing.error
