"""From events as Python data, one at a time, to an event table."""

from collections.abc import Sequence

import pyarrow as pa

from eca_detectors.intake.columns import CELL_TYPES
from eca_detectors.intake.fields import Data, Shape, shapes_of
from eca_detectors.intake.misfit import Misfit, Place, row_number
from eca_detectors.plan import Plan

Row = tuple[str, int, int, Data, Data | None]
"""An event's type, time in microseconds, seq, data and old row."""

_TEXT, _INT = pa.string(), pa.int64()


def from_rows(rows: Sequence[Row], plan: Plan, *, place: Place = row_number) -> pa.Table:
    """Raises EventError naming row, field and value. The cost does not grow with the plan."""
    shapes = shapes_of(plan)
    present: dict[str, Shape] = {}
    cells: list[Data] = []
    ignored: Data = {}
    for type_, _, _, data, old in rows:
        if (shape := shapes.get(type_)) is None:
            cells.append(ignored)
            continue
        present[type_] = shape
        try:
            cells.append(shape.cells(data, old))
        except Misfit as misfit:
            raise misfit.at(f"{place(len(cells))} ({type_})") from None
    table = {
        "type": pa.array([row[0] for row in rows], _TEXT),
        "time": pa.array([row[1] for row in rows], _INT),
        "seq": pa.array([row[2] for row in rows], _INT),
    }
    for shape in present.values():
        table |= cell_columns(shape, cells, table)
    return pa.Table.from_arrays(list(table.values()), list(table))


def cell_columns(shape: Shape, cells: list[Data], done: Data) -> dict[str, pa.Array]:
    """The columns of the shape's inputs, other than those already `done`."""
    return {
        column: pa.array([row.get(column) for row in cells], CELL_TYPES[input_.kind])
        for field in shape.fields
        for column, input_ in field.inputs
        if column not in done
    }
