"""Event files as event tables, with one meaning for `detect`, `backfill` and `import`.

    parts = survey(paths, FileOptions(...), plan)       # on the driver
    for events in read_events(part, plan): ...          # on an executor; parts can be pickled
    for rows in read_history(part): ...                 # for an import, which has no rules

This module does not import Spark. It raises EventError for all that is wrong with a file.
"""

import difflib
import os
import unicodedata
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import pyarrow as pa

from eca_detectors.errors import EventError
from eca_detectors.plan import Plan
from eca_reading import (
    TableOptions,
    TextFormat,
    columns_needed,
    envelopes,
    files,
    from_table,
    to_history,
)
from eca_reading.errors import ConversionError
from eca_reading.evidence import Evidence
from eca_reading.fields import shapes_of
from eca_reading.options import fold
from eca_reading.raw_table import Header, RawTable
from eca_reading.tables import type_names
from eca_storage.errors import FileError

TYPES_LISTED = 20


@dataclass(frozen=True)
class FileOptions:
    """The flags of the commands that read files, and the keywords of `detect`."""

    type_column: str | None = None
    time_column: str | None = None
    seq_column: str | None = None
    event_type: str | None = None
    time_format: str | None = None
    timezone: str | None = None
    null: str | Sequence[str] = ()
    decimal: str | None = None
    encoding: str | None = None

    def reading(self, *, of_file: bool) -> TableOptions:
        if self.type_column and self.event_type:
            raise EventError("give either a type column or one event type for all rows, not both")
        decimal = self.decimal if of_file else self.decimal or "."
        return TableOptions(
            self.type_column,
            self.time_column,
            self.seq_column,
            self.event_type,
            (self.null,) if isinstance(self.null, str) else tuple(self.null or ()),
            TextFormat(self.time_format, self.timezone, None, decimal, loose=of_file),
        )


@dataclass(frozen=True)
class Part:
    """A piece of the input, with all that the survey settled about it."""

    piece: files.Piece
    reading: TableOptions

    def after(self, rows: int) -> "Part":
        """Numbered as if so many rows came before the input."""
        return replace(self, piece=replace(self.piece, offset=self.piece.offset + rows))


def survey(
    paths: Iterable[str | os.PathLike[str]], options: FileOptions, plan: Plan | None = None
) -> list[Part]:
    """Given a plan, it also warns of types and fields that the rules name and the files lack."""
    reading = options.reading(of_file=True)
    time = fold(options.time_column or "time")
    seen: dict[files.Source, Evidence] = {}

    def evidence(source: files.Source) -> Evidence:
        return seen.setdefault(source, Evidence(source.name, reading))

    with _as_event_errors():
        pieces = files.survey(
            paths,
            is_key=lambda name: fold(name) == time,
            encoding=options.encoding,
            watch=lambda source, table: evidence(source).see(table),
        )
        telling = [each for each in seen.values() if each.shows_anything]
        parts = []
        for piece in pieces:
            delimiter = piece.dialect.delimiter if piece.dialect else None
            spelling = evidence(piece.source).spelling(delimiter, telling)
            parts.append(Part(piece, replace(reading, spelling=spelling)))
            _check_header(parts[-1], plan)
        if plan is not None and plan.schemas:
            _warn_of_absent_types(parts, plan)
            _warn_of_absent_fields(parts, plan)
    return parts


def read_events(part: Part, plan: Plan) -> Iterator[pa.Table]:
    """Event tables, in the order of the rows. Only the columns that the plan needs are read."""
    needed = columns_needed(part.piece.columns, plan, part.reading)
    return (events for events, _ in _read(part, plan, needed))


def read_whole(part: Part, plan: Plan) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Each event table with the rows that it came from, for looking up whole events."""
    return _read(part, plan, None)


def read_history(part: Part) -> Iterator[pa.Table]:
    """Tables of type, time (int64), seq, data and old, as `from_history` takes them."""
    with _as_event_errors():
        for batch in files.read(part.piece):
            yield to_history(
                batch.table, part.reading, first_seq=batch.first_seq, place=batch.place
            )


def _read(part: Part, plan: Plan, columns: list[str] | None) -> Iterator[tuple[pa.Table, pa.Table]]:
    with _as_event_errors():
        for batch in files.read(part.piece, columns):
            events = from_table(
                batch.table, plan, part.reading, first_seq=batch.first_seq, place=batch.place
            )
            yield events, batch.table


@contextmanager
def _as_event_errors() -> Iterator[None]:
    try:
        yield
    except FileError as error:
        raise EventError(str(error)) from None


def _check_header(part: Part, plan: Plan | None) -> None:
    try:
        header = Header(part.piece.columns, part.reading)
        if not (header.type or part.reading.event_type or (plan and len(plan.schemas) == 1)):
            header.require("type", "type_column", ", or give all rows one type with --event-type")
        if plan is not None:
            columns_needed(part.piece.columns, plan, part.reading)
    except EventError as error:
        raise EventError(f"{part.piece.source.name}: {error}") from None


def _warn_of_absent_types(parts: list[Part], plan: Plan) -> None:
    named = shapes_of(plan).keys()
    seen: set[str] = set()
    for part in parts:
        header = Header(part.piece.columns, part.reading)
        for batch in files.read(part.piece, [header.time, header.type or header.time]):
            reading = replace(part.reading, seq_column=None)
            try:
                found = type_names(RawTable(batch.table, reading).types(named))
            except ConversionError as error:
                raise error.at(batch.place(error.row)) from None
            if not named.isdisjoint(found):
                return
            seen = set(sorted(seen | found)[: TYPES_LISTED + 1])
    warn_of_absent_types(named, seen)


def warn_of_absent_types(named: Iterable[str], seen: Collection[str]) -> None:
    if seen:
        warnings.warn(
            f"no row has a type that the rules name ({_listed(named)}); "
            f"the types seen are {_listed(seen)}",
            stacklevel=3,
        )
    else:
        warnings.warn("the input has no rows", stacklevel=3)


def warn_of_misspelt_types(tables: Iterable[pa.Table], plan: Plan) -> None:
    """Type names are exact, but one that differs only in case, width or punctuation is suspect."""
    named, chunks = shapes_of(plan), (chunk for table in tables for chunk in table["type"].chunks)
    seen = {name for chunk in chunks for name in chunk.unique().to_pylist()}
    by_letters = {_letters(name): name for name in named}
    near = {name: by_letters.get(_letters(name)) for name in seen if name not in named}
    for name in sorted(filter(near.get, near))[:TYPES_LISTED]:
        warnings.warn(
            f"rows of type {name!r} take no part, since the rules spell it {near[name]!r}",
            stacklevel=3,
        )


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold())) or name


def _warn_of_absent_fields(parts: list[Part], plan: Plan) -> None:
    read = {f.name for shape in shapes_of(plan).values() for f in shape.fields if f.inputs}
    layouts = {part.piece.columns: part for part in reversed(parts)}
    for columns, part in layouts.items():
        if envelopes.may_be_envelopes(columns, plan, part.reading):
            return
        header = Header(columns, part.reading)
        read = {name for name in read if header.find(name) is None}
    for name in sorted(read) if parts else ():
        nearest = difflib.get_close_matches(name, parts[0].piece.columns, n=1)
        hint = f" (is it {nearest[0]!r}?)" if nearest else ""
        warnings.warn(f"no file has a column {name!r}{hint}, so it is always null", stacklevel=3)


def _listed(names: Iterable[str]) -> str:
    ordered = sorted(names)
    return ", ".join(map(repr, ordered[:TYPES_LISTED])) + ", ..." * (len(ordered) > TYPES_LISTED)
