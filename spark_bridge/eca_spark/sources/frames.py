"""A caller's DataFrame as a source, with the columns that `detect` takes in a table."""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import Column, DataFrame, functions, types

import eca_reading
from eca_detectors.plan import Plan
from eca_detectors.units import MAX_TIME, MIN_TIME
from eca_reading import TYPES_LISTED, FileOptions, Header, TableOptions
from eca_spark.sources.base import SourceScan
from eca_spark.tasks import Batches
from eca_storage.history import Selection

NUMBER = "number"

_ROW_BITS = 33  # monotonically_increasing_id is the partition, and then the row within it.


class FrameSource:
    def __init__(self, frame: DataFrame, plan: Plan, options: FileOptions) -> None:
        self._plan, self._options = plan, options.table_options(of_file=False)
        self._header = Header(frame.columns, self._options)
        self._names = eca_reading.columns_needed(frame.columns, plan, self._options)
        # Spark would take a dot in a name for a path, and ignore case.
        plain = frame.toDF(*(f"given{place}" for place in range(len(frame.columns))))
        needed = [_readable(plain, frame.columns.index(name)) for name in self._names]
        self._frame = plain.select(needed).toDF(*(f"c{place}" for place in range(len(needed))))
        has_seqs = self._header.seq or eca_reading.is_export(self._names, self._options)
        self._numbered = None if has_seqs else NumberedFrame(self._frame)

    def scan(self, selection: Selection) -> SourceScan:
        read = partial(_read, self._plan, self._options, self._names)
        self._warn_of_absent_types()
        if self._numbered:
            return SourceScan(self._numbered.frame, read, self._numbered.rows)
        frame = self._frame
        for column, predicate in self._filters(selection):
            frame = frame.where(predicate | column.isNull())  # A null is an error, to be reported.
        return SourceScan(frame, read, frame.count())

    def _warn_of_absent_types(self) -> None:
        type_ = self._column(self._header.type, types.StringType)
        named = [schema.type for schema in self._plan.schemas]
        if type_ is not None and named and self._frame.where(type_.isin(named)).isEmpty():
            seen = self._frame.select(type_).dropna().distinct().take(TYPES_LISTED + 1)
            eca_reading.warn_of_absent_types(named, [row[0] for row in seen])

    def _filters(self, selection: Selection) -> Iterator[tuple[Column, Column]]:
        type_ = self._column(self._header.type, types.StringType)
        if type_ is not None and selection.types is not None:
            yield type_, type_.isin(sorted(selection.types))
        time = self._column(self._header.time, types.TimestampType)
        if time is not None and selection.since is not None:
            yield time, time >= _instant(selection.since)
        if time is not None and selection.until is not None:
            yield time, time <= _instant(selection.until)

    def _column(self, name: str | None, type_: type[types.DataType]) -> Column | None:
        if name is None:
            return None
        field = self._frame.schema[self._names.index(name)]
        return self._frame[field.name] if isinstance(field.dataType, type_) else None


def _readable(frame: DataFrame, place: int) -> Column:
    column = frame[frame.columns[place]]
    is_variant = isinstance(frame.schema[place].dataType, types.VariantType)
    return functions.to_json(column) if is_variant else column


def _instant(micros: int) -> Column:
    return functions.timestamp_micros(functions.lit(min(max(micros, MIN_TIME), MAX_TIME)))


def _read(
    plan: Plan, options: TableOptions, names: list[str], batches: Batches
) -> Iterator[pa.Table]:
    for batch in filter(len, batches):
        raw = pa.Table.from_arrays(batch.columns[: len(names)], names)
        if batch.num_columns == len(names):
            yield eca_reading.from_table(
                raw, plan, options, locate=lambda _: "a row of the DataFrame"
            )
        else:
            first = batch.column(len(names))[0].as_py()
            locate = partial(_locate, first)
            yield eca_reading.from_table(raw, plan, options, first_seq=first, locate=locate)


def _locate(first: int, row: int) -> str:
    return f"row {first + row}"


class NumberedFrame:
    """A DataFrame with a last column `NUMBER`, which counts from 1, and its number of rows."""

    def __init__(self, frame: DataFrame) -> None:
        # Run twice, a query may split and order its rows in two ways. So it is run once, and kept
        # on the executors until nothing refers to it.
        marked = frame.withColumn(NUMBER, functions.monotonically_increasing_id())
        kept = marked.localCheckpoint(eager=True, storageLevel=StorageLevel.DISK_ONLY)
        partition = functions.shiftright(NUMBER, _ROW_BITS).cast("int")
        sizes = {row[0]: row[1] for row in kept.groupBy(partition).count().collect()}
        before = [0, *accumulate(sizes.get(n, 0) for n in range(max(sizes, default=0) + 1))]
        starts = functions.from_json(functions.lit(str(before)), "array<bigint>")
        row = functions.col(NUMBER).bitwiseAND(2**_ROW_BITS - 1)
        self.frame = kept.withColumn(NUMBER, functions.get(starts, partition) + row + 1)
        self.rows = before[-1]
