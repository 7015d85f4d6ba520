"""A value that does not fit, before anyone knows which event it belongs to."""

from collections.abc import Callable

from eca_detectors.errors import EventError

Place = Callable[[int], str]
"""Names a row of a table, counted from 0, for a message."""

EMPTY = object()
"""The value of a cell that has none."""

_SHOWN = 80


def row_number(row: int) -> str:
    return f"row {row + 1}"


class ConversionError(Exception):
    """`problem` completes a sentence that begins with the value. Callers add row and field."""

    def __init__(self, value: object, problem: str, row: int = 0) -> None:
        super().__init__(f"{shown(value)} {problem}")
        self.row = row
        self.field: str | None = None

    def of_field(self, field: str, old: bool = False) -> "ConversionError":
        self.field = f"old.{field}" if old else field
        return self

    @property
    def cause(self) -> str:
        return str(self) if self.field is None else f"field {self.field!r}: {self}"

    def at(self, place: str) -> EventError:
        return EventError(f"{place}{': ' if self.field is None else ', '}{self.cause}")


def shown(value: object) -> str:
    if value is EMPTY:
        return "an empty cell"
    try:
        text = repr(value)
    except (RecursionError, ValueError):  # nested too deeply, or an int of thousands of digits
        return f"this {type(value).__name__}"
    return text if len(text) <= _SHOWN else f"{text[: _SHOWN - 3]}..."
