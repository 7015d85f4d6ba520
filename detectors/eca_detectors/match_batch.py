"""A batch of one rule's matches as columns, which do not refer to the engine's pool."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from eca_detectors.event_table import contiguous, table_from_bytes, table_to_bytes
from eca_detectors.plan import Kind, RulePlan
from eca_detectors.values.columns import from_words
from eca_detectors.values.keys import keys_to_arrow
from eca_detectors.values.layout import Layout, Slot, TupleSlot
from eca_detectors.values.pool import Pool
from eca_detectors.values.rows import KEY, NULL, SEQ, TIME, Rows, Words
from eca_detectors.values.tuples import members_of


class BindingColumn(NamedTuple):
    """The seqs bound to one name: one or NULL for each match, or with `offsets`, a tuple."""

    seqs: Words
    offsets: Words | None = None

    def slice(self, start: int, stop: int) -> BindingColumn:
        if self.offsets is None:
            return BindingColumn(self.seqs[start:stop])
        offsets = self.offsets[start : stop + 1]
        return BindingColumn(self.seqs[offsets[0] : offsets[-1]], offsets - offsets[0])

    def flat(self) -> tuple[Words, Words]:
        """Returns how many events each match binds, and all their seqs."""
        if self.offsets is not None:
            return np.diff(self.offsets), self.seqs
        is_bound = self.seqs != NULL
        return is_bound.astype(np.int64), self.seqs[is_bound]


@dataclass(frozen=True)
class MatchBatch:
    rule: RulePlan
    key_kinds: tuple[Kind, ...]
    times: Words
    seqs: Words  # of their positions
    keys: pa.Array
    bindings: Mapping[str, BindingColumn]
    values: Mapping[str, pa.Array]

    def __len__(self) -> int:
        return len(self.times)

    @classmethod
    def concat(cls, parts: Sequence[MatchBatch]) -> MatchBatch:
        first = parts[0]
        if len(parts) == 1:
            return first
        return cls(
            first.rule,
            first.key_kinds,
            np.concatenate([part.times for part in parts]),
            np.concatenate([part.seqs for part in parts]),
            pa.concat_arrays([part.keys for part in parts]),
            {
                name: _concat_bindings([part.bindings[name] for part in parts])
                for name in first.bindings
            },
            {name: pa.concat_arrays([p.values[name] for p in parts]) for name in first.values},
        )

    def slice(self, start: int, stop: int) -> MatchBatch:
        return MatchBatch(
            self.rule,
            self.key_kinds,
            self.times[start:stop],
            self.seqs[start:stop],
            self.keys[start:stop],
            {name: binding.slice(start, stop) for name, binding in self.bindings.items()},
            {name: column[start:stop] for name, column in self.values.items()},
        )


class CompressedBatch:
    """A `MatchBatch` that takes little memory while it waits."""

    def __init__(self, batch: MatchBatch) -> None:
        self._rule, self._key_kinds = batch.rule, batch.key_kinds
        self._header = list(map(_compress, (batch.times, batch.seqs, batch.keys)))
        self._bindings = {
            name: [_compress(part) for part in binding if part is not None]
            for name, binding in batch.bindings.items()
        }
        self._values = {name: _compress(column) for name, column in batch.values.items()}

    def decompress(self) -> MatchBatch:
        times, seqs, keys = map(_decompress, self._header)
        bindings = {
            name: BindingColumn(*(_decompress(part).to_numpy() for part in parts))
            for name, parts in self._bindings.items()
        }
        values = {name: _decompress(column) for name, column in self._values.items()}
        return MatchBatch(
            self._rule, self._key_kinds, times.to_numpy(), seqs.to_numpy(), keys, bindings, values
        )


def _compress(column: Words | pa.Array) -> bytes:
    return table_to_bytes(pa.table({"column": column}), "lz4")


def _decompress(data: bytes) -> pa.Array:
    return contiguous(table_from_bytes(data)["column"])


class BatchBuilder:
    """Converts a rule's result rows to a `MatchBatch`."""

    def __init__(
        self, rule: RulePlan, layout: Layout, values: Mapping[str, Slot], pool: Pool
    ) -> None:
        self._rule, self._key_kinds, self._pool = rule, layout.key_kinds, pool
        self._bindings = [(name, slot, layout[slot]) for name, slot in layout.bindings.items()]
        self._values = [(name, layout.span(values[name]), each.kind) for name, each in rule.values]

    def __call__(self, rows: Rows) -> MatchBatch:
        pool, bindings = self._pool, {}
        for name, slot, offset in self._bindings:
            if isinstance(slot, TupleSlot):
                offsets, members = members_of(rows[:, offset], slot, pool)
                bindings[name] = BindingColumn(members[:, SEQ].copy(), offsets)
            else:
                bindings[name] = BindingColumn(rows[:, offset])
        values = {
            name: from_words(rows[:, words], kind, pool) for name, words, kind in self._values
        }
        keys = keys_to_arrow(rows[:, KEY], self._key_kinds, pool)
        return MatchBatch(
            self._rule, self._key_kinds, rows[:, TIME], rows[:, SEQ], keys, bindings, values
        )


def _concat_bindings(parts: Sequence[BindingColumn]) -> BindingColumn:
    seqs = np.concatenate([part.seqs for part in parts])
    if parts[0].offsets is None:
        return BindingColumn(seqs)
    return BindingColumn(
        seqs, np.cumsum(np.concatenate([[0], *(part.flat()[0] for part in parts)]))
    )
