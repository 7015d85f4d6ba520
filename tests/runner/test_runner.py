"""Stored rows in; matches, late and rejected events out."""

import json
import subprocess
import sys
from decimal import Decimal

import pyarrow as pa
import pytest

from eca import EventType, Not, Rules, Scan, Seq
from eca.compiler import compile_plan
from eca_detectors import snapshot
from eca_detectors.limits import Limits
from eca_reading import from_history
from eca_runner import PlannedRule, Runner, partition, planned_rules, uneven_rejections
from eca_storage.history import SCHEMA

A, B = EventType("A", k=int, extra=dict), EventType("B", k=int)
PAIRS = Seq(A, B, within=1).by("k")
SIZED = Seq(A.where(A["extra"]["size"] > Decimal(0)), B, within=1).by("k")
HUGE = {"size": 10**40}


def plan_of(**patterns):
    rules = Rules()
    for name, pattern in patterns.items():
        rules.add(pattern, name=name)
    return compile_plan(rules)


def rows(*events, first_seq=1):
    """Each event is its type, time, arrival and data."""
    return pa.Table.from_pylist(
        [
            {"type": type_, "time": time, "arrival": arrival, "seq": seq, "data": json.dumps(data)}
            for seq, (type_, time, arrival, data) in enumerate(events, first_seq)
        ],
        SCHEMA,
    )


def matches(*results):
    records = (each for result in results for own in result.matches for each in own.records())
    return sorted((record.rule, *record.bindings.values()) for record in records)


def test_an_event_is_late_by_its_stored_arrival_for_the_rules_that_read_its_type():
    runner = Runner(planned_rules(plan_of(a=A, b=B), slack=5))
    result = runner.push(rows(("A", 10, 15, {}), ("A", 10, 16, {}), ("other", 0, 17, {})))
    assert matches(result) == [("a", 1)]
    assert (result.late, result.readers) == ([("a", (2, "A", 6))], {"a"})


def test_rules_that_reject_an_event_go_on_apart_with_their_state():
    as_text = compile_plan(EventType("A", k=int, note=str))
    runner = Runner([*planned_rules(plan_of(one=PAIRS, two=PAIRS)), PlannedRule(as_text)])
    [name] = (rule.name for rule in as_text.rules)
    before = runner.push(rows(("A", 1, 1, {"k": 1})))
    events = ("A", 2, 2, {"k": 1, "extra": 5}), ("A", 3, 3, {"k": 1}), ("B", 4, 4, {"k": 1})
    result = runner.push(rows(*events, first_seq=2))
    assert [(rule, event.seq) for rule, event in result.rejected] == [("one", 2), ("two", 2)]
    assert [list(each.rules) for each in (runner, *result.split)] == [["one", "two"], [name]]
    assert matches(before, result) == sorted(
        [(name, seq) for seq in (1, 2, 3)] + [(r, a, 4) for r in ("one", "two") for a in (1, 3)]
    )


def test_a_rule_that_passes_a_limit_is_dropped_and_the_others_go_on():
    runner = Runner(planned_rules(plan_of(b=B, pairs=PAIRS)), limits=Limits(max_matches=3))
    result = runner.push(rows(*((type_, n, n, {"k": 1}) for n, type_ in enumerate("AABB"))))
    assert (list(result.failures), list(runner.rules)) == (["pairs"], ["b"])
    assert matches(result) == [("b", 3), ("b", 4)]
    assert not runner.advance(10).failures


def test_shards_that_are_restored_for_each_batch_find_what_one_runner_does():
    rules = planned_rules(plan_of(pairs=PAIRS, lonely=Seq(A, Not(B), within=1).by("k")))
    events = [("AAB"[n % 3], n, n, {"k": n % 17}) for n in range(40)]
    whole = Runner(rules)
    expected = matches(whole.push(rows(*events)), whole.advance(10**7))
    results = []
    for number in range(3):
        states = None
        for start in range(0, len(events), 10):
            runner = Runner(rules, states, shard=(number, 3))
            results.append(runner.push(rows(*events[start : start + 10], first_seq=start + 1)))
            saved = snapshot.write_all(runner.engine.states())
            states = {name: snapshot.read(data)[0] for names, data in saved for name in names}
        results.append(Runner(rules, states, shard=(number, 3)).advance(10**7))
    assert matches(*results) == expected
    assert {match[0] for match in expected} == {"pairs", "lonely"}


def test_only_rules_that_agree_share_an_engine():
    def rule(name, pattern, slack=0):
        return PlannedRule(plan_of(**{name: pattern}), slack)

    rules = [
        rule("a", A),
        rule("patient", A, slack=1),
        rule("retyped", EventType("A", k=str)),
        rule("nested", Seq(Scan(A, B, within=1, consume=True), B.named("again"), within=1)),
        rule("b", B),
    ]
    groups = [[each.name for each in group] for group in partition(rules, lambda each: [each])]
    assert groups == [["a", "b"], ["patient"], ["retyped"], ["nested"]]


@pytest.mark.parametrize(
    ("other", "expected"), [(B, []), (SIZED, []), (PAIRS, [["sized"], ["other"]])]
)
def test_rules_read_apart_only_if_one_would_lose_an_event_that_it_can_read(other, expected):
    plan, given = plan_of(sized=SIZED, other=other), rows(("A", 1, 1, {"k": 1, "extra": HUGE}))
    _, rejected = from_history(given, plan)
    assert len(rejected) == 1
    assert uneven_rejections(given, rejected, plan) == expected


def test_it_loads_no_database_driver_and_no_spark():
    check = "import sys, eca_runner; print(*{'psycopg', 'sqlalchemy', 'pyspark'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).split() == []
