"""Drives the engine directly, with events given as columns."""

import numpy as np
import pyarrow as pa

from eca import EventType
from eca.compiler import compile_plan
from eca_detectors.engine import Engine
from eca_reading import from_table

SECOND = 1_000_000

A, B, C, D, E = (EventType(letter, k=int, x=int, f=float, s=str) for letter in "ABCDE")


def random_events(count, keys, seed=0, types="ABCD"):
    """One event a second."""
    random = np.random.default_rng(seed)
    key = random.integers(0, keys, count)
    return pa.table(
        {
            "type": pa.array(list(types)).take(random.integers(0, len(types), count)),
            "time": np.arange(count),
            "k": key,
            "x": random.integers(0, 100, count),
            "s": pa.array(key).cast(pa.string()),
        }
    )


class Driver:
    """An engine that takes rows of (type, seconds, fields) or raw tables, and numbers them."""

    def __init__(self, pattern, slack=0, **options):
        self.plan = compile_plan(pattern)
        self.engine = Engine(self.plan, slack * SECOND, **options)
        self.pushed = 0

    def push(self, events):
        if not isinstance(events, pa.Table):
            names = {name for _, _, fields in events for name in fields}
            rows = [{"type": t, "time": at, **dict.fromkeys(names), **f} for t, at, f in events]
            events = pa.Table.from_pylist(rows)
        table = from_table(events, self.plan)
        seqs = pa.array(np.arange(len(table)) + self.pushed + 1)
        self.pushed += len(table)
        return self.engine.push(table.set_column(table.column_names.index("seq"), "seq", seqs))

    def advance(self, seconds):
        return self.engine.advance(round(seconds * SECOND))

    @property
    def state(self):
        return sum(self.engine.state_sizes().values())
