"""One engine, for rules that have the same slack and stand at the same place in the history."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eca.live.definitions import merge
from eca.live.detection.backlog import PendingMatches, RuleResult
from eca.phrases import lateness
from eca_detectors.engine import Engine, Limits
from eca_detectors.errors import PushLimitError
from eca_detectors.output import Output
from eca_detectors.plan import Plan
from eca_detectors.rule_state import RuleState, needs_own_engine
from eca_detectors.units import MAX_TIME
from eca_reading import Rejected, alike_in_rejections, from_history
from eca_storage.stored_rules import Place, SetAsideEvent, StoredProgress, StoredRule

_SWEEP = 1_000_000  # With nothing due, the clock still moves this often, so that state is freed.


@dataclass(frozen=True)
class Member:
    """A rule and its plan."""

    rule: StoredRule
    plan: Plan
    needs_own_engine: bool

    @classmethod
    def of(cls, rule: StoredRule, plan: Plan) -> Member:
        return cls(rule, plan, needs_own_engine(plan.rules[0], rule.slack))

    def having_reached(self, place: Place) -> Member:
        """As it will be stored once all that it has found up to `place` is."""
        if place <= self.rule.place:
            return self
        return replace(self, rule=replace(self.rule, place=place, place_slack=self.rule.slack))


@dataclass
class GroupResult:
    """What a batch gave a group."""

    place: Place  # where the batch ends
    results: dict[str, RuleResult] = field(default_factory=dict)
    split: list[RuleGroup] = field(default_factory=list)  # Groups that rules have left it for.
    evicted: list[Member] = field(default_factory=list)  # They lost their state, but may go on.

    def of(self, rule: str) -> RuleResult:
        if rule not in self.results:
            self.results[rule] = RuleResult(rule, self.place)
        return self.results[rule]


class RuleGroup:
    """A rule whose stored place lies ahead of the group's is *replaying*: the group rebuilds its
    state, but what it matches on the way has been stored before, or belongs to its past.
    """

    def __init__(
        self,
        members: Sequence[Member],
        place: Place,
        limits: Limits,
        states: Mapping[str, RuleState] | None = None,
        *,
        is_isolated: bool = False,
    ) -> None:
        """An isolated group has one rule, and uses one thread. It builds its engine when it is
        first fed, which is in the background: restoring a `Scan` runs its open windows again.
        """
        self.members = {member.rule.name: member for member in members}
        self.slack = members[0].rule.slack
        self.existing_upto = max(member.rule.existing_upto for member in members)
        self.place, self.limits, self.is_isolated = place, limits, is_isolated
        self.snapshot_at = place  # where its last snapshot was taken
        self._replaying = {m.rule.name: m.rule.place for m in members if m.rule.place > place}
        self._index_members()
        self._states, self.is_built = states, False
        if not is_isolated:
            self._build()

    def __repr__(self) -> str:
        return f"<Group of {', '.join(self.members)} at {self.place}>"

    @property
    def live_rules(self) -> list[str]:
        return [name for name in self.members if name not in self._replaying]

    @property
    def position(self) -> tuple[int, int]:
        """Equal for groups whose next events are the same."""
        return self.place.seq, max(self.place.seq, self.existing_upto)

    def next_stop(self, last_seq: int) -> int:
        """How far it may read at once: a rule must stop replaying exactly at its place."""
        return min([last_seq, *(place.seq for place in self._replaying.values())])

    def feed(self, rows: pa.Table, place: Place) -> GroupResult:
        """Takes the history's `rows` between its own place and `place`, at most to `next_stop`."""
        if not self.is_built:
            self._build()
        caught_up = {name: own for name, own in self._replaying.items() if own.seq == place.seq}
        findings = GroupResult(max([self.place, place, *caught_up.values()]))
        if rows.num_rows:
            self._push(rows, place, findings)
        for name, own in sorted(caught_up.items(), key=lambda item: item[1]):
            if name in self._replaying:
                self._advance(own.clock, findings)
                self._replaying.pop(name, None)
        if self.members:
            self._advance(findings.place.clock, findings)
        self.place = findings.place
        touched = [n for n in findings.results if n in self.members and n not in self._replaying]
        for progress in self.progress(touched):
            findings.results[progress.rule].progress = progress
        return findings

    def progress(self, rules: Collection[str]) -> list[StoredProgress]:
        if not rules:
            return []
        sizes, due = self.engine.state_sizes(rules), self.engine.deadlines(rules)
        due = {name: at for name, at in due.items() if at is not None and at <= MAX_TIME}
        return [StoredProgress(n, *self.place, self.slack, sizes[n], due.get(n)) for n in rules]

    def split(
        self, rules: Collection[str], limits: Limits, *, is_isolated: bool = False
    ) -> RuleGroup:
        """Moves these rules, with their state, to a group of their own."""
        members, states = [self.members[name] for name in rules], self.engine.states(rules)
        group = RuleGroup(members, self.place, limits, states, is_isolated=is_isolated)
        group.snapshot_at = self.snapshot_at
        self.drop(rules)
        return group

    def drop(self, rules: Collection[str]) -> None:
        self.engine.drop(rules)
        for name in rules:
            del self.members[name]
            self._replaying.pop(name, None)
        self._index_members()

    def _build(self) -> None:
        threads = 1 if self.is_isolated else None
        if self._states is None:
            self.engine = Engine(self._plan, self.slack, threads=threads, limits=self.limits)
            self.engine.advance(self.place.clock)  # The ticks of Every begin at its first clock.
        else:
            self.engine = Engine.of_states(self._plan, self._states, threads, self.limits)
        self._states, self.is_built = None, True

    def _index_members(self) -> None:
        self._plan = merge(member.plan for member in self.members.values())
        self._readers: dict[str, list[str]] = {}  # by event type
        for name, member in self.members.items():
            for schema in member.plan.schemas:
                self._readers.setdefault(schema.type, []).append(name)
        self.types = set(self._readers)

    def _push(self, rows: pa.Table, place: Place, findings: GroupResult) -> None:
        present = set(pc.unique(rows["type"]).to_pylist())
        if present.isdisjoint(self.types):
            return
        if not present <= self.types:
            rows = rows.filter(pc.is_in(rows["type"], pa.array(list(self.types))))
        # Lateness goes by the stored arrival, so every replay finds the same events late.
        is_late = rows["arrival"].to_numpy() - rows["time"].to_numpy() > self.slack
        timely = rows.filter(~is_late) if is_late.any() else rows
        events, rejected = from_history(timely, self._plan)
        if rejected:
            plans = {name: member.plan for name, member in self.members.items()}
            own, *others = alike_in_rejections(timely, rejected, plans)
            for other in others:  # They see other events from here on, and so hold other state.
                self._feed_apart(other, rows, place, findings)
            if others:
                events, _ = from_history(timely, self._plan)
            self._note_rejected(own, findings)
        self._note_late(rows, np.flatnonzero(is_late), findings)
        for type_ in present:
            for name in self._live_readers(type_):
                findings.of(name)
        self._collect(self.engine.push(events), findings)

    def _feed_apart(
        self, rules: Collection[str], rows: pa.Table, place: Place, findings: GroupResult
    ) -> None:
        group = self.split(rules, self.limits)
        own = group.feed(rows, place)
        findings.results |= own.results
        findings.split += [group, *own.split]
        findings.evicted += own.evicted

    def _note_rejected(self, rejected: Mapping[str, list[Rejected]], findings: GroupResult) -> None:
        for name in self.live_rules:
            for event in rejected[name]:
                detail = f"{event.type}: {event.cause}"
                findings.of(name).set_aside.append(
                    SetAsideEvent(name, event.seq, "rejected", detail)
                )

    def _note_late(self, rows: pa.Table, late: np.ndarray, findings: GroupResult) -> None:
        if not len(late):
            return
        for row in rows.select(["seq", "type", "time", "arrival"]).take(late).to_pylist():
            detail = f"{row['type']}: {lateness(row['arrival'] - row['time'], self.slack)}"
            for name in self._live_readers(row["type"]):
                findings.of(name).set_aside.append(SetAsideEvent(name, row["seq"], "late", detail))

    def _live_readers(self, type_: str) -> list[str]:
        return [name for name in self._readers.get(type_, ()) if name not in self._replaying]

    def _advance(self, clock: int, findings: GroupResult) -> None:
        due, now = self.engine.next_due(), self.engine.clock
        if (due is not None and due <= clock) or now is None or clock - now >= _SWEEP:
            self._collect(self.engine.advance(clock), findings)

    def _collect(self, output: Output, findings: GroupResult) -> None:
        self._collect_failures(findings)
        for name, seq, cause in output.set_aside:
            if name in self.members and name not in self._replaying:
                findings.of(name).set_aside.append(SetAsideEvent(name, seq, "rejected", cause))
        for name, own in output.by_rule().items():
            earliest = None
            if name in self._replaying:
                # With less slack than before, a replay settles matches that were still waiting.
                if (before := self.members[name].rule.place_slack) <= self.slack:
                    continue
                earliest = self._replaying[name].clock - before
            own.records(0, 0)  # Sorts them now, which for a heavy rule is on its own thread.
            findings.of(name).matches.append(PendingMatches(own, earliest))

    def _collect_failures(self, findings: GroupResult) -> None:
        """A rule that fails stays at its place before the batch, and comes by its events again."""
        failed = {n: error for n, error in self.engine.failures.items() if n in self.members}
        for name, error in failed.items():
            findings.results.pop(name, None)
            if isinstance(error, PushLimitError):
                findings.evicted.append(self.members[name].having_reached(self.place))
            else:
                findings.of(name).failure = str(error)
        if failed:
            self.drop(failed)


