"""Drops repeated occurrences. Its state is those seen at times that have not yet passed."""

from collections.abc import Sequence

from eca_detectors.native.jit import inlined, kernel
from eca_detectors.operators.base import Heartbeat, Operator, Stream
from eca_detectors.state.buckets import BucketStore, Retention
from eca_detectors.state.directory import FULL, BucketView, bucket_key, locate, push
from eca_detectors.values.arrays import copy_row, empty_rows, first_rows
from eca_detectors.values.rows import KEY, SEQ, TIME, Rows


class Distinct(Operator):
    """Rows repeat if their key, time and bindings are equal, and with `by_position` their seq."""

    def __init__(self, operand: Stream, *, by_position: bool) -> None:
        layout = operand.layout
        identity = [TIME, *[SEQ] * by_position, *map(layout.__getitem__, layout.bindings.values())]
        self._seen = BucketStore(layout, Retention(0), identity)
        super().__init__([operand], layout, seen=self._seen)

    def process(self, inputs: Sequence[Rows], heartbeat: Heartbeat) -> Rows:
        (rows,) = inputs
        if not len(rows):
            return rows
        out = empty_rows(*rows.shape)
        done, count = _keep_new(self._seen.view, rows, 0, out, 0)
        while done < len(rows):
            self._seen.make_room(len(rows) - done)
            done, count = _keep_new(self._seen.view, rows, done, out, count)
        self._seen.record_added(int(rows[-1, TIME]), len(rows))
        return first_rows(out, count)


@inlined
def same_bucket(store: BucketView, kept: int, rows: Rows, at: int) -> bool:
    """Whether two rows have equal keys and indexed words, and not just colliding hashes."""
    differences = store.rows[kept, KEY] ^ rows[at, KEY]
    for word in store.indexed:
        differences |= store.rows[kept, word] ^ rows[at, word]
    return bool(differences == 0)


@kernel
def _keep_new(seen: BucketView, rows: Rows, start: int, out: Rows, count: int) -> tuple[int, int]:
    for at in range(start, len(rows)):
        key = bucket_key(rows, at, seen.indexed)
        _, kept, end = locate(seen, key)
        while kept < end and not same_bucket(seen, kept, rows, at):
            kept += 1
        if kept == end:
            if push(seen, key, rows, at) == FULL:
                return at, count
            copy_row(out, count, rows, at)
            count += 1
    return len(rows), count
