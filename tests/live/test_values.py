"""What an action sees of the rows and events that were written."""

import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pytest

from eca import EventType, Insert, Rules, Seq, Update
from eca_storage import database, urls
from tests.live.support import Database, each_order

COLUMNS = [
    ("smallint", "-1", -1),
    ("bigint", "9223372036854775807", 2**63 - 1),
    ("real", "1.5", 1.5),
    ("double precision", "-Infinity", float("-inf")),
    ("numeric", "1.10", Decimal("1.10")),
    ("boolean", "t", True),
    ("text", 'é "q" \\ \n \x01', 'é "q" \\ \n \x01'),
    ("varchar(5)", "007", "007"),
    ("uuid", str(UUID(int=1)), UUID(int=1)),
    ("date", "2024-02-29", date(2024, 2, 29)),
    ("timestamp", "2024-01-01 12:00", datetime(2024, 1, 1, 12, tzinfo=UTC)),
    ("timestamptz", "2024-01-01 12:00:00.000001+05:30", datetime(2024, 1, 1, 6, 30, 0, 1, UTC)),
    ("time", "12:34", "12:34:00"),
    ("interval", "1 day 2 hours", timedelta(days=1, hours=2)),
    ("interval", "-1 year 2 months -0.5 seconds", timedelta(days=-300, seconds=-0.5)),
    ("json", '{"a":\n["\\u0000"]}', {"a": ["\0"]}),
    ("jsonb", '{"a": {"b": null}}', {"a": {"b": None}}),
    ("integer[]", "{{1,2},{3,NULL}}", [[1, 2], [3, None]]),
    ("bytea", "\\x00ff", "\\x00ff"),
    ("inet", "10.0.0.1", "10.0.0.1"),
    ("int4range", "[1,5)", "[1,5)"),
    ("mood", "fine", "fine"),
    ("positive", "3", 3),
    ("pair", "(1,x)", {"n": 1, "t": "x"}),
    ("point", "(1,2)", "(1,2)"),
    ("tsvector", "cat", "'cat'"),
]


def test_every_usual_column_type(db):
    db.run(
        "CREATE TYPE mood AS ENUM ('fine'); CREATE TYPE pair AS (n int, t text);"
        "CREATE DOMAIN positive AS int CHECK (VALUE > 0);"
        f"CREATE TABLE t ({', '.join(f'c{n} {each[0]}' for n, each in enumerate(COLUMNS))})"
    )
    names = [f"c{n}" for n in range(len(COLUMNS))]
    seen = []
    rules = Rules()
    rules.add(Insert("t").named("row"), seen.append, name="inserted")
    rules.add(Update("t", *names), name="changed")
    db.install(rules)
    db.run(f"INSERT INTO t VALUES ({', '.join(['%s'] * len(COLUMNS))})", *(c[1] for c in COLUMNS))
    db.run("INSERT INTO t DEFAULT VALUES; UPDATE t SET c0 = c0")
    db.run_once(rules)
    full, empty = (match["row"].data for match in seen)
    assert [(value, type(value)) for value in full.values()] == [
        (c[2], type(c[2])) for c in COLUMNS
    ]
    assert empty == dict.fromkeys(names)
    assert (db.status("changed").matches, db.status("changed").rejected) == (0, 0)


def test_pitfall_a_large_row(shop):
    memo = "".join(chr(0x400 + n * n % 4001) for n in range(500_000))
    shop.run("INSERT INTO orders (id, memo) VALUES (1, %s)", memo)
    seen = []
    rules = Rules()
    rules.add(Update("orders", "status").named("order"), seen.append, name="status")
    rules.add(Update("orders", "memo"), name="memo")
    shop.install(rules)
    shop.run("UPDATE orders SET status = 'paid'")
    shop.run_once(rules)
    [change] = [match["order"] for match in seen]
    assert change["memo"] == change.old["memo"] == memo
    assert (change.old["status"], change["status"]) == (None, "paid")
    assert shop.status("memo").matches == 0


def test_pitfall_rounded_numbers(shop):
    big, fine = 2**53 + 1, Decimal("0.10000000000000000001")
    order = Insert("orders").named("order").by("id")
    pattern = Seq(order.where(order["total"] > Decimal("0.1")), Insert("payments").by("order_id"))
    seen = []
    rules = Rules()
    rules.add(pattern.select(twice=order["total"] * 2), seen.append, name="paid")
    shop.install(rules)
    shop.run("INSERT INTO orders (id, total) VALUES (%s, %s), (%s, 0.1)", big, fine, big + 1)
    shop.pay(big - 1, big, big + 1)
    shop.run_once(rules)
    [match] = seen
    assert (match.key, match["order"]["id"]) == ((big,), big)
    assert (match["order"]["total"], match["twice"]) == (fine, 2 * fine)


def test_pitfall_one_bad_event(shop):
    seen = []
    rules = Rules()
    rules.add(EventType("login", tries=int), seen.append, name="login")
    shop.install(rules)
    for tries in ("1", '"many\\u0000"', "3"):
        shop.run("SELECT eca.emit('login', %s)", f'{{"tries": {tries}}}')
    shop.run_once(rules)
    assert [match["login"]["tries"] for match in seen] == [1, 3]
    found = shop.status("login")
    [(_, seq, reason, detail)] = found.set_aside
    assert (found.rejected, seq, reason) == (1, 2, "rejected")
    assert "tries" in detail
    assert "many" in detail


def test_a_key_may_be_any_text_of_any_length(shop):
    keys = ["nul \0", "it's \\ %s", "".join(chr(0x400 + n * n % 4001) for n in range(20_000))]
    seen = []
    rules = Rules()
    rules.add(EventType("login", user=str).by("user"), seen.append, name="it's %s / odd")
    shop.install(rules)
    for key in keys:
        shop.run("SELECT eca.emit('login', %s)", json.dumps({"user": key}))
    shop.run_once(rules)
    assert sorted(match.key for match in seen) == sorted((key,) for key in keys)


def refuse(match):
    raise ValueError(*match.key)


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_databases_in_other_encodings(shared_server, encoding):
    name = f"in_{encoding.lower()}"
    with database.session(shared_server.url) as admin:
        admin.execute(f"CREATE DATABASE {name} ENCODING {encoding} TEMPLATE template0")
    seen = []
    with Database(urls.with_database(shared_server.url, name)) as db:
        db.create_shop()
        rules = each_order(seen.append)
        rules.add(EventType("hello", to=str).by("to"), refuse, name="hello", retries=0)
        db.install(rules)
        db.run("SELECT eca.emit('hello', %s)", json.dumps({"to": "世界"}))
        db.run("INSERT INTO orders (id, memo) VALUES (1, 'café')")
        db.run_once(rules)
        assert "ValueError: \\u4e16\\u754c" in db.firings(state="dead")[0].error
    assert [match["order"]["memo"] for match in seen] == ["café"]
