"""One step of a probe: extends partial results by what waits in one operand's runs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from eca_detectors.native.jit import inlined, kernel
from eca_detectors.native.memory import choose
from eca_detectors.operators import candidates
from eca_detectors.operators.base import Stream
from eca_detectors.operators.candidates import (
    EACH,
    LAST,
    NO_BINDINGS,
    PICKS,
    UNBOUNDED,
    Criteria,
    examined,
    lower_bound,
    next_candidate,
    open_cursor,
    undecided_lane,
    upper_bound,
)
from eca_detectors.operators.results import ARRIVED, FOUND, MOST_PAIRS, new_pairs, write_results
from eca_detectors.plan import Pick, Terms
from eca_detectors.program.program import Program
from eca_detectors.state.directory import RunsView
from eca_detectors.state.lookups import (
    AT,
    BLOCK,
    HIGH,
    LOW,
    PLACE,
    SOUGHT_SEQ,
    SOUGHT_TIME,
    new_block,
    search_each,
    whole_runs,
)
from eca_detectors.state.runs import Retention, Runs
from eca_detectors.units import FOREVER
from eca_detectors.values.groups import binding_table
from eca_detectors.values.interning import PoolView
from eca_detectors.values.layout import START, Layout, Mark, Slot, from_second
from eca_detectors.values.pool import Pool
from eca_detectors.values.rows import TIME, Rows, Words, blank, trimmed

LARGEST_PIECE = 1 << 17

_GAVE_UP = -1
_LOOKUP_WORK = 2  # for finding an arrival's range, and taking one plain candidate from it


class Abandoned(Exception):
    """Stepping in bulk has passed its allowance or met an overflow, and `search` must take over."""


@dataclass(slots=True)
class Allowance:
    """The work that the steps of one probe may do in bulk, and have done."""

    most: int
    spent: int = 0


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
    may_be_spent: bool = False  # whether a candidate may hold an event that has been consumed
    # The marks that it sets in a result, and the positions that they copy
    marks_of_arrival: Mapping[Mark, Mark] = field(default_factory=dict)
    marks_of_candidate: Mapping[Mark, Mark] = field(default_factory=dict)

    @property
    def tests_nothing(self) -> bool:
        """Whether only times and positions decide what is a candidate."""
        return not (self.terms or self.may_share_events or self.may_be_spent)


class Step:
    def __init__(self, plan: StepPlan, arrival: Layout, result: Layout, pool: Pool) -> None:
        waiting, binds = plan.operand.layout, plan.role is Role.BIND
        own_index, index = candidates.equalities(plan.terms, waiting, arrival)
        marks: dict[Slot, int] = {new: arrival[old] for new, old in plan.marks_of_arrival.items()}
        marks |= {new: from_second(waiting[old]) for new, old in plan.marks_of_candidate.items()}
        if starts_earlier := binds and _precedes_start(plan, arrival):
            marks[START] = from_second(waiting[START])
        self.plan, self.arrival, self.result = plan, arrival, result
        self.runs = Runs(waiting if binds else waiting.unbound(), plan.retention, own_index)
        self.program = Program(pool, waiting, arrival, terms=plan.terms)
        starts_matter = plan.within < FOREVER and waiting[START] != TIME
        is_plain = plan.tests_nothing and not starts_matter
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
            is_plain=int(is_plain),
            indexed=np.array(index, np.int64),
            bindings=binding_table(arrival) if plan.may_share_events else NO_BINDINGS,
            candidate_bindings=binding_table(waiting) if plan.may_share_events else NO_BINDINGS,
            sources=result.sources(arrival, waiting if binds else None, marks),
            result_start=result[START] if binds and not starts_earlier else UNBOUNDED,
        )

    def extend(self, rows: Rows, runs: RunsView, allowance: Allowance) -> Iterator[Rows]:
        """The results, in pieces, so that a step with many cannot fill the memory."""
        at, resume, room = 0, 0, len(rows)
        allowance.spent += _LOOKUP_WORK * len(rows)
        while at < len(rows):
            out = blank(room, self.result.width)
            with self.program.loaded() as program:
                at, resume, count, work = _extend(
                    self.criteria, program, self.program.pool.view, runs, self.plan.role.value,
                    rows, at, resume, allowance.most - allowance.spent, out,
                )  # fmt: skip
            allowance.spent += work
            if at == _GAVE_UP or allowance.spent > allowance.most:
                raise Abandoned
            if count:
                yield trimmed(out, count)
            room = max(room, min(8 * room, LARGEST_PIECE))


def _precedes_start(plan: StepPlan, arrival: Layout) -> bool:
    """Whether every candidate lies before the arrival's start."""
    is_strict = plan.edge in (candidates.BEFORE_TIME, candidates.BEFORE_POSITION)
    return is_strict and not plan.delay and arrival[plan.upper] == arrival[START]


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
    most_work: int,
    out: Rows,
) -> tuple[int, int, int, int]:
    """Returns the arrival where it stopped, the place in its range, the results and the work."""
    block, pairs, hints, work = new_block(), new_pairs(), (0, 0), 0
    gives_none, written, paired = role & Role.FORBID.value != 0, 0, 0
    for first in range(start, len(rows), BLOCK):
        count = whole_runs(runs, rows, first, criteria.indexed, gives_none, block)
        count, hints = _within_bounds(criteria, rows, runs.rows, gives_none, block, count, hints)
        if criteria.is_plain and criteria.pick != EACH and written + count <= len(out):
            count = _pair_single(role, block, count, pairs)
            write_results(criteria, rows, runs.rows, pairs, count, out, written)
            written += count
            continue
        for entry in range(count):
            at, low, high = block[entry, AT], block[entry, LOW], block[entry, HIGH]
            cursor = open_cursor(criteria, low + resume, high)
            work += high - low if criteria.pick == EACH and not resume else 0
            resume = 0
            while True:
                found, cursor = next_candidate(criteria, program, pool, rows, at, runs.rows, cursor)
                work += examined(criteria, low, high, found) if criteria.pick != EACH else 0
                if work > most_work or undecided_lane(program, cursor, found):
                    return _GAVE_UP, 0, 0, work
                if role & (Role.BIND.value if found else Role.FORBID.value):
                    if paired == MOST_PAIRS or written + paired == len(out):
                        write_results(criteria, rows, runs.rows, pairs, paired, out, written)
                        written, paired = written + paired, 0
                    if written == len(out):
                        return at, found - low if criteria.pick == EACH else 0, written, work
                    pairs[paired, ARRIVED], pairs[paired, FOUND] = at, found
                    paired += 1
                if criteria.pick != EACH or not found:
                    break
        write_results(criteria, rows, runs.rows, pairs, paired, out, written)
        written, paired = written + paired, 0
    return len(rows), 0, written, work


