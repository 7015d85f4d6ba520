"""The worker's detection, on a history that is kept in memory."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from eca.live.definitions import merge
from eca.live.records import match_of, position_of, stored_seqs
from eca.matches import Match
from eca_detectors.engine import Engine, Limits
from eca_detectors.errors import EventError
from eca_detectors.output import Output
from eca_detectors.plan import Plan
from eca_detectors.records import MatchRecord
from eca_detectors.units import from_micros
from eca_reading import fields_checked, from_history
from eca_storage.history import StoredEvent

logger = logging.getLogger(__name__)


class _Group(NamedTuple):
    plan: Plan
    engine: Engine
    slack: int


class Detection:
    def __init__(
        self, plans: Mapping[str, Plan], slacks: Mapping[str, int], start: int, limits: Limits
    ) -> None:
        self.history: dict[int, StoredEvent] = {}
        self.set_aside: dict[int, str] = {}  # Why, by seq.
        self.schemas = {schema.type: schema for schema in merge(plans.values()).schemas}
        self._limits = limits
        first_seen = list(dict.fromkeys(slacks[name] for name in plans))
        self._ranks = {name: (first_seen.index(slacks[name]), n) for n, name in enumerate(plans)}
        alike = defaultdict(list)  # Rules that read other fields may reject other events.
        for name, plan in plans.items():
            alike[slacks[name], fields_checked(plan)].append(plan)
        self._groups = []
        for (slack, _), members in alike.items():
            plan = merge(members)
            self._groups.append(_Group(plan, Engine(plan, slack, threads=1, limits=limits), slack))
        self.advance(start)  # The ticks of Every begin at an engine's first clock.

    def push(self, event: StoredEvent, arrival: int) -> list[Match]:
        """An event that no rule can read is taken for a mistake in the test, and raises."""
        self.history[event.seq] = event
        row = {name: [getattr(event, name)] for name in ("type", "time", "seq", "data")}
        rows = pa.table(row | {"old": pa.array([event.old], pa.string())})
        outputs = []
        causes: dict[str, str] = {}
        for group in self._groups:
            if all(schema.type != event.type for schema in group.plan.schemas):
                continue
            if arrival - event.time > group.slack:
                self.set_aside[event.seq] = f"late for a slack of {from_micros(group.slack)}"
                continue
            events, rejected = from_history(rows, group.plan)
            if rejected:
                causes |= {rule.name: rejected[0].cause for rule in group.plan.rules}
            else:
                outputs.append(group.engine.push(events))
        for rule, cause in causes.items():
            if not outputs:
                raise EventError(f"the worker would reject this {event.type}: {cause}")
            self._reject(rule, event.seq, cause)
        return self._accept(outputs)

    def advance(self, clock: int) -> list[Match]:
        return self._accept([group.engine.advance(clock) for group in self._groups])

    def held_back(self, names: Collection[str], clock: int) -> list[Match]:
        """What these rules would have matched by now, were it not for their slack."""
        restore = partial(Engine.restore, threads=1, limits=self._limits)
        outputs = [
            restore(plan, engine.snapshot()).advance(clock + slack)
            for plan, engine, slack in self._groups
            if slack and any(rule.name in names for rule in plan.rules)
        ]
        return [match for match in self._matches(outputs) if match.rule in names]

    def _accept(self, outputs: list[Output]) -> list[Match]:
        for output in outputs:
            for rule, seq, cause in output.set_aside:
                self._reject(rule, seq, cause)
        return self._matches(outputs)

    def _reject(self, rule: str, seq: int, cause: str) -> None:
        logger.warning("rule %s passed over the event with seq %d: %s", rule, seq, cause)
        self.set_aside.setdefault(seq, f"rejected by {rule}: {cause}")

    def _matches(self, outputs: Iterable[Output]) -> list[Match]:
        records = []
        for output in outputs:
            for failure in output.failures.values():
                raise failure
            records += output.records()
        return [
            match_of(record, {seq: self.history[seq] for seq in stored_seqs(record)}, self.schemas)
            for record in sorted(records, key=self._order)
        ]

    def _order(self, record: MatchRecord) -> tuple[float, ...]:
        """By time, and then as one engine for each slack would give them."""
        (time, seq), (slack, rule) = position_of(record), self._ranks[record.rule]
        return time, slack, seq, rule
