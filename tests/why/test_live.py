"""`eca why` on a real database, after a real worker."""

import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

from typer.testing import CliRunner

import eca
from eca.cli.app import build
from eca.live import admin
from eca.live.retention import prune
from eca.why import query
from eca.why.keys import key_parts
from eca_detectors.records import MatchRecord
from eca_storage import head
from tests.live.support import each_order, paid, unpaid

Login = eca.EventType("login", user=str, ok=bool)


def why(db, rule, *key, **bounds):
    return query.ask_why(db.connection, rule, key, query.QueryLimits(**bounds))


def emit(db, type_, data, time=None):
    db.run("SELECT eca.emit(%s, %s, %s::timestamptz)", type_, json.dumps(data, default=str), time)


def rule_of(pattern, **options):
    rules = eca.Rules()
    rules.add(pattern, lambda match: None, name="rule", **options)
    return rules


def test_the_command_says_what_waits_and_what_was_blocked(shop):
    shop.install(rules := unpaid("1h"))
    shop.order(1, -2)
    shop.pay(1)
    shop.run_once(rules)

    def run(*arguments):
        return CliRunner().invoke(build(), ["why", "unpaid", "--db", shop.url, *arguments]).output

    blocked = "No firing for id = 1: order (seq 1) was blocked by payments.insert (seq 3), under"
    assert blocked in run("1")
    assert "No firing for id = -2: order (seq 2) will match at " in run("--", "-2")
    assert "No firing for id = 3: no event was found with this key." in run("3")
    assert "#" not in run("1")
    answer = json.loads(run("--json", "--", "-2"))
    [event], [finding], [firing] = answer["events"], answer["findings"], answer["firings"]
    deadline = datetime.fromisoformat(event["time"]) + timedelta(hours=1)
    assert answer["key"] == {"id": "-2"}
    assert event["leaves"] == [{"leaf": "order", "fits": True, "failed": []}]
    assert (finding["outcome"], finding["until"]) == ("waiting", deadline.isoformat())
    assert (firing["state"], firing["bindings"]) == ("coming", {"order": 2})


def test_events_that_took_no_part_say_why(db):
    db.install(eca.Rules())
    emit(db, "login", {"user": "ann"})
    db.install(rules := rule_of(eca.Once(Login.where(ok=True), cooldown=1).by("user"), slack="1h"))
    now = db.value("SELECT now()")
    emit(db, "login", {"user": "ann", "ok": True}, now - timedelta(hours=2))
    emit(db, "login", {"user": "ann", "ok": "yes"})
    emit(db, "login", {"user": "ann", "ok": False})
    emit(db, "login", {"user": None})
    emit(db, "login", {"user": "ann"}, now + timedelta(days=1))
    db.run_once(rules)
    emit(db, "login", {"user": "ann"})
    head.catch_up(db.connection)
    emit(db, "login", {"user": "ann"})

    answer = why(db, "rule", "ann")
    assert [(event.seq, event.status) for event in answer.events] == [
        (2, "late"),
        (1, "before"),
        (3, "rejected"),
        (4, "settling"),
        (6, "unread"),
        (None, "inbox"),
        (None, "future"),
    ]
    assert "'yes' is not a bool" in answer.events[2].detail
    assert answer.events[3].leaves[0].failed == ["ok == true (ok is false)"]
    assert not answer.findings + answer.firings
    notes = " ".join(answer.notes)
    assert "No worker is running" in notes
    assert "null or unreadable in 1 event" in notes
    assert (db.status("rule").late, db.status("rule").rejected) == (1, 1)


def test_the_verdict_on_an_event_that_took_no_part_is_a_sentence(db):
    db.install(rules := rule_of(Login.where(ok=True).by("user"), slack="1s"))
    now = db.value("SELECT now()")
    emit(db, "login", {"user": "early"}, now + timedelta(days=1))
    emit(db, "login", {"user": "late"}, now - timedelta(hours=1))
    emit(db, "login", {"user": "", "ok": "yes"})
    db.run_once(rules)
    emit(db, "login", {"user": "new"})
    db.run("UPDATE eca.history SET arrival = time + '1h 0.000228s' WHERE seq = 1")

    assert [why(db, "rule", user).verdict for user in ("early", "late", "new")] == [
        "No firing for user = early: the last event, login, is dated in the future, "
        "and waits for its time.",
        "No firing for user = late: the last event, login (seq 1), was late: "
        "it came 1h after its time, and the slack is 1s.",
        "No firing for user = new: the last event, login, is still in the inbox, "
        "since no worker has taken it.",
    ]
    rejected = 'No firing for user = "": the last event, login (seq 2), was rejected: '
    assert why(db, "rule", "").verdict.startswith(rejected)
    assert db.status("rule").set_aside[1].detail.startswith("login: it came 1h after its time")


