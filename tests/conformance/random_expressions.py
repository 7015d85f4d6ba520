"""Random tests, values and aggregates over the fields of `random_events`."""

import operator
from datetime import timedelta
from decimal import Decimal

from eca import Avg, Count, Max, Min, Sum
from tests.conformance.random_events import START, VALUES

COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
ORDERED_FIELDS = ["x", "x", "y", "big", "f", "d", "s", "due", "day", "ref", "ok"]
PERIODS = [{"per": 4}, {"per": "7s"}, {"per": "day"}, {"per": "week", "tz": "Europe/Berlin"}]


def random_test(rng, a, b):
    """A test of the events of two leaves, which may be the same."""
    roll = rng.random()
    if roll < 0.12:
        return random_test(rng, a, b) | random_test(rng, b, rng.choice([a, b]))
    if roll < 0.17:
        return random_test(rng, a, b) & random_test(rng, b, rng.choice([a, b]))
    if roll < 0.27:
        return ~random_test(rng, a, b)
    return _test_of_one(rng, a) if a is b else _test_of_two(rng, a, b)


def _test_of_one(rng, a):
    compare = rng.choice(COMPARISONS)
    field = rng.choice(ORDERED_FIELDS)
    constant = rng.choice(VALUES[field])
    return rng.choice(
        [
            compare(a["x"], rng.choice([1, 2])),
            compare(a["x"], rng.choice([1.5, 2.0, Decimal("0.5"), 2**70])),
            compare(a[field], constant),
            compare(constant, a[field]),
            compare(a["x"], a["y"]),
            compare(a["x"] / a["y"], 0.5),
            compare(abs(a["y"] - 2) * 2, -a["x"] + 5),
            compare(a["big"] - a["x"], 2**63 - 3),
            compare(a["big"], rng.choice([2.0**53, Decimal(2**53 + 1)])),
            compare(a["d"], 0.1),
            compare(a["d"] + a["x"], Decimal("1.10000000000000000001")),
            compare(a["f"] * 4, a["x"]),
            compare(a["due"], a.time + rng.choice([2, "3s", timedelta(seconds=1)])),
            compare(a["due"] - a.time, rng.choice([1, "-2s"])),
            compare(a["day"] + "1d", a.time),
            compare(a.time, (START + timedelta(seconds=6)).isoformat()),
            compare(a["ref"], str(VALUES["ref"][0])),
            compare(a["j"]["n"], rng.choice([1, 2.5, a["x"], a["f"], "a"])),
            compare(a["j"]["list"][0], 1),
            a["ok"],
            a["j"]["on"],
            a["j"]["list"] == [1.0, "a"],
            a[field].is_in(rng.sample(VALUES[field], 2)),
            a["x"].is_in(rng.choice([[], [1, None], [0.5, 2.0, 3], [a["y"], 2]])),
            a["j"]["t"].is_in(rng.choice([["a", "b"], ["a", 1]])),
            a[field].is_distinct_from(constant),
            ~a[field].is_null(),
            ~a["j"]["n"].is_null(),
            a["s"].startswith("a"),
            compare(a[rng.choice(["s", "ref"])].lower(), "ab"),
            rng.choice([a["s"], a["j"]["t"]]).lower().matches("^a"),
            a["s"].endswith(rng.choice(["b", "€", ""])),
            a["s"].contains(rng.choice(["b", a["j"]["t"]])),
            a["s"].matches(rng.choice(["^a", "(?i)ab$", "b.$"])),
        ]
    )


def _test_of_two(rng, a, b):
    compare = rng.choice(COMPARISONS)
    field = rng.choice(ORDERED_FIELDS)
    return rng.choice(
        [
            compare(a["x"], b["x"]),
            compare(a[field], b[field]),
            compare(a[field], b[field]),
            a[field] == b[field],
            a["k2"] == b["dk"],
            a[field].is_distinct_from(b[field]),
            compare(a["x"] + b["y"], 2),
            compare(a["big"] - b["big"], 1),
            compare(a["d"] - b["d"], 0),
            compare(a["d"] * b["x"], b["d"]),
            compare(a["f"], b["x"] / 2),
            compare(abs(b.time - a.time), rng.choice([1, "2s", a["x"]])),
            compare((b.time - a.time) * 2, "3s"),
            compare((b.time - a.time).total_seconds(), a["f"]),
            compare(a["due"], b.time),
            compare(a["day"], b["due"]),
            compare(a["j"]["n"], b["j"]["n"]),
            a["j"] == b["j"],
            a["s"].startswith(b["s"]),
            b["s"].contains(a["s"]),
            a["s"].lower() == rng.choice([b["s"], b["s"].lower()]),
            a["x"].is_null() | b["ok"],
        ]
    )


def random_value(rng, a, b):
    return rng.choice(
        [
            a[rng.choice(list(VALUES))],
            a["x"] - b["y"],
            a["x"] / b["y"],
            a["d"] + b["d"],
            a["d"] / b["x"],
            a["f"] * b["x"],
            a["j"]["n"] + 1,
            b.time - a.time,
            a["due"] + "1h",
            a["s"].lower(),
            random_test(rng, a, b),
        ]
    )


def random_range(rng, anchors):
    """The keywords of a window aggregate. `anchors` are the leaves that `upto` may name."""
    options = rng.choice(PERIODS) if rng.random() < 0.25 else {"within": rng.choice([0, 2, 5, 60])}
    return options | ({"upto": rng.choice(anchors)} if anchors and rng.random() < 0.3 else {})


def random_aggregate(rng, leaf, options):
    distinct = rng.random() < 0.3
    number = leaf[rng.choice(["x", "y", "f", "d"])]
    return rng.choice(
        [
            Count(leaf, **options),
            Count(leaf[rng.choice(list(VALUES))], distinct=distinct, **options),
            Sum(number, distinct=distinct, default=rng.choice([None, 0]), **options),
            Sum(leaf["j"]["n"], **options),
            Avg(number, distinct=distinct, **options),
            rng.choice([Min, Max])(number, default=rng.choice([None, 1]), **options),
            rng.choice([Min, Max])(leaf[rng.choice(ORDERED_FIELDS)], **options),
            Max(leaf.time, **options),
        ]
    )


def random_aggregate_test(rng, leaf, options):
    number = leaf[rng.choice(["x", "y", "f", "d"])]
    value = rng.choice(
        [
            Count(leaf, **options),
            Count(leaf["s"], distinct=True, **options),
            Sum(number, default=0, **options),
            rng.choice([Avg, Min, Max])(number, **options),
        ]
    )
    return rng.choice(COMPARISONS)(value, rng.choice([1, 2]))
