"""One engine, for rules that have the same slack and stand at the same place in the history."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eca.live.definitions import merge
from eca.live.needs import Plans
from eca.wording import lateness
from eca_detectors import plan_walk
from eca_detectors.engine import Engine, Limits
from eca_detectors.intake import from_json
from eca_detectors.output import Output
from eca_storage.stored_rules import Place, SetAside, StoredRule

_SWEEP = 1_000_000  # With nothing due, the clock still moves this often, so that state is freed.


@dataclass
class Findings:
    """What must be stored together with the rules' new places."""

    # Each output, and for each rule that counts in it, the time of the earliest match that does.
    outputs: list[tuple[Output, dict[str, int | None]]] = field(default_factory=list)
    set_aside: list[SetAside] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    touched: set[str] = field(default_factory=set)  # The rules that have had events or matches.

    def counts(self) -> Counter[tuple[str, str]]:
        return Counter((event.rule, event.reason) for event in self.set_aside)


class Group:
    """A rule whose stored place lies ahead of the group's is *replaying*: the group rebuilds its
    state, but what it matches on the way has been stored before, or belongs to its past.
    """

    def __init__(
        self,
        rules: list[StoredRule],
        plans: Plans,
        place: Place,
        limits: Limits,
        state: bytes | None = None,
    ) -> None:
        self.rules = {rule.name: rule for rule in rules}
        self.slack = rules[0].slack
        self.existing_upto = rules[0].existing_upto
        self.place = place
        self._plan = merge(plans.by_rule[name] for name in self.rules)
        self._types = {rule.name: plan_walk.event_types(rule) for rule in self._plan.rules}
        self.types = {schema.type for schema in self._plan.schemas}
        self._replaying = {rule.name: rule.place for rule in rules if rule.place > place}
        if state is None:
            self.engine = Engine(self._plan, slack=self.slack, limits=limits)
        else:
            self.engine = Engine.restore(self._plan, state, limits=limits)
        self.engine.advance(place.clock)  # The ticks of Every begin at an engine's first clock.

    def __repr__(self) -> str:
        return f"<Group of {', '.join(self.rules)} at {self.place}>"

    @property
    def live_rules(self) -> list[str]:
        return [name for name in self.rules if name not in self._replaying]

    def next_stop(self, last_seq: int) -> int:
        """How far it may read at once: a rule must stop replaying exactly at its place."""
        return min([last_seq, *(place.seq for place in self._replaying.values())])

    def feed(self, rows: pa.Table, place: Place, findings: Findings) -> None:
        """Takes the history's `rows` between its own place and `place`, at most to `next_stop`."""
        if rows.num_rows:
            self._push(rows, findings)
        for name, own in sorted(self._replaying.items(), key=lambda item: item[1]):
            if own.seq == place.seq:
                self._advance(own.clock, findings)
                del self._replaying[name]
                place = max(place, own)
        self._advance(place.clock, findings)
        self.place = max(self.place, place)

    def snapshot(self) -> tuple[list[str], Place, bytes]:
        return [rule.state_id for rule in self.rules.values()], self.place, self.engine.snapshot()

    def _push(self, rows: pa.Table, findings: Findings) -> None:
        present = set(pc.unique(rows["type"]).to_pylist())
        if present.isdisjoint(self.types):
            return
        if not present <= self.types:
            rows = rows.filter(pc.is_in(rows["type"], pa.array(list(self.types))))
        findings.touched.update(
            n for n in self.live_rules if not self._types[n].isdisjoint(present)
        )
        events, rejected = from_json(self._without_late(rows, findings), self._plan)
        for event in rejected:
            self._set_aside(event.seq, event.type, "rejected", event.cause, findings)
        self._collect(self.engine.push(events), findings)

    def _without_late(self, rows: pa.Table, findings: Findings) -> pa.Table:
        """Lateness goes by the stored arrival, so every replay finds the same events late."""
        delays = rows["arrival"].to_numpy() - rows["time"].to_numpy()
        late = np.flatnonzero(delays > self.slack)
        if not len(late):
            return rows
        seqs, types = (rows[column].take(late).to_pylist() for column in ("seq", "type"))
        for seq, type_, delay in zip(seqs, types, delays[late].tolist(), strict=True):
            self._set_aside(seq, type_, "late", lateness(delay, self.slack), findings)
        return rows.filter(delays <= self.slack)

    def _set_aside(self, seq: int, type_: str, reason: str, why: str, findings: Findings) -> None:
        detail = f"{type_}: {why}"
        findings.set_aside += [
            SetAside(name, seq, reason, detail)
            for name in self.live_rules
            if type_ in self._types[name]
        ]

    def _advance(self, clock: int, findings: Findings) -> None:
        due, now = self.engine.next_due(), self.engine.clock
        if (due is not None and due <= clock) or now is None or clock - now >= _SWEEP:
            self._collect(self.engine.advance(clock), findings)

    def _collect(self, output: Output, findings: Findings) -> None:
        for name, error in output.failures.items():
            findings.failures[name] = str(error)
            self.rules.pop(name, None)
            self._replaying.pop(name, None)
        if not len(output):
            return
        wanted: dict[str, int | None] = dict.fromkeys(self.live_rules)
        for name, own in self._replaying.items():
            # With less slack than before, a replay settles matches that were still waiting.
            if (before := self.rules[name].place_slack) > self.slack:
                wanted[name] = own.clock - before
        if matched := {name for name, count in output.counts().items() if count} & wanted.keys():
            findings.outputs.append((output, wanted))
            findings.touched |= matched
