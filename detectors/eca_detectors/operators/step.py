"""One step of a probe: extends partial results by what waits in one operand's runs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from eca_detectors.native.jit import kernel
from eca_detectors.operators import candidates
from eca_detectors.operators.base import Stream
from eca_detectors.operators.candidates import (
    EACH,
    NO_BINDINGS,
    PICKS,
    UNBOUNDED,
    Criteria,
    candidate_range,
    next_candidate,
    open_cursor,
    write_result,
)
from eca_detectors.plan import Pick, Terms
from eca_detectors.program.program import Program
from eca_detectors.reach import FOREVER
from eca_detectors.state.directory import RunsView, locate, look_ahead, run_key
from eca_detectors.state.runs import Retention, Runs
from eca_detectors.values.groups import binding_table
from eca_detectors.values.interning import PoolView
from eca_detectors.values.layout import START, Layout, Mark, Slot, from_second
from eca_detectors.values.pool import Pool
from eca_detectors.values.rows import Rows, Words, blank, trimmed

_LARGEST_PIECE = 1 << 17


class Role(IntEnum):
    """The bits say whether a result is given for a candidate (1), and for finding none (2)."""

    BIND = 1
    FORBID = 2
    NOTE = 3


@dataclass(frozen=True)
class StepPlan:
    """A step's part in its operator. The bounds are those of `Criteria`."""

    operand: Stream
    retention: Retention
    role: Role = Role.BIND
    pick: Pick = Pick.EACH
    terms: Terms = ()
    upper: Mark = START
    delay: int = 0
    edge: int = candidates.BEFORE_POSITION
    lower: Mark | None = None
    gap: int = FOREVER
    within: int = FOREVER
    may_share_events: bool = False
    # The marks that it sets in a result, and the positions that they copy
    marks_of_arrival: Mapping[Mark, Mark] = field(default_factory=dict)
    marks_of_candidate: Mapping[Mark, Mark] = field(default_factory=dict)


class Step:
    def __init__(self, plan: StepPlan, arrival: Layout, result: Layout, pool: Pool) -> None:
        waiting, binds = plan.operand.layout, plan.role is Role.BIND
        own_index, index = candidates.equalities(plan.terms, waiting, arrival)
        marks: dict[Slot, int] = {new: arrival[old] for new, old in plan.marks_of_arrival.items()}
        marks |= {new: from_second(waiting[old]) for new, old in plan.marks_of_candidate.items()}
        self.plan, self.result = plan, result
        self.runs = Runs(waiting if binds else waiting.unbound(), plan.retention, own_index)
        self.program = Program(pool, waiting, arrival, terms=plan.terms)
        self.criteria = Criteria(
            upper=arrival[plan.upper],
            delay=plan.delay,
            edge=plan.edge,
            lower=UNBOUNDED if plan.lower is None else arrival[plan.lower],
            lower_excluded=int(not binds),
            gap=plan.gap,
            within=plan.within,
            start=arrival[START],
            candidate_start=waiting[START],
            pick=PICKS[plan.pick],
            backward=int(plan.pick is Pick.LAST),
            indexed=np.array(index, np.int64),
            bindings=binding_table(arrival) if plan.may_share_events else NO_BINDINGS,
            candidate_bindings=binding_table(waiting) if plan.may_share_events else NO_BINDINGS,
            sources=result.sources(arrival, waiting if binds else None, marks),
            result_start=result[START] if binds else UNBOUNDED,
        )

    def extend(self, rows: Rows, runs: RunsView) -> Iterator[Rows]:
        """The results, in pieces, so that a step with many cannot fill the memory."""
        at, resume, room = 0, 0, len(rows)
        while at < len(rows):
            out = blank(room, self.result.width)
            with self.program.loaded() as program:
                at, resume, count = _extend(
                    self.criteria, program, self.program.pool.view, runs,
                    self.plan.role.value, rows, at, resume, out,
                )  # fmt: skip
            if count:
                yield trimmed(out, count)
            room = max(room, min(8 * room, _LARGEST_PIECE))


@kernel
def _extend(
    criteria: Criteria,
    program: Words,
    pool: PoolView,
    runs: RunsView,
    role: int,
    rows: Rows,
    start: int,
    resume: int,
    out: Rows,
) -> tuple[int, int, int]:
    """Returns the arrival at which it stopped, the place in its run, and the number of results."""
    count = low = high = 0
    for at in range(start, len(rows)):
        look_ahead(runs, rows, at, criteria.indexed)
        _, begin, end = locate(runs, run_key(rows, at, criteria.indexed))
        low, high = candidate_range(criteria, rows, at, runs.rows, begin, end, (low, high))
        cursor = open_cursor(criteria, max(low, begin + resume), high)
        resume = 0
        while True:
            found, cursor = next_candidate(criteria, program, pool, rows, at, runs.rows, cursor)
            if role & (Role.BIND.value if found else Role.FORBID.value):
                if count == len(out):
                    return at, found - begin if criteria.pick == EACH else 0, count
                write_result(criteria, out, count, rows, at, runs.rows, found)
                count += 1
            if not found or criteria.pick != EACH:
                break
    return len(rows), 0, count
