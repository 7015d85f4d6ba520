"""Holds the history against the tables, and the actions' effects against `detect`."""

import time
from collections import Counter
from itertools import groupby

import eca
from eca.compiler import compile_plan
from eca.live.records import event_of
from eca_storage import history
from tests.faults import shop
from tests.live.support import PATIENCE

_SCHEMAS = {schema.type: schema for schema in compile_plan(shop.rules).schemas}

_AT_REST = """
SELECT NOT EXISTS (SELECT FROM eca.inbox)
    AND NOT EXISTS (SELECT FROM eca.firings WHERE state = 'pending')
    AND (SELECT clock FROM eca.head) > (SELECT max(time) FROM eca.history) + %s * interval '1 s'
"""


def read_history(db):
    stored = history.look_up(db.connection, db.column("SELECT seq FROM eca.history"))
    return [event_of(each, _SCHEMAS.get(each.type)) for _, each in sorted(stored.items())]


def wait_for_effects(db, meanwhile=lambda: None):
    """Until the workers have done all that they should. The audit says what, if they never do."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        meanwhile()
        if db.value(_AT_REST, shop.SECONDS_TO_SETTLE):
            done = set(db.column("SELECT match FROM effects"))
            if all(match.id in done for match in eca.detect(shop.rules, read_history(db))):
                return
        time.sleep(0.1)


def audit(db):
    """Gives the number of effects of each rule."""
    events = read_history(db)
    _audit_history(db, events)
    assert not [each for each in db.firings(state="dead") if each.rule in shop.PATTERNS]
    matches = eca.detect(shop.rules, events)
    effects = db.run("SELECT rule, match, content FROM effects ORDER BY id").fetchall()
    expected = Counter((match.rule, match.id, shop.content(match)) for match in matches)
    assert not expected - Counter(effects), "effects were lost"
    assert not Counter(effects) - expected, "effects happened twice, or without a match"

    by_id = {match.id: match for match in matches}
    ran = sorted((by_id[id_] for _, id_, _ in effects), key=lambda match: (match.rule, match.key))
    for lane, own in groupby(ran, lambda match: (match.rule, match.key)):
        times = [match.time for match in own]
        assert times == sorted(times), f"{lane} ran out of order"
    return Counter(match.rule for match in matches)


def _audit_history(db, events):
    def captured(type_, *fields):
        return sorted(tuple(e[field] for field in fields) for e in events if e.type == type_)

    def rows(query):
        return sorted(db.run(query))

    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert captured("orders.insert", "id", "total") == rows("SELECT id, total FROM orders")
    assert captured("payments.insert", "id") == rows("SELECT id FROM payments")
    assert captured("login", "id") == rows("SELECT id FROM logins")
    assert captured("reminded", "match") == rows("SELECT match FROM effects WHERE rule = 'unpaid'")
    edits = [(e["id"], e["version"]) for e in events if e.type == "customers.update"]
    in_order_of_each_row = sorted(edits, key=lambda edit: edit[0])
    assert in_order_of_each_row == rows("SELECT id, generate_series(1, version) FROM customers")
