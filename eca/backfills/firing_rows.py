"""Converts matches to Arrow rows with the columns of the table `eca.firings`, and back."""

from collections.abc import Iterator, Mapping
from functools import partial

import pyarrow as pa

from eca.live.records import new_firing
from eca_detectors.plan import Plan
from eca_detectors.plan.format import pattern_hash
from eca_detectors.runtime import Output
from eca_spark.replay.job import OutputFormat
from eca_spark.tasks import Batches
from eca_storage.firings import NewFiring

CHUNK = 5000

SCHEMA = pa.schema(
    {
        **dict.fromkeys(("id", "rule", "pattern", "key"), pa.string()),
        "time": pa.int64(),
        "seq": pa.int64(),
        "seqs": pa.list_(pa.int64()),
        "record": pa.string(),
    }
)


def firing_format(plan: Plan) -> OutputFormat:
    return OutputFormat(
        SCHEMA, partial(_tables, {rule.name: pattern_hash(rule) for rule in plan.rules})
    )


def to_table(firings: list[NewFiring]) -> pa.Table:
    return pa.Table.from_pylist([firing._asdict() for firing in firings], SCHEMA)


def from_batches(batches: Batches) -> Iterator[NewFiring]:
    for batch in batches:
        yield from (NewFiring(**row) for row in batch.select(SCHEMA.names).to_pylist())


def _tables(patterns: Mapping[str, str], output: Output) -> Iterator[pa.Table]:
    for start in range(0, len(output), CHUNK):
        records = output.records(start, start + CHUNK)
        yield to_table([new_firing(record, patterns[record.rule]) for record in records])
