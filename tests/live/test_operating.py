"""Finding firings by key, paging through them, and retrying those that nothing would run."""

import json
import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
from typer.testing import CliRunner

import eca
from eca.cli.app import build
from eca.firing_search import find_page
from eca.live import admin
from eca.why.keys import key_parts
from eca_detectors.errors import EcaError
from eca_detectors.records import MatchRecord
from eca_storage import firings
from tests.live.support import each_order, note_order


def command(db, *arguments):
    return CliRunner().invoke(build(), [*arguments, "--db", db.url], catch_exceptions=False)


def listed(db, *arguments):
    lines = command(db, "firings", "--json", *arguments).stdout.splitlines()
    return [json.loads(line) for line in lines]


def fail(match):
    raise ValueError("no")


def detect_only(db, rules):
    """Leaves every firing pending, which is quicker than running them."""
    db.run("UPDATE eca.rules SET paused = true")
    db.run_once(rules)


def test_one_key_among_3000_firings_and_pages_to_the_end(shop):
    rules = each_order(keyed=True)
    rules.add(eca.Insert("payments").by("order_id"), name="paid")
    shop.install(rules)
    shop.order(*range(3000))
    shop.pay(7, 8)
    detect_only(shop, rules)
    # Pages end among ties.
    shop.run("UPDATE eca.firings SET time = date_trunc('second', time) WHERE rule = 'new'")

    assert [row["key"] for row in listed(shop, "--rule", "new", "--key", "7")] == [[7]]
    assert [row["rule"] for row in listed(shop, "--key", " 007")] == ["paid", "new"]
    assert listed(shop, "--key", "7", "--state", "dead") == listed(shop, "--key", "3000") == []

    everything = [row["id"] for row in listed(shop, "--limit", "0")]
    paged, options = [], []
    while options is not None:
        result = command(shop, "firings", "--json", "--limit", "1300", *options)
        paged += [json.loads(line)["id"] for line in result.stdout.splitlines()]
        options = (hint := re.search(r"--before \w+", result.stderr)) and hint[0].split()
    assert (paged, len(everything)) == (everything, 3002)

    def page(**where):
        found, *neighbours = find_page(shop.connection, limit=10, **where)
        return [each.id for each in found], *neighbours

    assert page(after=everything[2000]) == (everything[1990:2000], True, True)
    assert page(after=everything[3]) == page() == (everything[:10], False, True)
    assert page(before=everything[-11]) == (everything[-10:], True, False)
    with pytest.raises(EcaError, match="may have been pruned"):
        page(before="0" * 32)


def test_a_key_is_found_as_it_is_typed_or_shown(db):
    values = {
        "text": "Zoë, a\x1fb",
        "ratio": 0.5,
        "flag": True,
        "price": Decimal("1.5"),
        "ref": UUID(int=0xAB),
        "day": date(2024, 3, 1),
        "at": datetime(2024, 3, 1, 9, tzinfo=UTC),
        "wait": timedelta(seconds=90),
        "extra": {"a": 1, "b": [2]},
    }
    thing = eca.EventType("thing", **{name: type(value) for name, value in values.items()})
    seat = eca.EventType("seat", city=str, row=int, note=dict)
    rules = eca.Rules()
    rules.add(thing.by(*values), name="things", slack=0)
    rules.add(seat.by("city", "row"), name="seats", slack=0)
    rules.add(seat.by("city"), name="cities", slack=0)
    rules.add(seat.by(), name="keyless", slack=0)
    db.install(rules)
    seats = [("Paris, TX", 4), ("Paris", 4), ("", 1), ("%'{", 1), ("007", 1), ("7", 1)]
    events = [("seat", {"city": city, "row": row}) for city, row in seats]
    for type_, data in [("thing", values | {"wait": 90}), *events]:
        db.run("SELECT eca.emit(%s, %s)", type_, json.dumps(data, default=str))
    detect_only(db, rules)

    def found(rule, *typed):
        page = find_page(db.connection, rule=rule, key=typed)
        return [MatchRecord.from_json(each.record).key for each in page.firings]

    for typed in ["Paris, TX", "4"], ["Paris, TX, 4"], ["Paris, TX,04 "], ['["Paris, TX", 4]']:
        assert found("seats", *typed) == [("Paris, TX", 4)], typed
    assert found("seats", "Paris,4") == found(None, "Paris", "4") == [("Paris", 4)]
    for typed, city in [("Paris, TX",) * 2, ('""', ""), ("", ""), ("%'{",) * 2, ("007",) * 2]:
        assert found("cities", typed) == [(city,)], typed
    assert found("cities", "\0") == found("cities", "[" * 5000) == []

    [row], [stored] = listed(db, "--rule", "things"), db.firings(rule="things")
    parts = key_parts(MatchRecord.from_json(stored.record))
    for typed in parts, [", ".join(parts)], [json.dumps(row["key"])]:
        assert found("things", *typed) == [tuple(values.values())], typed

    for rule, typed, message in [
        ("seats", ["Paris"], "is keyed by city (text) and row (int): 'Paris' is no key of it"),
        ("keyless", ["1"], "has no key"),
        ("things", ["," * 5000], "is no key of it"),
        (None, ["a", "b", "c"], "no rule has a key that 'a' 'b' 'c' can be read as"),
    ]:
        with pytest.raises(EcaError, match=re.escape(message)):
            found(rule, *typed)


