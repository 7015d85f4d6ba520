"""JSON whose numbers stay exact, both ways."""

import json
import math
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import numpy as np

from eca_detectors.event_table import float_if_exact
from eca_reading.errors import ConversionError

MAX_DEPTH = 200
_PLAIN_DIGITS = 100

_quote = json.JSONEncoder(ensure_ascii=False).encode
_decode = json.JSONDecoder(parse_float=Decimal).decode
_decode_long = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal).decode


def parse_json(text: str) -> Any:
    """Fractions become Decimals."""
    try:
        try:
            return _decode(text)
        except json.JSONDecodeError as error:
            raise ConversionError(
                text, f"is not JSON ({error.msg} at character {error.pos + 1})"
            ) from None
        except ValueError:  # more digits than Python makes an int of
            return _decode_long(text)
    except (RecursionError, ArithmeticError, ValueError):
        raise ConversionError(
            text, "is nested too deeply, or holds a number out of all range"
        ) from None


def natural(value: Any, depth: int = 0) -> Any:
    """Parsed JSON as Python programs expect it: with floats, wherever a float loses no digit."""
    if isinstance(value, Decimal):
        return float_if_exact(value)
    if depth > MAX_DEPTH:
        return value
    if isinstance(value, dict):
        return {key: natural(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [natural(item, depth + 1) for item in value]
    return value


def canonical_json(value: object) -> str:
    """The one text of all equal values: sorted keys, no spaces, numbers normalised."""
    return _escape_surrogates(_write(value, True, 0))


def write_json(value: object) -> str:
    """Keeps the order of keys and the digits of numbers."""
    return _escape_surrogates(_write(value, False, 0))


def plain_notation(number: Decimal) -> str:
    """Without exponent or trailing zeros. `Decimal.normalize` would round to the context."""
    if not number:
        return "0"
    text = f"{number:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _escape_surrogates(text: str) -> str:
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _write(value: object, canonical: bool, depth: int) -> str:
    if isinstance(value, str):
        return _quote(value)
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float | Decimal):
        return _write_number(value, canonical)
    if depth >= MAX_DEPTH:
        raise ConversionError(value, f"is nested more than {MAX_DEPTH} deep")
    if isinstance(value, Mapping):
        pairs = [(_key(key), _write(item, canonical, depth + 1)) for key, item in value.items()]
        members = sorted(pairs) if canonical else pairs
        return "{" + ",".join([f"{_quote(key)}:{item}" for key, item in members]) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join([_write(item, canonical, depth + 1) for item in value]) + "]"
    return _write(_stand_in(value), canonical, depth + 1)


def _key(key: object) -> str:
    return key if isinstance(key, str) else write_json(key).strip('"')


def _write_number(number: int | float | Decimal, canonical: bool) -> str:
    if isinstance(number, int) and abs(number) < 2**64:
        return int.__repr__(number)
    exact = Decimal(float.__repr__(number)) if isinstance(number, float) else Decimal(number)
    if not exact.is_finite():  # as Postgres writes them
        return '"NaN"' if exact.is_nan() else f'"{exact}"'
    if not canonical:
        return str(exact)
    if not exact or math.fabs(exact.adjusted()) <= _PLAIN_DIGITS:
        return plain_notation(exact)
    mantissa, _, exponent = f"{exact:e}".partition("e")
    return f"{plain_notation(Decimal(mantissa))}e{exponent}"


def _stand_in(value: object) -> object:
    match value:
        case date() | time():
            return value.isoformat()
        case UUID():
            return str(value)
        case timedelta():
            return value.total_seconds()
        case bytes():
            return f"\\x{value.hex()}"
        case Enum():
            return value.value
        case np.datetime64():
            return str(value)
        case np.generic() | np.ndarray():
            return value.tolist()
    raise ConversionError(value, "cannot be written as JSON")
