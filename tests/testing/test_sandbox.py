import asyncio
import enum
from datetime import datetime, timedelta
from decimal import Decimal
from unittest.mock import Mock
from uuid import UUID, uuid4

import pytest
import sqlalchemy as sa

from eca import (
    Delete,
    EcaError,
    Enters,
    EventError,
    EventType,
    Insert,
    Not,
    Once,
    Rules,
    Scan,
    Seq,
    Truncate,
    Update,
)
from eca.testing import Sandbox

State = enum.Enum("State", {"OPEN": "o", "SHUT": "s"})
DOORS = sa.Table(
    "doors",
    sa.MetaData(),
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("state", sa.Enum(State), default=State.SHUT),
    sa.Column("width", sa.Numeric, server_default=sa.text("0.9")),
    sa.Column("oiled", sa.Boolean, server_default=sa.false()),
    sa.Column("colour", sa.Text, server_default="red"),
    sa.Column("token", sa.Uuid, default=uuid4),
    sa.Column("made", sa.DateTime, default=datetime.now),
    sa.Column("touched", sa.DateTime, server_default=sa.func.now(), onupdate=sa.func.now()),
    schema="house",
)
Ping = EventType("ping", host=str)


def one(pattern, action=None, **options):
    rules = Rules()
    rules.add(pattern, action, name="rule", **options)
    return rules


def test_a_row_gets_its_defaults_and_keeps_its_earlier_values():
    box = Sandbox(one(Enters(DOORS, state=State.OPEN).named("door").by("id")))
    start = box.now
    first, second = box.insert(DOORS), box.insert(DOORS, {"colour": "blue"})
    assert isinstance(first.pop("token"), UUID)
    assert first == {
        "id": 1,
        "state": "SHUT",
        "width": Decimal("0.9"),
        "oiled": False,
        "colour": "red",
        "made": None,
        "touched": start,
    }
    box.advance("1h")
    box.update(DOORS, second["id"], state=State.OPEN)
    box.update(DOORS, 2, oiled=True)
    door = box.assert_fired("rule", key=2)["door"]
    assert (door.type, door["colour"], door.old["state"]) == ("house.doors.update", "blue", "SHUT")
    assert door["touched"] == door.time


def test_a_default_that_cannot_be_known_is_asked_for_if_a_rule_reads_it():
    door = Insert(DOORS)
    box = Sandbox(one(door.where(door["made"] > "2020-01-01")))
    with pytest.raises(EventError, match=r"reads doors\.made.*give the column a value"):
        box.insert(DOORS)
    box.insert(DOORS, made=datetime(2021, 1, 1))
    box.assert_fired("rule")


@pytest.mark.parametrize(
    "tables", [{"house.doors": {"id": int, "colour": str}}, DOORS.metadata, [DOORS]]
)
def test_tables_given_by_name(tables):
    rules = one(Delete("house.doors").named("door"))
    rules.add(Truncate("house.doors"), name="emptied")
    box = Sandbox(rules, tables=tables)
    for colour in ("red", "blue", "red"):
        box.insert("house.doors", colour=colour)
    box.delete("house.doors", {"colour": "red"})
    gone = [match["door"] for match in box.fired("rule")]
    assert [door["id"] for door in gone] == [1, 3]
    assert gone[0].time < gone[1].time
    box.truncate("house.doors")
    box.assert_fired("emptied")
    with pytest.raises(EventError, match="no row with"):
        box.delete("house.doors", 2)


@pytest.mark.parametrize("fed", [False, True])
def test_existing_rows_and_excluded_columns(fed):
    rules = one(Insert(DOORS))
    rules.add(Update(DOORS).named("door"), name="changed")
    rules.exclude(DOORS, "colour")
    box = Sandbox(rules, existing={DOORS: [{"id": 7}]}, feed_existing=fed)
    assert len(box.fired("rule")) == fed
    box.update(DOORS, 7, oiled=True)
    door = box.assert_fired("changed")["door"]
    assert ("colour" in door, "colour" in door.old, door.old["oiled"]) == (False, False, False)


def test_a_match_that_waits_for_its_slack_fails_either_assertion():
    box = Sandbox(one(Once(Ping, cooldown="1h").by("host")))
    box.emit(Ping, {"host": "a"})
    for assertion in (box.assert_fired, box.assert_not_fired):
        with pytest.raises(AssertionError, match=r"call advance\('5s'\) first"):
            assertion("rule")
    box.assert_not_fired("rule", key="b")
    box.advance("4s")
    assert box.fired() == []
    box.advance("1s")
    box.assert_fired("rule", key="a")


def test_late_and_future_events():
    box = Sandbox(one(Ping.by("host")))
    start = box.now
    for host, seconds in (("late", -6), ("in time", -4), ("later", 90), ("soon", 60)):
        box.emit("ping", {"host": host}, time=start + timedelta(seconds=seconds))
    box.advance(until=start + timedelta(seconds=60))
    assert [match.key for match in box.fired()] == [("in time",), ("soon",)]
    assert "ping (late for a slack of 5s) host='late'" in box.timeline()
    box.clear()
    box.advance("1h")
    assert box.assert_fired("rule").time == start + timedelta(seconds=90)


