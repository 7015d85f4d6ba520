"""What the scheduler knows of an operator.

An operator is given each section's occurrences of its inputs, sorted by position, with the
heartbeat that closes them, and gives its own the same way. It sees the sections one at a time and
in order. It may then return its work unfinished, as a function that changes no state, and which
can therefore run beside later sections: that is what UPS uses.

Across sections, order holds only within a key. An operator that must wait, such as `Last`, holds
back the heartbeat of just the keys concerned, so that the others' matches are not delayed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from eca_detectors.limits import Limits
from eca_detectors.program.overflow import TOO_MANY_DIGITS
from eca_detectors.section import Section
from eca_detectors.state.runs import Retention
from eca_detectors.state.store import Store
from eca_detectors.units import FOREVER
from eca_detectors.values.groups import member_count
from eca_detectors.values.layout import Group, Layout
from eca_detectors.values.pool import Pool
from eca_detectors.values.rows import KEY, SEQ, TIME, Rows, blank

Deferred = Callable[[], Rows]


@dataclass(frozen=True)
class Resources:
    pool: Pool
    limits: Limits


@dataclass(frozen=True, slots=True)
class Heartbeat:
    """No event before `time` will follow, and no deadline before it; but for the keys of `holds`,
    which are rows of a position and a key, occurrences may follow from that position on."""

    time: int
    holds: Rows | None = None

    @property
    def floor(self) -> int:
        """The time that all keys have reached."""
        return self.time if self.holds is None else min(self.time, int(self.holds[:, TIME].min()))

    def is_held(self, rows: Rows) -> NDArray[np.bool_]:
        """Which rows lie at or after a hold of their key."""
        if self.holds is None:
            return np.zeros(len(rows), np.bool_)
        holds = self.holds[np.lexsort(self.holds.T[[SEQ, TIME, KEY]])]
        hold = holds[np.searchsorted(holds[:, KEY], rows[:, KEY]).clip(max=len(holds) - 1)]
        is_tied = (rows[:, TIME] == hold[:, TIME]) & (rows[:, SEQ] >= hold[:, SEQ])
        held: NDArray[np.bool_] = (hold[:, KEY] == rows[:, KEY]) & (
            (rows[:, TIME] > hold[:, TIME]) | is_tied
        )
        return held


def all_holds(holds: Iterable[Rows | None]) -> Rows | None:
    distinct = list({id(each): each for each in holds if each is not None and len(each)}.values())
    return np.concatenate(distinct) if len(distinct) > 1 else next(iter(distinct), None)


@dataclass(frozen=True)
class Stream:
    """An operator's rows as a consumer reads them. Leaves that differ in name share an operator."""

    operator: Operator
    layout: Layout


class Operator:
    waits = False
    """Whether it may hold keys back."""

    defers = False
    """Whether it leaves most of its work unfinished, for any thread to do."""

    state_note = ""
    retentions: Sequence[Retention] = ()
    """What bounds its state, for `explain`: in words, or as the retention of its runs."""

    def __init__(self, inputs: Sequence[Stream], layout: Layout, **stores: Store) -> None:
        self.inputs = tuple(stream.operator for stream in inputs)
        self.layout = layout
        self.stores = stores
        self.may_hold: bool = self.waits or any(operator.may_hold for operator in self.inputs)
        self.has_holds_read = False  # listing holds costs, so it is done only for a reader
        self.nothing = blank(0, layout.width)
        self.work = 0  # the candidates examined in this call of the engine
        self._set_aside: dict[int, str] = {}  # in this call: causes, by seq

    def process(self, inputs: Sequence[Rows], heartbeat: Heartbeat) -> Rows | Deferred:
        raise NotImplementedError

    def set_aside(self, seqs: Iterable[int], cause: str = TOO_MANY_DIGITS) -> None:
        """Records events that it passed over, since an expression could not be computed."""
        self._set_aside.update(dict.fromkeys(seqs, cause))

    def spend(self, candidates: int, limits: Limits) -> None:
        """Counts work against `push_work`. Two threads may lose a count, which a slice can bear."""
        self.work += candidates
        limits.check_push_work(self.work)

    def spend_on_tuples(self, rows: Rows, layout: Layout, resources: Resources) -> None:
        """Call it before reading the rows' tuples: many rows can hold the same large one."""
        for group in layout.bindings.values():
            if isinstance(group, Group):
                events = member_count(rows[:, layout[group]], group, resources.pool)
                resources.limits.check_tuples(events)
                self.spend(events, resources.limits)

    def end_call(self) -> dict[int, str]:
        """Renews the budget for a call of the engine, and returns the events set aside in it."""
        set_aside, self._set_aside, self.work = self._set_aside, {}, 0
        return set_aside

    def own_holds(self) -> Rows | None:
        return None

    @property
    def due(self) -> int:
        """The earliest heartbeat at which it must run even if nothing has arrived."""
        return min([store.due for store in self.stores.values()]) if self.stores else FOREVER

    @property
    def size(self) -> int:
        return sum(map(len, self.stores.values()))

    def restore(self, store: str, rows: Rows) -> None:
        self.stores[store].add(rows)


class Origin(Operator):
    """An operator that reads the section itself."""

    type_code: int | None = None

    def read(self, section: Section) -> Rows | Deferred:
        raise NotImplementedError
