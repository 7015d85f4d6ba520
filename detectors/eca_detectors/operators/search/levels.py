"""What the search needs to know of each step, beyond the step's own criteria."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from eca_detectors.operators.candidates import UNBOUNDED, Criteria
from eca_detectors.operators.step import Role, Step
from eca_detectors.plan import Pick
from eca_detectors.program.reads import slots_read
from eca_detectors.reach import FOREVER
from eca_detectors.state.directory import RunsView
from eca_detectors.values.layout import START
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
    # For finding the step's earliest candidate from the arrival alone:
    is_bounded: int  # 1 if that can be done
    early_criteria: Criteria
    early_program: Words
    expires: int  # the ages at which rows may have been freed, as in `Cutoffs`
    superseded: int
    keeps_first: int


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


def early_steps(steps: Sequence[Step]) -> list[Step | None]:
    """Each step of a sequence with only the terms that its candidate and the terminator decide.

    None where that says nothing: for a negation, and where the run depends on another step.
    """
    binding = [step for step in steps if step.plan.role is Role.BIND]
    if len(binding) < 2:
        return [None] * len(steps)
    return [_early(step, steps[0]) if step in binding else None for step in steps]


def _early(step: Step, first: Step) -> Step | None:
    waiting, terminator = step.plan.operand.layout, first.arrival
    assert step.plan.upper == START
    terms = tuple(
        term
        for term in step.plan.terms
        if all(slot in waiting or slot in terminator for slot in slots_read([term]))
    )
    plan = replace(
        step.plan,
        pick=Pick.FIRST,
        terms=terms,
        lower=None,
        gap=FOREVER,
        marks_of_arrival={},
        marks_of_candidate={},
    )
    early = Step(plan, terminator, terminator, step.program.pool)
    return early if len(early.criteria.indexed) == len(step.criteria.indexed) else None
