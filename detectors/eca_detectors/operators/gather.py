"""Binds names to tuples of events. No state."""

import numpy as np

from eca_detectors.operators.base import Resources, Stream
from eca_detectors.operators.consume import ARRIVAL
from eca_detectors.operators.filters import Stateless
from eca_detectors.values.groups import gather
from eca_detectors.values.layout import START, Group, Layout
from eca_detectors.values.rows import Rows, projected


class Gather(Stateless):
    """Gives rows in a layout whose tuples they lack. With `cumulate`, the results of one arrival
    become one, and each of `gathered` gets all of their events; else each row stays apart."""

    def __init__(
        self,
        operand: Stream,
        layout: Layout,
        gathered: list[Group],
        resources: Resources,
        *,
        cumulate: bool,
    ) -> None:
        super().__init__([operand], layout)
        self._operand, self._gathered = operand.layout, gathered
        self._resources, self._cumulate = resources, cumulate
        self._sources = layout.sources(operand.layout)

    def apply(self, *inputs: Rows) -> Rows:
        (rows,) = inputs
        earliest, owners = rows, np.arange(len(rows))
        if self._cumulate:
            arrivals = rows[:, self._operand[ARRIVAL]]
            _, firsts, owners = np.unique(arrivals, return_index=True, return_inverse=True)
            time, seq = rows[:, self._operand.span(START)].T
            earliest = rows[np.lexsort((seq, time, owners))[firsts]]
        out = projected(earliest, self._sources)
        if self._gathered:
            self.spend_on_tuples(rows, self._operand, self._resources)
        for group in self._gathered:
            handles = gather(rows, self._operand, owners, len(out), group, self._resources.pool)
            out[:, self.layout[group]] = handles
        return out
