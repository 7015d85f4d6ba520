"""Values of no fixed size (text, keys, tuples of events), each kept once under a handle.

Equal values have equal handles, so kernels compare and hash them as words. A value never changes
or moves in the arrays of a `PoolView`: growing and collecting make new arrays, so other threads
may go on reading the old ones.
"""

import threading

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from eca_detectors.native.memory import WORD_BYTES
from eca_detectors.values.interning import (
    BYTES,
    EMPTY,
    SPAN_WORDS,
    PoolView,
    Values,
    compact,
    copy_values,
    hash_values,
    index_handles,
    intern_values,
    measure_values,
)
from eca_detectors.values.rows import NULL, Scalar, Words, read_only

_COLLECT_AFTER_VALUES = 1 << 16
_COLLECT_AFTER_WORDS = 1 << 21
_SPARSEST_USE = 16
_STRIDE = 1 << 15


class Pool:
    def __init__(self) -> None:
        self._use(np.zeros((0, SPAN_WORDS), np.int64), np.zeros(0, np.int64))
        self._table = np.full(1, EMPTY, np.int64)  # open addressing
        self._free: Words = np.zeros(0, np.int64)
        self._top = 0
        self._pinned: list[int] = []
        self._kept_values = self._kept_words = 0
        self._dictionaries: dict[object, tuple[pa.Array, Words]] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self.view.spans) - len(self._free)

    def intern(self, offsets: Words, data: NDArray[np.uint8], picks: Words | None = None) -> Words:
        """The handle of each `data[offsets[i]:offsets[i + 1]]`, or of those that `picks` lists."""
        picks = np.arange(len(offsets) - 1) if picks is None else picks
        values = Values(read_only(offsets), data.ctypes.data, picks)
        handles, done = np.empty(len(picks), np.int64), 0
        words = hash_values(values, handles)
        with self._lock:
            self._reserve_words(words)
            while done < len(handles):
                if not len(self._free):
                    self._grow()
                done, used, self._top = intern_values(
                    self.view, self._table, self._free, self._top, values, handles, done
                )
                self._free = self._free[used:]
        return handles

    def intern_text(self, text: pa.Array, picks: Words | None = None) -> Words:
        """Handles for a column of text, or for the rows that `picks` lists; NULL for its nulls."""
        if not pa.types.is_dictionary(text.type):
            handles = self.intern(*text_buffers(text), picks)
        elif not len(text.dictionary) or text.dictionary.null_count:
            return self.intern_text(text.dictionary_decode(), picks)
        else:
            indices = (text.indices.fill_null(0) if text.null_count else text.indices).to_numpy()
            handles = self._intern_entries(text.dictionary, _picked(indices, picks))
        if text.null_count:
            handles[_picked(text.is_null().to_numpy(zero_copy_only=False), picks)] = NULL
        return handles

    def _intern_entries(self, dictionary: pa.Array, indices: NDArray[np.integer]) -> Words:
        """Slices of a column share its dictionary, so its handles are kept once found."""
        if len(dictionary) > _SPARSEST_USE * len(indices):
            return self.intern_text(dictionary.take(indices))
        place = dictionary.offset, len(dictionary), *(b and b.address for b in dictionary.buffers())
        # Holding the dictionary keeps another from taking its place.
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
        """A handle that is never collected."""
        data = np.frombuffer(text.encode(), np.uint8)
        self._pinned.append(int(self.intern(np.array([0, len(data)]), data)[0]))
        return self._pinned[-1]

    def extract(self, handles: Words) -> tuple[Words, NDArray[np.uint8]]:
        """The values as `intern` takes them. A null is empty."""
        view, handles = self.view, np.ascontiguousarray(handles)
        offsets = np.empty(len(handles) + 1, np.int64)
        data = np.empty(measure_values(view, handles, offsets), np.uint8)
        copy_values(view, handles, offsets, data.ctypes.data)
        return offsets, data

    def bytes_of(self, handles: Words) -> int:
        """The size of what `extract` would give."""
        offsets = np.empty(len(handles) + 1, np.int64)
        return measure_values(self.view, np.ascontiguousarray(handles), offsets)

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
        self.forget_dictionaries()
        is_live = np.zeros(len(self.view.spans), np.bool_)
        for handles in (*live, np.array(self._pinned, np.int64)):
            is_live[handles[handles != NULL]] = True
        kept = np.flatnonzero(is_live)
        spans = self.view.spans[: kept[-1] + 1 if len(kept) else 0].copy()
        words = np.empty(2 * int((spans[kept, BYTES] // WORD_BYTES + 2).sum()), np.int64)
        self._top = compact(self.view.words, kept, spans, words)
        self._use(spans, words)
        self._free = np.flatnonzero(~is_live[: len(spans)])
        self._index(kept)
        self._kept_values, self._kept_words = len(kept), self._top

    def _use(self, spans: Words, words: Words) -> None:
        self.view = PoolView(spans, words)
        # In one tuple, for other threads; and only here, since an array's address is slow to get.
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
        self._table = np.full(1 << (3 * len(self.view.spans)).bit_length(), EMPTY, np.int64)
        index_handles(self.view.spans, handles, self._table)


def dictionary_encoded(column: pa.Array) -> pa.Array:
    """Of text or bytes without nulls, several times faster than Arrow's own."""
    pool, indices = Pool(), np.empty(len(column), np.int32)
    for first in range(0, len(column), _STRIDE):
        part = column.slice(first, _STRIDE)
        indices[first : first + _STRIDE] = pool.intern(*_byte_buffers(part))
    values = pool.text(np.arange(len(pool))).view(pa.large_binary()).cast(column.type)
    return pa.DictionaryArray.from_arrays(indices, values, safe=False)


def _byte_buffers(column: pa.Array) -> tuple[Words, NDArray[np.uint8]]:
    if not pa.types.is_fixed_size_binary(column.type):
        is_narrow = column.type in (pa.binary(), pa.string())
        return text_buffers(column.view(pa.string() if is_narrow else pa.large_string()))
    offsets = np.arange(column.offset, column.offset + len(column) + 1) * column.type.byte_width
    return offsets, np.frombuffer(column.buffers()[1], np.uint8)


def _picked(values: NDArray[Scalar], picks: Words | None) -> NDArray[Scalar]:
    return values if picks is None else values.take(picks)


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
