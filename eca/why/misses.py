"""Why an arrival found no partner: the nearest candidates, and the tests that those fail."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from eca.why.findings import ExplainContext
from eca.why.replay import Occurrence
from eca_detectors.plan import Node, Terms


@dataclass(frozen=True)
class Loosened:
    """An operator that takes only the nearest candidates, and ignores time.

    `windows` has that again with each of the operator's windows, by what breaking it means.
    """

    node: Node
    windows: Mapping[str, Node]


@dataclass(frozen=True)
class Miss:
    """Events that would have made a result. Without `faults`, they pass all terms and windows."""

    together: Occurrence
    faults: list[str]


def nearest(
    context: ExplainContext, arrival: Occurrence, loosen: Callable[[bool], Loosened], terms: Terms
) -> Iterator[Miss]:
    """The nearest that pass the terms, and the nearest of all. `loosen` may keep the terms."""
    seen = []
    for keeps_terms in (True, False) if terms else (True,):
        loose = loosen(keeps_terms)
        found = (
            each
            for each in context.replay.of(loose.node)
            if (each.time, each.seq) == (arrival.time, arrival.seq) and arrival.bound <= each.bound
        )
        together = next(found, None)
        if together is None or together in seen:
            continue
        seen.append(together)
        faults = [
            fault
            for fault, stricter in loose.windows.items()
            if together.bound not in context.bounds(stricter)
        ]
        if not keeps_terms:
            faults += [
                f"fails {term}" for term in context.failed_terms(loose.node, terms)(together)
            ]
        yield Miss(together, faults)
