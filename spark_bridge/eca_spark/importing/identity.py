"""Knows a file by what it holds, whatever it is called and however it is packed."""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from urllib.parse import quote

from eca_detectors.plan import Plan
from eca_reading import files, may_be_envelopes
from eca_reading.event_files import FileOptions, Part
from eca_storage.imports import Import

_BLOCK = 1 << 20


@dataclass(frozen=True)
class EventFile:
    parts: list[Part]
    record: Import
    beginnings: frozenset[str]  # its digest, and those that it had if it has grown

    @property
    def source(self) -> files.Source:
        return self.parts[0].piece.source

    @property
    def brings_seqs(self) -> bool:
        columns, reading = self.parts[0].piece.columns, self.parts[0].reading
        is_export = "seq" in columns and may_be_envelopes(columns, Plan((), ()), reading)
        return bool(reading.seq_column) or is_export


def identify(
    parts: Sequence[Part], options: FileOptions, known: Iterable[Import]
) -> list[EventFile]:
    sizes = sorted({each.size for each in known})
    flags = {name: value for name, value in asdict(options).items() if value}
    reading = json.dumps(flags, sort_keys=True)
    found = []
    for source, grouped in groupby(parts, lambda part: part.piece.source):
        own = list(grouped)
        digest, size, beginnings = _digests(source, sizes)
        name = _name(source)
        record = Import(digest, name, size, sum(part.piece.rows for part in own), 0, reading)
        found.append(EventFile(own, record, beginnings))
    return found


def _name(source: files.Source) -> str:
    """In ASCII, since a path may hold bytes that the database's encoding lacks."""
    path = "/".join(filter(None, [os.path.normpath(source.path), source.member]))
    return quote(os.fsencode(path), safe="/ =")


def _digests(source: files.Source, sizes: Sequence[int]) -> tuple[str, int, frozenset[str]]:
    """That of the whole, its size, and those of its first so many bytes."""
    hashed, size, beginnings = hashlib.sha256(json.dumps(source.partition).encode()), 0, set()
    with source.open() as stream:
        for stop in (*sizes, 2**63):
            while size < stop and (block := stream.read(min(_BLOCK, stop - size))):
                hashed.update(block)
                size += len(block)
            if size < stop:
                break
            beginnings.add(hashed.hexdigest())
    return hashed.hexdigest(), size, frozenset({*beginnings, hashed.hexdigest()})
