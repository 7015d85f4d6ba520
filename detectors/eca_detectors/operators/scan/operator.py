"""`Scan`. Its state is each key's stream from its oldest open window on, with the consumed marked.

Runs, the index and alarms follow from that: after a restore, the open windows are run again.
"""

from collections.abc import Sequence

import numpy as np

from eca_detectors.operators.base import Heartbeat, Operator, Resources, Stream, all_holds
from eca_detectors.operators.gate import release
from eca_detectors.operators.scan import sequential
from eca_detectors.operators.scan.index import empty_index
from eca_detectors.operators.scan.keys import RECORD_WORDS, Keys, append
from eca_detectors.operators.scan.matches import Occurrences, Trails, empty_trails
from eca_detectors.operators.scan.pattern import NONE, Compiled, planes_of
from eca_detectors.operators.scan.run import ENTRY_WORDS, LINK, Runner, trail_length
from eca_detectors.operators.scan.sequential import ALARMS, FREE_RUN, Visit, visit_keys
from eca_detectors.plan import Kind, Scan
from eca_detectors.reach import FOREVER
from eca_detectors.state.runs import Retention, Runs
from eca_detectors.state.timeline import Timeline
from eca_detectors.values.layout import Computed, Layout
from eca_detectors.values.rows import HEADER_WORDS, KEY, TIME, Rows, Words, blank, in_order, joined

_RECORD = [Computed("skip", Kind.DURATION)]
_SPARSE, _FEW = 32, 4096


class Scanner(Operator):
    _trails: Trails

    def __init__(self, stream: Stream, scan: Scan, layout: Layout, resources: Resources) -> None:
        self.waits = bool(scan.consume)
        record = Layout(_RECORD, layout.key_kinds)
        self._records = Runs(record, Retention(), scratch_words=RECORD_WORDS - record.width)
        self._streams = Runs(stream.layout, Retention())
        for runs in self._records, self._streams:
            runs.note(0, 0)  # Rows leave when their windows end, so no sweep is ever due.
        self._held = Timeline(layout)
        super().__init__(
            [stream], layout, keys=self._records, streams=self._streams, held=self._held
        )
        self._compiled = Compiled(scan, stream.layout, resources.pool)
        self._occurrences = Occurrences(scan, stream.layout, layout, resources)
        self._planes = len(planes_of(scan)) + 1
        self._alarms = Timeline(Layout((), layout.key_kinds))
        self._new_record = np.array([[FOREVER, 0, 0, 0]], np.int64)
        self._counters = np.array([NONE, 0], np.int64)
        self._runs = blank(0, self._compiled.run_width)
        self._renew_index()
        if scan.within is not None:
            self.retentions = [Retention(scan.within)]
        else:
            self.state_note = f"the last {scan.count:,} events of each key"

    @property
    def due(self) -> int:
        # Without a reader of holds, only a snapshot of other rules can have left matches here.
        return min(self._alarms.due, FOREVER if self.has_holds_read else self._held.due)

    @property
    def size(self) -> int:
        return max(len(self._streams), len(self._records)) + len(self._held)

    def process(self, inputs: Sequence[Rows], heartbeat: Heartbeat) -> Rows:
        keys = self._append(inputs[0])
        if heartbeat.time == FOREVER:
            keys = np.concatenate([keys, self._records.rows()[:, KEY]])
        elif heartbeat.time >= self._alarms.due:
            keys = np.concatenate([keys, self._alarms.take(heartbeat.time)[:, KEY]])
        found = self._visit(keys, heartbeat.time, is_silent=False) if len(keys) else self.nothing
        self._shrink()
        if not (self.has_holds_read or len(self._held)):
            return found
        # A later window's match may lie before an earlier one's. That matters only to an operator
        # that keeps state; a rule gets each match at once.
        self._held.add(found)
        holds = all_holds([self.own_holds()]) if self.has_holds_read and len(self._held) else None
        return release(self._held, Heartbeat(heartbeat.time, holds))

    def own_holds(self) -> Rows:
        records = self._records.rows()
        return records[records[:, TIME] < FOREVER, :HEADER_WORDS]

    def restore(self, store: str, rows: Rows) -> None:
        if store == "streams":
            self._visit(np.unique(self._append(in_order(rows))), -FOREVER, is_silent=True)
        else:
            super().restore(store, rows)

    def _append(self, rows: Rows) -> Words:
        touched, done, count = np.empty(len(rows), np.int64), 0, 0
        while done < len(rows):
            done, count = append(self._streams.view, rows, done, touched, count)
            if done < len(rows):
                self._streams.make_room(len(rows))
        return touched[:count]

    def _visit(self, keys: Words, heartbeat: int, is_silent: bool) -> Rows:
        if self._index.rows is not self._streams.view.rows:
            self._renew_index()
        pattern, found, at = self._compiled.pattern, [], 0
        _held, programs = self._compiled.programs.loaded()
        alarms = blank(len(keys), HEADER_WORDS)
        visit = Visit(keys, heartbeat, FOREVER, is_silent, alarms, self._counters)
        self._occurrences.begin_call()
        while True:
            state = Keys(
                self._streams.view, self._records.view, self._streams.generation, self._new_record
            )
            runner = Runner(self._runs, 0, *self._trail, self._index.planes, 0, programs)
            status, at, _ = visit_keys(pattern, self._index, state, runner, self._trails, visit, at)
            self._compiled.programs.check(programs)
            if status in (sequential.DONE, sequential.NO_TRAIL) and self._trails.counts.any():
                found.append(self._occurrences.of(self._trails, self._index.rows))
            if status == sequential.DONE:
                break
            self._provide(status, len(keys) - at)
        self._alarms.add(alarms[: self._counters[ALARMS]].copy())
        self._counters[ALARMS] = 0
        return in_order(joined(found, self.layout.width))

    def _provide(self, lacking: int, keys: int) -> None:
        if lacking == sequential.NO_RECORD:
            self._records.make_room(keys)
        elif lacking == sequential.NO_TRAIL:
            self._trails = empty_trails(2 * len(self._trails.takes))
        elif lacking == sequential.NO_RUN:
            used = len(self._runs)
            self._runs = np.concatenate([self._runs, blank(used + 8, self._runs.shape[1])])
            self._runs[used:, LINK] = [*range(used + 1, len(self._runs)), NONE]
            self._counters[FREE_RUN] = used

    def _renew_index(self) -> None:
        rows = self._streams.view.rows
        self._index = empty_index(rows, self._planes)
        length = trail_length(self._compiled.pattern, len(rows))
        self._trail = blank(length, ENTRY_WORDS), blank(length, ENTRY_WORDS)
        self._trails = empty_trails(2 * length + len(rows) // 8)

    def _shrink(self) -> None:
        """Gives memory back once a burst is over."""
        if not len(self._records):
            self._alarms.clear()
            self._runs, self._counters[FREE_RUN] = blank(0, self._runs.shape[1]), NONE
        for runs in self._streams, self._records:
            if len(runs.view.rows) > _SPARSE * (len(runs) + _FEW):
                runs.make_room(0)
        if self._index.rows is not self._streams.view.rows:
            self._renew_index()
