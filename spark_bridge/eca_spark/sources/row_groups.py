"""Leaves out what a file's folder or Parquet's statistics show to hold no selected event."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import pyarrow as pa
import pyarrow.parquet as pq

from eca_detectors.units import DAY
from eca_reading import EPOCH_UNITS, ConversionError, Header, TextFormat, as_event_time
from eca_reading.event_files import Part
from eca_reading.files.parquet import open_parquet
from eca_storage.history import Selection

_CLOCK_CHANGE = DAY  # Around one, the order of local times is not that of instants.


def narrowed(part: Part, selection: Selection) -> Iterator[Part]:
    """The rows that are left keep their numbers."""
    piece, header = part.piece, Header(part.piece.columns, part.reading)
    if piece.format != "parquet":
        yield part
        return
    with open_parquet(piece.source) as file:
        groups = [(n, file.metadata.row_group(n)) for n in piece.row_groups]
        schema = file.schema_arrow
    folders = {name: value for name, value in piece.source.partition if name not in schema.names}

    def is_wanted(group: pq.RowGroupMetaData) -> bool:
        types = _statistics(group, header.type)
        only_type = (
            types.min if types and types.min == types.max else folders.get(header.type or "")
        )
        return _may_be_of(only_type, selection) and _may_lie_in(
            _time_range(group, schema, header.time, part.reading.spelling), selection
        )

    before = 0
    for wanted, run in groupby(groups, lambda numbered: is_wanted(numbered[1])):
        sizes = {number: group.num_rows for number, group in run}
        rows = sum(sizes.values())
        if wanted and rows:
            kept = replace(piece, rows=rows, row_groups=range(min(sizes), max(sizes) + 1))
            kept = replace(kept, file_offset=piece.file_offset + before)
            yield replace(part, piece=kept).after(before)
        before += rows


def _may_be_of(only_type: object, selection: Selection) -> bool:
    types = selection.types
    return types is None or not isinstance(only_type, str) or only_type.strip() in types


def _may_lie_in(times: tuple[int, int] | None, selection: Selection) -> bool:
    return times is None or not (
        (selection.since is not None and times[1] < selection.since)
        or (selection.until is not None and times[0] > selection.until)
    )


def _statistics(group: pq.RowGroupMetaData, name: str | None) -> pq.Statistics | None:
    """None too where a cell is null: that is an error, which reading will report."""
    for index in range(group.num_columns):
        if (column := group.column(index)).path_in_schema == name:
            found = column.statistics
            return found if found and found.has_min_max and found.null_count == 0 else None
    return None


def _time_range(
    group: pq.RowGroupMetaData, schema: pa.Schema, name: str, spelling: TextFormat
) -> tuple[int, int] | None:
    """Only where the order of the stored values is that of the times they stand for."""
    if (found := _statistics(group, name)) is None:
        return None
    type_ = schema.field(name).type
    is_counted = pa.types.is_signed_integer(type_) and spelling.time_format in EPOCH_UNITS
    if not (pa.types.is_timestamp(type_) or is_counted):
        return None
    try:
        ends = as_event_time(pa.array([found.min_raw, found.max_raw], type_), spelling)
    except ConversionError:
        return None
    margin = _CLOCK_CHANGE if spelling.timezone else 0
    return ends[0].as_py() - margin, ends[1].as_py() + margin
