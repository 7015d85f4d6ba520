"""Python data as JSON that reads back as the same types: `["decimal", "1.50"]`.

Only text, bools, None and small numbers stand for themselves.
"""

import base64
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import numpy as np

from eca_detectors.units import EARLIEST, FIRST_DAY, LAST_DAY, LATEST, MICROSECOND, to_datetime

_INFINITIES = (EARLIEST, LATEST, FIRST_DAY, LAST_DAY)
_COLLECTIONS = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_AS_TEXT: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "int": (int, hex, lambda text: int(text, 16)),
    "decimal": (Decimal, str, Decimal),
    "uuid": (UUID, str, UUID),
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "timedelta": (
        timedelta,
        lambda span: str(span // MICROSECOND),
        lambda text: MICROSECOND * int(text),
    ),
    "bytes": (bytes, lambda data: base64.b64encode(data).decode(), base64.b64decode),
}


def tag(value: Any) -> Any:
    """Raises TypeError for a type that has no tag."""
    if isinstance(value, str | float | bool | None) or (
        isinstance(value, int) and abs(value) < 2**64
    ):
        return value
    if isinstance(value, Mapping):
        return ["dict", [[tag(key), tag(item)] for key, item in value.items()]]
    for name, collection in _COLLECTIONS.items():
        if isinstance(value, collection):
            return [name, [tag(item) for item in value]]
    for index, infinity in enumerate(_INFINITIES):
        if value is infinity:
            return ["infinity", index]
    for name, (type_, write, _) in _AS_TEXT.items():
        if isinstance(value, type_):
            return [name, write(value)]
    if isinstance(value, np.datetime64):
        return (
            None if np.isnat(value) else tag(to_datetime(int(value.astype("M8[us]").astype(int))))
        )
    if isinstance(value, np.generic | np.ndarray):
        return tag(value.tolist())
    if isinstance(value, Enum):
        return tag(value.value)
    raise TypeError(f"a value of type {type(value).__name__}")


def untag(tagged: Any) -> Any:
    if not isinstance(tagged, list):
        return tagged
    name, held = tagged
    if name == "dict":
        return {untag(key): untag(item) for key, item in held}
    if name in _COLLECTIONS:
        return _COLLECTIONS[name](map(untag, held))
    return _INFINITIES[held] if name == "infinity" else _AS_TEXT[name][2](held)
