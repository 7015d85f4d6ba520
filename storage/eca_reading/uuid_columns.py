"""Shortcuts from whole columns to UUIDs as text: lower case, with hyphens.

The kernels are imported when first needed, since `emit` uses this package and needs no Numba.
"""

import pyarrow as pa
import pyarrow.compute as pc

from eca_reading.time_columns import matching, only

_PATTERN = r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
_FEW = 4096


def encoded(column: pa.Array) -> pa.Array:
    """As a dictionary."""
    if len(column) > _FEW and not column.null_count:
        from eca_detectors.values.pool import dictionary_encoded

        return dictionary_encoded(column)
    return column.dictionary_encode()


def from_text(text: pa.Array) -> pa.Array:
    if len(text) > _FEW and not text.null_count:
        from eca_reading.uuid_kernels import all_canonical

        if all_canonical(text):
            return text
    return matching(pc.ascii_lower(text), _PATTERN)


def from_bytes(column: pa.Array) -> pa.Array:
    """Of `pa.uuid()`, or of binary values of 16 bytes."""
    from eca_reading.uuid_kernels import spelled

    fixed = getattr(column, "storage", column).cast(pa.binary(16))
    return only(spelled(fixed), fixed.is_valid()) if fixed.null_count else spelled(fixed)
