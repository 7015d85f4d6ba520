"""Occurrences as the rows of an int64 matrix: their header and their special values.

Every row begins with a header: its position (time and seq) and its key. `layout` says what follows.
A value takes one or more words, and is null when its last word is NULL.
"""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.int64]
Rows = NDArray[np.int64]
Scalar = TypeVar("Scalar", bound=np.generic)

TIME, SEQ, KEY = 0, 1, 2
HEADER_WORDS = 3

NULL = -(2**63)
DEADLINE = 2**63 - 2
"""The seq of a deadline, which lies after every event of its time."""

NO_SOURCE = -1
"""In `Layout.sources`, a word that is to be NULL. Lower numbers are the words of a second row."""
