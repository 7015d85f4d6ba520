"""For joins and sequences: why an arrival found no partner, and what still waits for one."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from eca.why import words
from eca.why.findings import ExplainContext, OperatorFinding, finding_for
from eca.why.replay import Occurrence
from eca_detectors.plan import Node, Terms
from eca_detectors.plan.nodes import Absence, Sequence, Step


@dataclass(frozen=True)
class Relaxed:
    """A variant of an operator that takes only the nearest candidates, and has no time windows.

    `windows` holds that variant with one window put back, under the words for breaking that window.
    """

    node: Node
    windows: Mapping[str, Node]


@dataclass(frozen=True)
class NearMiss:
    """Events that would have made a result. Without `faults`, they pass all terms and windows."""

    together: Occurrence
    faults: list[str]


def nearest(
    context: ExplainContext, arrival: Occurrence, relax: Callable[[bool], Relaxed], terms: Terms
) -> Iterator[NearMiss]:
    """The nearest candidates that pass the terms, and the nearest of all.

    `relax` gives the operator's relaxed variant, with its terms or without.
    """
    seen = []
    for keeps_terms in (True, False) if terms else (True,):
        relaxed = relax(keeps_terms)
        found = (
            each
            for each in context.replay.of(relaxed.node)
            if (each.time, each.seq) == (arrival.time, arrival.seq) and arrival.bound <= each.bound
        )
        together = next(found, None)
        if together is None or together in seen:
            continue
        seen.append(together)
        faults = [
            fault
            for fault, stricter in relaxed.windows.items()
            if together.bound not in context.bounds(stricter)
        ]
        if not keeps_terms:
            faults += [
                f"fails {term}" for term in context.failed_terms(relaxed.node, terms)(together)
            ]
        yield NearMiss(together, faults)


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
    """When a wait ends. `within` counts from the waiter's start, and `gap` from its time."""
    ends = [] if within is None else [context.start_of(waiter) + within]
    return min(ends if gap is None else [*ends, waiter.time + gap], default=None)


def waits(waiter: Occurrence, awaited: str, until: int | None) -> OperatorFinding:
    limit = ", with no time limit" if until is None else f" until {words.moment(until)}"
    return finding_for(waiter, "waiting", f"waits for {awaited}{limit}", until=until)


def stopped_waiting(
    context: ExplainContext, left: Occurrence, awaited: str, until: int | None, otherwise: str
) -> Iterator[OperatorFinding]:
    """Explains an occurrence that is in no result and no longer waits, if the cause is known."""
    if until is not None and until < context.replay.now.clock:
        text = f"expired at {words.moment(until)}, with no matching {awaited}"
        yield finding_for(left, "expired", text, time=until, until=until)
    elif otherwise:
        yield finding_for(left, "dropped", f"no longer waits for {awaited}, since {otherwise}")
