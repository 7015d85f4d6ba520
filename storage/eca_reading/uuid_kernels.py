"""Writes and checks the text of UUIDs, several times faster than Arrow's functions can."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from eca_detectors.native.jit import kernel
from eca_detectors.values.pool import text_buffers
from eca_detectors.values.rows import read_only

Bytes = NDArray[np.uint8]

_SHAPE = np.frombuffer(b"00000000-0000-0000-0000-000000000000", np.uint8)
_LENGTH = len(_SHAPE)
_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_PLACES = np.flatnonzero(ord("-") != _SHAPE)[::2].copy()  # of each byte's two digits
_IS_HYPHEN = ord("-") == _SHAPE
_HYPHENS = np.flatnonzero(_IS_HYPHEN)
_STRIDE = 2048  # rows, few enough to stay in the cache


def spelled(fixed: pa.Array) -> pa.Array:
    data = np.frombuffer(fixed.buffers()[1] or b"", np.uint8, 16 * len(fixed), 16 * fixed.offset)
    text = np.empty((len(fixed), _LENGTH), np.uint8)
    _spell(read_only(data.reshape(-1, 16)), text)
    offsets = np.arange(0, (len(fixed) + 1) * _LENGTH, _LENGTH)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.large_string(), len(fixed), buffers)


def all_canonical(text: pa.Array) -> bool:
    offsets, data = text_buffers(text)
    if (np.diff(offsets) != _LENGTH).any():
        return False
    rows, hyphens = (
        data[offsets[0] : offsets[-1]].reshape(-1, _LENGTH),
        np.tile(_IS_HYPHEN, (_STRIDE, 1)),
    )
    for first in range(0, len(rows), _STRIDE):
        block = rows[first : first + _STRIDE]
        is_digit = (block - ord("0") < 10) | (block - ord("a") < 6)
        at_hyphen = hyphens[: len(block)]
        if not ((is_digit & ~at_hyphen) | ((block == ord("-")) & at_hyphen)).all():
            return False
    return True


@kernel
def _spell(uuids: Bytes, text: Bytes) -> None:
    for at in range(len(uuids)):
        for byte in range(16):
            text[at, _PLACES[byte]] = _DIGITS[uuids[at, byte] >> 4]
            text[at, _PLACES[byte] + 1] = _DIGITS[uuids[at, byte] & 15]
        for place in _HYPHENS:
            text[at, place] = _SHAPE[place]
