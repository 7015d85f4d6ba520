"""Starts the threads that speculate on one key's windows, and decides for `auto` whether to."""

import os
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from eca_detectors.operators.scan.index import BitmapIndex
from eca_detectors.operators.scan.matches import Trails
from eca_detectors.operators.scan.pattern import CompiledScan
from eca_detectors.operators.scan.speculation import tree
from eca_detectors.operators.scan.speculation.markov import MarkovModel
from eca_detectors.operators.scan.speculation.tree import SAMPLES, WINDOWS, Ranking, StreamState
from eca_detectors.operators.scan.speculation.work_queue import IS_CLOSED, new_queue
from eca_detectors.operators.scan.windows import END, NEXT
from eca_detectors.values.arrays import empty_rows
from eca_detectors.values.rows import Words

_MAX_VERSIONS = 64
"""The most versions that run at once. The leader's work grows with their square."""

_NODES_PER_VERSION = 8
_FEW_ROWS = 128
"""The leader would finish so few rows before another thread had started."""

_WORTHWHILE_CALL = 0.0005
_WORTHWHILE_RUN = 0.000_008
"""In seconds. With less, starting threads or handing out pieces would cost more than it gains."""

_FIRST_TRIAL = 0.03
_TRIAL_CALLS = 3
_TRIAL_SHARE = 1 / 50
_MARGIN = 0.9
_SMOOTHING = 0.3


class SpeculationStats(NamedTuple):
    windows: int  # confirmed
    completed: int  # those of them that matched
    rows: int  # that they read
    rounds: int
    pieces: int
    useful_pieces: int  # those that confirmed windows ran, since their last rollback
    wrong_guesses: int
    rollbacks: int


class Speculator:
    def __init__(self, compiled: CompiledScan, versions: int) -> None:
        self.model = MarkovModel()
        self._compiled, self._versions = compiled, min(versions, _MAX_VERSIONS)
        self._stats = np.zeros(WINDOWS + len(SpeculationStats._fields), np.int64)

    @property
    def counts(self) -> SpeculationStats:
        return SpeculationStats(*self._stats[WINDOWS:].tolist())

    @property
    def runs_open_windows(self) -> bool:
        """Whether to run windows that have not closed. That pays only if most of them match."""
        return self._compiled.pattern.matches_once and self.model.mostly_completes

    def run(
        self,
        index: BitmapIndex,
        record: Words,
        heartbeat: int,
        trails: Trails,
        flush: Callable[[], Trails],
    ) -> None:
        """Adds the key's matches to `trails`. When those are full, `flush` returns empty ones."""
        pattern, backlog = self._compiled.pattern, int(record[END] - record[NEXT])
        nodes, window = _NODES_PER_VERSION * self._versions, min(pattern.events or backlog, backlog)
        versions = tree.empty_tree(pattern, nodes, self._compiled.run_width, window, self._stats)
        queue = new_queue(self._versions)
        stream = StreamState(int(record[END]), heartbeat, self.runs_open_windows)
        candidates = empty_rows(nodes + 3, 2), np.empty(nodes + 3)
        # A spinning thread without a core of its own would only be in the way.
        threads = min(self._versions, os.cpu_count() or 1) if backlog > _FEW_ROWS else 1
        _pool, loaded = self._compiled.programs.loaded()
        programs = [loaded.copy() for _ in range(threads)]

        def step(thread: int) -> int:
            model = self.model
            ranking = Ranking(model.completion, model.seen, model.sample, *candidates)
            shared = pattern, index, versions, queue, programs[thread]
            status = tree.run_rounds(*shared, thread == 0, ranking, stream, record, trails)
            if status == tree.IDLE:
                time.sleep(0)
            return status

        def help_leader(thread: int) -> None:
            while step(thread) != tree.DONE:
                pass

        helpers = []
        try:
            for thread in range(1, threads):
                helper = threading.Thread(target=help_leader, args=[thread], name="eca")
                helper.start()
                helpers.append(helper)
            while (status := step(0)) != tree.DONE:
                if status == tree.NO_TRAIL:
                    trails = flush()
                elif status == tree.SAMPLED:
                    self.model.update()
                    self._stats[SAMPLES] = 0
        finally:
            queue[IS_CLOSED] = True
            for helper in helpers:
                helper.join()


class SpeculationTuner:
    """Chooses between speculative and sequential runs by timing both on the work in hand.

    Which wins depends on the rule, the data and free cores, none of which is known beforehand. So
    the other way gets a trial now and then, seldom enough that a bad one costs little.
    """

    def __init__(self) -> None:
        self.speculates = False
        self._usual_cost = 0.0  # seconds a row, the way that has won
        self._until_trial = _FIRST_TRIAL  # seconds
        self._trial: list[tuple[int, float]] | None = None  # each call's rows and seconds

    def observe(self, rows: int, runs: int, seconds: float) -> None:
        """Records one call. `rows` counts the rows that runs read, leaving out wasted guesses."""
        if not rows:
            return
        if self._trial is not None:
            self._trial.append((rows, seconds))
            if len(self._trial) == _TRIAL_CALLS:
                self._judge(self._trial[1:])  # The first may have had to load a kernel.
        elif self.speculates or seconds >= max(_WORTHWHILE_CALL, runs * _WORTHWHILE_RUN):
            weight = _SMOOTHING if self._usual_cost else 1
            self._usual_cost += weight * (seconds / rows - self._usual_cost)
            self._until_trial -= seconds
            if self._until_trial <= 0:
                self.speculates, self._trial = not self.speculates, []

    def _judge(self, calls: list[tuple[int, float]]) -> None:
        rows, seconds = map(sum, zip(*calls, strict=True))
        if seconds / rows < self._usual_cost * (_MARGIN if self.speculates else 1 / _MARGIN):
            self._usual_cost = seconds / rows
        else:
            self.speculates = not self.speculates
        self._trial, self._until_trial = None, seconds / len(calls) * _TRIAL_CALLS / _TRIAL_SHARE
