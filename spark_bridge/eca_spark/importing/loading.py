"""Writes the rows of files to Postgres from the executors."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import cache, partial

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from eca_detectors.errors import EventError
from eca_reading import event_files, files
from eca_reading.event_files import FileOptions, Part
from eca_spark.importing.identity import EventFile, identify
from eca_spark.importing.ledger import Load, replaced, reserve
from eca_spark.numbering import NUMBER, Numbering, require_distinct_seqs
from eca_spark.sources.files import bundles
from eca_spark.sources.history import MOST_CONNECTIONS
from eca_spark.tasks import Batches, Work, gather, map_tables, plain_errors, spread
from eca_storage import database, history, imports, schema
from eca_storage.errors import FileError

_ROWS = pa.schema([field for field in history.SCHEMA if field.name != "arrival"])


@dataclass(frozen=True)
class Outcome:
    file: str
    rows: int
    added: int  # The others had been imported before.


def import_files(
    start: Callable[[], AbstractContextManager[SparkSession]],
    url: str,
    paths: Iterable[str | os.PathLike[str]],
    options: FileOptions,
    *,
    anew: bool = False,
) -> list[Outcome]:
    """All the files, or if one has a bad row, none. Spark is started only if something is new."""
    parts = event_files.survey(paths, options)
    schema.migrate(url)
    with database.session(url) as connection:
        given = identify(parts, options, imports.load(connection))
        deletes = anew and bool(replaced(connection, given))
    with ExitStack() as stack:
        spark = cache(lambda: stack.enter_context(start()))
        if deletes:
            _check(spark(), given)
        with database.session(url) as connection:
            loads = reserve(connection, given, anew=anew)
        if loads:
            _write(spark(), url, loads)
    if loads:
        _settle(url, loads, imports.finish)
    added = Counter({f.source: f.record.rows - f.record.skipped for load in loads for f in load})
    return [Outcome(file.source.name, file.record.rows, added[file.source]) for file in given]


def _settle(
    url: str, loads: Sequence[Load], how: Callable[[database.Connection, imports.Import], None]
) -> None:
    with database.session(url) as connection:
        with database.transaction(connection):
            for load in loads:
                how(connection, load[0].record)
        imports.analyze(connection)


def _check(spark: SparkSession, given: Sequence[EventFile]) -> None:
    """Reads all that `_write` will, and stores nothing."""
    distinct = {file.record.digest: file for file in reversed(given) if file.record.rows}
    if distinct:
        with plain_errors():
            frame, read = _numbered(spark, list(distinct.values()))
            gather(frame, partial(_read_through, read))


def _write(spark: SparkSession, url: str, loads: Sequence[Load]) -> None:
    try:
        with plain_errors():
            frame, read = _numbered(spark, [file for load in loads for file in load])
            gather(frame.coalesce(MOST_CONNECTIONS), partial(_insert, url, read))
    except (EventError, FileError):  # Unlike a crash, this would only happen again.
        _settle(url, loads, imports.discard)
        raise


def _numbered(spark: SparkSession, given: Sequence[EventFile]) -> tuple[DataFrame, Work]:
    records = {file.source: file.record for file in given}
    parts = [part for file in given for part in file.parts]
    frame, read = spread(spark, bundles(spark, parts), partial(_new_rows, records))
    if any(file.brings_seqs for file in given):
        rows = map_tables(frame, read, _ROWS)
        frame = Numbering(rows.orderBy("seq")).frame
        require_distinct_seqs(frame)
        read = partial(_ranked, given[0].record.after)
    return frame, read


def _new_rows(records: dict[files.Source, imports.Import], parts: list[Part]) -> Iterator[pa.Table]:
    """Each table's first `NUMBER` is the seq that its first row gets by its place in the file."""
    for part in parts:
        record, before = records[part.piece.source], part.piece.file_offset
        for rows in event_files.read_history(part):
            new = rows.slice(max(record.skipped - before, 0))
            before += len(rows)
            first = record.after + before - len(new) - record.skipped + 1
            yield new.append_column(NUMBER, pa.arange(first, first + len(new)))


def _ranked(after: int, batches: Batches) -> Iterator[pa.Table]:
    for batch in filter(len, batches):
        first = after + batch[NUMBER][0].as_py()
        rows = pa.Table.from_batches([batch]).drop_columns(NUMBER)
        yield rows.append_column(NUMBER, pa.arange(first, first + len(rows)))


def _read_through(read: Work, batches: Batches) -> None:
    for rows in read(batches):
        imports.check(rows)


def _insert(url: str, read: Work, batches: Batches) -> None:
    with database.session(url) as connection:
        for rows in filter(len, read(batches)):
            imports.insert(connection, rows[NUMBER][0].as_py() - 1, rows)
