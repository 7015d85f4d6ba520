"""What one call of the engine gives. It stays columnar until records are asked for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa

from eca_detectors.errors import LimitError
from eca_detectors.found import Binding, Found
from eca_detectors.match_id import match_id
from eca_detectors.match_table import arrow_schema, to_table
from eca_detectors.plan import Plan
from eca_detectors.records import MatchRecord, key_cell, tick_seq
from eca_detectors.set_aside import SetAside
from eca_detectors.values.keys import key_parts, key_text
from eca_detectors.values.rows import DEADLINE, NULL, Words, distinct

__all__ = ["Output", "SetAside", "arrow_schema"]

_NO_ROWS = np.zeros(0, np.int64)


class Output:
    def __init__(
        self,
        plan: Plan,
        found: Sequence[Found] = (),
        late: Words | None = None,
        failures: Mapping[str, LimitError] | None = None,
        set_aside: Iterable[SetAside] = (),
    ) -> None:
        """`late` lists rows of the pushed table. `failures` are rules that have just stopped."""
        self.plan, self.failures = plan, dict(failures or {})
        self.set_aside = list(set_aside)
        self.late = _NO_ROWS if late is None else late
        self._parts = list(found)
        self._count = sum(map(len, found))

    @classmethod
    def concat(cls, outputs: Sequence[Output]) -> Output:
        """Of at least one output, all of one plan."""
        return cls(
            outputs[0].plan,
            [part for output in outputs for part in output._parts],
            np.concatenate([output.late for output in outputs]),
            {rule: error for output in outputs for rule, error in output.failures.items()},
            dict.fromkeys(each for output in outputs for each in output.set_aside),
        )

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"<Output {self.counts()}>"

    def counts(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for part in self._parts:
            counts[part.rule.name] += len(part)
        return dict(counts)

    def by_rule(self) -> dict[str, Output]:
        """The matches of each rule that has any."""
        return {found.rule.name: Output(self.plan, [found]) for found in self._by_rule}

    def seqs(self) -> Words:
        """The seqs of all bound events, sorted, each once."""
        bound = [binding.seqs for part in self._parts for binding in part.bindings.values()]
        seqs = distinct(np.concatenate([_NO_ROWS, *bound]))
        return seqs[seqs > 0]

    def to_arrow(self) -> pa.Table:
        schema = arrow_schema(self.plan)
        if not self._count:
            return schema.empty_table()
        table = pa.concat_tables([to_table(found, schema) for found in self._by_rule])
        return table if np.all(np.diff(self._order) > 0) else table.take(self._order)

    def records(self, start: int = 0, stop: int | None = None) -> list[MatchRecord]:
        if not self._count:
            return []
        wanted = self._order[start:stop]
        records: dict[int, MatchRecord] = {}
        first = 0
        for found in self._by_rule:
            own = np.sort(wanted[(wanted >= first) & (wanted < first + len(found))])
            for run in np.split(own, np.flatnonzero(np.diff(own) > 1) + 1) if len(own) else []:
                part = found.sliced(run[0] - first, run[-1] - first + 1)
                records.update(zip(run.tolist(), _records(part), strict=True))
            first += len(found)
        return [records[index] for index in wanted.tolist()]

    @cached_property
    def _by_rule(self) -> list[Found]:
        parts: dict[str, list[Found]] = {}
        for part in self._parts:
            parts.setdefault(part.rule.name, []).append(part)
        names = [rule.name for rule in self.plan.rules] if len(parts) > 1 else parts
        self._parts = [Found.together(parts[name]) for name in names if name in parts]
        return self._parts

    @cached_property
    def _order(self) -> Words:
        """By position; then by rule, and in the order in which the rule gave them."""
        times = np.concatenate([found.times for found in self._by_rule])
        return np.lexsort((np.concatenate([found.seqs for found in self._by_rule]), times))


def _records(found: Found) -> Iterator[MatchRecord]:
    rule, kinds, names = found.rule, found.key_kinds, tuple(found.rule.root.names())
    keys = key_text(found.keys, kinds)
    parts = [part.to_pylist() for part in key_parts(keys, kinds)]
    bound = {name: list(_bound(found.bindings[name])) for name in names}
    values = {name: (value.kind, found.values[name].to_pylist()) for name, value in rule.values}
    columns = zip(found.times.tolist(), found.seqs.tolist(), keys.to_pylist(), strict=True)
    for at, (time, seq, key) in enumerate(columns):
        bindings = {name: seqs for name in names if (seqs := bound[name][at]) is not None}
        hashed = {name: _hashed_seqs(seqs, time) for name, seqs in bindings.items()}
        yield MatchRecord(
            rule=rule.name,
            id=match_id(rule.name, time, key, hashed),
            time=time,
            seq=seq if 0 < seq < DEADLINE else None,
            key_text=key,
            key_cells=tuple(
                (kind, key_cell(kind, part[at])) for kind, part in zip(kinds, parts, strict=True)
            ),
            names=names,
            bindings=bindings,
            value_cells={name: (kind, cells[at]) for name, (kind, cells) in values.items()},
        )


def _hashed_seqs(bound: int | tuple[int, ...], time: int) -> list[int]:
    seqs = (bound,) if isinstance(bound, int) else bound
    return [0 if seq == tick_seq(time) else seq for seq in seqs]


def _bound(binding: Binding) -> Iterable[int | tuple[int, ...] | None]:
    seqs = binding.seqs.tolist()
    if binding.offsets is None:
        return (None if seq == NULL else seq for seq in seqs)
    offsets = binding.offsets.tolist()
    return (tuple(seqs[a:b]) or None for a, b in pairwise(offsets))
