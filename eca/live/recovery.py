"""Brings back the rules' detector state: from snapshots where it can, else from the history."""

import logging
from collections import defaultdict
from collections.abc import Iterable

from eca.live.groups import Group
from eca.live.needs import Plans
from eca_detectors.engine import Limits
from eca_detectors.errors import EcaError, SnapshotError
from eca_detectors.reach import reach
from eca_storage import history, snapshots
from eca_storage.database import Connection
from eca_storage.head import Head
from eca_storage.stored_rules import Place, StoredRule

logger = logging.getLogger(__name__)


def recover(
    connection: Connection, rules: Iterable[StoredRule], plans: Plans, head: Head, limits: Limits
) -> tuple[list[Group], dict[str, str]]:
    """Groups, each yet to read the history from its own place; and why any rule is in none."""
    remaining = {rule.state_id: rule for rule in rules}
    groups = []
    for snapshot in snapshots.newest_first(connection):
        held = [remaining[state] for state in snapshot.states if state in remaining]
        if not held or snapshot.place.seq < head.pruned_seq:
            continue
        try:
            state = snapshots.read(connection, snapshot)
            groups.append(Group(held, plans, snapshot.place, limits, state))
        except SnapshotError as error:
            names = ", ".join(rule.name for rule in held)
            logger.warning("a snapshot of %s cannot be used, and is rebuilt: %s", names, error)
            if not snapshot.base:
                snapshots.discard(connection, [snapshot])
        else:
            for rule in held:
                del remaining[rule.state_id]

    alike = defaultdict(list)
    for rule in remaining.values():
        alike[rule.slack, rule.start, rule.existing_upto].append(rule)
    failures = {}
    unbuilt = list(alike.values())
    while unbuilt:
        fresh = unbuilt.pop()
        start = min(_rebuild_from(connection, rule, plans, head) for rule in fresh)
        try:
            groups.append(Group(fresh, plans, start, limits))
        except EcaError as error:
            if len(fresh) > 1:
                unbuilt += [[rule] for rule in fresh]
            else:
                failures[fresh[0].name] = str(error)
    return groups, failures


def _rebuild_from(connection: Connection, rule: StoredRule, plans: Plans, head: Head) -> Place:
    """The latest place from which the rule's future matches can be found."""
    if bounds := reach(plans.by_rule[rule.name].rules[0]):
        unsettled = rule.place.clock - max(rule.slack, rule.place_slack) - bounds.after
        seq = history.last_arrived_before(connection, unsettled - bounds.before)
        if seq > max(rule.start.seq, head.pruned_seq):
            return Place(seq, history.arrival(connection, seq))
    if rule.start.seq >= head.pruned_seq or head.pruned_clock is None:
        return rule.start
    if bounds is None or unsettled - bounds.before <= head.pruned_clock:
        logger.warning("the state of %s is rebuilt without the pruned history", rule.name)
    return Place(head.pruned_seq, head.pruned_clock)