@inlined
def _within_bounds(
    criteria: Criteria,
    rows: Rows,
    run: Rows,
    keeps_empty: bool,
    block: Words,
    count: int,
    hints: tuple[int, int],
) -> tuple[int, tuple[int, int]]:
    """Narrows whole runs to the rows between their arrivals' bounds."""
    low_hint, high_hint = hints
    for entry in range(count):
        block[entry, SOUGHT_TIME], block[entry, SOUGHT_SEQ] = upper_bound(
            criteria, rows, block[entry, AT]
        )
    high_hint = search_each(run, block, count, high_hint)
    # Of plain candidates, only the newest can be the last.
    most = 1 if criteria.is_plain and criteria.pick == LAST else len(run)
    for entry in range(count):
        block[entry, HIGH] = block[entry, PLACE]
        block[entry, LOW] = max(block[entry, LOW], block[entry, PLACE] - most)
        block[entry, SOUGHT_TIME], block[entry, SOUGHT_SEQ] = lower_bound(
            criteria, rows, block[entry, AT]
        )
    low_hint = search_each(run, block, count, low_hint)
    kept = 0
    for entry in range(count):
        at, low, high = block[entry, AT], block[entry, PLACE], block[entry, HIGH]
        block[kept, AT], block[kept, LOW], block[kept, HIGH] = at, low, high
        kept += (low < high) | keeps_empty
    return kept, (low_hint, high_hint)


@inlined
def _pair_single(role: int, block: Words, count: int, pairs: Words) -> int:
    """For a pick of one plain candidate, which is the first of its range."""
    paired = 0
    for entry in range(count):
        is_found = block[entry, LOW] < block[entry, HIGH]
        pairs[paired, ARRIVED] = block[entry, AT]
        pairs[paired, FOUND] = choose(is_found, block[entry, LOW], 0)
        paired += role & choose(is_found, Role.BIND.value, Role.FORBID.value) != 0
    return paired
