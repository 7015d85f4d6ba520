"""New rules that are shown the rows that are there already."""

import threading
from itertools import count

from eca import At, Enters, Insert, Leaves, Rules
from eca_storage import database
from tests.live.support import PATIENCE, wait_until


def test_a_ticket_that_is_stuck_already_is_caught_once(eca_live):
    waiting, moved_on = Enters("tickets", status="waiting"), Leaves("tickets", status="waiting")
    rules = Rules()
    rules.add(At(waiting, waiting["since"] + "2d", unless=moved_on).by("id"), name="stuck")
    tables = """
        CREATE TABLE tickets AS SELECT id, status, now() - age::interval AS since FROM (VALUES
            (1, 'waiting', '3 days'), (2, 'waiting', '1 day'), (3, 'waiting', '1 day'),
            (4, 'closed', '3 days')) AS given (id, status, age)
    """
    live = eca_live(rules, tables=tables, feed_existing=True)
    assert live.assert_fired("stuck").key == (1,)
    live.execute("UPDATE tickets SET status = 'closed' WHERE id = 2")
    live.worker.stop()
    live.worker.start()
    live.advance("25h")
    assert [match.key for match in live.fired()] == [(1,), (3,)]


def test_no_row_is_missed_or_seen_twice_beside_a_writer_and_a_worker(shop):
    rules = Rules()
    rules.add(Insert("orders").by("id"), name="new")
    stop = threading.Event()

    def write():
        with database.connect(shop.url) as connection:
            for id in count(1):
                connection.execute("INSERT INTO orders (id) VALUES (%s)", [id])
                if stop.wait(0.002):
                    return

    def written():
        return shop.value("SELECT count(*) FROM orders")

    writer = threading.Thread(target=write)
    with shop.worker(Rules()):
        writer.start()
        try:
            wait_until(written)
            shop.install(rules, existing=True)
            so_far = written()
            wait_until(lambda: written() > so_far)
        finally:
            stop.set()
            writer.join()
        with shop.worker(rules) as worker:
            worker.settle(PATIENCE)
    once_each = shop.run("SELECT count(*), count(DISTINCT key) FROM eca.firings").fetchone()
    assert once_each == (written(), written())
