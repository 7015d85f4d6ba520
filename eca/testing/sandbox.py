"""Rules on the production detectors, with a clock that a test moves, and no database."""

from bisect import insort
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from eca.events import Time, time_to_micros
from eca.language.leaves import EventType
from eca.language.syntax import brief, checked_name
from eca.live.definitions import merge
from eca.live.records import event_of
from eca.live.requirements import required_columns
from eca.matches import Match
from eca.phrases import counted, suggestion
from eca.rules import Rules
from eca.testing.assertions import Observed, Which
from eca.testing.definitions import plans_and_slacks
from eca.testing.detection import Detection
from eca.testing.firings import Firings, Outcome
from eca.testing.rows import Row, Rows
from eca.testing.tables import Described, Tables
from eca.testing.timeline import timeline
from eca_detectors.errors import EcaError, EventError
from eca_detectors.limits import Limits
from eca_reading import encode_json
from eca_storage.history import StoredEvent

START = datetime(2030, 1, 7, 9, tzinfo=UTC)  # A Monday.

Values = Mapping[str, Any]


class Sandbox(Observed):
    """Give it events and row changes, `advance` its clock, and assert on what has fired.

    `tables` describes the tables that rules give by name. `existing` holds, by table, the rows
    that are there before the rules are, and `feed_existing` stands for `eca install --existing`.
    `db` is what conditions and actions get as theirs, and `max_work` is the worker's limit.
    """

    def __init__(
        self,
        rules: Rules,
        *,
        tables: Described = (),
        existing: Mapping[Any, Iterable[Values]] | None = None,
        feed_existing: bool = False,
        start: Time = START,
        conditions: bool = True,
        db: Any = None,
        max_work: int = Limits.max_work,
    ) -> None:
        if not isinstance(rules, Rules):
            raise EcaError(f"a Sandbox takes an eca.Rules, not {brief(rules)}")
        self._tables = Tables(tables, rules.exclusions)
        super().__init__(rules, *plans_and_slacks(rules, self._tables.catalog))
        self._tables.read = required_columns(merge(self._plans.values()))
        self._now = time_to_micros(start)
        self._future: list[tuple[int, str, str]] = []
        self._log = Firings(rules, db, conditions)
        self._detection = Detection(self._plans, self._slacks, self._now, Limits(max_work=max_work))
        for table, given in (existing or {}).items():
            rows = self._tables.rows(table)
            for values in given:
                row = rows.insert(values, self.now)
                if feed_existing:
                    self._change(rows, "insert", row)

    def __repr__(self) -> str:
        return f"<Sandbox of {counted(len(self._rules), 'rule')} at {self.now.isoformat()}>"

    def emit(
        self, type: EventType | str, data: Values | None = None, /, *, time: Time | None = None
    ) -> None:
        """As `eca.emit`: an event with a `time` may be late, or wait until that time comes."""
        name = type.name if isinstance(type, EventType) else checked_name(type, "an event's type")
        known = self._detection.schemas
        if not isinstance(type, EventType) and name not in known:
            raise EventError(f"no rule reads events of type {name!r}{suggestion(name, known)}")
        schema = type.schema if isinstance(type, EventType) else known[name]
        text = encode_json({} if data is None else data, schema)
        at = self._now if time is None else time_to_micros(time)
        if at > self._now:
            insort(self._future, (at, name, text), key=lambda waiting: waiting[0])
        else:
            self._arrive(name, text, time=at)

    def insert(self, table: Any, values: Values | None = None, /, **columns: Any) -> Row:
        """Inserts a row, and gives it with its defaults."""
        rows = self._tables.rows(table)
        row = rows.insert({**(values or {}), **columns}, self.now)
        self._change(rows, "insert", row)
        return dict(row)

    def update(
        self, table: Any, which: Any, values: Values | None = None, /, **columns: Any
    ) -> None:
        """`which` is a primary key, or a dict of columns for all the rows that have its values."""
        rows = self._tables.rows(table)
        for new, old in rows.update(which, {**(values or {}), **columns}, self.now):
            self._change(rows, "update", new, old)

    def delete(self, table: Any, which: Any, /) -> None:
        """`which` is as for `update`."""
        rows = self._tables.rows(table)
        for row in rows.delete(which):
            self._change(rows, "delete", row)

    def truncate(self, table: Any, /) -> None:
        rows = self._tables.rows(table)
        rows.truncate()
        self._change(rows, "truncate", {})

    def run_actions(self, rule: Which | None = None) -> None:
        """Runs the action of each firing that has not run yet. What one raises is not caught."""
        for firing in self._log.fired(self._names(rule)):
            if not firing.has_run and firing.match.id not in self._cleared:
                self._log.run(firing)

    def timeline(self) -> str:
        schemas, aside = self._detection.schemas, self._detection.set_aside
        events = [
            event_of(
                event._replace(type=f"{event.type} ({aside[seq]})") if seq in aside else event,
                schemas.get(event.type),
            )
            for seq, event in self._detection.history.items()
        ]
        matches = [
            (firing.match, firing.outcome + " (cleared)" * (firing.match.id in self._cleared))
            for firing in self._log.all
        ]
        return timeline(events, matches, self.now)

    def _change(self, rows: Rows, operation: str, row: Row, old: Row | None = None) -> None:
        before = None if old is None else rows.captured(old)
        self._arrive(rows.type_of(operation), rows.captured(row), before)

    def _arrive(
        self,
        type_: str,
        data: str,
        old: str | None = None,
        *,
        time: int | None = None,
    ) -> None:
        """As in the history, the next event arrives later."""
        self._push(type_, data, old, self._now if time is None else time)
        self._set_clock(self._now + 1)

    def _push(self, type_: str, data: str, old: str | None, time: int) -> None:
        event = StoredEvent(len(self._detection.history) + 1, type_, time, data, old, None)
        self._log.add(self._detection.push(event, self._now))

    def _clock(self) -> int:
        return self._now

    def _move_clock(self, to: int) -> None:
        """Events that have waited for one instant arrive together, and are never late."""
        while self._future and (instant := self._future[0][0]) <= to:
            self._set_clock(instant)
            while self._future and self._future[0][0] == instant:
                _, type_, data = self._future.pop(0)
                self._push(type_, data, None, self._now)
            self._set_clock(self._now + 1)
        self._set_clock(to)

    def _set_clock(self, to: int) -> None:
        self._now = max(self._now, to)
        self._log.add(self._detection.advance(self._now))

    def _firings(self, names: list[str]) -> list[Match]:
        return [firing.match for firing in self._log.fired(names)]

    def _firing_ids(self) -> set[str]:
        return {firing.match.id for firing in self._log.all}

    def _held_back(self, names: list[str]) -> list[Match]:
        held = self._detection.held_back(names, self._now)
        return [match for match in held if self._log.judge(match) is not Outcome.SKIPPED]
