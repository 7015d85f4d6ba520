"""What is fixed for good: match ids, stored plans, stored matches and snapshots."""

import hashlib
import json
import pickle
import struct
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest

from eca import (
    CHRONICLE,
    CUMULATIVE,
    At,
    Before,
    Count,
    Event,
    EventType,
    First,
    Last,
    Max,
    Not,
    Once,
    Or,
    RuleError,
    Rules,
    Seq,
    SnapshotError,
    Sum,
    detect,
)
from eca.compiler import compile_plan
from eca_detectors.engine import Engine
from eca_detectors.output import Output
from eca_detectors.plan import format as plan_format
from eca_detectors.records import MatchRecord
from tests.engine.support import A, B, C, D, Driver, random_events

STORED = Path(__file__).parent / "stored"


def text(value):
    data = value.encode()
    return struct.pack("<q", len(data)) + data + bytes(-len(data) % 8)


@pytest.mark.parametrize("gathered", [1, 3, 40])
def test_an_id_is_blake2b_of_the_rule_time_key_and_bindings(gathered):
    events = [Event("A", 1, {"k": -7, "s": "é\x1f"})] * gathered
    events += [Event("B", 2.5, {"k": -7, "s": "é\x1f"})]
    matches = detect(Before(A, B, context=CUMULATIVE).by("k", "s"), events)
    message = text("pattern") + struct.pack("<q", 2_500_000) + text("-7\x1fé\x1bs")
    message += text("A") + struct.pack(f"<{gathered + 1}q", gathered, *range(1, gathered + 1))
    message += text("B") + struct.pack("<2q", 1, gathered + 1)
    expected = hashlib.blake2b(message, digest_size=16).hexdigest()
    assert (matches[0].id, matches[0].key) == (expected, (-7, "é\x1f"))
    assert matches.to_arrow().select(["id", "key"]).to_pylist() == [
        {"id": expected, "key": ["-7", "é\x1f"]}
    ]


def test_a_record_survives_json():
    typed = EventType("typed", at=datetime, price=Decimal, f=float, s=str, doc=dict)
    data = {
        "at": datetime(2024, 2, 29, tzinfo=UTC),
        "price": Decimal("-0.10000000000000000001"),
        "f": float("inf"),
        "s": "\0",
        "doc": {"a": [1, None]},
    }
    pattern = typed.by("at", "price").select(**{name: typed[name] for name in data})
    (record,) = (
        Driver(pattern).push([("typed", 1, {**data, "doc": json.dumps(data["doc"])})]).records()
    )
    again = MatchRecord.from_json(record.to_json())
    assert again == record
    assert (again.key, again.values) == ((data["at"], data["price"]), data)


def stateful_rules():
    rules = Rules()
    patterns = {
        "sequence": Seq(A, Not(C), B, Not(D), within=9).where(A["s"] <= B["s"]),
        "stragglers": Or(Before(A, B, within=9), Before(A, B, within=5)),
        "chronicle": Before(Seq(A, B, within=9), C, within=20, context=CHRONICLE),
        "tuples": Seq(Before(A, B, context=CUMULATIVE), C, within=30).select(most=Max(A["s"])),
        "windows": D.select(n=Count(A["s"], within=30, distinct=True), x=Sum(B["x"], within=30)),
        "periods": Before(Last(A, per=25), First(B, per=7), within=40),
        "everyday": At(
            Once(A, cooldown=4, until=B), A.time + A["x"] * timedelta(seconds=1), unless=C
        ),
    }
    for name, pattern in patterns.items():
        rules.add(pattern.by("k"), name=name)
    return rules


def halves():
    events = random_events(400, keys=2, seed=5)
    return events.slice(0, 213), events.slice(213)


def ids_after(driver, engine):
    driver.engine, driver.pushed = engine, len(halves()[0])
    return Output.concat([driver.push(halves()[1]), engine.close()]).to_arrow()["id"].to_pylist()


@pytest.fixture
def driver():
    driver = Driver(stateful_rules(), slack=3)
    driver.push(halves()[0])
    return driver


def test_a_plan_and_snapshot_of_format_1_still_open(driver):
    """The files were written once, from these rules and events. Never write them again."""
    plan = plan_format.loads((STORED / "plan-1.json").read_text())
    assert plan == driver.plan
    restored = Engine.restore(plan, (STORED / "snapshot-1.zip").read_bytes())
    expected = ids_after(driver, driver.engine)
    assert len(expected) > 100
    assert ids_after(driver, restored) == expected


def test_a_snapshot_restores_into_any_one_of_its_rules(driver):
    state = driver.engine.snapshot()
    everything = set(ids_after(driver, driver.engine))
    found = set()
    for rule in driver.plan.rules:
        ids = ids_after(driver, Engine.restore(driver.plan.subplan([rule]), state))
        assert ids
        found.update(ids)
    assert found == everything


@pytest.mark.parametrize(
    "changed", [Before(A, B, within=98), Before(A, B, within=99).select(x=A["x"])], ids=repr
)
def test_a_snapshot_of_other_rules_is_refused(changed):
    driver = Driver(Before(A, B, within=99))
    driver.push([("A", 1, {"x": 1})])
    with pytest.raises(SnapshotError, match="other rules"):
        Engine.restore(compile_plan(changed), driver.engine.snapshot())


def test_a_damaged_snapshot_is_refused_or_unharmed(driver):
    state = driver.engine.snapshot()
    expected, refused = ids_after(driver, driver.engine), 0
    for at in range(0, len(state), len(state) // 150):
        flipped = state[:at] + bytes([state[at] ^ 0x10]) + state[at + 1 :]
        try:
            restored = Engine.restore(driver.plan, flipped)
        except SnapshotError:
            refused += 1
        else:
            assert ids_after(driver, restored) == expected
    assert refused > 100
    with pytest.raises(SnapshotError, match="damaged"):
        Engine.restore(driver.plan, state[:-30])


@pytest.mark.parametrize("stored", ["", "[]", '{"version": 2}', '{"version":1,"plan":{"is":"os"}}'])
def test_a_plan_that_cannot_be_read_is_refused(stored):
    with pytest.raises(RuleError, match="stored plan"):
        plan_format.loads(stored)


def test_a_plan_that_another_process_hashed_is_found_under_its_own_hash():
    """Spark sends plans to its executors as pickles."""
    script = (
        "import pickle, sys; from eca import EventType; from eca.compiler import compile_plan; "
        "plan = compile_plan(EventType('A', k=int, x=int, f=float, s=str).by('k')); hash(plan); "
        "sys.stdout.buffer.write(pickle.dumps(plan))"
    )
    sent = pickle.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert sent in {compile_plan(A.by("k"))}
