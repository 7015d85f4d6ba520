"""From events as Python data, one at a time, to an event table."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import pyarrow as pa

from eca_detectors.intake.columns import CELL_TYPES
from eca_detectors.intake.fields import Data, Shape, shapes_of
from eca_detectors.intake.misfit import Misfit, Place, row_number
from eca_detectors.plan import Plan

Row = tuple[str, int, int, Data, Data | None]
"""An event's type, time in microseconds, seq, data and old row."""

_PLACES = {"type": 0, "time": 1, "seq": 2}


class Records:
    """An event table that is still Python data: for a few events, Arrow would cost the most."""

    def __init__(self, rows: Sequence[Row], cells: list[Data], shapes: tuple[Shape, ...]) -> None:
        self._rows, self._cells = rows, cells
        self._layout, self.types = _layout(shapes)

    def __len__(self) -> int:
        return len(self._rows)

    def cells(self, column: str) -> list[Any]:
        if (place := _PLACES.get(column)) is not None:
            return [row[place] for row in self._rows]
        return [held.get(column) for held in self._cells]

    @cached_property
    def table(self) -> pa.Table:
        # Arrow takes several microseconds to start on an array, so all columns are built as one.
        names = list(self.types)[len(_PLACES) :]
        records = [
            (row[0], row[1], row[2], *map(held.get, names))
            for row, held in zip(self._rows, self._cells, strict=True)
        ]
        batch = pa.RecordBatch.from_struct_array(pa.array(records, self._layout))
        return pa.Table.from_batches([batch])


def table_of(events: pa.Table | Records) -> pa.Table:
    return events.table if isinstance(events, Records) else events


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
        except Misfit as misfit:
            raise misfit.at(f"{place(len(cells))} ({type_})") from None
    return Records(rows, cells, tuple(present.values()))


@lru_cache(maxsize=4096)
def _layout(shapes: tuple[Shape, ...]) -> tuple[pa.StructType, dict[str, pa.DataType]]:
    types = {column: type_ for shape in shapes for column, type_ in cell_types(shape).items()}
    fixed = {"type": pa.string(), "time": pa.int64(), "seq": pa.int64()}
    return pa.struct(fixed | types), fixed | types


def cell_types(shape: Shape) -> dict[str, pa.DataType]:
    return {column: CELL_TYPES[i.kind] for field in shape.fields for column, i in field.inputs}
