"""Reads JSON lines and JSON arrays of objects, with a column for each key.

A column whose values are all text, all bools or all 64-bit ints has that type. Any other holds JSON
text, so that no digit is lost before a rule's declaration says what the value is.

Arrow parses the usual case: an object a line, with nothing nested. It cannot read an array or a
column of mixed types, and would round nested numbers, so those go to the exact parser.
"""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc

from eca_detectors.errors import EventError
from eca_reading.columns import json_column
from eca_reading.errors import ConversionError
from eca_reading.files.input_file import BLOCK, MAX_COLUMNS, MAX_RECORD, TextBlock
from eca_reading.json_text import MAX_DEPTH, parse_json, parse_json_at, parse_objects, write_json

_NOT_SPACE = re.compile(r"\S")
_PLAIN_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), type(None): pa.null()}


class JsonReader:
    """Columns that are not `wanted` may hold floats, which are quicker to get but not exact."""

    def __init__(self, name: str, wanted: Collection[str] | None) -> None:
        self._name = name
        self._wanted = wanted
        self._text = ""
        self._line = 1
        self._in_array = False
        self._wants_comma = False

    def read(self, file: TextIO) -> Iterator[TextBlock]:
        while True:
            more = file.read(max(BLOCK, len(self._text)))
            self._text += more
            rows = (not self._in_array and self._flat_lines()) or self._records(final=not more)
            if len(rows[0]):
                yield rows
            if not more:
                return

    def _flat_lines(self) -> TextBlock | None:
        """The whole lines that have been read, or None if Arrow cannot parse them exactly."""
        block = self._text[: self._text.rfind("\n") + 1]
        lines = pc.split_pattern(pa.array([block[:-1]]), "\n").flatten()
        one_each = pc.match_substring_regex(lines, r"^\s*\{[^{\[]*\}\s*$")
        if not block or one_each.false_count:
            return None
        try:
            table = _parse_flat(block.encode(), lines, self._wanted)
        except (pa.ArrowException, ConversionError, ValueError):
            return None
        if table is None or table.num_columns > MAX_COLUMNS:
            return None
        first = self._line
        self._text, self._line = self._text[len(block) :], first + len(lines)
        return table, first.__add__

    def _records(self, final: bool) -> TextBlock:
        """The whole records that have been read, parsed one by one."""
        text, first_line = self._text, self._line
        records, starts = [], []
        at = 0
        while token := _NOT_SPACE.search(text, at):
            at = token.start()
            if self._take_punctuation(token[0], at):
                at += 1
                continue
            try:
                record, end = parse_json_at(text, at)
            except json.JSONDecodeError as error:
                if not final and len(text) - at <= MAX_RECORD:
                    break  # perhaps only cut off by the end of the block
                cut_off = not final and "\n" not in text[error.pos :]
                too_long = f"the record is longer than {MAX_RECORD >> 20} MB"
                problem = too_long if cut_off else f"is not JSON: {error.msg}"
                raise self._error(error.pos, problem) from None
            except (RecursionError, ArithmeticError, ValueError):
                raise self._error(at, "is nested too deeply, or has too long a number") from None
            if not isinstance(record, dict):
                raise self._error(at, f"an event is a JSON object, not {text[at:end][:40]}")
            records.append(record)
            starts.append(at)
            at, self._wants_comma = end, self._in_array
        if final and self._in_array:
            raise self._error(len(text), "the array is not closed; the file may be cut short")
        table = self._table(records, starts)
        self._text, self._line = text[at:], first_line + text.count("\n", 0, at)
        return table, lambda row: first_line + text.count("\n", 0, starts[row])

    def _take_punctuation(self, mark: str, at: int) -> bool:
        if mark == ("]" if self._in_array else "["):
            self._in_array = not self._in_array
        elif mark != ",":
            if self._wants_comma:
                raise self._error(at, "is not JSON: a comma is missing")
            return False
        self._wants_comma = False
        return True

    def _table(self, records: list[dict[str, Any]], starts: list[int]) -> pa.Table:
        keys = {key: None for record in records for key in record}
        if len(keys) > MAX_COLUMNS:
            raise self._error(0, f"the records have more than {MAX_COLUMNS:,} different keys")
        if records and not keys:
            raise self._error(starts[0], "the record is empty")
        try:
            return pa.table({key: _column([record.get(key) for record in records]) for key in keys})
        except (ConversionError, UnicodeError):
            for record, at in zip(records, starts, strict=True):
                try:
                    pa.table({key: _column([value]) for key, value in record.items()})
                except (ConversionError, UnicodeError):
                    problem = f"is nested over {MAX_DEPTH} deep, or holds half of a character"
                    raise self._error(at, problem) from None
            raise

    def _error(self, at: int, problem: str) -> EventError:
        line = self._line + self._text.count("\n", 0, at)
        return EventError(f"{self._name}, line {line}: {problem}")


def _parse_flat(data: bytes, lines: pa.Array, wanted: Collection[str] | None) -> pa.Table | None:
    first = parse_json(lines[0].as_py())
    texts = {key: pa.string() for key, value in first.items() if type(value) is str}
    table = parse_objects(data, pa.schema(texts), others="infer")
    # Text that looks like a time must stay text.
    if times := [field.name for field in table.schema if pa.types.is_timestamp(field.type)]:
        texts |= dict.fromkeys(times, pa.string())
        table = parse_objects(data, pa.schema(texts), others="infer")
    if len(table) != len(lines):
        return None
    for index, field in enumerate(table.schema):
        if field.type == pa.float64() and (wanted is None or field.name in wanted):
            # Arrow has rounded these numbers, so take their digits from the lines.
            member = rf"[{{,]\s*{re.escape(write_json(field.name))}\s*:\s*(?P<n>-?\d[^,}}\s]*)"
            [digits] = pc.extract_regex(lines, member).flatten()
            if digits.null_count != table.column(index).null_count:  # NaN, or escapes in the key
                return None
            table = table.set_column(index, field.name, digits.cast(pa.json_()))
    return table.select([*first, *(name for name in table.column_names if name not in first)])


def _column(values: list[Any]) -> pa.Array:
    types = set(map(type, values)) - {type(None)} or {type(None)}
    if len(types) == 1 and (plain := _PLAIN_TYPES.get(types.pop())) is not None:
        with suppress(OverflowError):
            return pa.array(values, plain)
    return json_column(values)
