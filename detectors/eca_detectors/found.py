"""Some matches of one rule as columns, which no longer depend on the engine's pool."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from eca_detectors.plan import Kind, RulePlan
from eca_detectors.values.columns import from_words
from eca_detectors.values.groups import members_of
from eca_detectors.values.keys import detached
from eca_detectors.values.layout import Group, Layout, Slot
from eca_detectors.values.pool import Pool
from eca_detectors.values.rows import KEY, NULL, SEQ, TIME, Rows, Words


class Binding(NamedTuple):
    """The seqs that the matches bind to a name: NULL or one each, or with `offsets`, a tuple."""

    seqs: Words
    offsets: Words | None = None

    def sliced(self, start: int, stop: int) -> Binding:
        if self.offsets is None:
            return Binding(self.seqs[start:stop])
        offsets = self.offsets[start : stop + 1]
        return Binding(self.seqs[offsets[0] : offsets[-1]], offsets - offsets[0])

    def flat(self) -> tuple[Words, Words]:
        """How many events each match binds, and all their seqs."""
        if self.offsets is not None:
            return np.diff(self.offsets), self.seqs
        is_bound = self.seqs != NULL
        return is_bound.astype(np.int64), self.seqs[is_bound]


@dataclass(frozen=True)
class Found:
    rule: RulePlan
    key_kinds: tuple[Kind, ...]
    times: Words
    seqs: Words  # of their positions
    keys: pa.Array
    bindings: Mapping[str, Binding]
    values: Mapping[str, pa.Array]

    def __len__(self) -> int:
        return len(self.times)

    @classmethod
    def together(cls, parts: Sequence[Found]) -> Found:
        first = parts[0]
        if len(parts) == 1:
            return first
        return cls(
            first.rule,
            first.key_kinds,
            np.concatenate([part.times for part in parts]),
            np.concatenate([part.seqs for part in parts]),
            pa.concat_arrays([part.keys for part in parts]),
            {name: _together([part.bindings[name] for part in parts]) for name in first.bindings},
            {name: pa.concat_arrays([p.values[name] for p in parts]) for name in first.values},
        )

    def sliced(self, start: int, stop: int) -> Found:
        return Found(
            self.rule,
            self.key_kinds,
            self.times[start:stop],
            self.seqs[start:stop],
            self.keys[start:stop],
            {name: binding.sliced(start, stop) for name, binding in self.bindings.items()},
            {name: column[start:stop] for name, column in self.values.items()},
        )


class Compressed:
    """A `Found` that takes little memory while it waits."""

    def __init__(self, found: Found) -> None:
        self._rule, self._key_kinds = found.rule, found.key_kinds
        self._header = list(map(_compressed, (found.times, found.seqs, found.keys)))
        self._bindings = {
            name: [_compressed(part) for part in binding if part is not None]
            for name, binding in found.bindings.items()
        }
        self._values = {name: _compressed(column) for name, column in found.values.items()}

    def expanded(self) -> Found:
        times, seqs, keys = map(_expanded, self._header)
        bindings = {
            name: Binding(*(_expanded(part).to_numpy() for part in parts))
            for name, parts in self._bindings.items()
        }
        values = {name: _expanded(column) for name, column in self._values.items()}
        return Found(
            self._rule, self._key_kinds, times.to_numpy(), seqs.to_numpy(), keys, bindings, values
        )


def _compressed(column: Words | pa.Array) -> bytes:
    batch, sink = pa.record_batch({"column": column}), pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())


def _expanded(data: bytes) -> pa.Array:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    return pa.ipc.open_stream(data, options=options).read_next_batch().column(0)


class Detacher:
    """Makes a `Found` of a rule's rows."""

    def __init__(
        self, rule: RulePlan, layout: Layout, values: Mapping[str, Slot], pool: Pool
    ) -> None:
        self._rule, self._key_kinds, self._pool = rule, layout.key_kinds, pool
        self._bindings = [(name, slot, layout[slot]) for name, slot in layout.bindings.items()]
        self._values = [(name, layout.span(values[name]), each.kind) for name, each in rule.values]

    def __call__(self, rows: Rows) -> Found:
        pool, bindings = self._pool, {}
        for name, slot, offset in self._bindings:
            if isinstance(slot, Group):
                offsets, members = members_of(rows[:, offset], slot, pool)
                bindings[name] = Binding(members[:, SEQ].copy(), offsets)
            else:
                bindings[name] = Binding(rows[:, offset])
        values = {
            name: from_words(rows[:, words], kind, pool) for name, words, kind in self._values
        }
        keys = detached(rows[:, KEY], self._key_kinds, pool)
        return Found(
            self._rule, self._key_kinds, rows[:, TIME], rows[:, SEQ], keys, bindings, values
        )


def _together(parts: Sequence[Binding]) -> Binding:
    seqs = np.concatenate([part.seqs for part in parts])
    if parts[0].offsets is None:
        return Binding(seqs)
    return Binding(seqs, np.cumsum(np.concatenate([[0], *(part.flat()[0] for part in parts)])))
