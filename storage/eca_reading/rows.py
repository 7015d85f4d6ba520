"""Reads events that are Python data into an event table."""

from collections.abc import Sequence
from functools import lru_cache

import pyarrow as pa

from eca_detectors.event_table import Records, Row
from eca_detectors.plan import Plan
from eca_reading.errors import ConversionError, row_number
from eca_reading.fields import Data, TypeReader, type_readers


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
