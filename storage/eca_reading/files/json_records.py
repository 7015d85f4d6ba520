"""JSON lines and JSON arrays of objects, with a column for each key.

A column whose values are all text, all bools or all 64-bit ints has that type. Any other holds JSON
text, so that no digit is lost before a rule's declaration says what the value is.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from eca_reading.files.batch import BLOCK, MAX_COLUMNS, MAX_RECORD, Rows
from eca_storage.errors import FileError


class _Literal(str):
    """A number, as it was written."""


_decode = json.JSONDecoder(parse_float=_Literal, parse_constant=_Literal).raw_decode
_quote = json.JSONEncoder(ensure_ascii=False).encode
_GAP = re.compile(r"\s*")
_PLAIN_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.int64()}
_MAX_DEPTH = 200
# With up to 15 digits, a float's shortest text is the number that was written.
_BEYOND_FLOAT = r":\s*-?(\d{16}|\d[\d.]{16}|[\d.]+[eE]|[NI])"


class JsonReader:
    def __init__(self, name: str, file: TextIO) -> None:
        self._name = name
        self._file = file
        self._text = ""
        self._line = 1
        self._in_array = False
        self._wants_comma = False

    def read(self) -> Iterator[Rows]:
        while True:
            more = self._file.read(max(BLOCK, len(self._text)))
            self._text += more
            rows = (not self._in_array and self._flat_lines()) or self._records(final=not more)
            if len(rows[0]):
                yield rows
            if not more:
                return

    def _flat_lines(self) -> Rows | None:
        """The usual case, by Arrow's reader: an object a line, with nothing nested."""
        block = self._text[: self._text.rfind("\n") + 1]
        lines = pc.split_pattern(pa.array([block[:-1]]), "\n").flatten()
        one_each = pc.match_substring_regex(lines, r"^\s*\{[^{\[]*\}\s*$")
        if not block or one_each.false_count:
            return None
        try:
            table = _read_flat(block.encode(), lines)
        except (pa.ArrowException, ValueError):
            return None
        if table is None or len(table) != len(lines) or table.num_columns > MAX_COLUMNS:
            return None
        first = self._line
        self._text, self._line = self._text[len(block) :], first + len(lines)
        return table, first.__add__

    def _records(self, final: bool) -> Rows:
        text, first_line = self._text, self._line
        records, starts = [], []
        at = 0
        while (at := _skip_gap(text, at)) < len(text):
            if self._punctuation(text[at], at):
                at += 1
                continue
            try:
                record, end = _decode(text, at)
            except json.JSONDecodeError as error:
                if not final and len(text) - at <= MAX_RECORD:
                    break  # perhaps only cut off by the end of the block
                cut_off = not final and "\n" not in text[error.pos :]
                too_long = f"the record is longer than {MAX_RECORD >> 20} MB"
                problem = too_long if cut_off else f"is not JSON: {error.msg}"
                raise self._error(error.pos, problem) from None
            except (RecursionError, ValueError):
                raise self._error(at, "is nested too deeply, or has too long a number") from None
            if not isinstance(record, dict):
                raise self._error(at, f"an event is a JSON object, not {text[at:end][:40]}")
            records.append(record)
            starts.append(at)
            at, self._wants_comma = end, self._in_array
        if final and self._in_array:
            raise self._error(at, "the array is not closed; the file may be cut short")
        table = self._table(records, starts)
        self._text, self._line = text[at:], first_line + text.count("\n", 0, at)
        return table, lambda row: first_line + text.count("\n", 0, starts[row])

    def _punctuation(self, mark: str, at: int) -> bool:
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
        except (RecursionError, UnicodeError):
            for record, at in zip(records, starts, strict=True):
                try:
                    _write(record).encode()
                except (RecursionError, UnicodeError):
                    problem = f"is nested over {_MAX_DEPTH} deep, or holds half of a character"
                    raise self._error(at, problem) from None
            raise

    def _error(self, at: int, problem: str) -> FileError:
        line = self._line + self._text.count("\n", 0, at)
        return FileError(f"{self._name}, line {line}: {problem}")


def _skip_gap(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    return gap.end() if gap else at


def _read_flat(data: bytes, lines: pa.Array) -> pa.Table | None:
    def parse(**types: pa.DataType) -> pa.Table:
        return pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(pa.schema(types)),
        )

    # Text that looks like a time must stay text.
    first = _decode(lines[0].as_py().lstrip())[0]
    texts = {key: pa.string() for key, value in first.items() if type(value) is str}
    table = parse(**texts)
    if guessed := [field.name for field in table.schema if pa.types.is_timestamp(field.type)]:
        table = parse(**texts, **dict.fromkeys(guessed, pa.string()))
    table.validate(full=True)
    if pa.float64() in table.schema.types:
        if pc.match_substring_regex(lines, _BEYOND_FLOAT).true_count:
            return None
        for index, field in enumerate(table.schema):
            if field.type == pa.float64():
                text = table.column(index).cast(pa.string()).combine_chunks()
                table = table.set_column(index, field.name, _as_json(text))
    return table.select([*first, *(name for name in table.column_names if name not in first)])


def _column(values: list[Any]) -> pa.Array:
    types = set(map(type, values)) - {type(None)}
    if not types:
        return pa.nulls(len(values))
    if len(types) == 1 and (plain := _PLAIN_TYPES.get(types.pop())) is not None:
        try:
            return pa.array(values, plain)
        except OverflowError:
            pass
    return _as_json(pa.array([None if v is None else _write(v) for v in values], pa.string()))


def _as_json(text: pa.Array) -> pa.Array:
    return pa.ExtensionArray.from_storage(pa.json_(), text)


def _write(value: Any, depth: int = 0) -> str:
    if type(value) is _Literal:
        return value if value[-1].isdigit() else f'"{value}"'
    if depth > _MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        members = [f"{_quote(key)}:{_write(item, depth + 1)}" for key, item in value.items()]
        return "{" + ",".join(members) + "}"
    if isinstance(value, list):
        return "[" + ",".join([_write(item, depth + 1) for item in value]) + "]"
    return _quote(value)
