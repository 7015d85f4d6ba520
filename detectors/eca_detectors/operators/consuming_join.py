"""`Before` and `And` under the contexts that consume: CHRONICLE, CONTINUOUS and CUMULATIVE.

Its state is each side's waiting occurrences, in a bucket per key. What an arrival finds depends on
what the one before it took, so the two sides are merged and read one arrival at a time.

`Before` has two shortcuts. Its left side only waits, so a section's left rows can usually be stored
first. And if only time bounds decide, each bucket is a queue: an arrival takes the oldest row of
its range, or all of them, which needs no tests and leaves no gaps.

CHRONICLE consumes events, not occurrences. Where an event can be in several occurrences, the state
also has the consumed events, and a waiting occurrence that holds one is dropped when next met.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eca_detectors.native.jit import inlined, kernel
from eca_detectors.operators import candidates, consumed_events
from eca_detectors.operators.base import Heartbeat, Operator, Resources, Stream, describe_event
from eca_detectors.operators.candidates import ARRIVED, EACH, FOUND, MAX_PAIRS, Criteria
from eca_detectors.operators.consumed_events import ConsumedEvents, ConsumedView
from eca_detectors.operators.step import ProbeStep
from eca_detectors.plan import Pick
from eca_detectors.program.instructions import CODE, CODE_END
from eca_detectors.program.overflow import drained, new_log, note_blamed, room_in
from eca_detectors.state import directory
from eca_detectors.state.directory import DELETED, ENTRY_EXTENT, FULL, BucketView
from eca_detectors.state.lookups import AT, BLOCK, HIGH, LOW, SLOT, find_buckets, new_block
from eca_detectors.state.store import Store
from eca_detectors.units import FOREVER
from eca_detectors.values.arrays import concat_rows, empty_rows, first_rows
from eca_detectors.values.layout import PositionSlot
from eca_detectors.values.order import left_is_next, precedes, search_front
from eca_detectors.values.pool import PoolView
from eca_detectors.values.rows import DEADLINE, HEADER_WORDS, KEY, SEQ, TIME, Rows, Words
from eca_detectors.values.tuples import binding_table

ARRIVAL = PositionSlot("arrival")
"""An optional slot of results. Its first word is equal for the results of one arrival."""

_NO_ROOM_LEFT, _NO_ROOM_RIGHT, _NO_ROOM_CONSUMED, _NO_ROOM_OUT, _NO_ROOM_LOG = -1, -2, -3, -4, -5
_PAST_MAX_WORK, _PAST_PUSH_WORK = -6, -7

# The words of `meter`: the work and limit of this call of the kernel; the work and limit of the
# current event; and that event, as the header of a row.
_WORK, _PUSH_WORK, _EVENT_WORK, _MAX_WORK, _EVENT = range(5)


class JoinSide(NamedTuple):
    """One operand of the join, as the kernel takes it."""

    rows: Rows  # the arrivals
    bindings: Words
    waiting: BucketView
    criteria: Criteria  # for finding partners on the other side
    program: Words
    hint: Words  # where the last arrival's candidates ended, for a key that gets many in a row
    no_room: int
    meter: Words
    log: Words  # of overflows


class ConsumingJoin(Operator):
    def __init__(
        self,
        finds_left: ProbeStep,
        finds_right: ProbeStep,
        consumed: ConsumedEvents,
        resources: Resources,
        *,
        ordered: bool,
    ) -> None:
        """With `ordered` (a `Before`), the left side only waits and the right only probes."""
        self._steps = finds_left, finds_right
        operands: list[Stream] = [step.plan.operand for step in self._steps]
        stores: dict[str, Store] = {"left": finds_left.store, "right": finds_right.store}
        super().__init__(operands, finds_left.result, **stores, consumed=consumed.store)
        self.retentions = [finds_left.store.retention]
        self._bindings = [binding_table(operand.layout) for operand in operands]
        self._consumed, self._ordered, self._resources = consumed, ordered, resources
        # Taking the newest would leave a gap before the rows stored ahead, and move them all; and
        # a row that arrives with a consumed event must not be stored.
        finding = finds_left.plan
        self._stores_ahead = (
            ordered and finding.pick is not Pick.LAST and not finding.may_be_consumed
        )
        self._hints = [np.zeros(1, np.int64) for _ in operands]
        self._no_left = operands[0].operator.nothing
        self._log = new_log()
        self._arrival = self.layout.offsets.get(ARRIVAL, 0)

    def process(self, inputs: Sequence[Rows], heartbeat: Heartbeat) -> Rows:
        if not any(map(len, inputs)):
            return self.nothing
        latest = max(int(rows[-1, TIME]) for rows in inputs if len(rows))
        if self._stores_ahead:
            self._steps[0].store.add(inputs[0])
            results = self._pair_right(inputs[1]) if len(inputs[1]) else self.nothing
        else:
            results = self._pair(*inputs)
            for step, rows in zip(self._steps, inputs, strict=True):
                step.store.record_added(latest, len(rows) if len(step.store) else 0)
        self._consumed.forget_unused([step.store for step in self._steps], latest, heartbeat.floor)
        return results

    def _pair_right(self, right: Rows) -> Rows:
        if _is_queue(self._steps[0]):
            return _take_from_queues(self._steps[0], right, self._arrival)
        return self._pair(self._no_left, right)

    def _pair(self, left: Rows, right: Rows) -> Rows:
        pieces: list[Rows] = []
        done = np.zeros(3, np.int64)  # of the left, of the right, and of `out`
        out = empty_rows(len(right) if self._ordered else len(left) + len(right), self.layout.width)
        meter = np.zeros(_EVENT + HEADER_WORDS, np.int64)
        while status := self._pair_within_budget(left, right, out, done, meter):
            if status == _NO_ROOM_LOG:
                longest = max(len(step.store) for step in self._steps)
                self._log = new_log(2 * longest) if len(self._log) <= longest else self._log
            elif status == _NO_ROOM_OUT:
                pieces.append(first_rows(out, done[2]))
                self._resources.limits.check_matches(sum(map(len, pieces)))
                out, done[2] = empty_rows(2 * len(out) + 1, self.layout.width), 0
            elif status == _NO_ROOM_CONSUMED:
                self._consumed.make_room(len(out))
            else:
                side = int(status == _NO_ROOM_RIGHT)
                self._steps[side].store.make_room(len((left, right)[side]) - done[side])
        return concat_rows([*pieces, first_rows(out, done[2])], self.layout.width)

    def _pair_within_budget(
        self, left: Rows, right: Rows, out: Rows, done: Words, meter: Words
    ) -> int:
        limits = self._resources.limits
        meter[_WORK], meter[_PUSH_WORK] = 0, limits.push_work_left(self.work)
        meter[_MAX_WORK] = min(limits.max_work, FOREVER)
        status = self._call_kernel(left, right, out, done, meter)
        if status == _PAST_MAX_WORK:
            event = describe_event(meter[_EVENT:], self.layout, self._resources.pool)
            raise limits.too_much_work(event)
        self.spend(int(meter[_WORK]), limits)
        self.set_aside(drained(self._log))
        return status

    def _call_kernel(self, left: Rows, right: Rows, out: Rows, done: Words, meter: Words) -> int:
        finds_left, finds_right = self._steps
        with finds_left.program.loaded() as to_left, finds_right.program.loaded() as to_right:
            return _merge_and_pair(
                JoinSide(
                    left, self._bindings[0], finds_left.store.view,
                    finds_right.criteria, to_right, self._hints[0], _NO_ROOM_LEFT, meter, self._log,
                ),
                JoinSide(
                    right, self._bindings[1], finds_right.store.view,
                    finds_left.criteria, to_left, self._hints[1], _NO_ROOM_RIGHT, meter, self._log,
                ),
                self._ordered, self._consumed.view(), self._resources.pool.view,
                out, self._arrival, done,
            )  # fmt: skip


@kernel
def _merge_and_pair(
    left: JoinSide,
    right: JoinSide,
    ordered: bool,
    consumed: ConsumedView,
    pool: PoolView,
    out: Rows,
    arrival: int,
    done: Words,
) -> int:
    """Returns 0 when finished, or a negative status. `done` says where to resume."""
    at_left, at_right, count = done[0], done[1], done[2]
    status = 0
    while status >= 0 and at_left + at_right < len(left.rows) + len(right.rows):
        if left.meter[_WORK] > left.meter[_PUSH_WORK]:
            status = _PAST_PUSH_WORK
        elif left_is_next(left.rows, at_left, right.rows, at_right):
            directory.prefetch_ahead(left.waiting, left.rows, at_left, left.waiting.indexed)
            status = _arrive(left, at_left, right, not ordered, True, consumed, pool, out, count)
            at_left += status >= 0
        else:
            directory.prefetch_ahead(left.waiting, right.rows, at_right, right.criteria.indexed)
            status = _arrive(right, at_right, left, True, not ordered, consumed, pool, out, count)
            at_right += status >= 0
        if arrival and status > 0:
            out[count : count + status, arrival] = at_left + at_right
        count += max(status, 0)
    done[0], done[1], done[2] = at_left, at_right, count
    return min(status, 0)


@inlined
def _arrive(
    own: JoinSide,
    at: int,
    other: JoinSide,
    probes: bool,
    waits: bool,
    consumed: ConsumedView,
    pool: PoolView,
    out: Rows,
    count: int,
) -> int:
    """Pairs one arrival, or else stores it. Returns the number of results, or a negative status."""
    if consumed_events.is_consumed(consumed, own.rows, at, own.bindings, pool):
        return 0
    paired = _take_partners(own, at, other, consumed, pool, out, count) if probes else 0
    if paired or not waits:
        return paired
    key = directory.bucket_key(own.rows, at, own.waiting.indexed)
    return own.no_room if directory.push(own.waiting, key, own.rows, at) == FULL else 0


@inlined
def _take_partners(
    own: JoinSide,
    at: int,
    other: JoinSide,
    consumed: ConsumedView,
    pool: PoolView,
    out: Rows,
    count: int,
) -> int:
    criteria, rows, stored = own.criteria, own.rows, other.waiting.rows
    slot, begin, end = directory.locate(
        other.waiting, directory.bucket_key(rows, at, criteria.indexed)
    )
    if begin == end:
        return 0
    hint = own.hint[0] if begin < own.hint[0] < end else end
    low, high = candidates.candidate_range(criteria, rows, at, stored, begin, end, hint)
    own.hint[0] = high
    if count + (high - low if criteria.pick == EACH else 1) > len(out):
        return _NO_ROOM_OUT
    if own.program[CODE_END] > CODE and high - low > room_in(own.log):
        return _NO_ROOM_LOG
    paired, first_deleted, last_deleted, pair = 0, end, 0, candidates.new_pairs()
    cursor, found, skipped = candidates.open_cursor(criteria, low, high), 0, 0
    while paired == 0 or criteria.pick == EACH:
        found, cursor = candidates.next_candidate(
            criteria, own.program, pool, rows, at, stored, cursor
        )
        if not found:
            break
        if consumed_events.is_consumed(consumed, stored, found, other.bindings, pool):
            skipped += 1
        else:
            lane = candidates.undecided_lane(own.program, cursor, found)
            if lane:
                note_blamed(own.log, own.program, lane)
                continue
            if not consumed_events.has_room_for(
                consumed, rows, at, own.bindings, stored, found, other.bindings, pool
            ):
                paired = _NO_ROOM_CONSUMED
                break
            pair[0, ARRIVED], pair[0, FOUND] = at, found
            candidates.write_results(criteria, rows, stored, pair, 1, out, count + paired)
            consumed_events.mark_consumed(consumed, rows, at, own.bindings, rows[at, TIME], pool)
            consumed_events.mark_consumed(
                consumed, stored, found, other.bindings, rows[at, TIME], pool
            )
            paired += 1
        stored[found, SEQ] = DELETED
        first_deleted, last_deleted = min(first_deleted, found), max(last_deleted, found)
    # What lies before this arrival's window lies before every later one's too.
    directory.drop_front(other.waiting, slot, begin, low, end)
    if last_deleted:
        directory.close_gaps(other.waiting, slot, low, end, first_deleted, last_deleted)
    if paired < 0:
        return paired
    work = candidates.examined(criteria, low, high, found) - skipped
    return paired if _is_within_budget(own.meter, rows, at, work) else _PAST_MAX_WORK


@inlined
def _is_within_budget(meter: Words, rows: Rows, at: int, work: int) -> bool:
    """Counts work against `max_work`. The arrivals that one event completes share it."""
    seq, key = rows[at, SEQ], rows[at, KEY]
    is_same = (seq == meter[_EVENT + SEQ]) & (key == meter[_EVENT + KEY]) & (seq != DEADLINE)
    meter[_EVENT + SEQ], meter[_EVENT + KEY] = seq, key
    meter[_EVENT_WORK] = meter[_EVENT_WORK] * is_same + work
    meter[_WORK] += work
    return bool(meter[_EVENT_WORK] <= meter[_MAX_WORK])


def _is_queue(step: ProbeStep) -> bool:
    """Whether a step only ever removes rows from the front of a bucket."""
    pick = step.plan.pick
    return step.plan.tests_nothing and (
        pick is Pick.FIRST or (pick is Pick.EACH and step.criteria.is_plain == 1)
    )


def _take_from_queues(step: ProbeStep, arrivals: Rows, arrival_word: int) -> Rows:
    """Pairs arrivals with queued rows. A nonzero `arrival_word` gets each arrival's number."""
    store, criteria = step.store, step.criteria
    most = len(store) if criteria.pick == EACH else min(len(store), len(arrivals))
    out = empty_rows(most, step.result.width)
    return first_rows(out, _take(criteria, store.view, arrivals, arrival_word, out))


