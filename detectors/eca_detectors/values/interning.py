"""The kernels' view of the pool: its arrays, and how values get in and out of them.

Looking a value up touches two places. Its entry in the table has a tag from its hash, and where its
words are; the word before those has its size and handle.
"""

from typing import NamedTuple

from eca_detectors.native.jit import inlined, kernel
from eca_detectors.native.memory import (
    WORD_BYTES,
    copy_bytes,
    load_byte,
    load_unaligned,
    prefetch,
    scramble,
    shift_right,
)
from eca_detectors.values.rows import NULL, Words

FIRST_WORD, BYTES, HASH = 0, 1, 2
SPAN_WORDS = 3

EMPTY = 0
_LOOKAHEAD = 16
_PLACE_MASK = (1 << 40) - 1
_HANDLE_MASK = (1 << 32) - 1


class PoolView(NamedTuple):
    spans: Words  # by handle: FIRST_WORD, BYTES, HASH
    words: Words  # the values, each after its header, and padded with zeros to whole words


class Values(NamedTuple):
    """Some values of a column, as Arrow holds text."""

    offsets: Words
    data: int  # an address
    picks: Words


@inlined
def _word_count(size: int) -> int:
    return (size + WORD_BYTES - 1) >> 3


@inlined
def _value(values: Values, at: int) -> tuple[int, int]:
    """Its address and size."""
    pick = values.picks[at]
    return values.data + values.offsets[pick], values.offsets[pick + 1] - values.offsets[pick]


@inlined
def _word_of(value: int, size: int, word: int) -> int:
    """Padded with zeros, and read without touching a byte outside the value."""
    left = size - word * WORD_BYTES
    if left >= WORD_BYTES:
        return int(load_unaligned(value + word * WORD_BYTES))
    if size >= WORD_BYTES:
        return int(shift_right(load_unaligned(value + size - WORD_BYTES), 64 - 8 * left))
    packed = 0
    for byte in range(left):
        packed |= load_byte(value + byte) << 8 * byte
    return packed


@kernel
def hash_values(values: Values, hashes: Words) -> int:
    """Returns how many words the values would take."""
    words = 0
    for at in range(len(hashes)):
        value, size = _value(values, at)
        hashed = size << 56
        for word in range(_word_count(size)):
            hashed = scramble(hashed ^ _word_of(value, size, word))
        hashes[at] = hashed
        words += 1 + _word_count(size)
    return words


@inlined
def _entry(hashed: int, first_word: int) -> int:
    return hashed & ~_PLACE_MASK | first_word


@inlined
def _header(size: int, handle: int) -> int:
    return size << 32 | handle


@inlined
def _holds(pool: PoolView, entry: int, value: int, size: int, hashed: int) -> bool:
    first = entry & _PLACE_MASK
    if entry != _entry(hashed, first) or pool.words[first - 1] & ~_HANDLE_MASK != _header(size, 0):
        return False
    differences = 0
    for word in range(_word_count(size)):
        differences |= pool.words[first + word] ^ _word_of(value, size, word)
    return differences == 0


@inlined
def _look_ahead(pool: PoolView, table: Words, hashes: Words, at: int) -> None:
    """Starts to fetch what values soon after `at` will need: their entry, then their words."""
    if at + 2 * _LOOKAHEAD < len(hashes):
        mask = len(table) - 1
        prefetch(table.ctypes.data + (hashes[at + 2 * _LOOKAHEAD] & mask) * WORD_BYTES)
        first = table[hashes[at + _LOOKAHEAD] & mask] & _PLACE_MASK
        prefetch(pool.words.ctypes.data + (first - 1) * WORD_BYTES)
        prefetch(pool.words.ctypes.data + (first + 3) * WORD_BYTES)


@kernel
def intern_values(
    pool: PoolView, table: Words, free: Words, top: int, values: Values, handles: Words, start: int
) -> tuple[int, int, int]:
    """Replaces hashes by handles. Returns how far it came, the handles used, and the new top."""
    used, mask = 0, len(table) - 1
    for at in range(start, len(handles)):
        _look_ahead(pool, table, handles, at)
        value, size = _value(values, at)
        slot = handles[at] & mask
        while table[slot] != EMPTY and not _holds(pool, table[slot], value, size, handles[at]):
            slot = (slot + 1) & mask
        if table[slot] == EMPTY:
            if used == len(free):
                return at, used, top
            handle = free[used]
            pool.words[top] = _header(size, handle)
            top += 1
            table[slot] = _entry(handles[at], top)
            pool.spans[handle, FIRST_WORD] = top
            pool.spans[handle, BYTES] = size
            pool.spans[handle, HASH] = handles[at]
            for word in range(_word_count(size)):
                pool.words[top] = _word_of(value, size, word)
                top += 1
            used += 1
        handles[at] = pool.words[(table[slot] & _PLACE_MASK) - 1] & _HANDLE_MASK
    return len(handles), used, top


@kernel
def index_handles(spans: Words, handles: Words, table: Words) -> None:
    mask = len(table) - 1
    for handle in handles:
        slot = spans[handle, HASH] & mask
        while table[slot] != EMPTY:
            slot = (slot + 1) & mask
        table[slot] = _entry(spans[handle, HASH], spans[handle, FIRST_WORD])


@kernel
def measure_values(pool: PoolView, handles: Words, offsets: Words) -> int:
    offsets[0] = size = 0
    for at in range(len(handles)):
        size += pool.spans[handles[at], BYTES] if handles[at] != NULL else 0
        offsets[at + 1] = size
    return size


@kernel
def copy_values(pool: PoolView, handles: Words, offsets: Words, data: int) -> None:
    for at in range(len(handles)):
        if handles[at] != NULL:
            source = pool.words.ctypes.data + pool.spans[handles[at], FIRST_WORD] * WORD_BYTES
            copy_bytes(data + offsets[at], source, offsets[at + 1] - offsets[at])


@kernel
def compact(old_words: Words, kept: Words, spans: Words, words: Words) -> int:
    top = 0
    for handle in kept:
        first, spans[handle, FIRST_WORD] = spans[handle, FIRST_WORD], top + 1
        for word in range(first - 1, first + _word_count(spans[handle, BYTES])):
            words[top] = old_words[word]
            top += 1
    return top
