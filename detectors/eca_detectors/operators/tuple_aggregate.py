"""Adds an aggregate over the events that an occurrence binds to a name. No state."""

import numpy as np

from eca_detectors.native.jit import kernel
from eca_detectors.operators.base import Stream
from eca_detectors.operators.filters import Stateless
from eca_detectors.operators.folds import Fold, fold_in, fold_of
from eca_detectors.plan import SELF, Aggregate
from eca_detectors.program.program import overflow
from eca_detectors.program.reads import counted, slot_of
from eca_detectors.values.groups import members_of, owners_of
from eca_detectors.values.interning import PoolView
from eca_detectors.values.layout import Bound, Field, Group
from eca_detectors.values.pool import Pool
from eca_detectors.values.rows import NULL, Rows, Words, address, projected


class TupleAggregate(Stateless):
    """Adds the aggregate's slot, and that of its count."""

    def __init__(self, operand: Stream, aggregate: Aggregate, pool: Pool) -> None:
        self._count, self._total = slot_of(counted(aggregate)), slot_of(aggregate)
        super().__init__([operand], operand.layout.extended(self._count, self._total))
        group = operand.layout.bindings[str(aggregate.over)]
        assert isinstance(group, Group)
        value = Bound(SELF) if aggregate.input is None else Field(SELF, aggregate.input)
        self._group, self._value = group, group.members.span(value)
        self._distinct, self._fold, self._pool = aggregate.distinct, fold_of(aggregate), pool
        self._sources = self.layout.sources(operand.layout)

    def apply(self, *inputs: Rows) -> Rows:
        out = projected(inputs[0], self._sources)
        offsets, members = members_of(out[:, self.layout[self._group]], self._group, self._pool)
        owned = np.column_stack([owners_of(offsets), members[:, self._value]])
        owned = owned[owned[:, -1] != NULL]
        if self._distinct:
            owned = np.unique(owned, axis=0)
        out[:, self.layout[self._count]] = np.bincount(owned[:, 0], minlength=len(out))
        out[:, self.layout[self._count] + 1] = 0
        total = self.layout[self._total]
        if self._fold.size and _fold(self._fold, owned.copy(), out, total, self._pool.view):
            raise overflow()
        return out


@kernel
def _fold(fold: Fold, owned: Words, out: Rows, total: int, pool: PoolView) -> bool:
    """Each row of `owned` is the number of a row of `out`, and a value."""
    overflowed = False
    for at in range(len(owned)):
        overflowed |= fold_in(fold, address(out, owned[at, 0], total), address(owned, at, 1), pool)
    return overflowed
