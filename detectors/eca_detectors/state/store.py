"""The interface of an operator's state, and the pool values and events that its rows keep alive."""

from collections.abc import Iterator
from typing import Protocol

from eca_detectors.values.keys import is_pooled
from eca_detectors.values.layout import POOLED_KINDS, ComputedSlot, FieldSlot, Layout, TupleSlot
from eca_detectors.values.pool import Pool
from eca_detectors.values.rows import KEY, SEQ, Rows, Words
from eca_detectors.values.tuples import members_of


class Store(Protocol):
    """A container of rows, as snapshots, limits and the pool's collection see it."""

    layout: Layout

    @property
    def due(self) -> int:
        """The earliest heartbeat at which the store has rows to release or to free."""

    def __len__(self) -> int: ...

    def rows(self) -> Rows:
        """All its rows, in `layout`, and in order within each key."""

    def add(self, rows: Rows) -> None: ...

    def clear(self) -> None: ...

    def expire(self, floor: int) -> None:
        """Records that no row earlier than `floor` will arrive any more."""

    def sweep(self) -> None:
        """Frees all expired rows, at a cost that grows with the store's size."""


def pool_handles(store: Store, pool: Pool) -> Iterator[Words]:
    """The handles that a store's rows hold, which the pool must keep."""
    # Sweep first, or expired rows would keep handles that the pool may give to other values.
    store.sweep()
    return _handles(store.rows(), store.layout, pool)


def _handles(rows: Rows, layout: Layout, pool: Pool) -> Iterator[Words]:
    if is_pooled(layout.key_kinds):
        yield rows[:, KEY]
    for slot in layout.slots:
        if isinstance(slot, TupleSlot):
            yield rows[:, layout[slot]]
            yield from _handles(
                members_of(rows[:, layout[slot]], slot, pool)[1], slot.members, pool
            )
        elif isinstance(slot, FieldSlot | ComputedSlot) and slot.kind in POOLED_KINDS:
            yield rows[:, layout[slot]]


def bound_seqs(store: Store, pool: Pool) -> Iterator[Words]:
    """The seqs of the events that a store's rows bind, which the caller must keep."""
    if not store.layout.bindings:
        return
    rows = store.rows()
    for slot in store.layout.bindings.values():
        words = rows[:, store.layout[slot]]
        yield members_of(words, slot, pool)[1][:, SEQ] if isinstance(slot, TupleSlot) else words
