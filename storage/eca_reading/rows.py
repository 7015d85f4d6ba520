"""From events as Python data, one at a time, to an event table."""

from collections.abc import Sequence
from functools import lru_cache

import pyarrow as pa

from eca_detectors.event_table import CELL_TYPES, Records, Row
from eca_detectors.plan import Plan
from eca_reading.errors import ConversionError, Place, row_number
from eca_reading.fields import Data, Shape, shapes_of


def from_rows(rows: Sequence[Row], plan: Plan, *, place: Place = row_number) -> pa.Table:
    return records_of(rows, plan, place=place).table


def records_of(rows: Sequence[Row], plan: Plan, *, place: Place = row_number) -> Records:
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
        except ConversionError as error:
            raise error.at(f"{place(len(cells))} ({type_})") from None
    return Records(rows, cells, *_layout(tuple(present.values())))


@lru_cache(maxsize=4096)
def _layout(shapes: tuple[Shape, ...]) -> tuple[dict[str, pa.DataType], pa.StructType]:
    types = {column: type_ for shape in shapes for column, type_ in cell_types(shape).items()}
    fixed = {"type": pa.string(), "time": pa.int64(), "seq": pa.int64()}
    return fixed | types, pa.struct(fixed | types)


def cell_types(shape: Shape) -> dict[str, pa.DataType]:
    return {column: CELL_TYPES[i.kind] for field in shape.fields for column, i in field.inputs}
