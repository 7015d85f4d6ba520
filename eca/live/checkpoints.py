"""Stores what detection has found, in one transaction with the places that it has reached."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Mapping

from eca.live.groups import Findings, Group
from eca.live.records import new_firing
from eca_storage import database, firings, head, snapshots, stored_rules
from eca_storage.database import Connection
from eca_storage.head import Head
from eca_storage.stored_rules import Progress, StoredRule

logger = logging.getLogger(__name__)

_RECORDS = 5000  # Matches become Python objects this many at a time.
_PLACES_EVERY = 0.25  # seconds, for rules to which nothing has happened
_SNAPSHOT_EVENTS = 10_000
_SNAPSHOT_GAP = 5_000_000
_SNAPSHOT_AGE = 3_600_000_000


class Checkpoints:
    """Every write is fenced: it commits only while the epoch and revision of `known` hold."""

    def __init__(
        self,
        connection: Connection,
        label: str,
        rules: Mapping[str, StoredRule],
        groups: list[Group],
    ) -> None:
        self._connection = connection
        self._label = label
        self._rules = rules
        self._groups = groups
        self._places = {name: rule.place for name, rule in rules.items()}
        self._places_at = 0.0
        self._snapshot_at = {group: group.place for group in groups}

    def save(self, findings: Findings, known: Head, *, all_places: bool = False) -> int:
        """Says how many firings it has queued."""
        if all_places := all_places or time.monotonic() - self._places_at > _PLACES_EVERY:
            self._places_at = time.monotonic()
        moved = {
            name: group
            for group in self._groups
            for name in group.live_rules
            if name in findings.touched or (all_places and group.place > self._places[name])
        }
        if not (moved or findings.outputs or findings.failures):
            return 0
        # A rule that has failed stays at its old place, and comes by these events again.
        findings.set_aside[:] = [event for event in findings.set_aside if event.rule in moved]
        with database.transaction(self._connection, self._label):
            head.fence(self._connection, known)
            queued = firings.enqueue(self._connection, self._firings(findings))
            stored_rules.save_progress(self._connection, self._progress(moved, queued, findings))
            if findings.set_aside:
                stored_rules.set_aside(self._connection, findings.set_aside)
            for name, failure in findings.failures.items():
                stored_rules.set_failure(self._connection, name, failure)
        self._places |= {name: group.place for name, group in moved.items()}
        _warn(findings)
        return queued.total()

    def take_snapshots(self, known: Head, *, forced: bool = False) -> None:
        """Call it only when all findings are saved."""
        for group in self._groups:
            moved = group.place != self._snapshot_at[group]
            if not (group.rules and moved and (forced or self._is_worth_a_snapshot(group))):
                continue
            snapshot = group.snapshot()
            with database.transaction(self._connection, self._label):
                snapshots.save(self._connection, *snapshot)
                states = [rule.state_id for rule in self._rules.values()]
                snapshots.discard_outdated(self._connection, states)
                head.fence(self._connection, known)
            self._snapshot_at[group] = group.place

    def _is_worth_a_snapshot(self, group: Group) -> bool:
        """A snapshot costs as much as the state is large, so one is due after that many events.
        Then snapshots cost a constant per event, and a restart replays no more than it loads.
        """
        last = self._snapshot_at[group]
        events, age = group.place.seq - last.seq, group.place.clock - last.clock
        if age < _SNAPSHOT_AGE and (events < _SNAPSHOT_EVENTS or age < _SNAPSHOT_GAP):
            return False
        size = sum(group.engine.state_sizes().values())
        return events >= size or (age >= _SNAPSHOT_AGE and size < _SNAPSHOT_EVENTS)

    def _firings(self, findings: Findings) -> Iterator[firings.NewFiring]:
        for output, wanted in findings.outputs:
            for start in range(0, len(output), _RECORDS):
                for record in output.records(start, min(start + _RECORDS, len(output))):
                    if record.rule not in wanted or record.rule in findings.failures:
                        continue
                    if (earliest := wanted[record.rule]) is None or record.time >= earliest:
                        yield new_firing(record, self._rules[record.rule].pattern)

    def _progress(
        self, moved: Mapping[str, Group], queued: Counter[str], findings: Findings
    ) -> Iterator[Progress]:
        sizes = {group: group.engine.state_sizes() for group in set(moved.values())}
        aside = findings.counts()
        for name, group in moved.items():
            counts = queued[name], aside[name, "late"], aside[name, "rejected"]
            yield Progress(name, *group.place, group.slack, sizes[group].get(name, 0), *counts)


def _warn(findings: Findings) -> None:
    for name, failure in findings.failures.items():
        logger.error("rule %s has stopped until `eca resume`: %s", name, failure)
    last = {(event.rule, event.reason): event for event in findings.set_aside}
    for (rule, reason), count in findings.counts().items():
        event = last[rule, reason]
        message = "rule %s passed over %d %s event(s), the last with seq %d: %s"
        logger.warning(message, rule, count, reason, event.seq, event.detail)
