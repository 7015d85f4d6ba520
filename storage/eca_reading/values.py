"""What a single value means as each kind. The column readers are shortcuts that agree with this.

A **cell** is a value as an event table holds it. `spelling` is None for typed data (Python, and
JSON that a program wrote), where text is accepted only for the kinds that JSON has no type for.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import date, datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any
from uuid import UUID

import numpy as np

from eca_detectors.event_table import python_value
from eca_detectors.plan import DECIMAL_DIGITS, INFINITE_TIME, Input, Kind
from eca_detectors.units import DAY, FIRST_DAY, LAST_DAY, MAX_TIME, MICROSECOND, MIN_TIME
from eca_reading import times
from eca_reading.duration_text import parse_duration
from eca_reading.errors import ConversionError
from eca_reading.json_text import canonical_json, natural, plain_notation, write_json
from eca_reading.number_text import parse_number
from eca_reading.options import PLAIN, TextFormat
from eca_reading.time_text import parse_time

LARGEST_DECIMAL = f"{'9' * DECIMAL_DIGITS}.{'9' * DECIMAL_DIGITS}"
EXACT_FLOAT = 2**53
MAX_SEQ = 9 * 10**18
"""Leaves room within 64 bits to go on counting, and for the engine to place deadlines."""
TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
}

Number = int | float | Decimal

_LAST_PLACE = Decimal(f"1e-{DECIMAL_DIGITS}")
_ROUNDING = Context(prec=2 * DECIMAL_DIGITS + 1, rounding=ROUND_HALF_UP)  # as Postgres rounds


def to_cell(value: Any, kind: Kind, spelling: TextFormat | None = None) -> Any:
    if isinstance(value, np.generic):
        value = _from_numpy(value)
    if spelling and isinstance(value, str) and kind is not Kind.TEXT:
        value = value.strip() or None
    return None if value is None else _CELLS[kind](value, spelling)


def to_python(value: Any, cell: Any, kind: Kind, spelling: TextFormat | None = None) -> Any:
    """The value that users see, given the original and its cell."""
    if kind is Kind.DECIMAL:
        blank = value is None or (isinstance(value, str) and not value.strip())
        return None if blank else _decimal(value, spelling)
    return natural(cell) if kind is Kind.JSON else python_value(kind, cell)


def read_json(value: Any, input_: Input) -> Any:
    """The cell of an input that reads into a JSON field."""
    for step in input_.path:
        if isinstance(step, str):
            value = value.get(step) if isinstance(value, Mapping) else None
        else:
            inside = isinstance(value, list | tuple) and -len(value) <= step < len(value)
            value = value[step] if inside else None
    if value is None:
        return None
    if input_.kind is Kind.JSON:
        return canonical_json(value)
    held = Kind.BOOL if isinstance(value, bool) else Kind.TEXT if isinstance(value, str) else None
    if held is None and isinstance(value, Number) and input_.kind in (Kind.FLOAT, Kind.DECIMAL):
        held = input_.kind
    return to_cell(value, input_.kind) if held is input_.kind else None


def event_time(value: Any, spelling: TextFormat | None = None) -> int:
    if isinstance(value, str) and spelling and value.strip():
        micros = parse_time(value.strip(), spelling, only_format=True)
    elif isinstance(value, Number) and spelling and spelling.pattern:
        micros = parse_time(str(value), spelling, only_format=True)
    else:
        micros = to_cell(value, Kind.TIME, spelling)
    if micros is None:
        raise ConversionError(value, "is not a time, and every event needs one")
    if not MIN_TIME <= micros <= MAX_TIME:
        raise ConversionError(value, "is not a time in the years 1 to 9999")
    return micros


def _from_numpy(value: np.generic) -> Any:
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else f"{np.datetime_as_string(value, 'us')}Z"
    return value.item()


def _refuse(value: Any, what: str, spelling: TextFormat | None) -> ConversionError:
    if spelling and isinstance(value, str) and len(value) <= 6 and not any(map(str.isdigit, value)):
        what += f"; if it stands for no value, say so with {spelling.option('null')}"
    return ConversionError(value, f"is not {what}")


def _number(value: Any, spelling: TextFormat | None, what: str) -> Number:
    if isinstance(value, Number) and not isinstance(value, bool):
        return value
    if isinstance(value, str):
        number = parse_number(value.strip(), spelling or PLAIN)
        if number is not None and (spelling or not number.is_finite()):
            return number
    raise _refuse(value, what, spelling)


def _bool(value: Any, spelling: TextFormat | None) -> bool:
    if isinstance(value, bool):
        return value
    if spelling and (truth := TRUTHS.get(str(value).lower())) is not None:
        return truth
    raise _refuse(value, "a bool", spelling)


def _int(value: Any, spelling: TextFormat | None) -> int | None:
    number = value if type(value) is int else _number(value, spelling, "an int")
    if isinstance(number, float) and math.isnan(number):
        return None  # how NumPy and pandas mark a gap among ints
    if isinstance(number, Decimal) and not number.is_finite():
        raise _refuse(value, "an int", spelling)
    if not -(2**63) <= number < 2**63:
        raise ConversionError(value, "does not fit in a 64-bit int")
    if number != int(number):
        raise ConversionError(value, "is not an int")
    if isinstance(number, float) and abs(number) >= EXACT_FLOAT:
        raise ConversionError(value, "is a float too large to hold an int exactly")
    return int(number)


def _float(value: Any, spelling: TextFormat | None) -> float:
    number = _number(value, spelling, "a float")
    if isinstance(number, float):
        return float(number)
    exact = Decimal(number)
    if exact.is_finite() and math.isinf(float(exact)):
        raise ConversionError(value, "is too large for a float")
    return math.nan if exact.is_nan() else float(exact)


def _decimal(value: Any, spelling: TextFormat | None) -> Decimal:
    value = value.item() if isinstance(value, np.generic) else value
    number = _number(value, spelling or PLAIN, "a Decimal")
    return Decimal(float.__repr__(number) if isinstance(number, float) else number)


def _decimal_cell(value: Any, spelling: TextFormat | None) -> str | None:
    number = _decimal(value, spelling)
    if number.is_nan():
        return None
    if number.is_infinite():
        return LARGEST_DECIMAL if number > 0 else f"-{LARGEST_DECIMAL}"
    if not number or number.adjusted() < DECIMAL_DIGITS:
        rounded = number.quantize(_LAST_PLACE, context=_ROUNDING)
        if rounded.adjusted() < DECIMAL_DIGITS:
            return plain_notation(rounded)
    raise ConversionError(value, f"has more than {DECIMAL_DIGITS} digits before the point")


def _text(value: Any, spelling: TextFormat | None) -> str:
    if isinstance(value, str):
        try:
            return value if type(value) is str and value.isascii() else value.encode().decode()
        except UnicodeError:
            raise ConversionError(value, "is not valid Unicode") from None
    if isinstance(value, UUID):
        return str(value)
    if spelling and spelling.loose:
        return value.isoformat() if isinstance(value, date) else write_json(value)
    raise ConversionError(value, "is not text")


def _uuid(value: Any, spelling: TextFormat | None) -> str:
    try:
        if isinstance(value, bytes):
            return str(UUID(bytes=value))
        if isinstance(value, str | UUID):
            return str(value if isinstance(value, UUID) else UUID(value))
    except ValueError:
        pass
    raise _refuse(value, "a UUID", spelling)


def _time(value: Any, spelling: TextFormat | None) -> int:
    if isinstance(value, str):
        return parse_time(value, spelling or PLAIN)
    if isinstance(value, date) and value == value:  # pandas' NaT is a datetime unequal to itself
        if not isinstance(value, datetime):
            if value is FIRST_DAY or value is LAST_DAY:
                return times.from_date(value)
            value = datetime.combine(value, datetime.min.time())
        elif spelling is None and value.utcoffset() is None:
            raise ConversionError(value, "is a naive datetime; give it a zone, such as tzinfo=UTC")
        return times.from_datetime(value, (spelling or PLAIN).timezone)
    return times.from_epoch(_number(value, spelling, "a time"), spelling or PLAIN)


def _date(value: Any, spelling: TextFormat | None) -> int:
    if not isinstance(value, str | date):
        raise ConversionError(value, "is not a date")
    micros = _time(value, replace(spelling, timezone=None) if spelling else PLAIN)
    if micros % DAY and abs(micros) != INFINITE_TIME:
        raise ConversionError(value, "is not a date: it has a time of day")
    return micros


def _duration(value: Any, spelling: TextFormat | None) -> int:
    if isinstance(value, str) and (micros := parse_duration(value)) is not None:
        return micros
    if isinstance(value, timedelta):
        value = Decimal(value // MICROSECOND).scaleb(-6)
    return times.from_epoch(_number(value, spelling, "a duration"), PLAIN)


_CELLS: dict[Kind, Callable[[Any, TextFormat | None], Any]] = {
    Kind.BOOL: _bool,
    Kind.INT: _int,
    Kind.FLOAT: _float,
    Kind.DECIMAL: _decimal_cell,
    Kind.TEXT: _text,
    Kind.UUID: _uuid,
    Kind.TIME: _time,
    Kind.DATE: _date,
    Kind.DURATION: _duration,
}
