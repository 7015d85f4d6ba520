"""Brings back the rules' detector state: from snapshots where it can, else from the history."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from eca.live.detection.groups import Member, RuleGroup, can_share
from eca_detectors import snapshot as snapshot_format
from eca_detectors.engine import Limits
from eca_detectors.errors import EcaError, PushLimitError, SnapshotError
from eca_detectors.rule_state import RuleState
from eca_storage import history, snapshots
from eca_storage.database import Connection
from eca_storage.head import Head
from eca_storage.snapshots import StoredSnapshot
from eca_storage.stored_rules import Place

logger = logging.getLogger(__name__)


@dataclass
class Recovered:
    groups: list[RuleGroup] = field(default_factory=list)  # each at its own place
    evicted: list[Member] = field(default_factory=list)  # Restoring them passed a push's limit.
    failures: dict[str, str] = field(default_factory=dict)  # Why the others are in no group.


def recover(
    connection: Connection,
    members: Iterable[Member],
    head: Head,
    limits: Limits,
    *,
    is_isolated: bool = False,
) -> Recovered:
    """With `is_isolated`, each rule gets an isolated group."""
    remaining = {member.rule.state_id: member for member in members}
    recovered, builder = Recovered(), _Builder(limits, is_isolated)
    for snapshot in snapshots.newest_first(connection) if remaining else ():
        held = [remaining[state] for state in snapshot.states if state in remaining]
        if not held or snapshot.place.seq < head.pruned_seq:
            continue
        if own := _restored(connection, snapshot, held, builder):
            recovered.groups += own.groups
            recovered.evicted += own.evicted
            recovered.failures |= own.failures
            for member in held:
                del remaining[member.rule.state_id]

    alike = defaultdict(list)
    for member in remaining.values():
        alike[member.rule.slack, member.rule.start, member.rule.existing_upto].append(member)
    for began_together in alike.values():
        for fresh in builder.divide(began_together):
            start = min(_rebuild_from(connection, member, head) for member in fresh)
            builder.build(fresh, start, None, recovered)
    return recovered


@dataclass(frozen=True)
class _Builder:
    limits: Limits
    is_isolated: bool

    def divide(self, members: list[Member]) -> list[list[Member]]:
        alone = [[member] for member in members]
        if self.is_isolated:
            return alone
        return [[members[at] for at in indices] for indices in can_share(alone)]

    def build(
        self,
        members: list[Member],
        place: Place,
        states: Mapping[str, RuleState] | None,
        recovered: Recovered,
    ) -> None:
        try:
            group = RuleGroup(members, place, self.limits, states, is_isolated=self.is_isolated)
            recovered.groups.append(group)
        except SnapshotError:
            raise
        except EcaError as error:
            if len(members) > 1:
                for member in members:
                    self.build([member], place, states, recovered)
            elif isinstance(error, PushLimitError):
                recovered.evicted += members
            else:
                recovered.failures[members[0].rule.name] = str(error)


def _restored(
    connection: Connection, snapshot: StoredSnapshot, held: list[Member], builder: _Builder
) -> Recovered | None:
    recovered = Recovered()
    try:
        state, _ = snapshot_format.read(snapshots.read(connection, snapshot))
        states = {member.rule.name: state for member in held}
        for members in builder.divide(held):
            builder.build(members, snapshot.place, states, recovered)
    except SnapshotError as error:
        names = ", ".join(member.rule.name for member in held)
        logger.warning("a snapshot of %s cannot be used, and is rebuilt: %s", names, error)
        if not snapshot.base:
            snapshots.discard(connection, [snapshot])
        return None
    return recovered


def _rebuild_from(connection: Connection, member: Member, head: Head) -> Place:
    """The latest place from which the rule's future matches can be found."""
    rule = member.rule
    if (bounds := member.plan.rules[0].reach).is_bounded:
        unsettled = rule.place.clock - max(rule.slack, rule.place_slack) - bounds.after
        seq = history.last_arrived_before(connection, unsettled - bounds.before)
        if seq > max(rule.start.seq, head.pruned_seq):
            return Place(seq, history.arrival(connection, seq))
    if rule.start.seq >= head.pruned_seq or head.pruned_clock is None:
        return rule.start
    if bounds is None or unsettled - bounds.before <= head.pruned_clock:
        logger.warning("the state of %s is rebuilt without the pruned history", rule.name)
    return Place(head.pruned_seq, head.pruned_clock)
