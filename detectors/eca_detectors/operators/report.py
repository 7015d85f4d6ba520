"""The root of a rule: keeps its matches until the engine collects them."""

from collections.abc import Sequence

from eca_detectors.found import Detacher, Found
from eca_detectors.operators.base import Heartbeat, Operator, Resources, Stream
from eca_detectors.plan import RulePlan
from eca_detectors.values.layout import Slot
from eca_detectors.values.rows import Rows


class Report(Operator):
    def __init__(
        self, rule: RulePlan, operand: Stream, values: dict[str, Slot], resources: Resources
    ) -> None:
        super().__init__([operand], operand.layout)
        self.rule = rule
        self._detach = Detacher(rule, operand.layout, values, resources.pool)
        self._limits = resources.limits
        self._found: list[Found] = []
        self._count = 0

    def process(self, inputs: Sequence[Rows], heartbeat: Heartbeat) -> Rows:
        (rows,) = inputs
        if len(rows):
            self._count += len(rows)
            self._limits.check_matches(self._count)
            self._found.append(self._detach(rows))
        return self.nothing

    def collect(self) -> list[Found]:
        found, self._found, self._count = self._found, [], 0
        return found
