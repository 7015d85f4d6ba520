"""What a store's rows refer to, and so keep alive: values in the pool, and events."""

from collections.abc import Iterator

from eca_detectors.state.store import Store
from eca_detectors.values.groups import members_of
from eca_detectors.values.keys import is_pooled
from eca_detectors.values.layout import POOLED_KINDS, Computed, Field, Group, Layout
from eca_detectors.values.pool import Pool
from eca_detectors.values.rows import KEY, SEQ, Rows, Words


def pool_handles(store: Store, pool: Pool) -> Iterator[Words]:
    # Expired rows go first, or they would be left with handles that may come to mean another value.
    store.sweep()
    return _handles(store.rows(), store.layout, pool)


def _handles(rows: Rows, layout: Layout, pool: Pool) -> Iterator[Words]:
    if is_pooled(layout.key_kinds):
        yield rows[:, KEY]
    for slot in layout.slots:
        if isinstance(slot, Group):
            yield rows[:, layout[slot]]
            yield from _handles(
                members_of(rows[:, layout[slot]], slot, pool)[1], slot.members, pool
            )
        elif isinstance(slot, Field | Computed) and slot.kind in POOLED_KINDS:
            yield rows[:, layout[slot]]


def bound_seqs(store: Store, pool: Pool) -> Iterator[Words]:
    if not store.layout.bindings:
        return
    rows = store.rows()
    for slot in store.layout.bindings.values():
        words = rows[:, store.layout[slot]]
        yield members_of(words, slot, pool)[1][:, SEQ] if isinstance(slot, Group) else words
