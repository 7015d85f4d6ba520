"""A Detector's snapshot: the engine's own, and the whole events that it still refers to.

After the magic bytes come the version (2 bytes), the SHA-256 of the rest, and sections that each
begin with their length (8 bytes): a JSON header, the engine's snapshot, and for each segment of the
store two Arrow IPC streams.
"""

import hashlib
import json
import struct
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import pyarrow as pa

from eca.detection.store import EventStore, Segment
from eca.detection.tagged import tag, untag
from eca_detectors.errors import EventError, SnapshotError
from eca_detectors.event_table import Row
from eca_detectors.plan import Plan
from eca_reading import TableOptions, TextFormat

_MAGIC = b"eca-detector"
_VERSION = 1
_PREFIX = struct.Struct(f"<{len(_MAGIC)}sH32s")
_LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class Snapshot:
    engine: bytes
    store: EventStore
    last_seq: int
    late: int


def dump(snapshot: Snapshot) -> bytes:
    store = snapshot.store
    header = {
        "last_seq": snapshot.last_seq,
        "late": snapshot.late,
        "events": [_write_row(row) for row in store.rows.values()],
        "readings": [asdict(segment.reading) for segment in store.segments],
    }
    tables = [_write_table(t) for segment in store.segments for t in (segment.index, segment.raw)]
    sections = [json.dumps(header).encode(), snapshot.engine, *tables]
    body = b"".join(part for each in sections for part in (_LENGTH.pack(len(each)), each))
    return _PREFIX.pack(_MAGIC, _VERSION, hashlib.sha256(body).digest()) + body


def load(state: bytes, plan: Plan) -> Snapshot:
    body = _checked_body(state)
    try:
        text, engine, *streams = _sections(body)
        header = json.loads(text)
        tables = [_read_table(stream) for stream in streams]
        readings = map(_reading, header["readings"])
        store = EventStore(plan)
        store.add(
            [
                (type_, at, seq, untag(data), untag(old))
                for type_, at, seq, data, old in header["events"]
            ],
            [Segment(*parts) for parts in zip(tables[::2], tables[1::2], readings, strict=True)],
        )
        return Snapshot(engine, store, int(header["last_seq"]), int(header["late"]))
    except (
        ValueError,
        LookupError,
        TypeError,
        struct.error,
        pa.ArrowException,
        EventError,
    ) as error:
        raise SnapshotError(f"the snapshot cannot be read: {error}") from error


def _checked_body(state: bytes) -> bytes:
    if not isinstance(state, bytes | bytearray | memoryview):
        raise SnapshotError(f"a snapshot is bytes, not a {type(state).__name__}")
    if len(state) < _PREFIX.size or state[: len(_MAGIC)] != _MAGIC:
        raise SnapshotError("this is not a Detector's snapshot")
    _, version, digest = _PREFIX.unpack_from(state)
    if version != _VERSION:
        raise SnapshotError(f"the snapshot has version {version}; this eca reads {_VERSION}")
    body = bytes(state[_PREFIX.size :])
    if hashlib.sha256(body).digest() != digest:
        raise SnapshotError("the snapshot is damaged or cut short: its checksum does not match")
    return body


def _sections(body: bytes) -> Iterator[bytes]:
    at = 0
    while at < len(body):
        (length,) = _LENGTH.unpack_from(body, at)
        at += _LENGTH.size + length
        yield body[at - length : at]


def _write_row(row: Row) -> list[Any]:
    type_, time, seq, data, old = row
    try:
        return [type_, time, seq, tag(data), tag(old)]
    except (TypeError, RecursionError) as error:
        held = error if isinstance(error, TypeError) else "data nested too deeply"
        raise SnapshotError(
            f"the {type_} event with seq {seq} holds {held}, which a snapshot cannot store; "
            "use numbers, text, times, UUIDs, bytes and collections of them"
        ) from None


def _write_table(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def _read_table(stream: bytes) -> pa.Table:
    table = pa.ipc.open_stream(stream).read_all()
    table.validate(full=True)
    return table


def _reading(held: dict[str, Any]) -> TableOptions:
    held.update(null=tuple(held["null"]), spelling=TextFormat(**held["spelling"]))
    return TableOptions(**held)
