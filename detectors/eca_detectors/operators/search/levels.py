"""What the search needs to know of each step, beyond the step's own criteria."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eca_detectors.operators.candidates import UNBOUNDED, Criteria
from eca_detectors.operators.step import Role, Step
from eca_detectors.program.reads import slots_read
from eca_detectors.state.directory import RunsView
from eca_detectors.values.rows import NO_SOURCE, Words

ARRIVAL = -1
"""The depth of what the arrival itself brings."""

NOT_REMEMBERED = -2


class Level(NamedTuple):
    """A step as the kernel sees it. Its depth is its place in the probe."""

    criteria: Criteria
    program: Words
    runs: RunsView
    role: int
    anchor: int  # see `anchors`
    lookahead: int  # its row in a `Lookahead`, if the search looks ahead from here


def anchors(steps: Sequence[Step]) -> list[int]:
    """For each step, the deepest earlier one whose candidate any later step reads.

    While that one keeps its candidate, a row that has led to no result will lead to none again.
    """
    origins = [ARRIVAL] * steps[0].arrival.width  # of each word of a partial result
    reads = []
    for depth, step in enumerate(steps):
        reads.append({origins[word] for word in _words_read(step)})
        origins = [
            origins[source] if source > NO_SOURCE else depth
            for source in step.criteria.sources.tolist()
        ]
    found, read_later = [], {ARRIVAL}
    for depth, step in reversed(list(enumerate(steps))):
        is_remembered = step.plan.role is Role.BIND and depth < len(steps) - 1
        anchor = max(origin for origin in read_later if origin < depth)
        found.append(anchor if is_remembered else NOT_REMEMBERED)
        read_later |= reads[depth]
    return found[::-1]


def _words_read(step: Step) -> Iterator[int]:
    """One word of each slot of a partial result that decides the step's candidates."""
    yield step.criteria.upper
    if step.criteria.lower != UNBOUNDED:
        yield step.criteria.lower
    waiting = step.plan.operand.layout
    yield from (step.arrival[slot] for slot in slots_read(step.plan.terms) if slot not in waiting)
