"""The types of the values in a plan, and which of them go together."""

from enum import StrEnum

INFINITE_TIME = 2**61
"""Stands for `infinity` in a time or date field, and negated for `-infinity`."""

DECIMAL_DIGITS = 38
"""A decimal has at most this many digits before the point, and as many after it."""


class Kind(StrEnum):
    BOOL = "bool"
    INT = "int"
    FLOAT = "float"
    DECIMAL = "decimal"
    TEXT = "text"
    UUID = "uuid"
    TIME = "time"
    DATE = "date"
    DURATION = "duration"
    JSON = "json"


# In each family, a later kind can stand for the earlier ones.
NUMBERS = (Kind.INT, Kind.DECIMAL, Kind.FLOAT)
TIMES = (Kind.DATE, Kind.TIME)
TEXTS = (Kind.UUID, Kind.TEXT)


def common_kind(left: Kind, right: Kind) -> Kind | None:
    if left is right:
        return left
    for family in (NUMBERS, TIMES, TEXTS):
        if left in family and right in family:
            return max(left, right, key=family.index)
    return None
