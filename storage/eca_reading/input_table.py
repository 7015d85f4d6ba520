"""A table as users give it, and which of its columns hold the type, the time and the fields."""

import difflib
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eca_detectors.errors import EventError
from eca_detectors.plan import Kind
from eca_reading import columns
from eca_reading.errors import EMPTY, ConversionError
from eca_reading.json_text import parse_json
from eca_reading.options import NameIndex, TableOptions
from eca_reading.text_format import TextFormat
from eca_reading.time_columns import null_unless
from eca_reading.values import MAX_SEQ

OLD = "old."


class Header:
    """Finds the columns of the type, the time and the seq, and those of fields."""

    def __init__(self, names: Sequence[str], options: TableOptions) -> None:
        self.names = names
        self.options = options
        self._names = NameIndex(names, options.text_format.loose)
        self.time = self.require(options.time_column or "time", "time_column")
        self.seq = options.seq_column and self.require(options.seq_column, "seq_column")
        self.type = None if options.event_type or options.type_column else self.find("type")
        if options.type_column:
            self.type = self.require(options.type_column, "type_column")

    def find(self, name: str, old: bool = False) -> str | None:
        found = self._names.find(OLD + name if old else name)
        if found is not None and self.names.count(found) > 1:
            raise EventError(f"there are several columns named {found!r}; rename all but one")
        return found

    def require(self, name: str, option: str, otherwise: str = "") -> str:
        if (found := self.find(name)) is not None:
            return found
        nearest = difflib.get_close_matches(name, self.names, n=8, cutoff=0)
        listed = ", ".join(map(repr, self.names if len(self.names) <= 40 else nearest))
        raise EventError(
            f"there is no column {name!r}; name the right one with "
            f"{self.options.text_format.option(option)}{otherwise}. The columns include: {listed}"
        )


class InputTable:
    """A user's table with its options. Its methods raise ConversionError, with row and column."""

    def __init__(self, table: pa.Table, options: TableOptions) -> None:
        self.table = table
        self.options = options
        self.header = Header(self.table.column_names, options)

    def expand_old(self) -> None:
        """Turn a column `old` of structs or JSON objects into columns `old.x`."""
        self.table = _with_old_columns(self.table)
        self.header = Header(self.table.column_names, self.options)

    def column(self, name: str) -> pa.ChunkedArray:
        """A column with the `null` texts made null, in a type that Arrow can compute on."""
        column = self.table.column(name)
        type_ = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if pa.types.is_string_view(type_):
            column = columns.map_chunks(column, _without_views)
        if not self.options.null:
            return column
        return columns.map_chunks(column, lambda chunk: _with_nulls(chunk, self.options.null))

    def times(self) -> pa.ChunkedArray:
        return self._read(self.header.time, columns.as_event_time, self.options.text_format)

    def seqs(self, first: int) -> pa.ChunkedArray:
        if not self.header.seq:
            return pa.chunked_array([np.arange(first, first + len(self.table), dtype=np.int64)])
        seqs = self._read(self.header.seq, columns.as_kind, Kind.INT, self.options.text_format)
        fits = pc.and_(pc.greater(seqs, 0), pc.less_equal(seqs, MAX_SEQ))
        row = pc.index(fits.fill_null(False), False).as_py()
        if row >= 0:
            problem = "is not a seq: each event needs a whole number from 1 to 9e18"
            raise ConversionError(seqs[row].as_py(), problem, row).of_field(self.header.seq)
        return seqs

    def types(self, named: Collection[str]) -> pa.ChunkedArray:
        """Each row's event type, dictionary-encoded. `named` are the types that the rules name."""
        if self.header.type is not None:
            return self._read(self.header.type, _as_types, self.options.text_format.loose)
        if not self.options.event_type and len(named) != 1:
            self.header.require("type", "type_column")
        name = self.options.event_type or next(iter(named))
        indices = np.zeros(len(self.table), np.int8)
        return pa.chunked_array([pa.DictionaryArray.from_arrays(indices, [name])])

    def data_columns(self, declared: Collection[str] = ()) -> tuple[list[str], list[str]]:
        """The columns of the data and of the old row. Type, time and seq count if declared."""
        header = self.header
        hidden = {header.type, header.time, header.seq} - {header.find(name) for name in declared}
        names = [n for n in header.names if n not in hidden and header.names.count(n) == 1]
        old = [name for name in names if name[: len(OLD)].lower() == OLD and name not in declared]
        return [name for name in names if name not in old], old

    def _read(self, name: str, convert: Any, *arguments: Any) -> pa.ChunkedArray:
        try:
            return columns.map_chunks(self.column(name), lambda c: convert(c, *arguments))
        except ConversionError as error:
            raise error.of_field(name) from None


def _with_old_columns(table: pa.Table) -> pa.Table:
    index = table.schema.get_field_index("old")
    old = table.column(index) if index >= 0 else pa.nulls(0)
    if pa.types.is_struct(old.type):
        members = dict(zip(old.type.names, old.flatten(), strict=True))
    elif columns.is_json(old.type) or columns.is_text(old.type):
        rows = columns.map_values(old.combine_chunks(), _as_object)
        keys = {key: None for row in rows for key in row}
        members = {key: columns.json_column([row.get(key) for row in rows]) for key in keys}
    else:
        return table
    table = table.remove_column(index)
    for name, column in members.items():
        table = table.append_column(OLD + name, column)
    return table


def _as_object(value: Any) -> dict[str, Any]:
    row = parse_json(value) if isinstance(value, str) else value
    if not isinstance(row, dict | None):
        raise ConversionError(value, "is not a JSON object").of_field("old")
    return row or {}


def _without_views(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        return column.dictionary.cast(pa.large_string()).take(column.indices)
    return column.cast(pa.large_string())


def _with_nulls(column: pa.Array, null: tuple[str, ...]) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if columns.is_json(column.type):
        text = _with_nulls(column.storage, (*null, *(f'"{word}"' for word in null)))
        return pa.ExtensionArray.from_storage(column.type, text)
    if columns.is_text(column.type):
        text = pc.utf8_trim_whitespace(column)
    elif pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        if not any(word[-1:].isdigit() for word in null):
            return column
        text = column.cast(pa.string())
    else:
        return column
    return null_unless(column, pc.invert(pc.is_in(text, pa.array(null, text.type))))


def _as_types(column: pa.Array, loose: bool) -> pa.Array:
    if not (pa.types.is_dictionary(column.type) and columns.is_text(column.type.value_type)):
        text = columns.as_kind(column, Kind.TEXT, TextFormat(loose=True))
        column = text.dictionary_encode()
    if loose or column.dictionary.null_count:
        names = pc.utf8_trim_whitespace(column.dictionary) if loose else column.dictionary
        if names.null_count or not names.equals(column.dictionary):
            column = names.take(column.indices).dictionary_encode()
    if column.null_count:
        row = pc.index(column.is_null(), True).as_py()
        raise ConversionError(EMPTY, "is not an event type, and every event needs one", row)
    return column
