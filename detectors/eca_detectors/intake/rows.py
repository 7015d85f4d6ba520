"""From events as Python data, one at a time, to an event table."""

from collections.abc import Sequence
from functools import lru_cache

import pyarrow as pa

from eca_detectors.intake.columns import CELL_TYPES
from eca_detectors.intake.fields import Data, Shape, shapes_of
from eca_detectors.intake.misfit import Misfit, Place, row_number
from eca_detectors.plan import Plan

Row = tuple[str, int, int, Data, Data | None]
"""An event's type, time in microseconds, seq, data and old row."""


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
    layout, names = _layout(tuple(present.values()))
    # Arrow takes several microseconds to start on an array, so all columns are built as one.
    records = [
        (row[0], row[1], row[2], *map(held.get, names))
        for row, held in zip(rows, cells, strict=True)
    ]
    return pa.Table.from_batches([pa.RecordBatch.from_struct_array(pa.array(records, layout))])


@lru_cache(maxsize=4096)
def _layout(shapes: tuple[Shape, ...]) -> tuple[pa.StructType, list[str]]:
    types = {column: type_ for shape in shapes for column, type_ in cell_types(shape).items()}
    fixed = {"type": pa.string(), "time": pa.int64(), "seq": pa.int64()}
    return pa.struct(fixed | types), list(types)


def cell_types(shape: Shape) -> dict[str, pa.DataType]:
    return {column: CELL_TYPES[i.kind] for field in shape.fields for column, i in field.inputs}
