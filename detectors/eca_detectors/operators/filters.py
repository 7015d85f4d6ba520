"""Selectors without state: they drop rows, or words of rows, or compute more words."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from eca_detectors.native.jit import kernel
from eca_detectors.native.memory import lowest_bit
from eca_detectors.operators.base import Deferred, Heartbeat, Operator, Stream
from eca_detectors.plan import Expression, Terms
from eca_detectors.program.instructions import LANES, UNDECIDED, passing
from eca_detectors.program.overflow import LOGGED, drained, new_log, note_blamed
from eca_detectors.program.program import Program
from eca_detectors.values.layout import START, Layout, Slot
from eca_detectors.values.pool import Pool
from eca_detectors.values.rows import (
    TIME,
    Rows,
    Words,
    blank,
    copy_row,
    project_row,
    projected,
    trimmed,
    widened,
)

Result = TypeVar("Result")


class Stateless(Operator):
    defers = True

    def process(self, inputs: Sequence[Rows], heartbeat: Heartbeat) -> Rows | Deferred:
        return (lambda: self.apply(*inputs)) if any(map(len, inputs)) else self.nothing

    def apply(self, *inputs: Rows) -> Rows:
        raise NotImplementedError

    def logged(self, run: Callable[[Words], Result]) -> Result:
        """Calls a kernel with a log of overflows: without room at first, since they are rare."""
        result = run(log := new_log())
        if log[LOGGED]:
            result = run(log := new_log(int(log[LOGGED])))
            self.set_aside(drained(log))
        return result


class Filter(Stateless):
    """Keeps the rows that pass `terms`, in another layout."""

    def __init__(self, operand: Stream, terms: Terms, layout: Layout, pool: Pool) -> None:
        super().__init__([operand], layout)
        self._program = Program(pool, operand.layout, terms=terms)
        self._sources = layout.sources(operand.layout)

    def apply(self, *inputs: Rows) -> Rows:
        out = blank(len(inputs[0]), self.layout.width)
        with self._program.loaded() as program:
            count = self.logged(lambda log: _filter(program, inputs[0], self._sources, out, log))
        return trimmed(out, count)


class Narrow(Stateless):
    """Keeps only some words of each row."""

    def __init__(self, operand: Stream, layout: Layout) -> None:
        super().__init__([operand], layout)
        self._sources = layout.sources(operand.layout)

    def apply(self, *inputs: Rows) -> Rows:
        return projected(inputs[0], self._sources)


class Within(Stateless):
    """Drops the occurrences that alone last longer than a window."""

    def __init__(self, operand: Stream, within: int) -> None:
        super().__init__([operand], operand.layout)
        self._within = within

    def apply(self, *inputs: Rows) -> Rows:
        (rows,) = inputs
        return rows.compress(rows[:, TIME] - rows[:, self.layout[START]] <= self._within, axis=0)


class Compute(Stateless):
    """Adds the values of expressions to each row, and drops the rows for which one overflows."""

    def __init__(self, operand: Stream, values: Mapping[Slot, Expression], pool: Pool) -> None:
        super().__init__([operand], operand.layout.extended(*values))
        self._program = Program(pool, self.layout, values=values)

    def apply(self, *inputs: Rows) -> Rows:
        def run(log: Words) -> Rows:
            out = widened(inputs[0], self.layout.width)
            with self._program.loaded() as program:
                return trimmed(out, _compute(program, out, log))

        return self.logged(run)


@kernel
def _filter(program: Words, rows: Rows, sources: Words, out: Rows, log: Words) -> int:
    count = 0
    for first in range(0, len(rows), LANES):
        lanes = passing(program, rows, first, min(LANES, len(rows) - first), rows, 0)
        note_blamed(log, program, program[UNDECIDED])
        while lanes:
            project_row(out, count, rows, first + lowest_bit(lanes), sources)
            lanes ^= 1 << lowest_bit(lanes)
            count += 1
    return count


@kernel
def _compute(program: Words, rows: Rows, log: Words) -> int:
    """Moves the rows that got their values to the front, and returns their number."""
    count = 0
    for first in range(0, len(rows), LANES):
        size = min(LANES, len(rows) - first)
        lanes = passing(program, rows, first, size, rows, 0)
        note_blamed(log, program, program[UNDECIDED])
        if not log[LOGGED]:
            count += size
            continue
        while lanes:
            copy_row(rows, count, rows, first + lowest_bit(lanes))
            lanes ^= 1 << lowest_bit(lanes)
            count += 1
    return count
