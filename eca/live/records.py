"""Converts between a match record, a stored firing, and the `Match` that an action gets."""

import math
from collections.abc import Mapping

from eca.events import Event
from eca.matches import Match
from eca_detectors.plan import EventSchema
from eca_detectors.records import MatchRecord
from eca_reading import decode_json
from eca_storage.firings import NewFiring
from eca_storage.history import StoredEvent


def new_firing(record: MatchRecord, pattern: str) -> NewFiring:
    """The row to queue for a match. `pattern` is the hash of the pattern that matched."""
    return NewFiring(
        record.id,
        record.rule,
        pattern,
        record.key_text,
        record.time,
        record.seq,
        stored_seqs(record),
        record.to_json(),
    )


def position_of(record: MatchRecord) -> tuple[int, float]:
    """The sort key of a match. A deadline comes after the events of its time."""
    return record.time, record.seq or math.inf


def stored_seqs(record: MatchRecord) -> list[int]:
    """The seqs of the events that a match binds."""
    bound = (seqs if isinstance(seqs, tuple) else (seqs,) for seqs in record.bindings.values())
    return sorted({seq for seqs in bound for seq in seqs if seq > 0})  # A tick is no stored event.


def match_of(
    record: MatchRecord, events: Mapping[int, StoredEvent], schemas: Mapping[str, EventSchema]
) -> Match:
    decoded = {seq: event_of(event, schemas.get(event.type)) for seq, event in events.items()}
    return Match.from_record(record, decoded)


def event_of(stored: StoredEvent, schema: EventSchema | None) -> Event:
    old = None if stored.old is None else decode_json(stored.old, schema)
    data = decode_json(stored.data, schema)
    return Event._of(stored.type, stored.time, stored.seq, data, old)
