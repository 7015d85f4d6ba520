"""Reads whatever users pass as `events` into an event table, and keeps the whole events too."""

import io
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

import pyarrow as pa

import eca_reading
from eca.detection.store import EventStore, TableSegment
from eca.events import Event
from eca_detectors.errors import EventError
from eca_detectors.event_table import Records, Row, table_of
from eca_detectors.plan import Plan
from eca_reading import FileOptions, TableOptions
from eca_reading.files import inspect_files

_PATH = (str, os.PathLike)


class InputOptions(TypedDict, total=False):
    """How to read a table or a file; see `FileOptions`."""

    type_column: str | None
    time_column: str | None
    seq_column: str | None
    event_type: str | None
    time_format: str | None
    timezone: str | None
    null: str | Sequence[str]
    decimal: str | None
    encoding: str | None


@dataclass
class InputBatch:
    """The input of one call. `has_seqs` says that it has seqs of its own, which may repeat."""

    events: pa.Table | Records
    last_seq: int
    has_seqs: bool
    rows: list[Row] = field(default_factory=list)
    segments: list[TableSegment] = field(default_factory=list)

    @property
    def table(self) -> pa.Table:
        return table_of(self.events)

    def store(self, plan: Plan) -> EventStore:
        store = EventStore(plan)
        store.add(self.rows, self.segments)
        return store


def checked_options(options: Mapping[str, Any]) -> FileOptions:
    if unknown := options.keys() - InputOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    checked = FileOptions(**options)
    checked.table_options(of_file=False)
    return checked


def read(events: Any, plan: Plan, options: FileOptions, last_seq: int) -> InputBatch:
    """Read the events, and number those without a seq from `last_seq + 1`."""
    if isinstance(events, (Event, *_PATH)):
        events = [events]
    elif not isinstance(events, list):
        if (table := eca_reading.as_table(events)) is not None:
            table_options = options.table_options(of_file=False)
            typed = eca_reading.from_table(table, plan, table_options, first_seq=last_seq + 1)
            return _from_segments([(typed, table, table_options)], last_seq)
        if isinstance(events, Mapping | bytes | io.IOBase) or not isinstance(events, Iterable):
            raise EventError(
                "events are an iterable of Event, a file's path, or an Arrow, pandas or Polars "
                f"table, not a {type(events).__name__}"
            )
        events = list(events)
    if events and isinstance(events[0], _PATH) and all(isinstance(e, _PATH) for e in events):
        return _from_files(events, plan, options, last_seq)
    return _from_events(events, plan, last_seq)


def _from_files(
    paths: Sequence[Any], plan: Plan, options: FileOptions, last_seq: int
) -> InputBatch:
    batches = [
        (events, raw, part.options)
        for part in inspect_files(paths, options, plan)
        for events, raw in part.after(last_seq).read_whole(plan)
    ]
    eca_reading.warn_of_misspelt_types((events for events, _, _ in batches), plan)
    return _from_segments(batches, last_seq)


def _from_segments(
    batches: list[tuple[pa.Table, pa.Table, TableOptions]], last_seq: int
) -> InputBatch:
    table = eca_reading.concat_events([events for events, _, _ in batches])
    has_seqs = any(options.seq_column or "seq" in raw.column_names for _, raw, options in batches)
    if has_seqs and len(table):
        eca_reading.require_distinct_seqs(table["seq"])
        last_seq = max(last_seq, int(table["seq"].to_numpy().max()))
    else:
        last_seq += len(table)
    segments = [
        TableSegment(events.select(["type", "time", "seq"]), raw, options)
        for events, raw, options in batches
        if len(events)
    ]
    return InputBatch(table, last_seq, has_seqs, segments=segments)


def _from_events(events: list[Any], plan: Plan, last_seq: int) -> InputBatch:
    rows: list[Row] = []
    has_seqs = False
    for event in events:
        if not isinstance(event, Event):
            raise EventError(
                f"row {len(rows) + 1}: {eca_reading.shown(event)} is not an Event(type, time, data)"
            )
        seq = event._seq or last_seq + 1
        has_seqs = has_seqs or bool(event._seq)
        if seq > last_seq:
            last_seq = seq
        rows.append((event._type, event._micros, seq, event._data, event._old))
    records = eca_reading.records_of(rows, plan)
    if has_seqs:
        eca_reading.require_distinct_seqs(records.table["seq"])
    return InputBatch(records, last_seq, has_seqs, rows=rows)
