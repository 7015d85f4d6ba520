"""Readers for each event type of a plan, which check its fields and fill the inputs' cells."""

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any

import pyarrow as pa

from eca_detectors.event_table import CELL_TYPES, Records, Row
from eca_detectors.plan import EventSchema, Input, Kind, Plan
from eca_reading import columns, values
from eca_reading.errors import ConversionError, row_number
from eca_reading.json_text import parse_json, with_floats, write_json
from eca_reading.options import NameIndex
from eca_reading.text_format import PLAIN, TextFormat

Data = Mapping[str, Any]


@dataclass(frozen=True)
class FieldReader:
    """Reads one field. `inputs` are the plan's inputs that use it, each with its column's name."""

    name: str
    kind: Kind
    old: bool
    of_row_change: bool
    inputs: tuple[tuple[str, Input], ...] = ()

    def convert(self, value: Any, fmt: TextFormat | None) -> Any:
        """The value as a cell, or for a JSON field as parsed JSON."""
        if self.kind is Kind.JSON:
            return self._json(value, fmt)
        if self.of_row_change and fmt is None:
            if self.kind is Kind.TEXT and not isinstance(value, str | None):
                return write_json(value)  # a composite, say, or a type with a cast to json
            if isinstance(value, datetime):
                fmt = PLAIN  # `timestamp` columns have no zone
        return values.to_cell(value, self.kind, fmt)

    def read_column(self, column: pa.ChunkedArray, fmt: TextFormat) -> dict[str, pa.ChunkedArray]:
        """Check a whole column, and give the event table's columns that come from it."""
        if self.kind is not Kind.JSON:
            cells = columns.map_chunks(column, lambda c: columns.as_kind(c, self.kind, fmt))
            return {name: cells for name, _ in self.inputs}
        is_typed = columns.is_json(column.type) and self.of_row_change

        def cells_of(value: Any) -> list[Any]:
            parsed = self._json(value, None if is_typed else fmt)
            return [values.json_cell(parsed, input_) for _, input_ in self.inputs]

        rows = columns.map_values(column.combine_chunks(), cells_of)
        return {
            name: pa.chunked_array([[row[index] for row in rows]], CELL_TYPES[input_.kind])
            for index, (name, input_) in enumerate(self.inputs)
        }

    def _json(self, value: Any, fmt: TextFormat | None) -> Any:
        if fmt and isinstance(value, str):
            try:
                value = parse_json(value) if value.strip() else None
            except ConversionError:
                if not self.of_row_change:
                    raise
        if not (self.of_row_change or isinstance(value, Mapping | list | tuple | None)):
            raise ConversionError(value, "is not a dict or a list")
        return value


class TypeReader:
    """Reads the events of one type. `fields` are those that an event must get right."""

    def __init__(self, schema: EventSchema, inputs: tuple[Input, ...] = ()) -> None:
        self.schema = schema
        of_row_change = schema.change is not None
        self.has_old = schema.change is not None and schema.change.operation == "update"
        self.declared = {
            name: FieldReader(name, kind, False, of_row_change) for name, kind in schema.fields
        }
        # Of a row change, only the columns that rules read must fit: its table may have changed.
        uses: dict[tuple[str, bool], list[tuple[str, Input]]] = (
            {} if of_row_change else {(name, False): [] for name in self.declared}
        )
        for input_ in inputs:
            uses.setdefault((input_.field or "", input_.old), []).append((input_.column, input_))
        self.fields = tuple(
            FieldReader(name, self.declared[name].kind, old, of_row_change, tuple(used))
            for (name, old), used in uses.items()
        )
        self.cell_types = {input_.column: CELL_TYPES[input_.kind] for input_ in inputs}

    def cells(self, data: Data, old: Data | None, fmt: TextFormat | None = None) -> Data:
        """One event's cells, by column. Raises ConversionError."""
        if fmt and fmt.loose:
            data, old = self._renamed(data), old and self._renamed(old)
        cells = {}
        for field in self.fields:
            value = (old or {}).get(field.name) if field.old else data.get(field.name)
            is_json = field.kind is Kind.JSON
            try:
                if is_json and fmt is None and not field.of_row_change:
                    value = _as_stored(value)
                converted = field.convert(value, fmt)
                for column, input_ in field.inputs:
                    cells[column] = values.json_cell(converted, input_) if is_json else converted
            except ConversionError as error:
                raise error.of_field(field.name, field.old) from None
        return cells

    def decoded(self, data: Data, fmt: TextFormat | None = None) -> dict[str, Any]:
        """The data with each declared field as its type's Python value. The rest stays as it is."""
        if fmt and fmt.loose:
            data = self._renamed(data)
        decoded = dict(data)
        for name, value in data.items():
            if (field := self.declared.get(name)) is not None:
                try:
                    converted = field.convert(value, fmt)
                    decoded[name] = values.to_python(value, converted, field.kind, fmt)
                except ConversionError:
                    pass  # a column that no rule reads, retyped since
        return decoded

    def decoded_json(self, data: Data, fmt: TextFormat | None = None) -> dict[str, Any]:
        """As `decoded`, for parsed JSON: undeclared fields get floats in place of Decimals."""
        decoded = self.decoded(data, fmt)
        return {
            name: value if name in self.declared else with_floats(value)
            for name, value in decoded.items()
        }

    def _renamed(self, data: Data) -> Data:
        """The data under its declared names, where a file wrote them in another case."""
        if self.declared.keys() <= data.keys():
            return data
        names = NameIndex(data.keys() - self.declared.keys(), loose=True)
        declared_as = {names.find(name): name for name in self.declared if name not in data}
        return {declared_as.get(key, key): value for key, value in data.items()}


def _as_stored(value: Any) -> Any:
    """Python data as it would be after `emit` had stored it as JSON, so that both mean the same."""
    return parse_json(write_json(value)) if isinstance(value, Mapping | list | tuple) else value


_readers: dict[int, dict[str, TypeReader]] = {}


def type_readers(plan: Plan) -> dict[str, TypeReader]:
    """A reader for each type. They are cached by identity, since a plan is slow to hash."""
    if (readers := _readers.get(id(plan))) is None:
        inputs = plan.inputs()
        readers = {schema.type: TypeReader(schema, inputs[schema.type]) for schema in plan.schemas}
        _readers[id(plan)] = readers
        weakref.finalize(plan, _readers.pop, id(plan), None)
    return readers


def from_rows(rows: Sequence[Row], plan: Plan) -> pa.Table:
    return records_of(rows, plan).table


def records_of(rows: Sequence[Row], plan: Plan) -> Records:
    """The events' cells, at a cost that does not grow with the plan. Raises EventError."""
    readers = type_readers(plan)
    present: dict[str, TypeReader] = {}
    cells: list[Data] = []
    ignored: Data = {}
    for type_, _, _, data, old in rows:
        if (reader := readers.get(type_)) is None:
            cells.append(ignored)
            continue
        present[type_] = reader
        try:
            cells.append(reader.cells(data, old))
        except ConversionError as error:
            raise error.at(f"{row_number(len(cells))} ({type_})") from None
    return Records(rows, cells, *_column_types(tuple(present.values())))


@lru_cache(maxsize=4096)
def _column_types(readers: tuple[TypeReader, ...]) -> tuple[dict[str, pa.DataType], pa.StructType]:
    types = {"type": pa.string(), "time": pa.int64(), "seq": pa.int64()}
    for reader in readers:
        types |= reader.cell_types
    return types, pa.struct(types)
