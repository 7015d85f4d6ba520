"""A DataFrame of the caller's, with the columns that `detect` takes in a table."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa
from pyspark.sql import Column, DataFrame, functions, types

from eca_detectors.plan import Plan
from eca_detectors.units import MAX_TIME, MIN_TIME
from eca_reading import Header, TableOptions, columns_needed, from_table, is_export
from eca_reading.event_files import TYPES_LISTED, FileOptions, warn_of_absent_types
from eca_spark.numbering import Numbering
from eca_spark.sources.base import Scan
from eca_spark.tasks import Batches
from eca_storage.history import Selection


class FrameSource:
    def __init__(self, frame: DataFrame, plan: Plan, options: FileOptions) -> None:
        self._plan, self._reading = plan, options.reading(of_file=False)
        self._header = Header(frame.columns, self._reading)
        self._names = columns_needed(frame.columns, plan, self._reading)
        # Spark would take a dot in a name for a path, and ignore case.
        plain = frame.toDF(*(f"given{place}" for place in range(len(frame.columns))))
        needed = [_readable(plain, frame.columns.index(name)) for name in self._names]
        self._frame = plain.select(needed).toDF(*(f"c{place}" for place in range(len(needed))))
        brings_seqs = self._header.seq or is_export(self._names, self._reading)
        self._numbering = None if brings_seqs else Numbering(self._frame)

    def scan(self, selection: Selection) -> Scan:
        read = partial(_read, self._plan, self._reading, self._names)
        self._warn_of_absent_types()
        if self._numbering:
            return Scan(self._numbering.frame, read, self._numbering.rows)
        frame = self._frame
        for column, test in self._tests(selection):
            frame = frame.where(test | column.isNull())  # A null is an error, to be reported.
        return Scan(frame, read, frame.count())

    def _warn_of_absent_types(self) -> None:
        type_ = self._column(self._header.type, types.StringType)
        named = [schema.type for schema in self._plan.schemas]
        if type_ is not None and named and self._frame.where(type_.isin(named)).isEmpty():
            seen = self._frame.select(type_).dropna().distinct().take(TYPES_LISTED + 1)
            warn_of_absent_types(named, [row[0] for row in seen])

    def _tests(self, selection: Selection) -> Iterator[tuple[Column, Column]]:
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
    plan: Plan, reading: TableOptions, names: list[str], batches: Batches
) -> Iterator[pa.Table]:
    for batch in filter(len, batches):
        raw = pa.Table.from_arrays(batch.columns[: len(names)], names)
        if batch.num_columns == len(names):
            yield from_table(raw, plan, reading, place=lambda _: "a row of the DataFrame")
        else:
            first = batch.column(len(names))[0].as_py()
            place = partial(_place, first)
            yield from_table(raw, plan, reading, first_seq=first, place=place)


def _place(first: int, row: int) -> str:
    return f"row {first + row}"