def joined(groups: Sequence[RuleGroup], limits: Limits) -> RuleGroup:
    """One group for the rules of these, which have one slack and position, and `can_share`."""
    members = [member for group in groups for member in group.members.values()]
    states = {name: state for group in groups for name, state in group.engine.states().items()}
    whole = RuleGroup(members, groups[0].place, limits, states)
    whole.snapshot_at = min(group.snapshot_at for group in groups)
    return whole


def can_share(sets: Iterable[Collection[Member]]) -> list[list[int]]:
    """Divides sets of rules, by their indices, into those that one engine can run together.

    Rules that were stored at different times may take one field for different kinds.
    """
    bins: list[tuple[list[int], dict[object, object]]] = []
    alone = []
    for index, members in enumerate(sets):
        if any(member.needs_own_engine for member in members):
            alone.append([index])
            continue
        own: dict[object, object] = {}
        for schema in (schema for member in members for schema in member.plan.schemas):
            own[schema.type] = schema.change
            own |= {(schema.type, name): kind for name, kind in schema.fields}
        fits = (each for each in bins if all(each[1].get(k, v) == v for k, v in own.items()))
        if (chosen := next(fits, None)) is None:
            bins.append(chosen := ([], {}))
        chosen[0].append(index)
        chosen[1].update(own)
    return [indices for indices, _ in bins] + alone
