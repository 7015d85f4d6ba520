"""Keys: one word in a row, and one canonical text everywhere else.

A key of one integer, flag or time is its own word. Any other is the pool's handle for its text.
Match ids are made from that text, so it is fixed for good: integers and times (in microseconds)
in decimal digits, other numbers in plain notation without trailing zeros, `true` and `false`, and
text as it is. The parts of a longer key are escaped and joined by a unit separator.
"""

import math
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eca_detectors.plan import Kind
from eca_detectors.values.pool import Pool
from eca_detectors.values.rows import Words

SEPARATOR = "\x1f"
_ESCAPES = (("\x1b", "\x1be"), (SEPARATOR, "\x1bs"))
_PLAIN_KINDS = frozenset({Kind.BOOL, Kind.INT, Kind.TIME, Kind.DATE, Kind.DURATION})


def is_pooled(kinds: Sequence[Kind]) -> bool:
    return len(kinds) > 1 or not _PLAIN_KINDS.issuperset(kinds)


def key_words(columns: Sequence[pa.Array], kinds: Sequence[Kind], pool: Pool) -> Words:
    """The key's word for each row of an event table's key columns, which hold no null."""
    if not is_pooled(kinds):
        words: Words = columns[0].cast(pa.int64()).to_numpy()
        return words
    parts = [_canonical(column) for column in columns]
    if len(parts) == 1:
        return pool.intern_text(parts[0])
    for plain, escaped in _ESCAPES:
        parts = [pc.replace_substring(p.cast(pa.large_string()), plain, escaped) for p in parts]
    separator = pa.scalar(SEPARATOR, pa.large_string())
    return pool.intern_text(pc.binary_join_element_wise(*parts, separator))


def keys_to_arrow(words: Words, kinds: Sequence[Kind], pool: Pool) -> pa.Array:
    """Converts keys to a column that stays valid after the pool is collected."""
    return pool.text(words) if is_pooled(kinds) else pa.array(np.ascontiguousarray(words))


def keys_from_arrow(keys: pa.Array, kinds: Sequence[Kind], pool: Pool) -> Words:
    """The reverse of `keys_to_arrow`."""
    return pool.intern_text(keys) if is_pooled(kinds) else np.asarray(keys.to_numpy())


def key_text(keys: pa.Array, kinds: Sequence[Kind]) -> pa.Array:
    """The canonical text of keys from `keys_to_arrow`."""
    if not kinds:
        return pa.repeat(pa.scalar("", pa.large_string()), len(keys))
    return _canonical(keys.cast(pa.bool_()) if tuple(kinds) == (Kind.BOOL,) else keys)


def key_texts(columns: Sequence[pa.Array], kinds: Sequence[Kind]) -> pa.Array:
    """The canonical text of the key in each row of an event table's key columns."""
    pool = Pool()
    return key_text(keys_to_arrow(key_words(columns, kinds, pool), kinds, pool), kinds)


def key_parts(text: pa.Array, kinds: Sequence[Kind]) -> list[pa.Array]:
    """The canonical text of each part of the keys."""
    if len(kinds) <= 1:
        return [text] * len(kinds)
    split = pc.split_pattern(text, SEPARATOR)
    parts = [pc.list_element(split, index) for index in range(len(kinds))]
    for plain, escaped in reversed(_ESCAPES):
        parts = [pc.replace_substring(part, escaped, plain) for part in parts]
    return parts


def _canonical(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        return column
    if not pa.types.is_floating(column.type):
        return column.cast(pa.large_string())
    encoded = column.dictionary_encode()
    texts = [_float_text(number) for number in encoded.dictionary.to_pylist()]
    return pa.array(texts, pa.large_string()).take(encoded.indices)


def _float_text(number: float) -> str:
    if not math.isfinite(number):
        return repr(number)
    return str(int(number)) if number.is_integer() else format(Decimal(repr(number)), "f")
