"""Finds a delimited file's header, and with it the delimiter."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from eca_reading.files.batch import MAX_COLUMNS
from eca_storage.errors import FileError

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 100


@dataclass(frozen=True)
class Dialect:
    """`header_end` counts the lines up to the first row. If `padded`, spaces follow delimiters."""

    delimiter: str
    padded: bool
    header_end: int
    columns: tuple[str, ...]


def find_dialect(name: str, head: str, is_key: Callable[[str], bool]) -> Dialect | None:
    """The header is the first row that names the key column. None if the file is blank."""
    lines = re.findall(".*\n|.+", head)[: 2 * _MAX_TITLE_LINES]
    if not head.strip(f"{_DELIMITERS} \n"):
        return None
    told = re.match(r'"?sep=(.)"?\s*$', lines[0], re.IGNORECASE)
    candidates = [
        (row, end, delimiter)
        for delimiter in (told[1] if told else _DELIMITERS)
        for row, end in _rows(lines, delimiter)
    ]
    usual = _usual_width(candidates)
    # A title may happen to name the key too, as in "Time,12:30", but is narrower than the table.
    keyed = [each for each in candidates if any(map(is_key, each[0]))]
    full = [each for each in candidates if len(each[0]) == usual]
    if not keyed and not full:
        raise FileError(f"{name}: has no header row")
    if keyed:
        fitting = [each for each in keyed if len(each[0]) == usual] or keyed
        row, end, delimiter = min(fitting, key=lambda each: (-_filled(each[0]), each[1]))
        row, end, delimiter = _first_like(fitting, row, delimiter)
    else:
        row, end, delimiter = max(full, key=lambda each: _filled(each[0]))
    if len(row) > MAX_COLUMNS:
        raise FileError(f"{name}: has more than {MAX_COLUMNS:,} columns")
    unquoted = re.sub(r'"[^"]*"', "x", lines[end - 1])
    padded = delimiter in unquoted and not re.search(rf"{re.escape(delimiter)}[^ \n]", unquoted)
    names = (cell.strip().lstrip("\ufeff") or f"column {i + 1}" for i, cell in enumerate(row))
    return Dialect(delimiter, padded, end, tuple(names))


Candidate = tuple[list[str], int, str]


def _rows(lines: list[str], delimiter: str) -> Iterator[tuple[list[str], int]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        yield from ((row, reader.line_num) for row in reader if _filled(row))
    except csv.Error:  # a cell longer than the csv module allows, so past the header
        return


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _usual_width(candidates: list[Candidate]) -> int:
    counts = Counter(len(row) for row, _, _ in candidates if len(row) > 1)
    return max(counts, key=lambda width: (counts[width], width), default=1)


def _first_like(keyed: list[Candidate], fullest: list[str], delimiter: str) -> Candidate:
    """A row of data may name the key as well, and be fuller than a header with a blank name."""
    return next(
        (row, end, used)
        for row, end, used in keyed
        if used == delimiter and (_filled(row) > 2 or _filled(row) == _filled(fullest))
    )
