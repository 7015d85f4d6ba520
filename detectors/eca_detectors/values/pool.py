"""The pool, which interns values of variable size: text, keys and tuples of events.

Equal values get equal handles, so kernels compare and hash them as words. A value never changes or
moves within a `PoolView`. Growing and collecting make new arrays, so other threads may go on
reading the old ones.

A lookup touches two places: the entry in the hash table, which has the high bits of the hash and
the value's offset, and the value itself, whose header word has its size and handle.
"""

import threading
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from eca_detectors.native.intrinsics import (
    copy_bytes,
    load_byte,
    load_unaligned,
    prefetch,
    scramble,
    shift_right,
)
from eca_detectors.native.jit import WORD_BYTES, inlined, kernel
from eca_detectors.values.arrays import read_only
from eca_detectors.values.rows import NULL, Scalar, Words

_COLLECT_AFTER_VALUES = 1 << 16
_COLLECT_AFTER_WORDS = 1 << 21
_SPARSEST_USE = 16

FIRST_WORD, BYTES, HASH = 0, 1, 2
SPAN_WORDS = 3

_EMPTY = 0
_PREFETCH_DISTANCE = 16
_OFFSET_MASK = (1 << 40) - 1
_HANDLE_MASK = (1 << 32) - 1


class PoolView(NamedTuple):
    spans: Words  # by handle: FIRST_WORD, BYTES, HASH
    words: Words  # the values, each after its header, and padded with zeros to whole words


class _Values(NamedTuple):
    """Selected values of a column in Arrow's layout for text."""

    offsets: Words
    data: int  # an address
    selected: Words