def test_what_became_of_the_firings(shop):
    def act(match):
        if match["order"]["id"] == 3:
            raise ValueError("cannot reach smtp://ann:hunter2@mail")

    rules = each_order(act, retries=0, when=lambda match: match["order"]["id"] != 2)
    shop.install(rules)
    shop.order(1, 2, 3)
    shop.run_once(rules)
    admin.pause(shop.connection, "new")
    shop.order(4)
    shop.run_once(rules)

    answer = why(shop, "new")
    assert answer.verdict == "4 firings: 1 done, 1 skipped, 1 dead, 1 paused."
    assert "condition (when=) said no" in answer.firings[1].text
    assert "ValueError: cannot reach smtp://ann:***@mail" in answer.firings[2].error
    assert why(shop, "new", limit=2).verdict == "The last 2 firings: 1 dead, 1 paused."
    admin.resume(shop.connection, "new")
    assert "waits for a worker" in why(shop, "new").firings[3].text


def test_the_command_names_what_holds_the_rule_up(shop):
    shop.install(rules := each_order(lambda match: 1 / 0))
    shop.order(1)
    shop.run_once(rules, backoff="1h")
    output = CliRunner().invoke(build(), ["why", "new", "--db", shop.url]).output
    assert "with retries left: ZeroDivisionError: division by zero." in output
    assert output.count("No worker is running") == 1


def test_a_key_of_every_type_is_read_from_text(db):
    values = {
        "text": ("a\x1fb, c", "a\x1fb, c"),
        "count": (7, "007"),
        "ratio": (0.5, "5e-1"),
        "flag": (True, "yes"),
        "price": (Decimal("1.5"), "1.50"),
        "ref": (UUID(int=0xAB), f"{0xAB:032X}"),
        "day": (date(2024, 3, 1), "2024-03-01"),
        "at": (datetime(2024, 3, 1, 9, tzinfo=UTC), "2024-03-01T10:00+01:00"),
        "extra": ({"a": 1, "b": [2]}, '{"b": [2], "a": 1.0}'),
    }
    data = {name: value for name, (value, _) in values.items()}
    thing = eca.EventType("thing", **{name: type(value) for name, value in data.items()})
    db.install(rules := rule_of(thing.by(*values)))
    emit(db, "thing", data | {"price": 1.5})
    emit(db, "thing", data | {"price": 2})
    db.run_once(rules)

    shown = key_parts(MatchRecord.from_json(db.firings()[0].record))
    for key in shown, [text for _, text in values.values()]:
        answer = why(db, "rule", *key)
        assert [event.seq for event in answer.events] == [1]
        assert answer.verdict.startswith("1 firing for text = a\x1fb, c, count = ")
        assert answer.verdict.endswith(": 1 done.")


def test_an_answer_says_where_it_is_cut(shop):
    shop.install(rules := paid())
    shop.order(*range(1, 6001))
    shop.run_once(rules)
    before_payment = head.read(shop.connection).clock
    shop.pay(1)
    shop.run_once(rules)

    whole = why(shop, "paid", "1")
    assert [event.seq for event in whole.events] == [1, 6001]
    assert whole.notes == ["No worker is running, so the rule's clock stands still."]
    earlier = why(shop, "paid", "1", until=before_payment)
    assert earlier.verdict == (
        "No firing for id = 1: order (seq 1) waits for payments.insert, with no time limit."
    )
    assert "searched only back to" in why(shop, "paid", "1", search=100).notes[-1]
    prune(shop.connection, 0)
    assert "has been pruned" in why(shop, "paid", "2").notes[-1]


def test_of_a_busy_key_only_the_last_events_are_replayed(shop):
    order = eca.Insert("orders").named("order")
    shop.install(rules := rule_of(order.having(eca.Count(order, within="1h") < 0)))
    shop.order(*range(2100))
    shop.run_once(rules)

    answer = why(shop, "rule", limit=3)
    assert [event.seq for event in answer.events] == [2098, 2099, 2100]
    assert len(answer.findings) == 3
    assert "too much to replay it all" in answer.notes[-1]


def test_a_new_pattern_does_not_fire_for_the_past(shop):
    order = eca.Insert("orders")
    shop.install(rules := rule_of(order.where(id=2)))
    shop.order(1)
    shop.run_once(rules)
    assert "does not fit 'orders.insert': it fails id == 2 (id is 1)" in why(shop, "rule").verdict
    shop.install(rules := rule_of(order))
    shop.run_once(rules)
    assert "a new version does not fire for the past" in why(shop, "rule").verdict


def test_rows_that_were_already_there_count_only_for_the_rule_that_was_fed_them(shop):
    shop.order(1)
    shop.install(rules := unpaid("1h"))
    rules.add(eca.Insert("orders").by("id"), lambda match: None, name="fed")
    shop.install(rules, existing=True)
    shop.run_once(rules)
    assert [event.status for event in why(shop, "fed", "1").events] == ["read"]
    assert why(shop, "fed", "1").verdict == "1 firing for id = 1: 1 done."
    assert not why(shop, "unpaid", "1").events
