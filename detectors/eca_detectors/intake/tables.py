"""From a table with a column for each field to an event table, and to whole events."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eca_detectors.intake import columns
from eca_detectors.intake.fields import Field, Shape, shapes_of
from eca_detectors.intake.json_text import natural
from eca_detectors.intake.misfit import Misfit
from eca_detectors.intake.raw_table import OLD, Header, RawTable
from eca_detectors.intake.reading import Reading, Spelling
from eca_detectors.plan import Kind, Plan

Place = Callable[[int], str]
"""Names a row of a table, counted from 0, for a message."""

Data = dict[str, Any]


def row_number(row: int) -> str:
    return f"row {row + 1}"


def from_table(
    raw: pa.Table,
    plan: Plan,
    reading: Reading | None = None,
    *,
    first_seq: int = 1,
    place: Place = row_number,
) -> pa.Table:
    """The event table of `raw`, row for row. Raises EventError naming row, field and value."""
    table = RawTable(raw, reading or Reading())
    shapes = shapes_of(plan)
    try:
        types = table.types(shapes)
        events = {"type": types, "time": table.times(), "seq": table.seqs(first_seq)}
        present = [shapes[name] for name in type_names(types) if name in shapes]
        for field, owners in _shared_fields(present):
            if (name := table.header.find(field.name, field.old)) is not None:
                events |= _read_owned(table, name, field, types, owners)
    except Misfit as misfit:
        raise misfit.at(place(misfit.row)) from None
    return pa.table(events)


def columns_needed(names: Sequence[str], plan: Plan, reading: Reading) -> list[str]:
    """Those of a source's columns that `from_table` reads."""
    header = Header(names, reading)
    needed = {header.type, header.time, header.seq}
    for shape in shapes_of(plan).values():
        needed.update(header.find(field.name, field.old) for field in shape.fields)
        if any(field.old for field in shape.fields):
            needed.add("old")
    return [name for name in names if name in needed]


def type_names(types: pa.ChunkedArray) -> set[str]:
    return {name for chunk in types.chunks for name in chunk.dictionary.to_pylist()}


def whole_events(
    raw: pa.Table, types: Iterable[str], plan: Plan, reading: Reading
) -> Iterator[tuple[Data, Data | None]]:
    """The data and the old row of each row, which `from_table` has accepted."""
    table = RawTable(raw, reading)
    shapes = shapes_of(plan)
    cells: dict[str, list[Any]] = {}
    layouts: dict[str, list[list[tuple[str, list[Any], bool]]]] = {}

    def read(name: str, declared_as: str | None, old: bool) -> tuple[str, list[Any], bool]:
        if name not in cells:
            cells[name] = columns.python_values(table.column(name).combine_chunks())
        if declared_as is not None:
            return declared_as, cells[name], True
        as_json = columns.is_json(table.table.schema.field(name).type)
        return name[len(OLD) * old :], natural(cells[name]) if as_json else cells[name], False

    def layout(shape: Shape) -> list[list[tuple[str, list[Any], bool]]]:
        sides = []
        for old, names in zip((False, True), table.data_columns(shape.declared), strict=True):
            declared_as = {table.header.find(name, old): name for name in shape.declared}
            sides.append([read(name, declared_as.get(name), old) for name in names])
        return sides

    spelling = reading.spelling
    for row, type_ in enumerate(types):
        shape = shapes[type_]
        if type_ not in layouts:
            layouts[type_] = layout(shape)
        # A table's columns serve all its types, so an empty cell is a field only if declared.
        data, old = (
            {name: held[row] for name, held, declared in side if declared or held[row] is not None}
            for side in layouts[type_]
        )
        is_update = shape.schema.change is not None and shape.schema.change.operation == "update"
        yield shape.decoded(data, spelling), shape.decoded(old, spelling) if is_update else None


def read_field(
    column: pa.ChunkedArray, field: Field, spelling: Spelling
) -> dict[str, pa.ChunkedArray]:
    """Checks a field's column, and gives the columns of the inputs that read it."""
    if field.kind is not Kind.JSON:
        cells = columns.each_chunk(column, lambda c: columns.as_kind(c, field.kind, spelling))
        return {name: cells for name, _ in field.inputs}
    typed = None if columns.is_json(column.type) and field.of_change else spelling

    def cells_of(value: Any) -> list[Any]:
        checked = field.checked(value, typed)
        return [field.cell(checked, input_) for _, input_ in field.inputs]

    rows = columns.each_value(column.combine_chunks(), cells_of)
    return {
        name: pa.chunked_array([[row[index] for row in rows]], columns.CELL_TYPES[input_.kind])
        for index, (name, input_) in enumerate(field.inputs)
    }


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
        except Misfit:
            pass  # perhaps in a row of another type, which may hold what it likes
    owned = pc.is_in(types, pa.array(owners)).to_numpy()
    rows = pa.array(np.arange(len(column)), mask=~owned)
    try:
        return read_field(column.take(rows), field, spelling)
    except Misfit as misfit:
        raise misfit.of_field(name) from None
