"""The last operator of a rule: it keeps the rule's matches until the engine collects them."""

from collections.abc import Sequence

import numpy as np

from eca_detectors.match_batch import BatchBuilder, CompressedBatch, MatchBatch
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


class MatchSink(Operator):
    def __init__(
        self, rule: RulePlan, operand: Stream, values: dict[str, Slot], resources: Resources
    ) -> None:
        super().__init__([operand], operand.layout)
        self.rule = rule
        self._to_batch = BatchBuilder(rule, operand.layout, values, resources.pool)
        self._computed_ints = [
            (value, operand.layout.span(values[name]))
            for name, value in rule.values
            if value.kind is Kind.INT and is_computed(value)
        ]
        self._resources = resources
        self._batches: list[MatchBatch | CompressedBatch] = []
        self._count = 0

    def process(self, inputs: Sequence[Rows], heartbeat: Heartbeat) -> Rows:
        (rows,) = inputs
        if len(rows) and len(rows := self._with_narrow_ints(rows)):
            self._count += len(rows)
            self._resources.limits.check_matches(self._count)
            self.spend_on_tuples(rows, self.layout, self._resources)
            batch = self._to_batch(rows)
            is_flood = self._count > _MANY and len(rows) > _MANY_PER_EVENT * _positions(rows)
            self._batches.append(CompressedBatch(batch) if is_flood else batch)
        return self.nothing

    def collect(self) -> list[MatchBatch]:
        batch, self._batches, self._count = self._batches, [], 0
        return [each.decompress() if isinstance(each, CompressedBatch) else each for each in batch]

    def discard(self) -> None:
        """Frees the matches of a rule that has stopped."""
        self._batches = []

    def _with_narrow_ints(self, rows: Rows) -> Rows:
        for value, words in self._computed_ints:
            if (is_wide := too_wide(rows[:, words])).any():
                self.set_aside(blamed(value, self.layout, rows[is_wide]), TOO_MANY_BITS)
                rows = rows[~is_wide]
        return rows


def _positions(rows: Rows) -> int:
    return 1 + int(np.count_nonzero(rows[1:, SEQ] != rows[:-1, SEQ]))
