"""From the history's rows, whose data is JSON text, to an event table.

Arrow's JSON reader is fast, but one odd row ("NaN" for a float, say) fails its whole input. So a
run that fails is cut into parts, and only short runs that still fail are read row by row.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from numpy.typing import NDArray

from eca_detectors.errors import EventError
from eca_detectors.event_table import CELL_TYPES
from eca_detectors.plan import DECIMAL_DIGITS, Kind, Plan
from eca_detectors.units import MAX_TIME, MIN_TIME
from eca_reading.errors import ConversionError
from eca_reading.field_columns import read_field
from eca_reading.fields import Field, Shape, shapes_of
from eca_reading.options import PLAIN, Names, TextFormat
from eca_reading.rows import cell_types
from eca_reading.stored_json import SPELLING_KEY, parse_object

Rows = NDArray[np.int64]
Cells = dict[str, Any]

_SHORT_RUN = 48
_PARTS = 16
_MAX_BULK_BYTES = 64 << 20
_JSON_TYPES = {
    Kind.BOOL: pa.bool_(),
    Kind.INT: pa.int64(),
    Kind.FLOAT: pa.float64(),
    Kind.DECIMAL: pa.decimal256(2 * DECIMAL_DIGITS, DECIMAL_DIGITS),
}
# Arrow's reader overflows on these in silence.
_HUGE_NUMBER = rf'[:\s"]-?(\d{{{DECIMAL_DIGITS + 1}}}|[\d.]{{77}}|[\d.]+[eE][+-]?\d+["\s,}}])'


@dataclass(frozen=True)
class Rejected:
    """An event that does not fit its type."""

    seq: int
    type: str
    cause: str


def from_history(rows: pa.Table, plan: Plan) -> tuple[pa.Table, list[Rejected]]:
    """`rows` has type, time (int64), seq, data and old. Misfits are left out, and listed."""
    types = rows["type"].cast(pa.string()).combine_chunks().dictionary_encode()
    reader = _Reader(rows)
    shapes = shapes_of(plan)
    codes = types.indices.to_numpy()
    order = np.argsort(codes, kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(codes))[:-1])
    for name, group in zip(types.dictionary.to_pylist(), groups, strict=False):
        if name in shapes and (shapes[name].fields or shapes[name].schema.change is None):
            for alike in reader.by_spelling(group):
                reader.read(alike, shapes[name])
    events = pa.table({"type": types, "time": rows["time"], "seq": rows["seq"], **reader.columns()})
    micros = rows["time"].to_numpy()
    for row in np.flatnonzero(~((micros >= MIN_TIME) & (micros <= MAX_TIME))):
        reader.causes[int(row)] = "its time is not in the years 1 to 9999"
    if not reader.causes:
        return events, []
    kept = np.ones(len(rows), bool)
    kept[list(reader.causes)] = False
    return events.filter(kept), [
        Rejected(rows["seq"][row].as_py(), types[row].as_py(), cause)
        for row, cause in sorted(reader.causes.items())
    ]


class _Reader:
    def __init__(self, rows: pa.Table) -> None:
        self.causes: dict[int, str] = {}
        self._count = len(rows)
        self._data = _text(rows["data"])
        self._old = _text(rows["old"] if "old" in rows.column_names else pa.nulls(len(rows)))
        self._parts: dict[str, list[tuple[Rows, pa.Array]]] = {}

    def by_spelling(self, rows: Rows) -> Iterator[Rows]:
        if len(rows) > _SHORT_RUN:
            data = self._data.take(rows)
            if pc.match_substring_regex(data, re.escape(SPELLING_KEY)).true_count:
                found = pc.extract_regex(data, rf'"{re.escape(SPELLING_KEY)}":\s*(?P<n>"[^"]*"|)')
                codes = found.flatten()[0].dictionary_encode("encode").indices.to_numpy()
                yield from (rows[codes == code] for code in range(codes.max() + 1))
                return
        yield rows

    def read(self, rows: Rows, shape: Shape) -> None:
        if len(rows) <= _SHORT_RUN or any(field.kind is Kind.JSON for field in shape.fields):
            self._keep(rows, self._row_by_row(rows, shape))
            return
        try:
            self._keep(rows, self._in_bulk(rows, shape))
        except (pa.ArrowException, ConversionError, EventError, _Unsafe):
            for part in np.array_split(rows, min(_PARTS, len(rows) // (2 * _SHORT_RUN) + 2)):
                self.read(part, shape)

    def columns(self) -> Cells:
        joined = {}
        for column, parts in self._parts.items():
            rows = np.concatenate([rows for rows, _ in parts])
            source = np.full(self._count, -1)
            source[rows] = np.arange(len(rows))
            cells = pa.concat_arrays([cells for _, cells in parts])
            joined[column] = cells.take(pa.array(source, mask=source < 0))
        return joined

    def _keep(self, rows: Rows, cells: Cells) -> None:
        for column, held in cells.items():
            self._parts.setdefault(column, []).append((rows, held))

    def _row_by_row(self, rows: Rows, shape: Shape) -> Cells:
        reads_old = any(field.old for field in shape.fields)
        olds = self._old.take(rows).to_pylist() if reads_old else [None] * len(rows)
        cells = []
        for row, text, old in zip(rows, self._data.take(rows).to_pylist(), olds, strict=True):
            try:
                data, spelling = parse_object(text)
                cells.append(shape.cells(data, parse_object(old)[0], spelling))
            except (ConversionError, EventError) as error:
                self.causes[int(row)] = (
                    error.cause if isinstance(error, ConversionError) else str(error)
                )
                cells.append({})
        return {
            column: pa.array([held.get(column) for held in cells], type_)
            for column, type_ in cell_types(shape).items()
        }

    def _in_bulk(self, rows: Rows, shape: Shape) -> Cells:
        _, spelling = parse_object(self._data[rows[0]].as_py())
        cells: Cells = {}
        for old, texts in ((False, self._data), (True, self._old)):
            fields = [field for field in shape.fields if field.old == old]
            if fields or not old:
                cells |= _read_fields(texts.take(rows), fields, spelling)
        return cells


class _Unsafe(Exception):
    """Arrow's reader would take too much memory for these rows, or misread one."""


