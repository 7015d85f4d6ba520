"""Replays a key's events to get the rule's matches and findings. It reads no database."""

from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from eca.why.findings import ExplainContext, describe
from eca.why.keys import Key
from eca.why.operators.nodes import Trace, trace
from eca.why.replay import KeyReplay, Occurrence, ReplayLimitError
from eca_detectors.plan import Node, Plan, RulePlan
from eca_detectors.runtime import in_position_order
from eca_runner import PlannedRule, Runner

_MOST_TICKS = 200


@dataclass(frozen=True)
class Analysis:
    matches: list[Occurrence]
    coming: list[tuple[Occurrence, int | None]]  # the matches to come if no other event does
    trace: Trace
    has_left_out: bool  # There were too many findings to keep them all.
    since: int | None  # the time at which the replay begins, if it had to skip earlier events
    next_ticks: dict[str, int]


def analyze(
    plan: Plan, key: Key, events: pa.Table, begin: int, clock: int, shown: Collection[int]
) -> Analysis:
    """Analyses an event table with nothing after `clock`, for a rule that has run since `begin`."""
    root, events = plan.rules[0].root, in_position_order(events)
    schedules = [
        node for node in root.descendants() if None in node.bound_types() and not node.children()
    ]
    latest = max((_recent(ticks, begin, clock) for ticks in schedules), default=begin)
    since = latest if latest > begin else None
    if since is not None:
        events = events.filter(pc.greater_equal(events["time"], since))
    while True:
        replay = KeyReplay(plan, key, events, begin if since is None else since, clock)
        try:
            coming = replay.coming(root)
            break
        except ReplayLimitError:
            if len(events) < 2:
                raise
            events = events.slice(len(events) // 2)
            since = events["time"][0].as_py()
    awaited = {each.id for each, _ in coming}
    matches = [each for each in replay.of(root) if each.id not in awaited]
    context = ExplainContext(replay, shown)
    found = trace(context, root)
    dues = {describe(ticks): _started(ticks, clock).engine.next_due() for ticks in schedules}
    next_ticks = {name: due for name, due in dues.items() if due}
    return Analysis(matches, coming, found, context.has_left_out, since, next_ticks)


def _recent(schedule: Node, begin: int, clock: int) -> int:
    """The time from which a schedule has few enough ticks to replay: `begin`, if possible."""
    length = 1
    while clock - length > begin:
        ticked = _started(schedule, max(clock - 2 * length, begin)).advance(clock)
        if sum(map(len, ticked.matches)) > _MOST_TICKS:
            return clock - length
        length *= 2
    return begin


def _started(schedule: Node, time: int) -> Runner:
    runner = Runner([PlannedRule(Plan((RulePlan("ticks", schedule),), ()))], threads=1)
    runner.advance(time)
    return runner
