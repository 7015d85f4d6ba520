"""Event types with a field of every kind, and random events of them.

Values come from small sets, so that keys meet and tests pass often. They are chosen so that
arithmetic is exact (floats are quarters) and stays within 64 bits.
"""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import sqlalchemy as sa

from eca import Event, EventType

START = datetime(2024, 3, 30, 23, 59, 45, tzinfo=UTC)
"""A quarter of a minute before a midnight, so that calendar days turn within a history."""

VALUES = {
    "k": [1, 2],
    "k2": [1, 2],
    "dk": [Decimal("1.0"), Decimal(2)],
    "user": ["ann", "zoë"],
    "ref": [UUID(int=0xAB), UUID(int=2**127)],
    "x": [0, 1, 2, 3],
    "y": [-2, 0, 1, 5],
    "big": [2**63 - 1, 2**63 - 2, 2**53 + 1, 2**53],
    "f": [-0.5, 0.0, 0.25, 2.0],
    "d": [
        Decimal(text) for text in ("0.1", "0.10000000000000000001", "2.50", "-3", "1" + "0" * 25)
    ],
    "s": ["", "a", "ab", "Ab", "b€", "a much longer piece of text, ending in b"],
    "ok": [True, False],
    "due": [START + timedelta(seconds=seconds) for seconds in (-5, 4, 9, 9.5, 20)],
    "day": [date(2024, 3, 30), date(2024, 3, 31)],
    "j": [
        {"n": 1, "t": "a", "on": True, "list": [1, "a"]},
        {"t": "a", "n": 1.0, "list": [1, "a"], "on": True},
        {"n": 2.5, "t": "b", "on": False, "list": [2]},
        {"n": "a", "t": 1, "on": 1, "list": {}},
        {"n": None},
    ],
}
KEY_FIELDS = ("k", "k2", "dk", "user", "ref")
FIELDS = {name: type(values[0]) for name, values in VALUES.items()}
TYPES = [EventType(name, **FIELDS) for name in "ABC"]

_COLUMN_TYPES = {
    int: sa.BigInteger,
    Decimal: sa.Numeric,
    str: sa.Text,
    UUID: sa.Uuid,
    float: sa.Double,
    bool: sa.Boolean,
    datetime: sa.DateTime(timezone=True),
    date: sa.Date,
    dict: sa.JSON,
}
TABLE = sa.Table(
    "things", sa.MetaData(), *(sa.Column(name, _COLUMN_TYPES[t]) for name, t in FIELDS.items())
)
CHANGES = ["things.insert", "things.update", "things.update", "things.delete"]


def random_events(rng, types, count):
    """In time order, with many ties, some nulls, and a few events of a type that no rule names."""
    nulls = rng.choice([0, 0.05, 0.2])
    gaps = rng.choice([[0, 0, 1], [0, 1, 1, 2], [1], [0, 0.5, 1, 1, 7]])
    time, events = START, []
    for _ in range(count):
        time += timedelta(seconds=rng.choice(gaps))
        type_ = "other" if rng.random() < 0.04 else rng.choice(types)
        row = _random_row(rng, nulls)
        old = None
        if type_.endswith(".update"):
            other = _random_row(rng, nulls)
            old = {name: rng.choice([row, other]).get(name) for name in FIELDS}
        events.append(Event(type_, time, row, old=old))
    return events


def _random_row(rng, nulls):
    row = {}
    for name, values in VALUES.items():
        if rng.random() < (nulls / 3 if name in KEY_FIELDS else nulls):
            row |= rng.choice([{}, {name: None}])
        else:
            # One key is busier than the other, so that long patterns complete.
            row[name] = rng.choice(values + values[:1] * 2 * (name in KEY_FIELDS))
    return row


def shuffled_within(rng, events, slack):
    """An arrival order in which no event is more than `slack` seconds older than an earlier one."""
    return sorted(events, key=lambda e: e.time + timedelta(seconds=rng.uniform(0, slack)))


def cut_into_batches(rng, events):
    chance = rng.choice([0.1, 0.4, 1])
    batches = [[]]
    for event in events:
        batches[-1].append(event)
        if rng.random() < chance:
            batches.append([])
    return batches
