"""The root of a rule: keeps its matches until the engine collects them."""

from collections.abc import Sequence

import numpy as np

from eca_detectors.found import Compressed, Detacher, Found
from eca_detectors.operators.base import Heartbeat, Operator, Resources, Stream
from eca_detectors.plan import Kind, RulePlan
from eca_detectors.program.magnitudes import is_computed
from eca_detectors.program.overflow import TOO_MANY_BITS, blamed
from eca_detectors.values.columns import too_wide
from eca_detectors.values.layout import Slot
from eca_detectors.values.rows import SEQ, Rows

# Beyond so many matches in a call, with so many to an event, a rule is probably on its way to
# `max_matches`. Such matches repeat themselves, so they wait compressed.
_MANY, _MANY_PER_EVENT = 1 << 20, 16


class Report(Operator):
    def __init__(
        self, rule: RulePlan, operand: Stream, values: dict[str, Slot], resources: Resources
    ) -> None:
        super().__init__([operand], operand.layout)
        self.rule = rule
        self._detach = Detacher(rule, operand.layout, values, resources.pool)
        self._computed_ints = [
            (value, operand.layout.span(values[name]))
            for name, value in rule.values
            if value.kind is Kind.INT and is_computed(value)
        ]
        self._resources = resources
        self._found: list[Found | Compressed] = []
        self._count = 0

    def process(self, inputs: Sequence[Rows], heartbeat: Heartbeat) -> Rows:
        (rows,) = inputs
        if len(rows) and len(rows := self._with_narrow_ints(rows)):
            self._count += len(rows)
            self._resources.limits.check_matches(self._count)
            self.spend_on_tuples(rows, self.layout, self._resources)
            found = self._detach(rows)
            is_flood = self._count > _MANY and len(rows) > _MANY_PER_EVENT * _positions(rows)
            self._found.append(Compressed(found) if is_flood else found)
        return self.nothing

    def collect(self) -> list[Found]:
        found, self._found, self._count = self._found, [], 0
        return [each.expanded() if isinstance(each, Compressed) else each for each in found]

    def discard(self) -> None:
        """Frees the matches of a rule that has stopped."""
        self._found = []

    def _with_narrow_ints(self, rows: Rows) -> Rows:
        for value, words in self._computed_ints:
            if (is_wide := too_wide(rows[:, words])).any():
                self.set_aside(blamed(value, self.layout, rows[is_wide]), TOO_MANY_BITS)
                rows = rows[~is_wide]
        return rows


def _positions(rows: Rows) -> int:
    return 1 + int(np.count_nonzero(rows[1:, SEQ] != rows[:-1, SEQ]))
