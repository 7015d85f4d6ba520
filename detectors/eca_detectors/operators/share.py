"""Keeps one share of the keys, so that copies of an ordered operator can run side by side."""

from eca_detectors.native.jit import kernel
from eca_detectors.native.memory import scramble, shift_right
from eca_detectors.operators.base import Stream
from eca_detectors.operators.filters import Stateless
from eca_detectors.values.rows import KEY, Rows, blank, copy_row


class KeyShare(Stateless):
    def __init__(self, operand: Stream, share: int, shares: int) -> None:
        super().__init__([operand], operand.layout)
        self._share, self._shares = share, shares

    def apply(self, *inputs: Rows) -> Rows:
        out = blank(*inputs[0].shape)
        return out[: _keep_share(inputs[0], self._share, self._shares, out)]


@kernel
def _keep_share(rows: Rows, share: int, shares: int, out: Rows) -> int:
    count = 0
    for at in range(len(rows)):
        copy_row(out, count, rows, at)  # always, since a branch could not be predicted
        count += (shift_right(scramble(rows[at, KEY]), 32) * shares) >> 32 == share
    return count
