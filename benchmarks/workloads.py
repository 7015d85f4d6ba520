"""The three standard workloads: their events, their rules and their right answers.

Event `i` has the time `i` seconds, and a uniformly random type (A, B, ...), key `k` and value `x`.
"""

import string
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eca import CHRONICLE, Before, EventType, Last, Not, Seq, Sum

EVENTS = 2_000_000
A, B, C, D = range(4)  # in the column `type`

Answer = tuple[int, int]
"""The number of matches, and a checksum."""


def event_types(letters: str, key: type = int) -> list[Any]:
    return [EventType(letter, k=key, x=int) for letter in letters]


def type_name(number: int) -> str:
    """A to Z, then A1 to Z1, and so on."""
    lap, letter = divmod(number, 26)
    return f"{string.ascii_uppercase[letter]}{lap or ''}"


def table_of(columns: dict[str, np.ndarray], types: int) -> pa.Table:
    names = [type_name(number) for number in range(types)]
    encoded = pa.DictionaryArray.from_arrays(columns["type"].astype(np.int32), names)
    times = pa.array(columns["time"] * 1_000_000, pa.timestamp("us", "UTC"))
    return pa.table({**columns, "type": encoded, "time": times})


def r5(window: int, key: type = int, letters: str = "ABC") -> Any:
    """Rule R5 of Cugola and Margara."""
    a, b, c = event_types(letters, key)
    total = Sum(a["x"], within=window, upto=b)
    return Seq(Last(a, within=window), Last(b, within=window), c).by("k").select(s=total)


def seq3(window: int, key: type = int) -> Any:
    a, b, c, d = event_types("ABCD", key)
    return Seq(a, b, Not(c), d, within=window).by("k")


def chronicle(window: int, key: type = int) -> Any:
    a, b = event_types("AB", key)
    return Before(a, b, within=window, context=CHRONICLE).by("k")


def sum_of_values(matches: pa.Table) -> int:
    columns = matches["values"].flatten()
    return sum(pc.sum(each).as_py() or 0 for each in columns if pa.types.is_integer(each.type))


def sum_of_spans(matches: pa.Table) -> int:
    """From each match's A to its end. An event's seq is its time plus one."""
    first = pc.list_flatten(pc.map_lookup(matches["bindings"], "A", "first")).to_numpy() - 1
    return int((matches["time"].cast(pa.int64()).to_numpy() // 1_000_000 - first).sum())


@dataclass(frozen=True)
class Workload:
    name: str
    rule: Callable[..., Any]
    checksum: Callable[[pa.Table], int]
    types: int
    keys: int
    window: int
    answer: Answer | None = None  # for these very sizes
    events: int = EVENTS

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        random = np.random.default_rng(1)
        return {
            "type": random.integers(0, self.types, self.events),
            "k": random.integers(1, self.keys + 1, self.events),
            "x": random.integers(1, 50_001, self.events),
            "time": np.arange(self.events),
        }

    @cached_property
    def table(self) -> pa.Table:
        return table_of(self.columns, self.types)

    @property
    def pattern(self) -> Any:
        return self.rule(self.window)

    def answer_of(self, matches: Any) -> Answer:
        table = matches.to_arrow()
        return len(table), self.checksum(table)


R5 = Workload("r5", r5, sum_of_values, 3, 50_000, 100_000, (150_562, 5_138_654_020))
SEQ3 = Workload("seq3", seq3, sum_of_spans, 20, 1_000, 10_000, (10_804, 70_655_137))
CHRONICLE_PAIRS = Workload(
    "chronicle", chronicle, sum_of_spans, 2, 10_000, 100_000, (818_306, 39_717_430_029)
)
WORKLOADS = (R5, SEQ3, CHRONICLE_PAIRS)
