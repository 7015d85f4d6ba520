"""Finds a CSV file's header below any title, and with it the delimiter."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from eca_detectors.errors import EventError
from eca_reading.files.input_file import MAX_COLUMNS

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 100

_HeaderCandidate = tuple[list[str], int, str]
"""A row's cells, its last line, and the delimiter that it was split at."""


@dataclass(frozen=True)
class CsvDialect:
    """`header_end` counts the lines up to the first row. If `padded`, spaces follow delimiters."""

    delimiter: str
    padded: bool
    header_end: int
    columns: tuple[str, ...]


def find_dialect(name: str, head: str, is_time: Callable[[str], bool]) -> CsvDialect | None:
    """The header is the first row that names the time column. None if the file is blank."""
    lines = re.findall(".*\n|.+", head)[: 2 * _MAX_TITLE_LINES]
    if not head.strip(f"{_DELIMITERS} \n"):
        return None
    declared = re.match(r'"?sep=([\t -~])"?\s*$', lines[0], re.IGNORECASE)
    candidates = [
        (row, end, delimiter)
        for delimiter in (declared[1] if declared else _DELIMITERS)
        for row, end in _leading_rows(lines, delimiter)
    ]
    usual = _usual_width(candidates)
    # A title may name the time column too, as in "Time,12:30", but is narrower than the table.
    timed = [each for each in candidates if any(map(is_time, each[0]))]
    full = [each for each in candidates if len(each[0]) == usual]
    if not timed and not full:
        raise EventError(f"{name}: has no header row")
    if timed:
        fitting = [each for each in timed if len(each[0]) == usual] or timed
        row, end, delimiter = min(fitting, key=lambda each: (-_filled(each[0]), each[1]))
        row, end, delimiter = _first_like(fitting, row, delimiter)
    else:
        row, end, delimiter = max(full, key=lambda each: _filled(each[0]))
    if len(row) > MAX_COLUMNS:
        raise EventError(f"{name}: has more than {MAX_COLUMNS:,} columns")
    unquoted = re.sub(r'"[^"]*"', "x", lines[end - 1])
    padded = delimiter in unquoted and not re.search(rf"{re.escape(delimiter)}[^ \n]", unquoted)
    names = (cell.strip().lstrip("\ufeff") or f"column {i + 1}" for i, cell in enumerate(row))
    return CsvDialect(delimiter, padded, end, tuple(names))


def _leading_rows(lines: list[str], delimiter: str) -> Iterator[tuple[list[str], int]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        yield from ((row, reader.line_num) for row in reader if _filled(row))
    except csv.Error:  # a cell longer than the csv module allows, so past the header
        return


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _usual_width(candidates: list[_HeaderCandidate]) -> int:
    counts = Counter(len(row) for row, _, _ in candidates if len(row) > 1)
    return max(counts, key=lambda width: (counts[width], width), default=1)


def _first_like(
    timed: list[_HeaderCandidate], fullest: list[str], delimiter: str
) -> _HeaderCandidate:
    """The first likely header: a row of data may say "time" too, and have fewer blank cells."""
    return next(
        (row, end, used)
        for row, end, used in timed
        if used == delimiter and (_filled(row) > 2 or _filled(row) == _filled(fullest))
    )
