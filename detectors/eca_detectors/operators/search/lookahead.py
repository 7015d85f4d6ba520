"""Pruning by lookahead: finds the earliest candidate that a result could have at each open step.

It goes from left to right in the sequence, testing only the terms that the filled steps decide. If
a step has no candidate, the partial result is a dead end. This is done for each arrival, and again
wherever a step's candidate decides more terms of a later step.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from eca_detectors.native.jit import inlined, record_at
from eca_detectors.operators import candidates
from eca_detectors.operators.candidates import Criteria
from eca_detectors.operators.step import ProbeStep, StepRole
from eca_detectors.plan import Pick, Terms
from eca_detectors.program.reads import slots_read
from eca_detectors.state.directory import BucketView, bucket_key, first_needed, locate
from eca_detectors.units import FOREVER
from eca_detectors.values.arrays import address
from eca_detectors.values.layout import Layout
from eca_detectors.values.order import precedes, search
from eca_detectors.values.pool import PoolView
from eca_detectors.values.rows import NULL, SEQ, TIME, Rows, Words

NONE = -1


class RelaxedStep(NamedTuple):
    """The step at `depth`, with only the terms that the partial result at `known` decides."""

    step: ProbeStep
    depth: int
    known: int


class RelaxedView(NamedTuple):
    """A `RelaxedStep` as the kernel takes it."""

    criteria: Criteria
    program: Words
    store: BucketView
    known: int
    expires: int  # the ages at which rows may have been freed, as in `Cutoffs`
    superseded: int
    keeps_first: int


class Lookahead(NamedTuple):
    """`chosen`, `times` and `seqs` have a row for each depth to look from, and a column a step."""

    views: Words  # records of `RelaxedView`
    like: RelaxedView
    chosen: Words  # the view to use, or NONE
    times: Words  # the earliest positions that were found
    seqs: Words


def relaxed_steps(steps: Sequence[ProbeStep]) -> list[RelaxedStep]:
    """The relaxed forms of all steps, ordered by depth and then by `known`."""
    return [each for depth in range(len(steps)) for each in _relaxations(steps, depth)]


def _relaxations(steps: Sequence[ProbeStep], depth: int) -> Iterator[RelaxedStep]:
    step, decided = steps[depth], None
    # Looking ahead saves work only across a step that tries each of its candidates.
    branching = [at for at, each in enumerate(steps[:depth]) if _branches(each)]
    if step.plan.role is not StepRole.BIND or not branching:
        return
    for known in range(branching[-1] + 1):
        arrival = steps[known].arrival
        if (terms := _decidable_terms(step, arrival)) == decided:
            continue
        decided = terms
        plan = replace(
            step.plan,
            pick=Pick.FIRST,
            terms=terms,
            lower=None,
            gap=FOREVER,
            arrival_positions={},
            candidate_positions={},
        )
        relaxed = ProbeStep(plan, arrival, arrival, step.program.pool)
        if len(relaxed.criteria.indexed) == len(step.criteria.indexed):  # or the bucket is unknown
            yield RelaxedStep(relaxed, depth, known)


def _branches(step: ProbeStep) -> bool:
    return step.plan.role is StepRole.BIND and step.plan.pick is Pick.EACH


def _decidable_terms(step: ProbeStep, arrival: Layout) -> Terms:
    waiting = step.plan.operand.layout
    return tuple(
        term
        for term in step.plan.terms
        if all(slot in waiting or slot in arrival for slot in slots_read([term]))
    )


def lookahead_table(relaxed: Sequence[RelaxedStep], steps: int) -> tuple[list[int], Words]:
    """Returns each depth's row of `Lookahead.chosen` or NONE, and that table."""
    depths = sorted({each.known for each in relaxed})
    chosen = np.full((len(depths), steps), NONE, np.int64)
    for number, each in enumerate(relaxed):
        first, stop = np.searchsorted(depths, [each.known, each.depth])
        chosen[first:stop, each.depth] = number
    rows = {depth: row for row, depth in enumerate(depths)}
    return [rows.get(depth, NONE) for depth in range(steps)], chosen


@inlined
def look_ahead(
    lookahead: Lookahead, row: int, depth: int, pool: PoolView, partials: Rows
) -> tuple[bool, int]:
    """Fills a row of earliest positions. Returns whether a result is possible, and the work."""
    time, seq, work = NULL, NULL, 0
    for step in range(lookahead.chosen.shape[1] - 1, depth - 1, -1):
        if lookahead.chosen[row, step] != NONE:
            place = address(lookahead.views, lookahead.chosen[row, step], 0)
            view = record_at(place, lookahead.like)
            found, count = _earliest(view, pool, partials, time, seq)
            work += 1 + count
            if not found:
                return False, work
            time, seq = view.store.rows[found, TIME], view.store.rows[found, SEQ]
        lookahead.times[row, step], lookahead.seqs[row, step] = time, seq
    return True, work


@inlined
def _earliest(
    view: RelaxedView, pool: PoolView, rows: Rows, time: int, seq: int
) -> tuple[int, int]:
    """The first candidate (passing or undecided) that starts after a position, and the work."""
    criteria, stored, at = view.criteria, view.store.rows, view.known
    _, begin, end = locate(view.store, bucket_key(rows, at, criteria.indexed))
    # Rows that a sweep may free are left out, or the work would depend on when that happens.
    if view.keeps_first:
        end = min(begin + 1, end)
    else:
        cutoffs = rows[at, TIME] - view.expires, rows[at, TIME] - view.superseded
        begin = first_needed(stored, begin, end, cutoffs)
    low, high = candidates.candidate_range(criteria, rows, at, stored, begin, end, end)
    low = search(stored, low, high, time, seq + 1)
    cursor, start = candidates.open_cursor(criteria, low, high), criteria.candidate_start
    while True:
        found, cursor = candidates.next_candidate(
            criteria, view.program, pool, rows, at, stored, cursor
        )
        if not found or precedes(time, seq, stored[found, start], stored[found, start + 1]):
            return found, candidates.examined(criteria, low, high, found)