class Pool:
    def __init__(self) -> None:
        self._use(np.zeros((0, SPAN_WORDS), np.int64), np.zeros(0, np.int64))
        self._table = np.full(1, _EMPTY, np.int64)  # open addressing
        self._free: Words = np.zeros(0, np.int64)
        self._top = 0
        self._pinned: list[int] = []
        self._kept_values = self._kept_words = 0
        self._dictionaries: dict[object, tuple[pa.Array, Words]] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self.view.spans) - len(self._free)

    def intern(
        self, offsets: Words, data: NDArray[np.uint8], selected: Words | None = None
    ) -> Words:
        """Returns the handle of each `data[offsets[i]:offsets[i + 1]]`, or of the selected ones."""
        selected = np.arange(len(offsets) - 1) if selected is None else selected
        values = _Values(read_only(offsets), data.ctypes.data, selected)
        handles, done = np.empty(len(selected), np.int64), 0
        words = _hash_values(values, handles)
        with self._lock:
            self._reserve_words(words)
            while done < len(handles):
                if not len(self._free):
                    self._grow()
                done, used, self._top = _intern_values(
                    self.view, self._table, self._free, self._top, values, handles, done
                )
                self._free = self._free[used:]
        return handles

    def intern_text(self, text: pa.Array, selected: Words | None = None) -> Words:
        """Returns handles for a column of text, or for its selected rows. A null gives NULL."""
        if not pa.types.is_dictionary(text.type):
            handles = self.intern(*text_buffers(text), selected)
        elif not len(text.dictionary) or text.dictionary.null_count:
            return self.intern_text(text.dictionary_decode(), selected)
        else:
            indices = (text.indices.fill_null(0) if text.null_count else text.indices).to_numpy()
            handles = self._intern_entries(text.dictionary, _picked(indices, selected))
        if text.null_count:
            handles[_picked(text.is_null().to_numpy(zero_copy_only=False), selected)] = NULL
        return handles

    def _intern_entries(self, dictionary: pa.Array, indices: NDArray[np.integer]) -> Words:
        """Interns a dictionary's entries. Slices of a column share it, so handles are cached."""
        if len(dictionary) > _SPARSEST_USE * len(indices):
            return self.intern_text(dictionary.take(indices))
        place = dictionary.offset, len(dictionary), *(b and b.address for b in dictionary.buffers())
        # The cache holds the dictionary, so that no other can be allocated at its address.
        _, known = self._dictionaries.get(place) or self._dictionaries.setdefault(
            place, (dictionary, np.full(len(dictionary), NULL))
        )
        handles: Words = known.take(indices)
        if len(new := np.flatnonzero(handles == NULL)):
            entries = indices[new].astype(np.int64)
            handles[new] = known[entries] = self.intern_text(dictionary, entries)
        return handles

    def forget_dictionaries(self) -> None:
        self._dictionaries = {}

    def constant(self, text: str) -> int:
        """Interns a value that is never collected."""
        data = np.frombuffer(text.encode(), np.uint8)
        self._pinned.append(int(self.intern(np.array([0, len(data)]), data)[0]))
        return self._pinned[-1]

    def extract(self, handles: Words) -> tuple[Words, NDArray[np.uint8]]:
        """The reverse of `intern`: returns offsets and bytes. A null is empty."""
        view, handles = self.view, np.ascontiguousarray(handles)
        offsets = np.empty(len(handles) + 1, np.int64)
        data = np.empty(_measure_values(view, handles, offsets), np.uint8)
        _copy_values(view, handles, offsets, data.ctypes.data)
        return offsets, data

    def bytes_of(self, handles: Words) -> int:
        """The size of what `extract` would give."""
        offsets = np.empty(len(handles) + 1, np.int64)
        return _measure_values(self.view, np.ascontiguousarray(handles), offsets)

    def text(self, handles: Words) -> pa.Array:
        present = np.packbits(handles != NULL, bitorder="little")
        buffers = [pa.py_buffer(array) for array in (present, *self.extract(handles))]
        return pa.Array.from_buffers(pa.large_string(), len(handles), buffers)

    def is_worth_collecting(self, state_entries: int) -> bool:
        """Whether the pool has grown enough to repay a walk over all state."""
        return (
            len(self) > 2 * self._kept_values + max(_COLLECT_AFTER_VALUES, state_entries // 4)
            or self._top > 2 * self._kept_words + _COLLECT_AFTER_WORDS + state_entries
        )

    def collect(self, live: list[Words]) -> None:
        """Frees all values but those of `live`, whose handles stay as they are."""
        self.forget_dictionaries()
        is_live = np.zeros(len(self.view.spans), np.bool_)
        for handles in (*live, np.array(self._pinned, np.int64)):
            is_live[handles[handles != NULL]] = True
        kept = np.flatnonzero(is_live)
        spans = self.view.spans[: kept[-1] + 1 if len(kept) else 0].copy()
        words = np.empty(2 * int((spans[kept, BYTES] // WORD_BYTES + 2).sum()), np.int64)
        self._top = _compact(self.view.words, kept, spans, words)
        self._use(spans, words)
        self._free = np.flatnonzero(~is_live[: len(spans)])
        self._index(kept)
        self._kept_values, self._kept_words = len(kept), self._top

    def _use(self, spans: Words, words: Words) -> None:
        self.view = PoolView(spans, words)
        # One tuple, so that other threads see a consistent view. Getting an address is slow.
        self.located = self.view, spans.ctypes.data, words.ctypes.data

    def _reserve_words(self, count: int) -> None:
        if self._top + count > len(self.view.words):
            words = np.empty(2 * self._top + count, np.int64)
            words[: self._top] = self.view.words[: self._top]
            self._use(self.view.spans, words)

    def _grow(self) -> None:
        used = len(self.view.spans)
        spans = np.zeros((2 * used + 64, SPAN_WORDS), np.int64)
        spans[:used] = self.view.spans
        self._use(spans, self.view.words)
        self._free = np.arange(used, len(spans))
        self._index(np.arange(used))

    def _index(self, handles: Words) -> None:
        self._table = np.full(1 << (3 * len(self.view.spans)).bit_length(), _EMPTY, np.int64)
        _index_handles(self.view.spans, handles, self._table)


def _picked(values: NDArray[Scalar], selected: Words | None) -> NDArray[Scalar]:
    return values if selected is None else values.take(selected)


def is_plain_text(column: pa.Array) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def text_buffers(text: pa.Array) -> tuple[Words, NDArray[np.uint8]]:
    """A text column's offsets and bytes."""
    text = text if is_plain_text(text) else text.cast(pa.large_string())
    _, offsets, data = text.buffers()
    if offsets is None or not len(text):
        return np.zeros(len(text) + 1, np.int64), np.zeros(0, np.uint8)
    # Arrow's cast of a slice to wide offsets would take as long as all that lies before the slice.
    width = np.dtype(np.int32 if pa.types.is_string(text.type) else np.int64)
    own = np.frombuffer(offsets, width, len(text) + 1, text.offset * width.itemsize)
    return own.astype(np.int64, copy=False), np.frombuffer(data or b"", np.uint8)


@inlined
def _word_count(size: int) -> int:
    return (size + WORD_BYTES - 1) >> 3


@inlined
def _value(values: _Values, at: int) -> tuple[int, int]:
    """The address and size of a value."""
    row = values.selected[at]
    return values.data + values.offsets[row], values.offsets[row + 1] - values.offsets[row]


@inlined
def _word_of(value: int, size: int, word: int) -> int:
    """One word of a value, padded with zeros. It reads no byte outside the value."""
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
def _hash_values(values: _Values, hashes: Words) -> int:
    """Fills `hashes`, and returns how many words the values would take in the pool."""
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
    return hashed & ~_OFFSET_MASK | first_word


@inlined
def _header(size: int, handle: int) -> int:
    return size << 32 | handle


@inlined
def _entry_equals(pool: PoolView, entry: int, value: int, size: int, hashed: int) -> bool:
    first = entry & _OFFSET_MASK
    if entry != _entry(hashed, first) or pool.words[first - 1] & ~_HANDLE_MASK != _header(size, 0):
        return False
    differences = 0
    for word in range(_word_count(size)):
        differences |= pool.words[first + word] ^ _word_of(value, size, word)
    return differences == 0


@inlined
def _prefetch_ahead(pool: PoolView, table: Words, hashes: Words, at: int) -> None:
    """Prefetches for the values after `at`: first their table entry, later their words."""
    if at + 2 * _PREFETCH_DISTANCE < len(hashes):
        mask = len(table) - 1
        prefetch(table.ctypes.data + (hashes[at + 2 * _PREFETCH_DISTANCE] & mask) * WORD_BYTES)
        first = table[hashes[at + _PREFETCH_DISTANCE] & mask] & _OFFSET_MASK
        prefetch(pool.words.ctypes.data + (first - 1) * WORD_BYTES)
        prefetch(pool.words.ctypes.data + (first + 3) * WORD_BYTES)


@kernel
def _intern_values(
    pool: PoolView, table: Words, free: Words, top: int, values: _Values, handles: Words, start: int
) -> tuple[int, int, int]:
    """Replaces hashes by handles. Returns the next value, the handles used, and the new top."""
    used, mask = 0, len(table) - 1
    for at in range(start, len(handles)):
        _prefetch_ahead(pool, table, handles, at)
        value, size = _value(values, at)
        slot = handles[at] & mask
        while table[slot] != _EMPTY and not _entry_equals(
            pool, table[slot], value, size, handles[at]
        ):
            slot = (slot + 1) & mask
        if table[slot] == _EMPTY:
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
        handles[at] = pool.words[(table[slot] & _OFFSET_MASK) - 1] & _HANDLE_MASK
    return len(handles), used, top


@kernel
def _index_handles(spans: Words, handles: Words, table: Words) -> None:
    mask = len(table) - 1
    for handle in handles:
        slot = spans[handle, HASH] & mask
        while table[slot] != _EMPTY:
            slot = (slot + 1) & mask
        table[slot] = _entry(spans[handle, HASH], spans[handle, FIRST_WORD])


@kernel
def _measure_values(pool: PoolView, handles: Words, offsets: Words) -> int:
    offsets[0] = size = 0
    for at in range(len(handles)):
        size += pool.spans[handles[at], BYTES] if handles[at] != NULL else 0
        offsets[at + 1] = size
    return size


@kernel
def _copy_values(pool: PoolView, handles: Words, offsets: Words, data: int) -> None:
    for at in range(len(handles)):
        if handles[at] != NULL:
            source = pool.words.ctypes.data + pool.spans[handles[at], FIRST_WORD] * WORD_BYTES
            copy_bytes(data + offsets[at], source, offsets[at + 1] - offsets[at])


@kernel
def _compact(old_words: Words, kept: Words, spans: Words, words: Words) -> int:
    top = 0
    for handle in kept:
        first, spans[handle, FIRST_WORD] = spans[handle, FIRST_WORD], top + 1
        for word in range(first - 1, first + _word_count(spans[handle, BYTES])):
            words[top] = old_words[word]
            top += 1
    return top