def test_a_firing_of_an_earlier_pattern_is_found_by_its_own_key_and_runs_when_retried(shop):
    old = eca.Rules()
    old.add(eca.Insert("orders").named("order").by("status", "id"), fail, name="new", retries=0)
    shop.install(old)
    shop.run("INSERT INTO orders (id, status) VALUES (1, 'open')")
    shop.run_once(old)
    shop.install(rules := each_order(keyed=True))

    [dead] = listed(shop, "--rule", "new", "--key", "open, 1")
    assert "order (seq 1)" in command(shop, "firings", dead["id"]).stdout
    result = command(shop, "retry", dead["id"])
    assert "current version will run 1 firing that an earlier pattern found" in result.stdout
    assert "No worker is running" in result.stderr
    with shop.worker(eca.Rules()):
        assert "No running worker has the current" in command(shop, "retry", "--all").stderr
    shop.run_once(rules)
    assert shop.effects() == ["1"]
    assert "nothing changed" in command(shop, "retry", dead["id"]).stdout


def test_the_firings_of_a_removed_rule_stay_dead_until_it_is_put_back(shop):
    def rules(action, *names):
        made = eca.Rules()
        for name in names:
            made.add(eca.Insert("orders").named("order"), action, name=name, retries=0)
        return made

    shop.install(rules(fail, "gone", "kept"))
    shop.order(1)
    shop.run_once(rules(fail, "gone", "kept"))
    shop.install(rules(fail, "kept"))
    [gone], [kept] = shop.firings(rule="gone"), shop.firings(rule="kept")

    for arguments in ["--rule", "gone"], [gone.id], [kept.id, gone.id]:
        with pytest.raises(EcaError, match=r"'gone' has been removed.*put it back"):
            command(shop, "retry", *arguments)
    assert firings.revive(shop.connection, "gone", None) == 0  # As if removed after the check.
    assert [each.state for each in shop.firings()] == ["dead", "dead"]

    admin.pause(shop.connection, "kept")
    result = command(shop, "retry", "--all", "--json")
    assert json.loads(result.stdout) == {"revived": 1, "handed_over": 0}
    assert result.stderr.splitlines() == [
        "Rule 'gone' has been removed, so its firings were left as they are.",
        "Rule 'kept' is paused, so its firings wait until it is resumed.",
    ]
    assert shop.firings(rule="gone")[0].state == "dead"

    shop.install(mended := rules(note_order, "gone", "kept"))
    command(shop, "retry", "--rule", "gone")
    shop.run_once(mended)
    assert shop.effects() == ["1"]
