"""Through PgBouncer in transaction mode, where a session's state goes to whoever comes next."""

import random

from eca.live.installer import uninstall
from tests.faults import audit, shop, writers
from tests.faults.pooler import pooled
from tests.live.support import Database, wait_until

_LEFT_BEHIND = """
SELECT (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())
    + (SELECT count(*) FROM pg_prepared_statements) + (SELECT count(*) FROM pg_listening_channels())
    + (SELECT count(*) FROM pg_settings WHERE source = 'session'
        AND lower(name) NOT IN ('application_name', 'client_encoding', 'datestyle', 'timezone'))
    + length(coalesce(current_setting('eca.cause', true), ''))
"""


def test_pitfall_a_pooler(database_url):
    rng = random.Random(1)
    with pooled(database_url, size=3) as url, Database(url) as db:

        def write():
            for _ in range(40):
                writers.write_once(db.connection, rng)
                assert first.leads + second.leads <= 1

        writers.create_tables(url)
        first, second = (db.worker(shop.rules, lease="1m") for _ in range(2))
        with first:
            wait_until(lambda: first.leads)
            second.start()
            write()
            assert (first.leads, db.value("SELECT epoch FROM eca.head")) == (True, 1)
        try:
            write()
            audit.wait_for_effects(db)
            assert (second.leads, db.value("SELECT epoch FROM eca.head")) == (True, 2)
        finally:
            second.stop()
        counts = audit.audit(db)
        assert db.status("ordered").matches == counts["ordered"] > 0
        assert {db.value(_LEFT_BEHIND) for _ in range(6)} == {0}
        assert uninstall(url)
