"""The survey of the input, and the reading of one piece of it."""

import os
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import pyarrow as pa

from eca_reading.files import parquet
from eca_reading.files.batch import MAX_COLUMNS, Batch, Rows
from eca_reading.files.delimited import DelimitedReader
from eca_reading.files.dialect import Dialect, find_dialect
from eca_reading.files.encodings import find_encoding, open_text
from eca_reading.files.json_records import JsonReader
from eca_reading.files.paths import find_sources
from eca_reading.files.sources import Source
from eca_storage.errors import FileError

Watch = Callable[[Source, pa.Table], bool]
"""Sees a file's rows during the survey, and answers whether it wants more of them."""

_HEAD = 1 << 20
_SAMPLE_ROWS = 4096
_JSON_NAME = re.compile(r"\.(json|jsonl|ndjson)(\.\w+)?$", re.IGNORECASE)


@dataclass(frozen=True)
class Piece:
    """`offset` counts the rows before it in the whole input, and `file_offset` in its file."""

    source: Source
    format: Literal["delimited", "json", "parquet"]
    columns: tuple[str, ...] = ()
    rows: int = 0
    offset: int = 0
    file_offset: int = 0
    encoding: str = "utf-8"
    dialect: Dialect | None = None
    row_groups: range = range(0)


def survey(
    paths: Iterable[str | os.PathLike[str]],
    *,
    is_key: Callable[[str], bool],
    encoding: str | None = None,
    watch: Watch = lambda source, table: False,
) -> list[Piece]:
    """`is_key` knows a column that every file has, and so tells a header from a title."""
    pieces, offset = [], 0
    for source in find_sources(paths):
        if source.head(4) == b"PAR1":
            found = _survey_parquet(source, watch)
        else:
            found = _survey_text(source, find_encoding(source, encoding), is_key, watch)
        for piece in found:
            folders = [key for key, _ in source.partition if key not in piece.columns]
            pieces.append(replace(piece, offset=offset, columns=(*piece.columns, *folders)))
            offset += piece.rows
    return pieces


def read(piece: Piece, columns: Collection[str] | None = None) -> Iterator[Batch]:
    """The named columns, or all. Rows that were added since the survey are left unread."""
    done = 0
    for table, line_of in _tables(piece, columns):
        folders = dict(piece.source.partition)
        for name in piece.columns:
            if (columns is None or name in columns) and name not in table.column_names:
                filler = pa.scalar(folders.get(name), pa.string())
                table = table.append_column(name, pa.repeat(filler, len(table)))
        if columns is not None:
            table = table.select([i for i, n in enumerate(table.column_names) if n in columns])
        table = table.slice(0, piece.rows - done)
        place = partial(_place, piece.source.name, piece.file_offset + done, line_of)
        yield Batch(table, piece.offset + done + 1, place)
        done += len(table)
        if done == piece.rows:
            return
    raise FileError(f"{piece.source.name}: has changed while it was being read")


def _place(name: str, before: int, line_of: Callable[[int], int] | None, row: int) -> str:
    line = "" if line_of is None else f" (line {line_of(row)})"
    return f"{name}, row {before + row + 1}{line}"


def _tables(
    piece: Piece, columns: Collection[str] | None
) -> Iterator[Rows | tuple[pa.Table, None]]:
    if piece.format == "parquet":
        with parquet.open_parquet(piece.source) as file:
            yield from ((table, None) for table in parquet.tables(file, piece.row_groups, columns))
        return
    with open_text(piece.source, piece.encoding) as text:
        if piece.dialect is None:
            yield from JsonReader(piece.source.name, text).read()
        else:
            yield from DelimitedReader(piece.source.name, piece.dialect).read(text, columns)


def _survey_parquet(source: Source, watch: Watch) -> list[Piece]:
    with parquet.open_parquet(source) as file:
        schema = file.schema_arrow
        texts = [f.name for f in schema if "string" in str(f.type) and not f.type.num_fields]
        if texts and file.metadata.num_rows:
            for table in parquet.tables(file, range(file.num_row_groups), texts, _SAMPLE_ROWS):
                if not watch(source, table):
                    break
        pieces, before = [], 0
        for groups, rows in parquet.ranges(file):
            whole = Piece(source, "parquet", tuple(schema.names), rows)
            pieces.append(replace(whole, file_offset=before, row_groups=groups))
            before += rows
    return pieces


def _survey_text(
    source: Source, encoding: str, is_key: Callable[[str], bool], watch: Watch
) -> list[Piece]:
    with open_text(source, encoding) as text:
        head = text.read(_HEAD)
    looks_like_json = re.match(r'\s*(\{\s*["}]|\[\s*[{\]])', head)
    if looks_like_json or (_JSON_NAME.search(source.name) and head.strip()):
        piece = Piece(source, "json", encoding=encoding)
    elif dialect := find_dialect(source.name, head, is_key):
        piece = Piece(source, "delimited", dialect.columns, encoding=encoding, dialect=dialect)
        if not any(map(is_key, (*dialect.columns, *dict(source.partition)))):
            return [piece]  # the caller will say which column is missing
    elif len(head) == _HEAD:
        raise FileError(f"{source.name}: has no header row near its start")
    else:
        warnings.warn(f"{source.name} is empty", stacklevel=2)
        return []
    rows, keys = 0, dict.fromkeys(piece.columns)
    for table, _ in _tables(piece, None):
        rows += len(table)
        keys |= dict.fromkeys(table.column_names)
        if len(keys) > MAX_COLUMNS:
            raise FileError(f"{source.name}: has more than {MAX_COLUMNS:,} different keys")
        watch(source, table)
    return [replace(piece, rows=rows, columns=piece.columns or tuple(keys))] if rows else []