def test_a_failure_tells_what_happened():
    unopened = Seq(Insert(DOORS), Not(Update(DOORS)), within="30m").by("id")
    box = Sandbox(one(unopened, when=lambda match: match.key != (3,)))
    for _ in range(3):
        box.insert(DOORS)
    box.update(DOORS, 1, colour="blue")
    box.advance("30m")
    with pytest.raises(AssertionError) as failure:
        box.assert_fired("rule", times=2)
    for part in (
        "expected rule 'rule' to fire 2 times, and got 1 firing\n",
        "colour='red'->'blue'",
        "09:30:00.000  => rule key=2: fired",
        "=> rule key=3: skipped by its condition",
    ):
        assert part in str(failure.value)
    with pytest.raises(AssertionError, match="expected the rules not to fire"):
        box.assert_not_fired()


def test_a_condition_that_uses_the_database_fails_only_questions_about_its_rule():
    rules = one(Ping, when=lambda match, db: db.scalar("SELECT false"))
    rules.add(Ping, name="other", when=lambda match, db: True)
    plain, ignoring, standing_in = boxes = [
        Sandbox(rules),
        Sandbox(rules, conditions=False),
        Sandbox(rules, db=Mock(**{"scalar.return_value": False})),
    ]
    for box in boxes:
        box.emit(Ping)
        box.assert_fired("other")
    with pytest.raises(EcaError, match="condition of rule 'rule' uses db"):
        plain.assert_not_fired("rule")
    ignoring.assert_fired("rule")
    standing_in.assert_not_fired("rule")


def test_actions_run_on_request_and_once_even_inside_an_event_loop():
    seen = []

    async def note(match):
        seen.append(match["ping"]["host"])

    async def in_a_loop():
        box.run_actions(note)
        box.run_actions(note)

    rules = one(Ping, note)
    rules.add(Ping, lambda match, db: db.execute("SELECT 1"), name="writes")
    box = Sandbox(rules)
    box.emit(Ping, {"host": "a"})
    assert seen == []
    asyncio.run(in_a_loop())
    assert seen == ["a"]
    with pytest.raises(EcaError, match="action of rule 'writes' uses db"):
        box.run_actions()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda box: box.assert_not_fired("rulle"), "did you mean 'rule'"),
        (lambda box: box.assert_not_fired("rule", key=(1, 2)), "a key of 1 field"),
        (lambda box: box.assert_fired("rule", times=0), "see assert_not_fired"),
        (lambda box: box.insert(DOORS, color="red"), "did you mean 'colour'"),
        (lambda box: box.insert(DOORS, oiled="very"), "oiled"),
        (lambda box: [box.insert(DOORS, id=1) for _ in range(2)], "has a row with"),
        (lambda box: box.update(DOORS, (1, 2)), r"primary key \['id'\]"),
        (lambda box: box.insert("windows"), "give it tables="),
        (lambda box: box.emit("ping"), "no rule reads"),
        (lambda box: box.emit(Ping, {"host": 5}), "host"),
        (lambda box: box.advance(until=0), "cannot go back"),
        (lambda box: box.advance(), "either a duration"),
        (lambda box: Sandbox(one(Insert("windows"))), "rule 'rule'.*give it tables="),
        (lambda box: Sandbox(Ping), "takes an eca.Rules"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(EcaError, match=message):
        mistake(Sandbox(one(Insert(DOORS).by("id"))))


def test_a_value_that_cannot_be_read_is_set_aside_for_the_rules_that_read_it(caplog):
    bills = sa.Table("bills", sa.MetaData(), sa.Column("sums", sa.JSON))
    bill, rules = Insert(bills), Rules()
    due = bill.where(bill["sums"]["net"] > Decimal(0))
    for name, pattern in {"a": bill, "due": due, "z": bill}.items():
        rules.add(pattern, name=name)
    box = Sandbox(rules)
    box.insert(bills, sums={"net": Decimal("0." + "3" * 40)})
    box.insert(bills, sums={"net": 10**40})
    assert [match.rule for match in box.fired()] == ["a", "due", "z", "a", "z"]
    assert "rejected by due" in box.timeline()
    assert "rule due passed over the event with seq 2" in caplog.text


def test_an_overflow_costs_its_rule_one_event():
    door = Insert(DOORS).named("door")
    box = Sandbox(one(door.where(door["width"] * door["width"] > 10)))
    for width in ("5", "1e30", "6"):
        box.insert(DOORS, width=Decimal(width))
    assert [match["door"]["width"] for match in box.fired()] == [5, 6]
    assert "rejected by rule" in box.timeline()


def test_a_consuming_scan_is_not_delayed_by_another_rule_that_builds_on_it():
    """The worker gives that other rule an engine of its own."""
    a, b = EventType("a", k=int), EventType("b", k=int)
    scan = Scan(a, b, within="1h", consume=True).by("k")
    fired = []
    for others in ([], [Once(scan, cooldown="1d")]):
        rules = one(scan, slack=0)
        for other in others:
            rules.add(other, name="other", slack=0)
        box = Sandbox(rules)
        for type_, key in ((a, 1), (a, 2), (b, 2)):
            box.emit(type_, {"k": key})
        fired.append([match.id for match in box.fired("rule")])
    assert fired[0] == fired[1] != []
