"""`Before` and `And` under CHRONICLE, CONTINUOUS and CUMULATIVE.

Its state is each side's waiting occurrences in a run per key. What an arrival finds depends on
what the one before it took, so the two sides are merged and read one arrival at a time. Where
the left only waits, a section's rows of it can mostly be stored ahead, as a probe stores them.

CHRONICLE consumes events, not occurrences. Where an event can be in several occurrences, the state
also holds the consumed ones, and a waiting occurrence that holds one is dropped when next met.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eca_detectors.native.jit import inlined, kernel
from eca_detectors.operators.base import Heartbeat, Operator, Resources, Stream
from eca_detectors.operators.candidates import (
    EACH,
    Criteria,
    candidate_range,
    examined,
    next_candidate,
    open_cursor,
    undecided_lane,
)
from eca_detectors.operators.consumed import Consumed, ConsumedView, has_room_for, is_spent, spend
from eca_detectors.operators.naming import event_name
from eca_detectors.operators.results import ARRIVED, FOUND, new_pairs, write_results
from eca_detectors.operators.step import Step
from eca_detectors.operators.take import is_queue, take_from_queues
from eca_detectors.plan import Pick
from eca_detectors.program.instructions import CODE, CODE_END
from eca_detectors.program.overflow import drained, new_log, note_blamed, room_in
from eca_detectors.state.directory import (
    FULL,
    GONE,
    RunsView,
    close_gaps,
    drop_front,
    locate,
    look_ahead,
    push,
    run_key,
)
from eca_detectors.state.store import Store
from eca_detectors.units import FOREVER
from eca_detectors.values.groups import binding_table
from eca_detectors.values.interning import PoolView
from eca_detectors.values.layout import Mark
from eca_detectors.values.rows import (
    DEADLINE,
    HEADER_WORDS,
    KEY,
    SEQ,
    TIME,
    Rows,
    Words,
    blank,
    joined,
    left_is_next,
    trimmed,
)

ARRIVAL = Mark("arrival")
"""If a result has this slot, its first word is the same for the results of one arrival."""

_NO_ROOM_LEFT, _NO_ROOM_RIGHT, _NO_ROOM_CONSUMED, _NO_ROOM_OUT, _NO_ROOM_LOG = -1, -2, -3, -4, -5
_PAST_MAX_WORK, _PAST_PUSH_WORK = -6, -7

# A meter: the work since the kernel was called and its budget; the same for the event being read;
# and that event, as the header of a row.
_WORK, _PUSH_WORK, _EVENT_WORK, _MAX_WORK, _EVENT = range(5)


class Side(NamedTuple):
    """An operand as the kernel sees it."""

    rows: Rows  # the arrivals
    bindings: Words
    waiting: RunsView
    criteria: Criteria  # for finding partners on the other side
    program: Words
    hint: Words  # where the last arrival's candidates ended, for a key that gets many in a row
    no_room: int
    meter: Words
    log: Words  # of overflows


class Consume(Operator):
    def __init__(
        self,
        finds_left: Step,
        finds_right: Step,
        consumed: Consumed,
        resources: Resources,
        *,
        ordered: bool,
    ) -> None:
        """If `ordered`, the left only waits, and the right only looks."""
        self._steps = finds_left, finds_right
        operands: list[Stream] = [step.plan.operand for step in self._steps]
        stores: dict[str, Store] = {"left": finds_left.runs, "right": finds_right.runs}
        super().__init__(operands, finds_left.result, **stores, consumed=consumed.runs)
        self.retentions = [finds_left.runs.retention]
        self._bindings = [binding_table(operand.layout) for operand in operands]
        self._consumed, self._ordered, self._resources = consumed, ordered, resources
        # Taking the newest would leave a gap before the rows stored ahead, and move them all; and
        # a row that is spent when it arrives must not be stored.
        finding = finds_left.plan
        self._stores_ahead = ordered and finding.pick is not Pick.LAST and not finding.may_be_spent
        self._hints = [np.zeros(1, np.int64) for _ in operands]
        self._no_left = operands[0].operator.nothing
        self._log = new_log()
        self._arrival = self.layout.offsets.get(ARRIVAL, 0)

    def process(self, inputs: Sequence[Rows], heartbeat: Heartbeat) -> Rows:
        if not any(map(len, inputs)):
            return self.nothing
        latest = max(int(rows[-1, TIME]) for rows in inputs if len(rows))
        if self._stores_ahead:
            self._steps[0].runs.add(inputs[0])
            results = self._look(inputs[1]) if len(inputs[1]) else self.nothing
        else:
            results = self._pair(*inputs)
            for step, rows in zip(self._steps, inputs, strict=True):
                step.runs.note(latest, len(rows) if len(step.runs) else 0)
        self._consumed.settle([step.runs for step in self._steps], latest, heartbeat.floor)
        return results

    def _look(self, right: Rows) -> Rows:
        if is_queue(self._steps[0]):
            return take_from_queues(self._steps[0], right, self._arrival)
        return self._pair(self._no_left, right)

    def _pair(self, left: Rows, right: Rows) -> Rows:
        pieces: list[Rows] = []
        done = np.zeros(3, np.int64)  # of the left, of the right, and of `out`
        out = blank(len(right) if self._ordered else len(left) + len(right), self.layout.width)
        meter = np.zeros(_EVENT + HEADER_WORDS, np.int64)
        while status := self._metered(left, right, out, done, meter):
            if status == _NO_ROOM_LOG:
                longest = max(len(step.runs) for step in self._steps)
                self._log = new_log(2 * longest) if len(self._log) <= longest else self._log
            elif status == _NO_ROOM_OUT:
                pieces.append(trimmed(out, done[2]))
                self._resources.limits.check_matches(sum(map(len, pieces)))
                out, done[2] = blank(2 * len(out) + 1, self.layout.width), 0
            elif status == _NO_ROOM_CONSUMED:
                self._consumed.make_room(len(out))
            else:
                side = int(status == _NO_ROOM_RIGHT)
                self._steps[side].runs.make_room(len((left, right)[side]) - done[side])
        return joined([*pieces, trimmed(out, done[2])], self.layout.width)

    def _metered(self, left: Rows, right: Rows, out: Rows, done: Words, meter: Words) -> int:
        limits = self._resources.limits
        meter[_WORK], meter[_PUSH_WORK] = 0, limits.push_work_left(self.work)
        meter[_MAX_WORK] = min(limits.max_work, FOREVER)
        status = self._run(left, right, out, done, meter)
        if status == _PAST_MAX_WORK:
            event = event_name(meter[_EVENT:], self.layout, self._resources.pool)
            raise limits.too_much_work(event)
        self.spend(int(meter[_WORK]), limits)
        self.set_aside(drained(self._log))
        return status

    def _run(self, left: Rows, right: Rows, out: Rows, done: Words, meter: Words) -> int:
        finds_left, finds_right = self._steps
        with finds_left.program.loaded() as to_left, finds_right.program.loaded() as to_right:
            return _merge_and_pair(
                Side(
                    left, self._bindings[0], finds_left.runs.view,
                    finds_right.criteria, to_right, self._hints[0], _NO_ROOM_LEFT, meter, self._log,
                ),
                Side(
                    right, self._bindings[1], finds_right.runs.view,
                    finds_left.criteria, to_left, self._hints[1], _NO_ROOM_RIGHT, meter, self._log,
                ),
                self._ordered, self._consumed.view(), self._resources.pool.view,
                out, self._arrival, done,
            )  # fmt: skip


@kernel
def _merge_and_pair(
    left: Side,
    right: Side,
    ordered: bool,
    consumed: ConsumedView,
    pool: PoolView,
    out: Rows,
    arrival: int,
    done: Words,
) -> int:
    """Returns 0, or what stopped it at the arrival at which `done` then stands."""
    at_left, at_right, count = done[0], done[1], done[2]
    status = 0
    while status >= 0 and at_left + at_right < len(left.rows) + len(right.rows):
        if left.meter[_WORK] > left.meter[_PUSH_WORK]:
            status = _PAST_PUSH_WORK
        elif left_is_next(left.rows, at_left, right.rows, at_right):
            look_ahead(left.waiting, left.rows, at_left, left.waiting.indexed)
            status = _arrive(left, at_left, right, not ordered, True, consumed, pool, out, count)
            at_left += status >= 0
        else:
            look_ahead(left.waiting, right.rows, at_right, right.criteria.indexed)
            status = _arrive(right, at_right, left, True, not ordered, consumed, pool, out, count)
            at_right += status >= 0
        if arrival and status > 0:
            out[count : count + status, arrival] = at_left + at_right
        count += max(status, 0)
    done[0], done[1], done[2] = at_left, at_right, count
    return min(status, 0)


@inlined
def _arrive(
    own: Side,
    at: int,
    other: Side,
    looks: bool,
    waits: bool,
    consumed: ConsumedView,
    pool: PoolView,
    out: Rows,
    count: int,
) -> int:
    """Returns the number of results, or what had no room."""
    if is_spent(consumed, own.rows, at, own.bindings, pool):
        return 0
    paired = _take_partners(own, at, other, consumed, pool, out, count) if looks else 0
    if paired or not waits:
        return paired
    key = run_key(own.rows, at, own.waiting.indexed)
    return own.no_room if push(own.waiting, key, own.rows, at) == FULL else 0


@inlined
def _take_partners(
    own: Side, at: int, other: Side, consumed: ConsumedView, pool: PoolView, out: Rows, count: int
) -> int:
    criteria, rows, run = own.criteria, own.rows, other.waiting.rows
    slot, begin, end = locate(other.waiting, run_key(rows, at, criteria.indexed))
    if begin == end:
        return 0
    hint = own.hint[0] if begin < own.hint[0] < end else end
    low, high = candidate_range(criteria, rows, at, run, begin, end, hint)
    own.hint[0] = high
    if count + (high - low if criteria.pick == EACH else 1) > len(out):
        return _NO_ROOM_OUT
    if own.program[CODE_END] > CODE and high - low > room_in(own.log):
        return _NO_ROOM_LOG
    paired, first_gone, last_gone, pair = 0, end, 0, new_pairs()
    cursor, found, spent = open_cursor(criteria, low, high), 0, 0
    while paired == 0 or criteria.pick == EACH:
        found, cursor = next_candidate(criteria, own.program, pool, rows, at, run, cursor)
        if not found:
            break
        if is_spent(consumed, run, found, other.bindings, pool):
            spent += 1
        else:
            lane = undecided_lane(own.program, cursor, found)
            if lane:
                note_blamed(own.log, own.program, lane)
                continue
            if not has_room_for(consumed, rows, at, own.bindings, run, found, other.bindings, pool):
                paired = _NO_ROOM_CONSUMED
                break
            pair[0, ARRIVED], pair[0, FOUND] = at, found
            write_results(criteria, rows, run, pair, 1, out, count + paired)
            spend(consumed, rows, at, own.bindings, rows[at, TIME], pool)
            spend(consumed, run, found, other.bindings, rows[at, TIME], pool)
            paired += 1
        run[found, SEQ] = GONE
        first_gone, last_gone = min(first_gone, found), max(last_gone, found)
    # What lies before this arrival's window lies before every later one's too.
    drop_front(other.waiting, slot, begin, low, end)
    if last_gone:
        close_gaps(other.waiting, slot, low, end, first_gone, last_gone)
    if paired < 0:
        return paired
    work = examined(criteria, low, high, found) - spent
    return paired if _is_within_budget(own.meter, rows, at, work) else _PAST_MAX_WORK


@inlined
def _is_within_budget(meter: Words, rows: Rows, at: int, work: int) -> bool:
    """One event can complete many arrivals, and they share its budget."""
    seq, key = rows[at, SEQ], rows[at, KEY]
    is_same = (seq == meter[_EVENT + SEQ]) & (key == meter[_EVENT + KEY]) & (seq != DEADLINE)
    meter[_EVENT + SEQ], meter[_EVENT + KEY] = seq, key
    meter[_EVENT_WORK] = meter[_EVENT_WORK] * is_same + work
    meter[_WORK] += work
    return bool(meter[_EVENT_WORK] <= meter[_MAX_WORK])
