"""Compares matches with the reference's, or with a worked case's."""

import math
from collections import Counter
from datetime import timedelta
from decimal import Decimal

from tests.reference import Found
from tests.reference.values import Json, plain, to_json


def identity(match):
    """The time, key and bindings of an `eca.Match` or a reference's `Found`."""
    bindings = match.bindings
    if not isinstance(match, Found):
        bindings = {name: _seqs(bound) for name, bound in bindings.items()}
    return match.time, tuple(map(plain, match.key)), frozenset(bindings.items())


def _seqs(bound):
    return tuple(map(_seqs, bound)) if isinstance(bound, tuple) else bound.seq or bound.time


def assert_same(matches, expected):
    """In any order, each once, and with the same values."""
    found, wanted = Counter(map(identity, matches)), Counter(map(identity, expected))
    assert found == wanted, f"extra: {_shown(found - wanted)}\nmissing: {_shown(wanted - found)}"
    values = {identity(match): match.values for match in expected}
    for match in matches:
        right = values[identity(match)]
        assert match.values.keys() == right.keys()
        for name, value in match.values.items():
            assert _equal(value, right[name]), (
                f"{name} is {value!r}, not {right[name]!r}, in {_shown([identity(match)])}"
            )


def _equal(value, right):
    """Exactly, but for a float or a quotient, which may be rounded."""
    if value is None or right is None:
        return value is right
    if isinstance(right, Json):
        return to_json(value) == right
    if isinstance(right, float):
        return math.isclose(value, right, rel_tol=1e-12, abs_tol=1e-12)
    if isinstance(right, Decimal):
        return isinstance(value, int | Decimal) and abs(value - right) < Decimal("1e-37")
    if isinstance(right, timedelta):
        return abs(value - right) <= timedelta(microseconds=1)
    return value == right and isinstance(value, bool) == isinstance(right, bool)


def _shown(identities):
    return [(time.time().isoformat(), key, dict(sorted(bound))) for time, key, bound in identities]
