"""Finds, for each step still to be filled, the earliest candidate that any result could have there.

It goes from left to right in the sequence, with the terms that the steps filled so far decide. If a
step has no candidate, the partial result is a dead end. It is done for each arrival, and again
where a step's candidate decides more terms of a step further on.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from eca_detectors.native.jit import inlined
from eca_detectors.native.records import record_at
from eca_detectors.operators.candidates import (
    Criteria,
    candidate_range,
    examined,
    next_candidate,
    open_cursor,
)
from eca_detectors.operators.step import Role, Step
from eca_detectors.plan import Pick, Terms
from eca_detectors.program.reads import slots_read
from eca_detectors.state.directory import RunsView, first_needed, locate, run_key
from eca_detectors.units import FOREVER
from eca_detectors.values.interning import PoolView
from eca_detectors.values.layout import Layout
from eca_detectors.values.rows import NULL, SEQ, TIME, Rows, Words, address, precedes, search

NONE = -1


class Relaxed(NamedTuple):
    """The step at `depth`, with only the terms that the partial result at `known` decides."""

    step: Step
    depth: int
    known: int


class Finder(NamedTuple):
    """A `Relaxed` as the kernel sees it."""

    criteria: Criteria
    program: Words
    runs: RunsView
    known: int
    expires: int  # the ages at which rows may have been freed, as in `Cutoffs`
    superseded: int
    keeps_first: int


class Lookahead(NamedTuple):
    """`chosen`, `times` and `seqs` have a row for each depth to look from, and a word a step."""

    finders: Words  # records
    like: Finder
    chosen: Words  # the finder to use, or NONE
    times: Words  # the earliest positions that were found
    seqs: Words


def relaxed_steps(steps: Sequence[Step]) -> list[Relaxed]:
    """By depth, and then by how much is known."""
    return [each for depth in range(len(steps)) for each in _relaxations(steps, depth)]


def _relaxations(steps: Sequence[Step], depth: int) -> Iterator[Relaxed]:
    step, decided = steps[depth], None
    # Looking ahead saves work only across a step that tries each of its candidates.
    branching = [at for at, each in enumerate(steps[:depth]) if _branches(each)]
    if step.plan.role is not Role.BIND or not branching:
        return
    for known in range(branching[-1] + 1):
        arrival = steps[known].arrival
        if (terms := _decided(step, arrival)) == decided:
            continue
        decided = terms
        plan = replace(
            step.plan,
            pick=Pick.FIRST,
            terms=terms,
            lower=None,
            gap=FOREVER,
            marks_of_arrival={},
            marks_of_candidate={},
        )
        relaxed = Step(plan, arrival, arrival, step.program.pool)
        if len(relaxed.criteria.indexed) == len(step.criteria.indexed):  # or the run is unknown
            yield Relaxed(relaxed, depth, known)


def _branches(step: Step) -> bool:
    return step.plan.role is Role.BIND and step.plan.pick is Pick.EACH


def _decided(step: Step, arrival: Layout) -> Terms:
    waiting = step.plan.operand.layout
    return tuple(
        term
        for term in step.plan.terms
        if all(slot in waiting or slot in arrival for slot in slots_read([term]))
    )


def choices(relaxed: Sequence[Relaxed], steps: int) -> tuple[list[int], Words]:
    """For each depth, its row of `Lookahead.chosen` or NONE; and that table."""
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
    """Fills a row of positions. Returns whether a result is possible, and the work."""
    time, seq, work = NULL, NULL, 0
    for step in range(lookahead.chosen.shape[1] - 1, depth - 1, -1):
        if lookahead.chosen[row, step] != NONE:
            place = address(lookahead.finders, lookahead.chosen[row, step], 0)
            finder = record_at(place, lookahead.like)
            found, count = _earliest(finder, pool, partials, time, seq)
            work += 1 + count
            if not found:
                return False, work
            time, seq = finder.runs.rows[found, TIME], finder.runs.rows[found, SEQ]
        lookahead.times[row, step], lookahead.seqs[row, step] = time, seq
    return True, work


@inlined
def _earliest(finder: Finder, pool: PoolView, rows: Rows, time: int, seq: int) -> tuple[int, int]:
    """The first candidate that starts after a position, and the work. An undecided one counts."""
    criteria, run, at = finder.criteria, finder.runs.rows, finder.known
    _, begin, end = locate(finder.runs, run_key(rows, at, criteria.indexed))
    # Rows that a sweep may free are left out, or the work would depend on when that happens.
    if finder.keeps_first:
        end = min(begin + 1, end)
    else:
        cutoffs = rows[at, TIME] - finder.expires, rows[at, TIME] - finder.superseded
        begin = first_needed(run, begin, end, cutoffs)
    low, high = candidate_range(criteria, rows, at, run, begin, end, end)
    low = search(run, low, high, time, seq + 1)
    cursor, start = open_cursor(criteria, low, high), criteria.candidate_start
    while True:
        found, cursor = next_candidate(criteria, finder.program, pool, rows, at, run, cursor)
        if not found or precedes(time, seq, run[found, start], run[found, start + 1]):
            return found, examined(criteria, low, high, found)
