"""From a key's events to the rule's matches and findings. It reads no database."""

from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from eca.why.findings import ExplainContext
from eca.why.keys import Key
from eca.why.replay import KeyReplay, Occurrence, ReplayLimitError
from eca.why.tracing import Trace, trace
from eca_detectors.engine import Engine, in_position_order
from eca_detectors.plan import Plan, RulePlan
from eca_detectors.plan.nodes import Ticks

_MOST_TICKS = 200


@dataclass(frozen=True)
class Analysis:
    matches: list[Occurrence]
    coming: list[tuple[Occurrence, int | None]]  # the matches to come if no other event does
    trace: Trace
    has_left_out: bool  # some findings, for their number
    since: int | None  # if not all could be replayed, the time from which the events were
    next_ticks: dict[str, int]


def analyze(
    plan: Plan, key: Key, events: pa.Table, begin: int, clock: int, shown: Collection[int]
) -> Analysis:
    """`events` is an event table with nothing after `clock`. The rule has run since `begin`."""
    root, events = plan.rules[0].root, in_position_order(events)
    schedules = [node for node in root.descendants() if isinstance(node, Ticks)]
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
    next_ticks = {ticks.name: due for ticks in schedules if (due := _at(ticks, clock).next_due())}
    return Analysis(matches, coming, found, context.has_left_out, since, next_ticks)


def _recent(ticks: Ticks, begin: int, clock: int) -> int:
    """A time since which the schedule has not ticked too often to replay; `begin` if it can be."""
    length = 1
    while clock - length > begin:
        if len(_at(ticks, max(clock - 2 * length, begin)).advance(clock)) > _MOST_TICKS:
            return clock - length
        length *= 2
    return begin


def _at(ticks: Ticks, time: int) -> Engine:
    engine = Engine(Plan((RulePlan(ticks.name, ticks),), ()), strategy="sequential")
    engine.advance(time)
    return engine
