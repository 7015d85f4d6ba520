"""What still waits for a later event, and what waited in vain."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from eca.why import words
from eca.why.findings import ExplainContext, OperatorFinding, about
from eca.why.replay import Occurrence
from eca_detectors.plan.nodes import Absence, Sequence, Step


def still_open(
    context: ExplainContext, steps: Iterable[Step | Absence], within: int | None
) -> list[Occurrence]:
    """The occurrences of the steps that an event could follow now."""
    replay = context.replay
    probed = Sequence((*steps, Step(replay.probe)), within)
    found = replay.of(probed, replace(replay.now, probes=1))
    return [each.without_probes() for each in found]


def deadline(
    context: ExplainContext, waiter: Occurrence, within: int | None, gap: int | None
) -> int | None:
    """`gap` counts from the waiter's own time."""
    ends = [] if within is None else [context.start_of(waiter) + within]
    return min(ends if gap is None else [*ends, waiter.time + gap], default=None)


def waits(waiter: Occurrence, awaited: str, until: int | None) -> OperatorFinding:
    limit = ", with no time limit" if until is None else f" until {words.moment(until)}"
    return about(waiter, "waiting", f"waits for {awaited}{limit}", until=until)


def waited_in_vain(
    context: ExplainContext, left: Occurrence, awaited: str, until: int | None, otherwise: str
) -> Iterator[OperatorFinding]:
    """Of an occurrence that is in no result and no longer waits."""
    if until is not None and until < context.replay.now.clock:
        text = f"expired at {words.moment(until)}, with no matching {awaited}"
        yield about(left, "expired", text, time=until, until=until)
    elif otherwise:
        yield about(left, "dropped", f"no longer waits for {awaited}, since {otherwise}")