@kernel
def _take(criteria: Criteria, store: BucketView, rows: Rows, arrival_word: int, out: Rows) -> int:
    block, pairs, written = new_block(), candidates.new_pairs(), 0
    for first in range(0, len(rows), BLOCK):
        listed = find_buckets(store, rows, first, criteria.indexed, False, block)
        count, entry = _dequeue(criteria, store, rows, block, listed), 0
        while entry < count:
            paired = 0
            while entry < count and paired < MAX_PAIRS:
                pairs[paired, ARRIVED], pairs[paired, FOUND] = block[entry, AT], block[entry, LOW]
                block[entry, LOW] += 1
                if block[entry, LOW] == block[entry, HIGH]:
                    entry += 1
                paired += 1
            candidates.write_results(criteria, rows, store.rows, pairs, paired, out, written)
            for pair in range(paired if arrival_word else 0):
                out[written + pair, arrival_word] = pairs[pair, ARRIVED]
            written += paired
    return written


@inlined
def _dequeue(criteria: Criteria, store: BucketView, rows: Rows, block: Words, listed: int) -> int:
    """Pops each entry's rows, and leaves their range in the block. The rows stay readable."""
    count, stored = 0, store.rows
    for entry in range(listed):
        at, slot = block[entry, AT], block[entry, SLOT]
        # Read only now, since an earlier entry may have taken rows.
        begin, end = directory.bounds(store.directory[slot, ENTRY_EXTENT])
        time, seq = candidates.lower_bound(criteria, rows, at)
        low = search_front(stored, begin, end, time, seq)
        while (
            not criteria.is_plain
            and low < end
            and stored[low, criteria.candidate_start] < rows[at, TIME] - criteria.within
        ):
            low += 1
        time, seq = candidates.upper_bound(criteria, rows, at)
        if criteria.pick == EACH:
            high = search_front(stored, low, end, time, seq)
        else:
            oldest = min(low, end - 1)
            high = low + (
                (low < end) & precedes(stored[oldest, TIME], stored[oldest, SEQ], time, seq)
            )
        # What lies before this arrival's window lies before every later one's too.
        directory.drop_front(store, slot, begin, high, end)
        block[count, AT], block[count, LOW], block[count, HIGH] = at, low, high
        count += low < high
    return count
