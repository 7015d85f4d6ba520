"""Drops an occurrence that repeats another. Its state is those whose time has not yet passed."""

from collections.abc import Sequence

from eca_detectors.native.jit import inlined, kernel
from eca_detectors.operators.base import Heartbeat, Operator, Stream
from eca_detectors.state.directory import FULL, RunsView, locate, push, run_key
from eca_detectors.state.runs import Retention, Runs
from eca_detectors.values.rows import KEY, SEQ, TIME, Rows, blank, copy_row, trimmed


class Distinct(Operator):
    """Occurrences repeat if their key, time and bindings do, and with `by_position` their seq."""

    def __init__(self, operand: Stream, *, by_position: bool) -> None:
        layout = operand.layout
        identity = [TIME, *[SEQ] * by_position, *map(layout.__getitem__, layout.bindings.values())]
        self._seen = Runs(layout, Retention(0), identity)
        super().__init__([operand], layout, seen=self._seen)

    def process(self, inputs: Sequence[Rows], heartbeat: Heartbeat) -> Rows:
        (rows,) = inputs
        if not len(rows):
            return rows
        out = blank(*rows.shape)
        done, count = _keep_new(self._seen.view, rows, 0, out, 0)
        while done < len(rows):
            self._seen.make_room(len(rows) - done)
            done, count = _keep_new(self._seen.view, rows, done, out, count)
        self._seen.note(int(rows[-1, TIME]), len(rows))
        return trimmed(out, count)


@inlined
def same_run(runs: RunsView, kept: int, rows: Rows, at: int) -> bool:
    """Whether a kept row belongs to the run of another by right, and not by a hash collision."""
    differences = runs.rows[kept, KEY] ^ rows[at, KEY]
    for word in runs.indexed:
        differences |= runs.rows[kept, word] ^ rows[at, word]
    return bool(differences == 0)


@kernel
def _keep_new(seen: RunsView, rows: Rows, start: int, out: Rows, count: int) -> tuple[int, int]:
    for at in range(start, len(rows)):
        key = run_key(rows, at, seen.indexed)
        _, kept, end = locate(seen, key)
        while kept < end and not same_run(seen, kept, rows, at):
            kept += 1
        if kept == end:
            if push(seen, key, rows, at) == FULL:
                return at, count
            copy_row(out, count, rows, at)
            count += 1
    return len(rows), count
