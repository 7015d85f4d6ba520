"""How to read a table: which columns are which, and how its text spells times and numbers."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from eca_detectors.errors import EventError

EPOCH_UNITS = {"epoch-s": 10**9, "epoch-ms": 10**6, "epoch-us": 10**3, "epoch-ns": 1}
"""Nanoseconds in each unit."""

SPREADSHEET = "spreadsheet"
"""Days since 30 December 1899."""

_ORDERS = {"day-first": True, "month-first": False}
_OFFSET = re.compile(r"([+-])([01]\d|2[0-3]):([0-5]\d)")


@lru_cache(maxsize=64)
def find_zone(name: str | None) -> tzinfo:
    if name is None or name.upper() in ("UTC", "Z"):
        return UTC
    if offset := _OFFSET.fullmatch(name):
        size = timedelta(hours=int(offset[2]), minutes=int(offset[3]))
        return timezone(-size if offset[1] == "-" else size)
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise EventError(
            f"{name!r} is not a time zone; give a name such as 'Europe/Berlin', or '+02:00'"
        ) from None


@dataclass(frozen=True)
class TextFormat:
    """What text alone does not tell. Where one of these is None, a value must speak for itself."""

    time_format: str | None = None
    timezone: str | None = None
    day_first: bool | None = None
    decimal: str | None = "."
    loose: bool = False
    """As in files: names match in any case, a number may fill a text field, and the size of an
    epoch time tells its unit."""

    def __post_init__(self) -> None:
        named = [*_ORDERS, *EPOCH_UNITS, SPREADSHEET]
        if self.time_format not in (None, *named) and self.pattern is None:
            raise EventError(
                f"the time format {self.time_format!r} is neither a strptime format such as "
                f"'%d/%m/%Y %H:%M' nor one of {', '.join(named)}"
            )
        if self.decimal not in (None, ".", ","):
            raise EventError(f"the decimal mark must be '.' or ',', not {self.decimal!r}")
        find_zone(self.timezone)

    @property
    def pattern(self) -> str | None:
        return self.time_format if "%" in (self.time_format or "") else None

    @property
    def puts_day_first(self) -> bool | None:
        pattern = self.pattern or ""
        if "%d" in pattern and "%m" in pattern and not pattern.startswith("%Y"):
            return pattern.index("%d") < pattern.index("%m")
        return _ORDERS.get(self.time_format or "", self.day_first)

    def option(self, name: str) -> str:
        """An option's name, for a message."""
        return f"--{name.replace('_', '-')}" if self.loose else f"{name}="


PLAIN = TextFormat()


@dataclass(frozen=True)
class TableOptions:
    """Without a type column, rows are of `event_type`, or else of the one type the rules name."""

    type_column: str | None = None
    time_column: str | None = None
    seq_column: str | None = None
    event_type: str | None = None
    null: tuple[str, ...] = ()
    spelling: TextFormat = PLAIN


class Names:
    """Finds a column or key by its name, or if `loose`, by its name as people vary it."""

    def __init__(self, names: Iterable[str], loose: bool) -> None:
        self._exact = set(names)
        self._folded: dict[str, list[str]] = {}
        for name in self._exact if loose else ():
            self._folded.setdefault(fold(name), []).append(name)

    def find(self, name: str) -> str | None:
        if name in self._exact:
            return name
        alike = self._folded.get(fold(name), []) if self._folded else []
        if len(alike) > 1:
            raise EventError(f"{name!r} could be any of the columns {sorted(alike)}; rename one")
        return alike[0] if alike else None


def fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()
