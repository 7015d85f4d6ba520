"""From a table with a column for each field to an event table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eca_detectors.plan import Kind, Plan
from eca_reading import envelopes
from eca_reading.errors import ConversionError, Place, row_number
from eca_reading.field_columns import read_field
from eca_reading.fields import Field, Shape, shapes_of
from eca_reading.options import TableOptions
from eca_reading.raw_table import Header, RawTable


def from_table(
    raw: pa.Table,
    plan: Plan,
    reading: TableOptions | None = None,
    *,
    first_seq: int = 1,
    place: Place = row_number,
) -> pa.Table:
    """The event table of `raw`, row for row. Raises EventError naming row, field and value."""
    reading = reading or TableOptions()
    table = RawTable(raw, reading)
    shapes = shapes_of(plan)
    try:
        if envelopes.holds_envelopes(raw, plan, reading):
            return envelopes.from_envelopes(raw, plan, reading, first_seq, place)
        types = table.types(shapes)
        events = {"type": types, "time": table.times(), "seq": table.seqs(first_seq)}
        present = [shapes[name] for name in type_names(types) if name in shapes]
        if any(shape.has_old for shape in present):
            table.expand_old()
        for field, owners in _shared_fields(present):
            if (name := table.header.find(field.name, field.old)) is not None:
                events |= _read_owned(table, name, field, types, owners)
    except ConversionError as error:
        raise error.at(place(error.row)) from None
    return pa.table(events)


def columns_needed(names: Sequence[str], plan: Plan, reading: TableOptions) -> list[str]:
    """Those of a source's columns that `from_table` reads."""
    header = Header(names, reading)
    needed = {header.type, header.time, header.seq}
    if envelopes.may_be_envelopes(names, plan, reading):
        needed.update(envelopes.HISTORY_COLUMNS)
    for shape in shapes_of(plan).values():
        needed.update(header.find(field.name, field.old) for field in shape.fields)
        if any(field.old for field in shape.fields):
            needed.add("old")
    return [name for name in names if name in needed]


def type_names(types: pa.ChunkedArray) -> set[str]:
    return {name for chunk in types.chunks for name in chunk.dictionary.to_pylist()}


def _shared_fields(shapes: list[Shape]) -> list[tuple[Field, list[str]]]:
    """Types that declare a field alike share one reading of its column."""
    shared: dict[tuple[str, Kind, bool], tuple[Field, list[str]]] = {}
    for shape in sorted(shapes, key=lambda shape: shape.schema.type):
        for field in shape.fields:
            merged, owners = shared.get((field.name, field.kind, field.old), (field, []))
            if merged.inputs != field.inputs or merged.of_change != field.of_change:
                inputs = tuple(dict(merged.inputs + field.inputs).items())
                merged = replace(
                    field, inputs=inputs, of_change=field.of_change or merged.of_change
                )
            owners.append(shape.schema.type)
            shared[field.name, field.kind, field.old] = merged, owners
    return list(shared.values())


def _read_owned(
    table: RawTable, name: str, field: Field, types: pa.ChunkedArray, owners: list[str]
) -> dict[str, pa.ChunkedArray]:
    column, spelling = table.column(name), table.reading.spelling
    if field.kind is not Kind.JSON:
        try:
            return read_field(column, field, spelling)
        except ConversionError:
            pass  # perhaps in a row of another type, which may hold what it likes
    owned = pc.is_in(types, pa.array(owners)).to_numpy()
    rows = pa.array(np.arange(len(column)), mask=~owned)
    try:
        return read_field(column.take(rows), field, spelling)
    except ConversionError as error:
        raise error.of_field(name) from None
