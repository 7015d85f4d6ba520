"""Whatever users pass as `events`, as an event table and the whole events behind it."""

import io
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa

from eca.detection.frames import as_table
from eca.detection.store import EventStore, Segment
from eca.events import Event
from eca_detectors.errors import EventError
from eca_detectors.event_table import Records, Row, table_of
from eca_detectors.plan import Plan
from eca_reading import TableOptions, event_files, from_table, records_of, shown, unify
from eca_reading.event_files import FileOptions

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
class Arrivals:
    """`numbered` says that the input brought its own seqs, which may then repeat."""

    events: pa.Table | Records
    last_seq: int
    numbered: bool
    rows: list[Row] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)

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
    checked.reading(of_file=False)
    return checked


def read(events: Any, plan: Plan, options: FileOptions, last_seq: int) -> Arrivals:
    """Numbers events from `last_seq + 1`."""
    if isinstance(events, (Event, *_PATH)):
        events = [events]
    elif not isinstance(events, list):
        if (table := as_table(events)) is not None:
            reading = options.reading(of_file=False)
            read = from_table(table, plan, reading, first_seq=last_seq + 1)
            return _from_segments([(read, table, reading)], last_seq)
        if isinstance(events, Mapping | bytes | io.IOBase) or not isinstance(events, Iterable):
            raise EventError(
                "events are an iterable of Event, a file's path, or an Arrow, pandas or Polars "
                f"table, not a {type(events).__name__}"
            )
        events = list(events)
    if events and isinstance(events[0], _PATH) and all(isinstance(e, _PATH) for e in events):
        return read_files(events, plan, options, last_seq)
    return _from_events(events, plan, last_seq)


def read_files(paths: Sequence[Any], plan: Plan, options: FileOptions, last_seq: int) -> Arrivals:
    batches = [
        (events, raw, part.reading)
        for part in event_files.survey(paths, options, plan)
        for events, raw in event_files.read_whole(part.after(last_seq), plan)
    ]
    event_files.warn_of_misspelt_types((events for events, _, _ in batches), plan)
    return _from_segments(batches, last_seq)


def require_distinct(seqs: pa.ChunkedArray) -> None:
    numbers = seqs.to_numpy()
    if (numbers[1:] > numbers[:-1]).all():
        return
    order = np.argsort(numbers, kind="stable")
    repeats = np.flatnonzero(np.diff(numbers[order]) == 0)
    if len(repeats):
        one, other = order[repeats[0] : repeats[0] + 2]
        raise EventError(
            f"rows {one + 1} and {other + 1} have the same seq, {numbers[one]}; "
            "each event needs its own"
        )


def _from_segments(
    batches: list[tuple[pa.Table, pa.Table, TableOptions]], last_seq: int
) -> Arrivals:
    table = unify([events for events, _, _ in batches])
    numbered = any(reading.seq_column or "seq" in raw.column_names for _, raw, reading in batches)
    if numbered and len(table):
        require_distinct(table["seq"])
        last_seq = max(last_seq, int(table["seq"].to_numpy().max()))
    else:
        last_seq += len(table)
    segments = [
        Segment(events.select(["type", "time", "seq"]), raw, reading)
        for events, raw, reading in batches
        if len(events)
    ]
    return Arrivals(table, last_seq, numbered, segments=segments)


def _from_events(events: list[Any], plan: Plan, last_seq: int) -> Arrivals:
    rows: list[Row] = []
    numbered = False
    for event in events:
        if not isinstance(event, Event):
            raise EventError(
                f"row {len(rows) + 1}: {shown(event)} is not an Event(type, time, data)"
            )
        seq = event._seq or last_seq + 1
        numbered = numbered or bool(event._seq)
        if seq > last_seq:
            last_seq = seq
        rows.append((event._type, event._micros, seq, event._data, event._old))
    records = records_of(rows, plan)
    if numbered:
        require_distinct(records.table["seq"])
    return Arrivals(records, last_seq, numbered, rows=rows)
