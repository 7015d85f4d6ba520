"""Exact arithmetic that overflows: which event is to blame, and a log of those.

A test that overflows is *undecided*. It does not pass, and unless another term rules the row out
anyway, one event is set aside: of those that the failed operation reads, the one with the largest
number. So one bad value is reported once, however many events it is compared with.
"""

import numpy as np

from eca_detectors.native.intrinsics import lowest_bit
from eca_detectors.native.jit import WORD_BYTES, inlined, kernel
from eca_detectors.plan import DECIMAL_DIGITS, Expression, Kind
from eca_detectors.program.instructions import BLAMED
from eca_detectors.program.reads import slots_read
from eca_detectors.program.scalars import is_null, word_at
from eca_detectors.values.arrays import address, distinct
from eca_detectors.values.layout import START, FieldSlot, Layout, SeqSlot, words_of
from eca_detectors.values.rows import DEADLINE, SEQ, TIME, Rows, Words

TOO_MANY_DIGITS = "a sum or product has more than 38 digits; scale it down, or use floats"
TOO_MANY_BITS = "a selected integer needs more than 64 bits; declare its field Decimal"

# A table of suspects: a header, and then an entry for each exact number that is read.
_COUNT, _START, _ENTRIES = range(3)
_IS_BOUND, _VALUE, _SIZE, _SEQ, _ENTRY_WORDS = range(5)
_DECIMAL_WORDS = words_of(Kind.DECIMAL)
_EXACT = Kind.INT, Kind.DECIMAL

LOGGED = 0
"""A log is an array: how many seqs were noted, and as many of them as it has room for."""


def suspects(expression: Expression, candidate: Layout, bound: Layout | None = None) -> list[int]:
    """The table from which `culprit` chooses."""
    entries: list[int] = []
    for slot in dict.fromkeys(slots_read([expression])):
        layout = candidate if slot in candidate or bound is None else bound
        if isinstance(slot, FieldSlot) and slot.kind in _EXACT and SeqSlot(slot.name) in layout:
            seq = layout[SeqSlot(slot.name)]
            entries += [int(layout is not candidate), layout[slot], words_of(slot.kind), seq]
    return [len(entries) // _ENTRY_WORDS, candidate.offsets.get(START, TIME), *entries]


@inlined
def culprit(table: int, candidate: int, bound: int) -> int:
    """The seq to set aside, given the addresses of a table of suspects and of two rows.

    If only aggregates are read, it is the event that completed the occurrence or, for a deadline,
    the one that started it.
    """
    seq, largest = word_at(candidate, SEQ), -1.0
    if seq == DEADLINE:
        seq = word_at(candidate, word_at(table, _START) + SEQ)
    for number in range(word_at(table, _COUNT)):
        entry = table + (_ENTRIES + number * _ENTRY_WORDS) * WORD_BYTES
        row = bound if word_at(entry, _IS_BOUND) else candidate
        size = _size(row + word_at(entry, _VALUE) * WORD_BYTES, word_at(entry, _SIZE))
        if size > largest:
            seq, largest = word_at(row, word_at(entry, _SEQ)), size
    return seq


@inlined
def _size(value: int, words: int) -> float:
    """Roughly the absolute value of an int or a decimal; -1 for a null."""
    if is_null(value, words):
        return -1.0
    sign, size = word_at(value, words - 1) >> 63, 0.0
    for word in range(words - 1, -1, -1):
        bits = word_at(value, word) ^ sign
        size = size * 2.0**64 + (bits + 2.0**64 if bits < 0 else float(bits))
    return size / 10.0**DECIMAL_DIGITS if words == _DECIMAL_WORDS else size


def blamed(expression: Expression, layout: Layout, rows: Rows) -> list[int]:
    """The seqs to set aside for rows in which an expression's value is out of range."""
    seqs = np.empty(len(rows), np.int64)
    _culprits(np.array(suspects(expression, layout), np.int64), rows, seqs)
    return list(distinct(seqs).tolist())


@kernel
def _culprits(table: Words, rows: Rows, seqs: Words) -> None:
    for at in range(len(rows)):
        seqs[at] = culprit(table.ctypes.data, address(rows, at, 0), 0)


def new_log(room: int = 0) -> Words:
    log = np.empty(1 + room, np.int64)
    log[LOGGED] = 0
    return log


def drained(log: Words) -> list[int]:
    """The seqs in a log that had room for them all, each once. It is left empty."""
    count, log[LOGGED] = int(log[LOGGED]), 0
    assert count < len(log)
    return distinct(log[1 : 1 + count]).tolist() if count else []


@inlined
def room_in(log: Words) -> int:
    return int(len(log) - 1 - log[LOGGED])


@inlined
def note(log: Words, seq: int) -> None:
    log[LOGGED] += 1
    if log[LOGGED] < len(log):
        log[log[LOGGED]] = seq


@inlined
def note_blamed(log: Words, program: Words, lanes: int) -> None:
    """Notes the events to blame for some of the lanes that the program last left undecided."""
    while lanes:
        note(log, program[program[BLAMED] + lowest_bit(lanes)])
        lanes ^= 1 << lowest_bit(lanes)
