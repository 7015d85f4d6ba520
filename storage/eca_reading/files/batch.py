"""Some rows of a file."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

BLOCK = 4 << 20
"""Characters of text read at a time."""

MAX_RECORD = 64 << 20
"""Characters in the longest row of a text file."""

MAX_COLUMNS = 10_000

Rows = tuple[pa.Table, Callable[[int], int]]
"""A block of a text file, and the line on which each of its rows begins."""


@dataclass(frozen=True)
class Batch:
    table: pa.Table
    first_seq: int
    place: Callable[[int], str]
    """Names a row of the table, counted from 0, by its file and its place there."""
