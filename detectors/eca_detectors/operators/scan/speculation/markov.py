"""A Markov chain that predicts whether a run will match, from its progress and the window left.

A run's state is the number of events that it still needs, in at most LEVELS levels, and one step of
the chain is a piece of its window. The transitions are counted on confirmed runs.
"""

import numpy as np

from eca_detectors.native.jit import inlined
from eca_detectors.operators.scan.pattern import LEAST, STILL_NEEDED, ScanTables
from eca_detectors.operators.scan.run import COUNT, ENDS, HAS_ENDED, STEP
from eca_detectors.values.rows import Words

PIECES = 4
"""A window is run in this many pieces. More would notice wrong guesses sooner, and cost more."""

LEVELS = 32
MATCHED, FAILED = 0, LEVELS + 1
_STATES = LEVELS + 2

_SMOOTHING = 0.7
_FIRST_SAMPLE, _LARGEST_SAMPLE = 16, 2048


class MarkovModel:
    """With `fixed`, it always predicts that probability, as a baseline for comparison."""

    def __init__(self, fixed: float | None = None) -> None:
        self.seen = np.zeros((_STATES, _STATES), np.int64)  # transitions since the last update
        self.sample = _FIRST_SAMPLE  # how many are wanted for the next
        self.completion = np.empty((PIECES + 1, _STATES))  # by pieces left and state
        self._fixed = fixed
        self._is_known = np.zeros(_STATES, np.bool_)
        self._transitions = np.zeros((_STATES, _STATES))
        self._transitions[:, [MATCHED, FAILED]] = 0.5
        self._transitions[[MATCHED, FAILED]] = np.eye(_STATES)[[MATCHED, FAILED]]
        self._predict()

    @property
    def mostly_completes(self) -> bool:
        """Whether a new run is likely to match. It is true until the model has learnt otherwise."""
        return bool(self.completion[PIECES, LEVELS] >= 0.5)

    def update(self) -> None:
        totals = self.seen.sum(axis=1)
        states = np.flatnonzero(totals)
        weights = np.where(self._is_known[states], _SMOOTHING, 1.0)[:, np.newaxis]
        measured = self.seen[states] / totals[states, np.newaxis]
        self._transitions[states] += weights * (measured - self._transitions[states])
        self._is_known[states] = True
        self.seen[:] = 0
        self.sample = min(2 * self.sample, _LARGEST_SAMPLE)
        self._predict()

    def _predict(self) -> None:
        self.completion[0] = np.arange(_STATES) == MATCHED
        for left in range(1, PIECES + 1):
            self.completion[left] = self._transitions @ self.completion[left - 1]
        if self._fixed is not None:
            self.completion[1:, MATCHED + 1 : FAILED] = self._fixed


@inlined
def state_of(pattern: ScanTables, run: Words) -> int:
    if run[ENDS] or run[HAS_ENDED]:
        return MATCHED if run[ENDS] else FAILED
    step, total = pattern.steps[run[STEP]], pattern.steps[0, STILL_NEEDED]
    needed = step[STILL_NEEDED] - min(run[COUNT], step[LEAST])
    return int((needed * LEVELS + total - 1) // total)
