"""The options for reading tables and files, and how names of columns are matched."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from eca_detectors.errors import EventError
from eca_reading.text_format import PLAIN, TextFormat


@dataclass(frozen=True)
class TableOptions:
    """How to read one table: the user's options, and what was inferred from its file.

    Without a type column, all rows are of `event_type`, or else of the one type that rules name.
    """

    type_column: str | None = None
    time_column: str | None = None
    seq_column: str | None = None
    event_type: str | None = None
    null: tuple[str, ...] = ()
    text_format: TextFormat = PLAIN


@dataclass(frozen=True)
class FileOptions:
    """The options as users give them: flags of a command, or keywords of `detect`."""

    type_column: str | None = None
    time_column: str | None = None
    seq_column: str | None = None
    event_type: str | None = None
    time_format: str | None = None
    timezone: str | None = None
    null: str | Sequence[str] = ()
    decimal: str | None = None
    encoding: str | None = None

    def table_options(self, *, of_file: bool) -> TableOptions:
        if self.type_column and self.event_type:
            raise EventError("give either a type column or one event type for all rows, not both")
        decimal = self.decimal if of_file else self.decimal or "."
        return TableOptions(
            self.type_column,
            self.time_column,
            self.seq_column,
            self.event_type,
            (self.null,) if isinstance(self.null, str) else tuple(self.null or ()),
            TextFormat(self.time_format, self.timezone, None, decimal, loose=of_file),
        )


class NameIndex:
    """Finds a column or key by name. If `loose`, case, spaces and hyphens do not matter."""

    def __init__(self, names: Iterable[str], loose: bool) -> None:
        self._exact = set(names)
        self._folded: dict[str, list[str]] = {}
        for name in self._exact if loose else ():
            self._folded.setdefault(fold_name(name), []).append(name)

    def find(self, name: str) -> str | None:
        if name in self._exact:
            return name
        alike = self._folded.get(fold_name(name), []) if self._folded else []
        if len(alike) > 1:
            raise EventError(f"{name!r} could be any of the columns {sorted(alike)}; rename one")
        return alike[0] if alike else None


def fold_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()
