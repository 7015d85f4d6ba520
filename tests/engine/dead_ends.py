"""Sequences that many events almost complete."""

import numpy as np
import pyarrow as pa

from eca import CHRONICLE, Before, Each, EventType, First, Last, Not, Once, Or, Seq
from tests.engine.support import A, B, C, D, E

N = EventType("N", k=int, x=int)

# The work that 200 terminators may take, if each reads every event or every pair a few times
LINEAR, QUADRATIC = 1_000_000, 40_000_000


def blocks(types, count):
    """So many events of each type in turn, one a second, all of one key."""
    time = np.arange(len(types) * count)
    letters = np.repeat(list(types), count)
    return pa.table({"type": letters, "time": time, "k": np.full(len(time), 7), "x": time % 100})


def five(first=A, *more, within="1h"):
    return Seq(first, *more, B, C, D, E, within=within).by("k")


DEAD_ENDS = {
    "no first": (five(), "BCDE", LINEAR),
    "no second": (five(), "ACDE", LINEAR),
    "no third": (five(), "ABDE", LINEAR),
    "first too late": (five(), "BACDE", LINEAR),
    "second too late": (five(), "ACBDE", LINEAR),
    "first outside the window": (five(within=790), "ANBCDE", LINEAR),
    "first too long before the second": (five(Each(A, within=100)), "ANBCDE", LINEAR),
    "no oldest": (five(First(A)), "BACDE", LINEAR),
    "no newest": (five(Last(A)), "BACDE", LINEAR),
    "no inner sequence": (five(Seq(N, A)), "ANBCDE", LINEAR),
    "no pair": (five(Before(N, A, context=CHRONICLE)), "ANBCDE", LINEAR),
    "no branch": (five(Or(N, A)), "BCDEA", LINEAR),
    "inside another": (Once(five(), cooldown=5), "BCDE", LINEAR),
    "blocked": (five(A, Not(N)), "ANBCDE", LINEAR),
    "blocked at the start": (five(Not(N), A), "NABCDE", LINEAR),
    "no equal": (five().where(A["k"] == B["x"], B["x"] > 50), "ABCDE", LINEAR),
    "term to the last": (five().where(A["x"] > E["x"] + 100), "ABCDE", LINEAR),
    "term to the second": (five().where(A["x"] > B["x"] + 100), "ABCDE", QUADRATIC),
    "term to the third": (five().where(A["x"] > C["x"] + 100), "ABCDE", QUADRATIC),
    "term to the fourth": (five().where(A["x"] > D["x"] + 100), "ABCDE", QUADRATIC),
}
