"""Shortcuts from whole columns to UUIDs as text: lower case, with hyphens."""

import binascii
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eca_detectors.intake.time_columns import matching, only

_SHAPE = b"00000000-0000-0000-0000-000000000000"
_TO_SHAPE = bytes.maketrans(b"123456789abcdef", b"0" * 15)
_GROUPS = (0, 8, 12, 16, 20, 32)
_PATTERN = r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
_STRIDE = 4096  # rows, few enough to stay in the cache


def from_text(text: pa.Array) -> pa.Array:
    return text if _all_canonical(text.drop_null()) else matching(pc.ascii_lower(text), _PATTERN)


def from_bytes(column: pa.Array) -> pa.Array:
    """Of `pa.uuid()`, or of binary values of 16 bytes."""
    fixed = getattr(column, "storage", column).cast(pa.binary(16))
    data = fixed.buffers()[1].slice(16 * fixed.offset, 16 * len(fixed))
    text = np.full((len(fixed), len(_SHAPE)), ord("-"), np.uint8)
    digits = np.frombuffer(binascii.hexlify(data), np.uint8).reshape(-1, _GROUPS[-1])
    for hyphens, (start, stop) in enumerate(pairwise(_GROUPS)):
        text[:, start + hyphens : stop + hyphens] = digits[:, start:stop]
    offsets = np.arange(len(fixed) + 1, dtype=np.int64) * len(_SHAPE)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    return only(pa.Array.from_buffers(pa.large_string(), len(fixed), buffers), fixed.is_valid())


def _all_canonical(text: pa.Array) -> bool:
    """Several times faster than the regular expression."""
    _, offset_buffer, data = text.buffers()
    width = np.int64 if pa.types.is_large_string(text.type) else np.int32
    offsets = np.frombuffer(offset_buffer, width)[text.offset : text.offset + len(text) + 1]
    if (np.diff(offsets) != len(_SHAPE)).any():
        return False
    held, shapes = memoryview(data)[offsets[0] : offsets[-1]], _SHAPE * min(_STRIDE, len(text))
    strides = (bytes(held[at : at + len(shapes)]) for at in range(0, len(held), len(shapes)))
    return all(shapes.startswith(stride.translate(_TO_SHAPE)) for stride in strides)
