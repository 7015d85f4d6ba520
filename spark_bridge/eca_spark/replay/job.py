"""The job: read, deal the events out to cells, and run an ordinary engine in each."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession, functions

from eca_detectors.engine import Engine, Limits
from eca_detectors.errors import EcaError
from eca_detectors.output import Output, arrow_schema
from eca_detectors.plan import Plan
from eca_detectors.set_aside import SetAside, warn_of
from eca_detectors.units import FOREVER
from eca_spark.replay import shuffle_blocks
from eca_spark.replay.groups import (
    HistoryCutoff,
    ShuffleGroup,
    TimeRange,
    form_groups,
    selection_for,
)
from eca_spark.replay.input_stats import collect_stats
from eca_spark.replay.partitions import ReplayPartition, divide
from eca_spark.sources.base import Source, task_count
from eca_spark.tasks import Batches, gather, map_tables
from eca_storage.history import EVERYTHING

MAX_PARTITIONS = 100_000

_CELL_ROWS = 4_000_000
_PUSH_ROWS = 1 << 17
_MOST_LISTED = 1000  # of the events that one rule sets aside in one task


@dataclass(frozen=True)
class OutputFormat:
    """What becomes of an engine's output: rows with at least the column `time`."""

    schema: pa.Schema
    tables: Callable[[Output], Iterable[pa.Table]]


@dataclass(frozen=True)
class ReplayJob:
    plan: Plan
    period: TimeRange = field(default_factory=TimeRange)
    cutoffs: Mapping[str, HistoryCutoff] = field(default_factory=dict)
    partitions: int | None = None
    limits: Limits = field(default_factory=Limits)

    def __post_init__(self) -> None:
        count = self.partitions
        if count is not None and not (type(count) is int and 1 <= count <= MAX_PARTITIONS):
            raise EcaError(
                f"partitions must be a whole number from 1 to {MAX_PARTITIONS:,}, not {count!r}"
            )
        if self.period.since > self.period.until:
            raise EcaError("the period is empty: since lies after until")


def match_format(plan: Plan) -> OutputFormat:
    # An output takes its columns from the plan of the first that it is joined from.
    return OutputFormat(
        arrow_schema(plan), lambda own: [Output.concat([Output(plan), own]).to_arrow()]
    )


def run(spark: SparkSession, replay: ReplayJob, source: Source, shape: OutputFormat) -> DataFrame:
    """It takes the census at once. The rest runs when the result is used."""
    groups = form_groups(replay.plan, replay.period, replay.cutoffs)
    if not groups:
        return map_tables(spark.range(0, 0, 1, 1), lambda _: [], shape.schema)
    # Schedules tick from the first event to the last, whatever their types and the period.
    ticks = any(group.ticks for group in groups)
    scan = source.scan(EVERYTHING if ticks else selection_for(groups))
    partitions = replay.partitions or task_count(spark, scan.rows, _CELL_ROWS)
    shards = [partitions if group.is_keyed else 1 for group in groups]
    stats = collect_stats(scan, groups, shards)
    cells = divide(groups, shards, stats.samples, partitions)
    read, size = scan.read, shuffle_blocks.block_bytes(len(stats.runs))
    packed = map_tables(
        scan.frame,
        lambda given: shuffle_blocks.pack(read(given), groups, cells, size),
        shuffle_blocks.SCHEMA,
    )
    if ticks:  # They need no event, so their cells must run without one.
        seeds = spark.range(0, len(cells), 1, 1).select(
            functions.col("id").cast("int").name("cell")
        )
        packed = packed.unionByName(seeds, allowMissingColumns=True)
    dealt = packed.repartitionById(len(cells), "cell").sortWithinPartitions("time", "seq")
    work = _Detection(groups, cells, TimeRange(stats.first, stats.last), replay.limits, shape)
    suspects = {rule.name for rule in replay.plan.rules if stats.magnitudes.may_set_aside(rule)}
    if suspects:
        _warn_of_overflows(dealt, work, suspects)
    return map_tables(dealt, work, shape.schema)


def _warn_of_overflows(dealt: DataFrame, work: "_Detection", rules: set[str]) -> None:
    """A lazy result has no way to warn its user, so these rules are run once beforehand."""
    parts = gather(dealt, partial(work.set_aside, rules))
    events = [SetAside(*event) for listed, _ in parts for event in listed]
    warn_of(events, stacklevel=3, is_partial=any(has_more for _, has_more in parts))


@dataclass(frozen=True)
class _Detection:
    groups: list[ShuffleGroup]
    cells: list[ReplayPartition]
    history: TimeRange
    limits: Limits
    shape: OutputFormat

    def __call__(self, batches: Batches) -> Iterator[pa.Table]:
        for cell, events in self._cells(batches):
            for output in self._outputs(cell, events):
                for failure in output.failures.values():
                    raise failure
                for table in self.shape.tables(output) if len(output) else ():
                    times = table["time"].cast(pa.int64()).to_numpy()
                    wanted = (times >= cell.period.since) & (times <= cell.period.until)
                    yield table if wanted.all() else table.filter(wanted)

    def set_aside(self, rules: set[str], batches: Batches) -> tuple[list[SetAside], bool]:
        """The first events that each of these rules sets aside, and whether there are more."""
        listed: dict[str, set[SetAside]] = {rule: set() for rule in rules}
        has_more = False
        for cell, events in self._cells(batches):
            if rules.isdisjoint(rule.name for rule in self.groups[cell.group].plan.rules):
                continue
            for output in self._outputs(cell, events):
                for event in output.set_aside:
                    if len(own := listed[event.rule]) < _MOST_LISTED:
                        own.add(event)
                    has_more |= event not in own
        return [event for own in listed.values() for event in own], has_more

    def _cells(self, batches: Batches) -> Iterator[tuple[ReplayPartition, Iterator[pa.Table]]]:
        for number, own in groupby(shuffle_blocks.unpack(batches), lambda block: block.cell):
            cell = self.cells[number]
            yield cell, shuffle_blocks.merge(own, self.groups[cell.group].schema)

    def _outputs(self, cell: ReplayPartition, tables: Iterable[pa.Table]) -> Iterator[Output]:
        group = self.groups[cell.group]
        cutoff, needed = group.cutoff, cell.period.widened(group.reach)
        slack, end = (cutoff.slack, cutoff.clock) if cutoff else (0, self.history.until)
        shard = (cell.shard, cell.shards) if cell.shards > 1 else None
        engine = Engine(group.plan, slack, threads=1, limits=self.limits, shard=shard)
        if group.ticks and (start := max(self._first_clock(cutoff), needed.since)) <= end:
            yield engine.advance(start)
        for table in tables:
            events = group.as_events(table)
            for start in range(0, len(events), _PUSH_ROWS):
                yield engine.push(events.slice(start, _PUSH_ROWS))
        if engine.clock is None:
            return
        yield engine.advance(min(end, needed.until + slack))
        if cutoff is None or group.needs_end or needed.until + slack < end:
            yield engine.close()

    def _first_clock(self, cutoff: HistoryCutoff | None) -> int:
        if cutoff is None or cutoff.start_clock is None:
            return self.history.since
        return min(cutoff.start_clock, FOREVER if cutoff.as_live else self.history.since)
