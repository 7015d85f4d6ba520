"""Values of no fixed size (text, keys, tuples of events), each kept once under a handle.

Equal values have equal handles, so kernels compare and hash them as words. A value never changes
or moves in the arrays of a `PoolView`: growing and collecting make new arrays, so other threads
may go on reading the old ones.
"""

import threading
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from eca_detectors.native.jit import inlined, kernel
from eca_detectors.native.memory import WORD_BYTES, copy_bytes, scramble
from eca_detectors.values.rows import NULL, Words, read_only

FIRST_WORD, BYTES, HASH = 0, 1, 2
SPAN_WORDS = 3

_EMPTY = -1
_COLLECT_AFTER_VALUES = 1 << 16
_COLLECT_AFTER_WORDS = 1 << 21


class PoolView(NamedTuple):
    spans: Words  # by handle: FIRST_WORD, BYTES, HASH
    words: Words  # the values, each padded with zeros to whole words


class Pool:
    def __init__(self) -> None:
        self.view = PoolView(np.zeros((0, SPAN_WORDS), np.int64), np.zeros(0, np.int64))
        self._table = np.full(1, _EMPTY, np.int64)  # open addressing, of handles
        self._free: Words = np.zeros(0, np.int64)
        self._top = 0
        self._pinned: list[int] = []
        self._kept_values = self._kept_words = 0
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self.view.spans) - len(self._free)

    def intern(self, offsets: Words, data: NDArray[np.uint8]) -> Words:
        """The handle of each `data[offsets[i]:offsets[i + 1]]`."""
        handles = np.empty(len(offsets) - 1, np.int64)
        words = int(offsets[-1] - offsets[0]) // WORD_BYTES + len(handles) + 1
        offsets, done = read_only(offsets), 0
        with self._lock:
            self._reserve_words(words)
            while done < len(handles):
                if not len(self._free):
                    self._grow()
                done, used, self._top = _intern(
                    self.view, self._table, self._free, self._top,
                    offsets, data.ctypes.data, handles, done,
                )  # fmt: skip
                self._free = self._free[used:]
        return handles

    def intern_text(self, text: pa.Array) -> Words:
        """Handles for a column of text, and NULL for its nulls."""
        if pa.types.is_dictionary(text.type):
            if len(text.dictionary) > len(text) or not len(text.dictionary):
                return self.intern_text(text.dictionary_decode())
            indices = text.indices.fill_null(0) if text.null_count else text.indices
            handles: Words = self.intern_text(text.dictionary)[indices.to_numpy()]
        else:
            handles = self.intern(*text_buffers(text))
        if text.null_count:
            handles[text.is_null().to_numpy(zero_copy_only=False)] = NULL
        return handles

    def constant(self, text: str) -> int:
        """A handle that is never collected."""
        data = np.frombuffer(text.encode(), np.uint8)
        self._pinned.append(int(self.intern(np.array([0, len(data)]), data)[0]))
        return self._pinned[-1]

    def extract(self, handles: Words) -> tuple[Words, NDArray[np.uint8]]:
        """The values as `intern` takes them. A null is empty."""
        view, handles = self.view, np.ascontiguousarray(handles)
        present = handles != NULL
        offsets = np.zeros(len(handles) + 1, np.int64)
        offsets[1:][present] = view.spans[handles[present], BYTES]
        np.cumsum(offsets, out=offsets)
        data = np.empty(offsets[-1], np.uint8)
        _extract(view, handles, offsets, data.ctypes.data)
        return offsets, data

    def text(self, handles: Words) -> pa.Array:
        present = np.packbits(handles != NULL, bitorder="little")
        buffers = [pa.py_buffer(array) for array in (present, *self.extract(handles))]
        return pa.Array.from_buffers(pa.large_string(), len(handles), buffers)

    def is_worth_collecting(self, state_entries: int) -> bool:
        """True once enough is new to pay for a walk over all state."""
        return (
            len(self) > 2 * self._kept_values + max(_COLLECT_AFTER_VALUES, state_entries // 4)
            or self._top > 2 * self._kept_words + _COLLECT_AFTER_WORDS + state_entries
        )

    def collect(self, live: list[Words]) -> None:
        """Frees all values but those of `live`, whose handles stay as they are."""
        is_live = np.zeros(len(self.view.spans), np.bool_)
        for handles in (*live, np.array(self._pinned, np.int64)):
            is_live[handles[handles != NULL]] = True
        kept = np.flatnonzero(is_live)
        spans = self.view.spans[: kept[-1] + 1 if len(kept) else 0].copy()
        words = np.empty(2 * int((spans[kept, BYTES] // WORD_BYTES + 1).sum()), np.int64)
        self._top = _compact(self.view.words, kept, spans, words)
        self.view = PoolView(spans, words)
        self._free = np.flatnonzero(~is_live[: len(spans)])
        self._index(kept)
        self._kept_values, self._kept_words = len(kept), self._top

    def _reserve_words(self, count: int) -> None:
        if self._top + count > len(self.view.words):
            words = np.empty(2 * self._top + count, np.int64)
            words[: self._top] = self.view.words[: self._top]
            self.view = PoolView(self.view.spans, words)

    def _grow(self) -> None:
        used = len(self.view.spans)
        spans = np.zeros((2 * used + 64, SPAN_WORDS), np.int64)
        spans[:used] = self.view.spans
        self.view = PoolView(spans, self.view.words)
        self._free = np.arange(used, len(spans))
        self._index(np.arange(used))

    def _index(self, handles: Words) -> None:
        self._table = np.full(1 << (2 * len(self.view.spans)).bit_length(), _EMPTY, np.int64)
        _index(self.view.spans, handles, self._table)


def text_buffers(text: pa.Array) -> tuple[Words, NDArray[np.uint8]]:
    """A text column's offsets and bytes."""
    text = text.cast(pa.large_string())
    _, offsets, data = text.buffers()
    if offsets is None or not len(text):
        return np.zeros(len(text) + 1, np.int64), np.zeros(0, np.uint8)
    return (
        np.frombuffer(offsets, np.int64, len(text) + 1, text.offset * WORD_BYTES),
        np.frombuffer(data or b"", np.uint8),
    )


@inlined
def _word_count(size: int) -> int:
    return (size + WORD_BYTES - 1) >> 3


@inlined
def _holds(pool: PoolView, handle: int, first_word: int, size: int, hashed: int) -> bool:
    if pool.spans[handle, HASH] != hashed or pool.spans[handle, BYTES] != size:
        return False
    own = pool.spans[handle, FIRST_WORD]
    differences = 0
    for word in range(_word_count(size)):
        differences |= pool.words[own + word] ^ pool.words[first_word + word]
    return differences == 0


@kernel
def _intern(
    pool: PoolView,
    table: Words,
    free: Words,
    top: int,
    offsets: Words,
    data: int,
    handles: Words,
    start: int,
) -> tuple[int, int, int]:
    """Each value is first copied to the top, to be read as words, and stays there if it is new."""
    used, mask = 0, len(table) - 1
    for at in range(start, len(handles)):
        size = offsets[at + 1] - offsets[at]
        pool.words[top + (size >> 3)] = 0
        copy_bytes(pool.words.ctypes.data + top * WORD_BYTES, data + offsets[at], size)
        hashed = scramble(size)
        for word in range(top, top + _word_count(size)):
            hashed = scramble(hashed ^ pool.words[word])
        slot = hashed & mask
        while table[slot] != _EMPTY and not _holds(pool, table[slot], top, size, hashed):
            slot = (slot + 1) & mask
        if table[slot] == _EMPTY:
            if used == len(free):
                return at, used, top
            table[slot] = handle = free[used]
            pool.spans[handle, FIRST_WORD] = top
            pool.spans[handle, BYTES] = size
            pool.spans[handle, HASH] = hashed
            top += _word_count(size)
            used += 1
        handles[at] = table[slot]
    return len(handles), used, top


@kernel
def _index(spans: Words, handles: Words, table: Words) -> None:
    mask = len(table) - 1
    for handle in handles:
        slot = spans[handle, HASH] & mask
        while table[slot] != _EMPTY:
            slot = (slot + 1) & mask
        table[slot] = handle


@kernel
def _extract(pool: PoolView, handles: Words, offsets: Words, data: int) -> None:
    for at in range(len(handles)):
        if handles[at] != NULL:
            source = pool.words.ctypes.data + pool.spans[handles[at], FIRST_WORD] * WORD_BYTES
            copy_bytes(data + offsets[at], source, offsets[at + 1] - offsets[at])


@kernel
def _compact(old_words: Words, kept: Words, spans: Words, words: Words) -> int:
    top = 0
    for handle in kept:
        first, spans[handle, FIRST_WORD] = spans[handle, FIRST_WORD], top
        for word in range(first, first + _word_count(spans[handle, BYTES])):
            words[top] = old_words[word]
            top += 1
    return top
