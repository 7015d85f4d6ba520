"""Tables that hold each event's data as one JSON text, as `eca export` writes them."""

import warnings
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eca_detectors.errors import EventError
from eca_detectors.plan import Plan
from eca_reading import columns
from eca_reading.fields import shapes_of
from eca_reading.history import from_history
from eca_reading.options import TableOptions
from eca_reading.raw_table import RawTable

HISTORY_COLUMNS = ("type", "time", "seq", "data", "old")


def is_export(names: Collection[str], reading: TableOptions) -> bool:
    named = (reading.type_column or "type", reading.time_column or "time")
    return named == ("type", "time") and all(name in names for name in HISTORY_COLUMNS)


def may_be_envelopes(names: Collection[str], plan: Plan, reading: TableOptions) -> bool:
    if "data" not in names:
        return False
    if is_export(names, reading):
        return True
    roles = {*HISTORY_COLUMNS, reading.type_column, reading.time_column, reading.seq_column}
    declared = any("data" in shape.declared for shape in shapes_of(plan).values())
    return roles.issuperset(names) and not declared


def holds_envelopes(raw: pa.Table, plan: Plan, reading: TableOptions) -> bool:
    """An export, or JSON records such as {"type": ..., "time": ..., "data": {...}}."""
    if not may_be_envelopes(raw.column_names, plan, reading):
        return False
    data = raw["data"]
    if columns.is_json(data.type):
        return bool(pc.all(pc.starts_with(json_text(data), "{")).as_py())
    return is_export(raw.column_names, reading) and "string" in str(data.type)


def history_rows(
    raw: pa.Table, named: Collection[str], reading: TableOptions, first: int
) -> pa.Table:
    """As `from_history` takes them. Raises ConversionError."""
    if "seq" in raw.column_names and not reading.seq_column:
        reading = replace(reading, seq_column="seq")
    if is_export(raw.column_names, reading) and not columns.is_json(raw["data"].type):
        reading = replace(reading, spelling=replace(reading.spelling, time_format="epoch-us"))
    table = RawTable(raw, reading)
    old = json_text(raw["old"]) if "old" in raw.column_names else pa.nulls(len(raw), pa.string())
    held = [table.types(named), table.times(), table.seqs(first), json_text(raw["data"]), old]
    return pa.Table.from_arrays(held, list(HISTORY_COLUMNS))


def from_envelopes(
    raw: pa.Table, plan: Plan, reading: TableOptions, first: int, place: Callable[[int], str]
) -> pa.Table:
    rows = history_rows(raw, shapes_of(plan), reading, first)
    numbered = rows.set_column(2, "seq", pa.array(np.arange(len(rows))))
    events, rejected = from_history(numbered, plan)
    if rejected:
        cause = f"{place(rejected[0].seq)}, {rejected[0].cause}"
        if not is_export(raw.column_names, reading):
            raise EventError(cause)
        # The history keeps what a worker set aside, and so an export does.
        warnings.warn(f"{len(rejected)} events were set aside, such as {cause}", stacklevel=2)
        kept = np.full(len(rows), -1)
        kept[events["seq"].to_numpy()] = np.arange(len(events))
        events = events.take(pa.array(kept, mask=kept < 0))
        types = events["type"].cast(pa.string()).fill_null("").dictionary_encode()
        events = events.set_column(0, "type", types).set_column(1, "time", rows["time"])
    return events.set_column(2, "seq", rows["seq"])


def json_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if columns.is_json(column.type):
        column = pa.chunked_array([c.storage for c in column.chunks], column.type.storage_type)
    return column.cast(pa.string())