def _text(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    column = column.cast(pa.large_string())
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _read_fields(texts: pa.Array, fields: list[Field], spelling: TextFormat | None) -> Cells:
    texts = texts.fill_null("{}")
    first, _ = parse_object(texts[0].as_py())
    names = Names(first, loose=spelling is not None)
    keys = {field: names.find(field.name) or field.name for field in fields}
    schema = {
        key: pa.string()
        if spelling and isinstance(first.get(key), str | None)
        else _JSON_TYPES.get(field.kind, pa.string())
        for field, key in keys.items()
    }
    has_decimals = _JSON_TYPES[Kind.DECIMAL] in schema.values()
    if has_decimals and pc.match_substring_regex(texts, _HUGE_NUMBER).true_count:
        raise _Unsafe
    table = _parse(texts, pa.schema(schema))
    cells = {}
    for field, key in keys.items():
        column = table[key]
        if spelling is None and field.kind in (Kind.UUID, Kind.TIME, Kind.DATE, Kind.DURATION):
            _require_tidy(column, field.kind)
        for name, held in read_field(column, field, spelling or PLAIN).items():
            cells[name] = held.combine_chunks().cast(CELL_TYPES[field.kind])
    return cells


def _require_tidy(text: pa.ChunkedArray, kind: Kind) -> None:
    """A text column may have blanks and stray spaces, which typed JSON may not."""
    blank = pc.any(pc.equal(pc.binary_length(text), 0)).as_py()
    if blank or kind is Kind.DURATION or not pc.utf8_trim_whitespace(text).equals(text):
        raise _Unsafe


def _parse(texts: pa.Array, schema: pa.Schema) -> pa.Table:
    if texts.nbytes > _MAX_BULK_BYTES or pc.starts_with(texts, "{").false_count:
        raise _Unsafe
    # Arrow's parser recurses, so a value nested deeply enough would overflow the stack.
    long = texts.filter(pc.greater(pc.binary_length(texts), 1000))
    if any(pc.any(pc.greater(pc.count_substring(long, mark), 500)).as_py() for mark in "[{"):
        raise _Unsafe
    whole = pa.LargeListArray.from_arrays([0, len(texts)], texts)
    joined = pc.binary_join(whole, pa.scalar("\n", pa.large_string()))[0].as_buffer()
    table = pyarrow.json.read_json(
        pa.BufferReader(joined),
        pyarrow.json.ReadOptions(use_threads=False, block_size=joined.size + 1),
        pyarrow.json.ParseOptions(
            schema, newlines_in_values=True, unexpected_field_behavior="ignore"
        ),
    )
    if len(schema) and len(table) != len(texts):
        raise _Unsafe
    table.validate(full=True)  # a lone surrogate escape gives invalid UTF-8
    return table
