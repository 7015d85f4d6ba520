"""Marks each event of one type with the planes whose leaves it fits. No state."""

from collections.abc import Mapping

import numpy as np

from eca_detectors.native.jit import inlined, kernel
from eca_detectors.native.memory import lowest_bit, scramble
from eca_detectors.operators.base import Stream
from eca_detectors.operators.filters import Stateless
from eca_detectors.operators.scan.index import MARKS_PER_WORD
from eca_detectors.operators.scan.programs import Programs
from eca_detectors.plan import Call, Constant, Kind, Op, Read, Terms
from eca_detectors.program.instructions import LANES, UNDECIDED, passing
from eca_detectors.program.overflow import note_blamed
from eca_detectors.program.program import Program
from eca_detectors.program.reads import slot_of
from eca_detectors.values.columns import constant_words
from eca_detectors.values.layout import POOLED_KINDS, Layout
from eca_detectors.values.pool import Pool
from eca_detectors.values.rows import NULL, Rows, Words, blank, project_row

_VALUE, _MARKS = 0, 1


class Marking(Stateless):
    """Leaves that only compare a field with a constant are looked up together in a hash table, so
    that an `AllOf` of a hundred symbols costs what one does."""

    def __init__(
        self, operand: Stream, tests: Mapping[int, Terms], layout: Layout, words: int, pool: Pool
    ) -> None:
        """`tests` goes by plane. The marks are the last `words` of `layout`."""
        super().__init__([operand], layout)
        self._sources = layout.sources(operand.layout)[:-words]
        self._always = np.zeros(words, np.int64)
        values: dict[tuple[int, int], dict[int, Words]] = {}
        programs: dict[int, Program] = {}
        for plane, terms in tests.items():
            if not terms:
                _mark(self._always, plane)
            elif (equality := _equality(terms, operand.layout, pool)) is not None:
                field, value = equality
                marks = values.setdefault(field, {}).setdefault(value, np.zeros(words, np.int64))
                _mark(marks, plane)
            else:
                programs[plane] = Program(pool, operand.layout, terms=terms)
        self._tables = {field: _table(marks, words) for field, marks in values.items()}
        self._programs = Programs(list(programs.values()), pool)
        self._planes = np.array(list(programs), np.int64)

    def apply(self, *inputs: Rows) -> Rows:
        (rows,) = inputs
        out = blank(len(rows), self.layout.width)
        _held, programs = self._programs.loaded()
        tests = programs, self._programs.offsets, self._planes
        self.logged(lambda log: _test(rows, self._sources, self._always, *tests, out, log))
        for field, table in self._tables.items():
            _look_up(rows, *field, table, out)
        return out


def _mark(marks: Words, plane: int) -> None:
    marks[plane // MARKS_PER_WORD] |= 1 << plane % MARKS_PER_WORD


def _equality(terms: Terms, layout: Layout, pool: Pool) -> tuple[tuple[int, int], int] | None:
    """The first and last word of the field that must equal a constant, and the constant's word."""
    match terms:
        case (Call(Op.EQUAL, operands=(Read() as read, Constant() as constant)),):
            kinds = {read.kind, constant.kind}
            if kinds <= POOLED_KINDS or kinds in ({Kind.INT}, {Kind.BOOL}):
                value, *high = constant_words(constant, pool)
                if value != NULL and high in ([], [value >> 63]):
                    first = layout[slot_of(read)]
                    return (first, first + len(high)), value
    return None


def _table(marks: Mapping[int, Words], words: int) -> Words:
    """Open addressing. An unused entry has the value NULL and no marks."""
    table = np.zeros((1 << (8 * len(marks)).bit_length(), _MARKS + words), np.int64)
    table[:, _VALUE] = NULL
    _fill(table, np.column_stack([list(marks), list(marks.values())]))
    return table


@inlined
def _entry(table: Words, value: int) -> int:
    slot = scramble(value) & (len(table) - 1)
    while table[slot, _VALUE] != value and table[slot, _VALUE] != NULL:
        slot = (slot + 1) & (len(table) - 1)
    return int(slot)


@kernel
def _fill(table: Words, entries: Words) -> None:
    for at in range(len(entries)):
        slot = _entry(table, entries[at, _VALUE])
        for word in range(table.shape[1]):
            table[slot, word] = entries[at, word]


@kernel
def _look_up(rows: Rows, first: int, last: int, table: Words, out: Rows) -> None:
    shift = out.shape[1] - table.shape[1]
    for at in range(len(rows)):
        if rows[at, last] != NULL:
            slot = _entry(table, rows[at, first])
            for word in range(_MARKS, table.shape[1]):
                out[at, shift + word] |= table[slot, word]


@kernel
def _test(
    rows: Rows,
    sources: Words,
    always: Words,
    programs: Words,
    offsets: Words,
    planes: Words,
    out: Rows,
    log: Words,
) -> None:
    for first in range(0, len(rows), LANES):
        count = min(LANES, len(rows) - first)
        for at in range(first, first + count):
            project_row(out, at, rows, at, sources)
            for word in range(len(always)):
                out[at, len(sources) + word] = always[word]
        for number in range(len(planes)):
            word, bit = divmod(planes[number], MARKS_PER_WORD)
            program = programs[offsets[number] :]
            lanes = passing(program, rows, first, count, rows, 0)
            note_blamed(log, program, program[UNDECIDED])
            while lanes:
                out[first + lowest_bit(lanes), len(sources) + word] |= 1 << bit
                lanes ^= 1 << lowest_bit(lanes)
