"""Rules that read the same events, split in the same way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eca_detectors import plan_walk
from eca_detectors.intake.columns import CELL_TYPES
from eca_detectors.plan import Choose, Pick, Plan, RulePlan, Scan, Ticks
from eca_detectors.reach import FOREVER, Reach, reach
from eca_detectors.sharding import route
from eca_detectors.values.columns import contiguous
from eca_detectors.values.rows import Words
from eca_storage.history import FIRST_IMPORTED_SEQ, Selection


@dataclass(frozen=True)
class Period:
    """Times in microseconds. Both ends are included."""

    since: int = -FOREVER
    until: int = FOREVER

    def widened(self, by: Reach) -> "Period":
        """The times of the events that the matches of this period depend on."""
        return Period(
            -FOREVER if by.before == FOREVER else max(self.since - by.before, -FOREVER),
            FOREVER if by.after == FOREVER else min(self.until + by.after, FOREVER),
        )


@dataclass(frozen=True)
class Vantage:
    """From where a rule sees a history that is still going on, as a worker does."""

    seq: int  # the last event
    clock: int
    slack: int
    start_seq: int = 0  # where the rule was installed
    start_clock: int | None = None
    as_live: bool = False  # It does not see earlier, late and imported events.

    def sees(self, events: pa.Table) -> pa.Array:
        seqs, times, arrivals = (events[name].to_numpy() for name in ("seq", "time", "arrival"))
        if self.as_live:
            seen = (seqs > self.start_seq) & (seqs <= self.seq) & (arrivals - times <= self.slack)
        else:
            seen = (seqs <= self.seq) | (seqs >= FIRST_IMPORTED_SEQ)
        return pa.array(seen & (times <= self.clock))


@dataclass(frozen=True)
class Group:
    plan: Plan
    period: Period  # of the matches that are wanted
    reach: Reach
    vantage: Vantage | None  # None: the history is complete

    @property
    def is_keyed(self) -> bool:
        return bool(plan_walk.key_kinds(self.plan.rules[0]))

    @property
    def is_bounded(self) -> bool:
        return max(self.reach.before, self.reach.after) < FOREVER

    @property
    def ticks(self) -> bool:
        return any(map(_ticks, self.plan.rules))

    @property
    def needs_end(self) -> bool:
        return _needs_end(self.plan.rules[0])

    @cached_property
    def types(self) -> pa.Array:
        return pa.array(sorted(schema.type for schema in self.plan.schemas), pa.string())

    @cached_property
    def schema(self) -> pa.Schema:
        """Of its events on their way. `type` is a place in `types`."""
        inputs = {i.column: i.kind for read in plan_walk.inputs(self.plan).values() for i in read}
        cells = {column: CELL_TYPES[inputs[column]] for column in sorted(inputs)}
        return pa.schema({"type": pa.int32(), "time": pa.int64(), "seq": pa.int64(), **cells})

    def select(self, events: pa.Table) -> pa.Table:
        """The rows and columns of an event table that the rules need, in `schema`."""
        codes, needed = self._codes(contiguous(events["type"])), self.period.widened(self.reach)
        times = events["time"].to_numpy()
        kept = pc.and_(codes.is_valid(), (times >= needed.since) & (times <= needed.until))
        if self.vantage:
            kept = pc.and_(kept, self.vantage.sees(events))
        held = dict(zip(events.column_names, events.columns, strict=True)) | {"type": codes}
        table = pa.table({n: held.get(n, pa.nulls(len(events))) for n in self.schema.names})
        return (table.filter(kept) if kept.false_count else table).cast(self.schema)

    def as_events(self, table: pa.Table) -> pa.Table:
        types = pa.DictionaryArray.from_arrays(contiguous(table["type"]), self.types, safe=False)
        return table.set_column(0, "type", types)

    def route(self, table: pa.Table, shards: int) -> tuple[Words, Words]:
        """Pairs of a row and a shard that needs it, by row."""
        if shards == 1:
            return np.arange(len(table)), np.zeros(len(table), np.int64)
        return route(self.as_events(table), self.plan, shards)

    def _codes(self, types: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(types.type):
            return self._codes(types.dictionary).take(types.indices)
        return pc.index_in(types.cast(pa.string()), self.types)


def form_groups(plan: Plan, period: Period, vantages: Mapping[str, Vantage]) -> list[Group]:
    alike: dict[object, list[RulePlan]] = {}
    for rule in plan.rules:
        keys = frozenset((leaf.key, leaf.key_kinds) for leaf in plan_walk.leaves(rule) if leaf.key)
        traits = keys, reach(rule) is None, _needs_end(rule), _vantage(rule, vantages)
        alike.setdefault(traits, []).append(rule)
    return [
        _group(plan_walk.subplan(plan, rules), period, _vantage(rules[0], vantages))
        for rules in alike.values()
    ]


def selection_for(groups: Sequence[Group]) -> Selection:
    """What the source must give."""
    needed = [group.period.widened(group.reach) for group in groups]
    since, until = min(each.since for each in needed), max(each.until for each in needed)
    types = sorted({schema.type for group in groups for schema in group.plan.schemas})
    return Selection(types, since if since > -FOREVER else None, until if until < FOREVER else None)


def _group(plan: Plan, period: Period, vantage: Vantage | None) -> Group:
    reaches = [reach(rule) or Reach(FOREVER, _lookahead(rule)) for rule in plan.rules]
    widest = Reach(max(each.before for each in reaches), max(each.after for each in reaches))
    if vantage and _needs_end(plan.rules[0]):
        # The history is ended for its sake, which must not pass deadlines that are still open.
        period = Period(period.since, min(period.until, vantage.clock - vantage.slack))
    return Group(plan, period, widest, vantage)


def _vantage(rule: RulePlan, vantages: Mapping[str, Vantage]) -> Vantage | None:
    """Where it makes no difference when rules were installed, that does not keep them apart."""
    vantage = vantages.get(rule.name)
    if vantage is None or vantage.as_live or _ticks(rule):
        return vantage
    return replace(vantage, start_seq=0, start_clock=None)


def _ticks(rule: RulePlan) -> bool:
    return any(isinstance(node, Ticks) for node in plan_walk.descendants(rule.root))


def _lasts(rule: RulePlan) -> list[Choose]:
    nodes = plan_walk.descendants(rule.root)
    return [node for node in nodes if isinstance(node, Choose) and node.pick is Pick.LAST]


def _needs_end(rule: RulePlan) -> bool:
    """Whether it has a `Last` of the whole history."""
    return any(last.period is None for last in _lasts(rule))


def _lookahead(rule: RulePlan) -> int:
    """Only `Last` and a consuming `Scan` make a match depend on what comes after it."""
    nodes = plan_walk.descendants(rule.root)
    consumes = any(isinstance(node, Scan) and node.consume for node in nodes)
    return FOREVER if consumes or _lasts(rule) else 0
