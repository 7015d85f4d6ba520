"""Detection over a stream."""

import threading
import warnings
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from typing import Any, Self, Unpack

import numpy as np

from eca.compiler import compile_plan
from eca.detection import arrivals, snapshots
from eca.detection.arrivals import Arrivals, InputOptions
from eca.detection.results import DEFAULT_LIMITS, matches_of, stopped
from eca.detection.store import EventStore
from eca.events import Event, Time, micros_to_time, time_to_micros
from eca.language.durations import Duration, to_micros
from eca.language.patterns import Pattern
from eca.matches import Matches
from eca.phrases import counted
from eca.rules import Rules
from eca_detectors.engine import Engine, Limits
from eca_detectors.errors import EcaError, EventError, LimitError
from eca_detectors.output import Output
from eca_detectors.plan import Plan
from eca_detectors.set_aside import SetAside, warn_of
from eca_reading import shapes_of

OnLate = Callable[[Event], object]

_SPARE_EVENTS = 10_000


class Detector:
    """Finds matches as events arrive. Each call returns the new ones. Threads may share one.

    An event older than `clock - slack` is late: it takes no part, and goes to `on_late`, or else
    into a warning. The other options say how to read tables and files; `push` can override them.
    """

    def __init__(
        self,
        pattern_or_rules: Pattern | Rules,
        slack: Duration = 0,
        on_late: OnLate | None = None,
        strategy: str = "auto",
        threads: int | None = None,
        *,
        max_state: int = DEFAULT_LIMITS.max_state,
        max_matches: int = DEFAULT_LIMITS.max_matches,
        max_work: int = DEFAULT_LIMITS.max_work,
        **options: Unpack[InputOptions],
    ) -> None:
        plan = compile_plan(pattern_or_rules)
        limits = Limits(max_state, max_matches, max_work)
        engine = Engine(plan, to_micros(slack), strategy=strategy, threads=threads, limits=limits)
        self._start(plan, engine, on_late, options)

    @classmethod
    def restore(
        cls,
        pattern_or_rules: Pattern | Rules,
        state: bytes,
        *,
        on_late: OnLate | None = None,
        strategy: str = "auto",
        threads: int | None = None,
        max_state: int = DEFAULT_LIMITS.max_state,
        max_matches: int = DEFAULT_LIMITS.max_matches,
        max_work: int = DEFAULT_LIMITS.max_work,
        **options: Unpack[InputOptions],
    ) -> Self:
        """Goes on from a snapshot of the same rules, or of more. The slack is the snapshot's."""
        plan = compile_plan(pattern_or_rules)
        limits = Limits(max_state, max_matches, max_work)
        saved = snapshots.load(state, plan)
        engine = Engine.restore(
            plan, saved.engine, strategy=strategy, threads=threads, limits=limits
        )
        detector = cls.__new__(cls)
        detector._start(plan, engine, on_late, options)
        detector._store, detector._last_seq, detector._late = (
            saved.store,
            saved.last_seq,
            saved.late,
        )
        return detector

    def _start(
        self, plan: Plan, engine: Engine, on_late: OnLate | None, options: InputOptions
    ) -> None:
        if on_late is not None and not callable(on_late):
            raise TypeError(f"on_late is a function that takes an Event, not {on_late!r}")
        shapes_of(plan)  # now, rather than in the first push
        self._plan = plan
        self._engine = engine
        self._on_late = on_late
        self._options = arrivals.checked_options(options)
        self._lock = threading.RLock()  # on_late may call back
        self._store = EventStore(plan)
        self._compact_at = _SPARE_EVENTS
        self._last_seq = 0
        self._late = 0
        self._closed = False
        self._nothing = self._unclaimed = Matches([], plan)
        self._unreported: dict[str, LimitError] = {}
        self._set_aside: list[SetAside] = []

    @property
    def clock(self) -> datetime | None:
        """The latest time pushed or given to `advance`; None before the first."""
        with self._lock:
            clock = self._engine.clock
        return None if clock is None else micros_to_time(clock)

    @property
    def late(self) -> int:
        """How many events have been late."""
        return self._late

    def push(self, events: Any, **options: Unpack[InputOptions]) -> Matches:
        """Takes what `detect` takes, or one Event. After an EventError, none of them was taken."""
        how = self._options
        if options:
            arrivals.checked_options(options)
            how = replace(how, **options)
        with self._lock:
            self._require_open()
            arrived = arrivals.read(events, self._plan, how, self._last_seq)
            if arrived.numbered:
                self._require_new(arrived)
            output = self._engine.push(arrived.events)
            self._last_seq = arrived.last_seq
            self._store.add(arrived.rows, arrived.segments)
            self._collect(output)
            if len(output.late):
                self._report_late(arrived, output.late)
            return self._hand_over()

    def advance(self, time: Time) -> Matches:
        """Moves the clock forward, so that deadlines pass without an event."""
        with self._lock:
            self._require_open()
            self._collect(self._engine.advance(time_to_micros(time)))
            return self._hand_over()

    def close(self) -> Matches:
        """Ends the history: all deadlines pass and all windows close."""
        with self._lock:
            if not self._closed:
                self._collect(self._engine.close())
                self._closed = True
                self._store = EventStore(self._plan)
            return self._hand_over()

    def snapshot(self) -> bytes:
        """All that `restore` needs to go on from here, waiting events included."""
        with self._lock:
            self._require_open()
            if self._unclaimed:
                raise EcaError("matches of a call that raised are waiting; take them with push([])")
            self._compact()
            state = self._engine.snapshot()
            return snapshots.dump(
                snapshots.Snapshot(state, self._store, self._last_seq, self._late)
            )

    def __repr__(self) -> str:
        rules = counted(len(self._plan.rules), "rule")
        clock = "closed" if self._closed else f"clock {self.clock or 'not started'}"
        return f"<Detector of {rules}, {clock}, {self._late} late>"

    def _require_open(self) -> None:
        if self._closed:
            raise EcaError("this Detector is closed: its history has ended")

    def _require_new(self, arrived: Arrivals) -> None:
        seqs = arrived.table["seq"].to_numpy()
        seen_before = np.sort(seqs[seqs <= self._last_seq])
        if len(seen_before) and len(self._store.only(seen_before)):
            self._compact()  # so that the answer does not depend on when that last happened
            if held := self._store.lookup(seen_before):
                raise EventError(f"seq {min(held)} belongs to an event that was pushed before")

    def _collect(self, output: Output) -> None:
        """Matches wait here until a call returns them, so none is lost if `on_late` raises."""
        if len(output):
            self._unclaimed += matches_of(output, self._store.only(output.seqs()))
        self._unreported.update(output.failures)
        self._set_aside += output.set_aside
        if len(self._store) > self._compact_at:
            self._compact()
        self._store.merge_small_segments()

    def _hand_over(self) -> Matches:
        if self._set_aside:  # first, since a warning may be raised
            events, self._set_aside = self._set_aside, []
            warn_of(events, stacklevel=3)
        matches, self._unclaimed = self._unclaimed, self._nothing
        if self._unreported:
            failures, self._unreported = self._unreported, {}
            raise stopped(failures, matches)
        return matches

    def _compact(self) -> None:
        """Costs as much as the state holds, so it waits for about twice as many new events."""
        self._store = self._store.only(self._engine.live_seqs())
        entries = max(len(self._store), sum(self._engine.state_sizes().values()) // 16)
        self._compact_at = len(self._store) + 2 * entries + _SPARE_EVENTS

    def _report_late(self, arrived: Arrivals, rows: Any) -> None:
        self._late += len(rows)
        seqs = arrived.table["seq"].take(rows if self._on_late else rows[:1]).to_pylist()
        events = arrived.store(self._plan).lookup(seqs)
        if self._on_late is not None:
            for seq in seqs:
                self._on_late(events[seq])
            return
        first = events[seqs[0]]
        warnings.warn(
            f"{len(rows)} late event{'s' * (len(rows) > 1)} took no part, first the {first.type} "
            f"of {first.time.isoformat()}; give the Detector more slack, or on_late",
            stacklevel=3,
        )
