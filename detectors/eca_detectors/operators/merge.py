"""The collector: merges streams of one layout by position, the earlier first on a tie."""

from collections.abc import Sequence

from eca_detectors.operators.base import Stream
from eca_detectors.operators.filters import Stateless
from eca_detectors.values.rows import Rows, merged


class Merge(Stateless):
    def __init__(self, operands: Sequence[Stream]) -> None:
        super().__init__(operands, operands[0].layout)

    def apply(self, *inputs: Rows) -> Rows:
        if len(inputs) == 1:
            return inputs[0]
        half = len(inputs) // 2
        return merged(self.apply(*inputs[:half]), self.apply(*inputs[half:]))
