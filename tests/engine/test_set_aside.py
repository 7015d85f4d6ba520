"""A value that overflows costs one event, for the rules that compute with it, and is reported."""

import warnings
from decimal import Decimal

import pytest

import eca
from eca import CHRONICLE, CUMULATIVE, At, Before, Event, EventType, Last, Not, Scan, Seq, Sum
from eca.compiler import compile_plan
from eca.testing import Sandbox
from eca_detectors.program.magnitudes import Magnitudes
from tests.conformance.comparison import assert_same
from tests.reference import interpret

Order = EventType("order", price=Decimal, qty=int)
Check = EventType("check", qty=int)
PRICE, QTY, HUGE = Order["price"], Order["qty"], Decimal("9e37")

EVENTS = [
    Event("order", 1, {"price": Decimal(2), "qty": 3}),
    Event("order", 2, {"price": HUGE, "qty": 2**62}),
    Event("order", 3, {"price": Decimal(5), "qty": 7}),
    *(Event("check", time, {"qty": 10}) for time in (4, 5, 6)),
]
ACROSS = PRICE * Check["qty"] > 0

PATTERNS = {
    "where": Order.where(PRICE * QTY > 0),
    "having": Order.having(PRICE * QTY > 0),
    "select": Order.select(total=PRICE * QTY),
    "quotient": Order.select(share=PRICE / Decimal("0.01")),
    "ints": Order.where(QTY * QTY * QTY > 0),
    "selected int": Order.select(square=QTY * QTY),
    "at": At(Order, Order.time + QTY * QTY * QTY),
    "seq": Seq(Order, Check).where(ACROSS),
    "last": Seq(Last(Order), Check).where(PRICE * Check["qty"] < 30),
    "not": Seq(Not(Order), Check, within=9).where(PRICE * Check["qty"] > 100),
    "chronicle": Before(Order, Check, context=CHRONICLE).where(ACROSS),
    "cumulative": Before(Order, Check, context=CUMULATIVE).where(ACROSS),
    "scan": Scan(Order, Check, within=9).where(ACROSS),
    "scan's leaf": Scan(Order.where(PRICE * QTY > 0), Check, within=9),
}


def all_rules():
    rules = eca.Rules()
    for name, pattern in {**PATTERNS, "unconcerned": Order.where(PRICE > 0)}.items():
        rules.add(pattern, name=name)
    return rules


@pytest.mark.parametrize("name", PATTERNS)
def test_the_bad_event_is_named_and_the_rule_goes_on_as_without_it(name):
    pattern = PATTERNS[name]
    with pytest.warns(
        eca.OverflowWarning, match="^rule 'pattern' set aside the event with seq 2: "
    ):
        matches = eca.detect(pattern, EVENTS)
    others = [Event(e.type, e.time, e.data, seq=n) for n, e in enumerate(EVENTS, 1) if n != 2]
    assert [m.id for m in matches] == [m.id for m in eca.detect(pattern, others)] != []
    if name != "at":  # The reference has no times beyond the year 9999.
        assert_same(matches, interpret(pattern, EVENTS))


def test_rules_in_one_engine_set_aside_what_each_would_alone():
    with pytest.warns(eca.OverflowWarning) as caught:
        together = eca.detect(all_rules(), EVENTS)
    [warning] = caught
    assert warning.filename == __file__
    assert [each[:2] for each in warning.message.events] == [(n, 2) for n in sorted(PATTERNS)]
    for rule in all_rules():
        with warnings.catch_warnings(action="ignore"):
            alone = eca.detect(rule.pattern, EVENTS)
        assert [m.events for m in together if m.rule == rule.name] == [m.events for m in alone]


def test_a_warning_that_is_raised_loses_no_match():
    detector = eca.Detector(PATTERNS["where"])
    with warnings.catch_warnings(action="error"):
        with pytest.raises(eca.OverflowWarning, match="38 digits"):
            detector.push(EVENTS)
        assert [match["order"].seq for match in detector.push([])] == [1, 3]


def test_a_warning_counts_many_events_and_lists_a_few():
    bad = [Event("order", 0, EVENTS[1].data)] * 3000
    listed = r"3,000 events, with seq 1, 2, 3, 4, 5, \.\.\.: "
    for pattern in PATTERNS["where"], PATTERNS["chronicle"], PATTERNS["seq"], PATTERNS["scan"]:
        with pytest.warns(eca.OverflowWarning, match=listed):
            assert not eca.detect(pattern, [*bad, Event("check", 1, {"qty": 10})])


def test_a_sandbox_goes_on_and_says_what_it_passed_over(caplog):
    sandbox = Sandbox(all_rules())
    for event in EVENTS:
        sandbox.emit(event.type, event.data)
    assert (len(sandbox.fired("where")), len(sandbox.fired("unconcerned"))) == (2, 3)
    assert "rule where passed over the event with seq 2: a sum or product" in caplog.text


@pytest.mark.parametrize("distinct", [False, True])
@pytest.mark.parametrize("window", [7, 40])
def test_only_the_whole_of_a_sum_can_overflow(window, distinct):
    signs = [*[1] * 10, *[-1] * 10] * 5 + [1] * 50 + [0] * 50
    events = [
        Event("order", at, {"price": Decimal(sign * (9 * 10**37 + at))})
        for at, sign in enumerate(signs)
    ]
    pattern = Order.select(total=Sum(PRICE, within=window, distinct=distinct))
    with pytest.warns(eca.OverflowWarning) as caught:
        matches = eca.detect(pattern, events)
    assert_same(matches, interpret(pattern, events))
    seqs = [m["order"].seq for m in matches] + [e.seq for e in caught[0].message.events]
    assert sorted(seqs) == list(range(1, len(events) + 1))


@pytest.mark.parametrize(
    "value",
    [
        PRICE * QTY,
        QTY * QTY,
        Sum(QTY, within=9) + eca.Count(Order, within=9),
        PRICE / eca.Avg(PRICE, within=9),
        (PRICE - 1) / (PRICE * PRICE - Sum(PRICE, within=9)),
    ],
    ids=str,
)
def test_ordinary_numbers_are_known_not_to_overflow(value):
    """Or a backfill would run the rule twice."""
    [rule] = compile_plan(Order.select(value=value)).rules
    price, qty = '["decimal", false, "price"]', '["int", false, "qty"]'
    ordinary = Magnitudes({price: 1e6, qty: 1e6}, {price: 10, qty: 0}, events=10**9)
    assert Magnitudes().may_set_aside(rule)
    assert not ordinary.may_set_aside(rule)
