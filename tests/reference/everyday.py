"""`Once` and `At`."""

from dataclasses import replace

from tests.reference.expressions import value_of
from tests.reference.occurrences import DEADLINE, is_within, merged
from tests.reference.values import Overflow, as_time


def once(occurrences, until, cooldown):
    given_at = {}
    for side, each in merged(until, occurrences):
        if side == 0:
            given_at.pop(each.key, None)
        elif each.key not in given_at or not is_within(given_at[each.key], each.time, cooldown):
            given_at[each.key] = each.time
            yield each


def at(occurrences, unless, when):
    timers, last_when = {}, {}
    for side, each in merged(unless, occurrences):
        if each.key in timers and timers[each.key].time < each.time:
            yield timers.pop(each.key)
        try:
            due = None if side == 0 else as_time(value_of(when, each.bindings))
        except Overflow:
            continue
        if due is None:
            timers.pop(each.key, None)
        elif due != last_when.get(each.key):
            timers[each.key] = replace(each, position=(max(due, each.time), DEADLINE))
        last_when[each.key] = due
    yield from timers.values()
