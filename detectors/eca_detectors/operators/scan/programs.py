"""Several programs in one array, so that a kernel can choose among them."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from eca_detectors.program.program import Program
from eca_detectors.values.interning import PoolView
from eca_detectors.values.pool import Pool
from eca_detectors.values.rows import Words


class Programs:
    def __init__(self, programs: Sequence[Program], pool: Pool) -> None:
        self._programs, self._pool = programs, pool
        sizes = [program.loaded_words for program in programs]
        self.offsets = np.array([0, *accumulate(sizes)][:-1], np.int64)
        self._loaded: tuple[PoolView | None, Words] = None, np.zeros(0, np.int64)

    def __len__(self) -> int:
        return len(self._programs)

    def loaded(self) -> tuple[PoolView | None, Words]:
        """Words for one thread to run, and the pool's arrays, to be held for as long as they do."""
        view, words = self._loaded
        if self._programs and view is not self._pool.view:
            view, parts = self._pool.view, []
            for program in self._programs:
                with program.loaded() as part:
                    parts.append(part)
            words = np.concatenate(parts)
            if view is not self._pool.view:
                return self.loaded()  # Another thread has grown the pool meanwhile.
            self._loaded = view, words
        return view, words.copy()
