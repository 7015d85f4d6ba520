"""Speculates over the windows of one key, on threads that last for as long as that takes."""

import os
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from eca_detectors.operators.scan.index import Index
from eca_detectors.operators.scan.keys import END, NEXT
from eca_detectors.operators.scan.matches import Trails
from eca_detectors.operators.scan.pattern import Compiled
from eca_detectors.operators.scan.speculation import rounds
from eca_detectors.operators.scan.speculation.board import IS_CLOSED, empty_board
from eca_detectors.operators.scan.speculation.markov import Markov
from eca_detectors.operators.scan.speculation.rounds import Choice, take_part
from eca_detectors.operators.scan.speculation.tree import SAMPLES, WINDOWS, Stretch, empty_tree
from eca_detectors.values.rows import Words, blank

MOST_VERSIONS = 64
"""To run at once. The leader's work between rounds grows with their square."""

_NODES_PER_VERSION = 8
_FEW_ROWS = 128
"""The leader would be through with so few before another thread had started."""


class Counts(NamedTuple):
    windows: int  # confirmed
    completed: int  # those of them that matched
    rows: int  # that they read
    rounds: int
    pieces: int
    useful_pieces: int  # those that confirmed windows ran, since their last rollback
    wrong_guesses: int
    rollbacks: int


class Speculator:
    def __init__(self, compiled: Compiled, versions: int) -> None:
        self.model = Markov()
        self._compiled, self._versions = compiled, min(versions, MOST_VERSIONS)
        self._tally = np.zeros(WINDOWS + len(Counts._fields), np.int64)

    @property
    def counts(self) -> Counts:
        return Counts(*self._tally[WINDOWS:].tolist())

    @property
    def runs_open_windows(self) -> bool:
        """It pays if most match before they close, for one that does not is run in vain."""
        return self._compiled.pattern.matches_once and self.model.mostly_completes

    def run(
        self,
        index: Index,
        record: Words,
        heartbeat: int,
        trails: Trails,
        emptied: Callable[[], Trails],
    ) -> None:
        """Adds the matches to `trails`, which `emptied` replaces when they are full."""
        pattern, backlog = self._compiled.pattern, int(record[END] - record[NEXT])
        nodes, window = _NODES_PER_VERSION * self._versions, min(pattern.events or backlog, backlog)
        tree = empty_tree(pattern, nodes, self._compiled.run_width, window, self._tally)
        board = empty_board(self._versions)
        stretch = Stretch(int(record[END]), heartbeat, self.runs_open_windows)
        candidates = blank(nodes + 3, 2), np.empty(nodes + 3)
        # A spinning thread without a core of its own would only be in the way.
        threads = min(self._versions, os.cpu_count() or 1) if backlog > _FEW_ROWS else 1
        _held, loaded = self._compiled.programs.loaded()
        programs = [loaded.copy() for _ in range(threads)]

        def step(thread: int) -> int:
            choice = Choice(self.model.completion, self.model.seen, self.model.sample, *candidates)
            shared = pattern, index, tree, board, programs[thread]
            status = take_part(*shared, thread == 0, choice, stretch, record, trails)
            if status == rounds.IDLE:
                time.sleep(0)
            return status

        def help_out(thread: int) -> None:
            while step(thread) != rounds.DONE:
                pass

        helpers = []
        try:
            for thread in range(1, threads):
                helper = threading.Thread(target=help_out, args=[thread], name="eca")
                helper.start()
                helpers.append(helper)
            while (status := step(0)) != rounds.DONE:
                if status == rounds.NO_TRAIL:
                    trails = emptied()
                elif status == rounds.SAMPLED:
                    self.model.update()
                    self._tally[SAMPLES] = 0
        finally:
            board[IS_CLOSED] = True
            for helper in helpers:
                helper.join()
