"""In each round, the k versions that are likeliest to survive run one piece further.

Between rounds one thread, the leader, has the tree to itself: it sweeps it, confirms the finished
windows at its root, and chooses again. What is chosen does not depend on timing, so neither do the
counts. Pieces last microseconds, which is why threads wait by spinning and not on a lock.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eca_detectors.native.jit import inlined, kernel
from eca_detectors.native.memory import stack_array
from eca_detectors.operators.scan.index import Index
from eca_detectors.operators.scan.keys import NEXT
from eca_detectors.operators.scan.matches import Trails, confirm, has_room
from eca_detectors.operators.scan.pattern import NONE, Pattern
from eca_detectors.operators.scan.reading import advance
from eca_detectors.operators.scan.run import (
    AT,
    ENDS,
    HAS_ENDED,
    HAS_SET_ASIDE,
    START,
    TAKES,
    Runner,
)
from eca_detectors.operators.scan.speculation import board as boards
from eca_detectors.operators.scan.speculation.markov import MATCHED, PIECES, state_of
from eca_detectors.operators.scan.speculation.tree import (
    ABANDONS,
    COMPLETES,
    IS_CLOSED,
    MATCHES,
    PIECES_RUN,
    ROOT,
    ROUNDS,
    ROWS,
    RUN,
    SAMPLES,
    STATES,
    STOP,
    SWEEP,
    USEFUL,
    WINDOWS,
    Stretch,
    Tree,
    add_version,
    first_block,
    is_finished,
    sweep,
)
from eca_detectors.operators.scan.windows import after_window
from eca_detectors.program.overflow import LOGGED
from eca_detectors.values.rows import Rows, Words

# Why the kernel has returned
DONE, IDLE, NO_TRAIL, SAMPLED, _GO_ON = range(5)

_PATIENCE = 1 << 17
"""Spins after which a thread lets others have its core."""

_PARENT, _EDGE = range(2)

_no_log = stack_array(1)


class Choice(NamedTuple):
    """What the leader chooses by."""

    completion: NDArray[np.float64]
    seen: Words
    sample: int
    candidates: Rows  # edges of the tree
    survival: NDArray[np.float64]  # of each candidate


@kernel
def take_part(
    pattern: Pattern,
    index: Index,
    tree: Tree,
    board: Words,
    programs: Words,
    is_leader: bool,
    choice: Choice,
    stretch: Stretch,
    record: Words,
    trails: Trails,
) -> int:
    """Runs pieces. Only the leader uses the arguments after `is_leader`."""
    spins = 0
    while spins < _PATIENCE:
        node = boards.claim(board)
        if node != NONE:
            _run_piece(pattern, index, tree, programs, node)
            boards.finish(board)
            spins = 0
        elif is_leader and boards.is_round_over(board):
            sweep(pattern, tree)
            status = _confirm_roots(pattern, index, tree, choice, record, trails)
            if status != _GO_ON:
                return status
            count = _choose(pattern, index, tree, choice, stretch, record, boards.capacity(board))
            if not count:
                return DONE
            boards.publish(board, tree.queue, count)
        elif boards.is_closed(board):
            return DONE
        spins += 1
    return IDLE


@inlined
def _run_piece(pattern: Pattern, index: Index, tree: Tree, programs: Words, node: int) -> None:
    start, stop = tree.runs[node, START], tree.nodes[node, STOP]
    stop -= (stop - start) * (PIECES - tree.nodes[node, PIECES_RUN]) // PIECES
    takes, ends, hidden = tree.takes[node], tree.ends[node], tree.hidden[node]
    log = _no_log()
    log[LOGGED] = 0
    runner = Runner(tree.runs, node, takes, ends, hidden, first_block(tree, node), programs, log)
    advance(pattern, index, runner, stop)


@inlined
def _confirm_roots(
    pattern: Pattern, index: Index, tree: Tree, choice: Choice, record: Words, trails: Trails
) -> int:
    """A finished root depends on nothing, so its matches stand."""
    tally = tree.tally
    while tally[ROOT] >= 0 and is_finished(tree, tally[ROOT]):
        root = tally[ROOT]
        run, node = tree.runs[root], tree.nodes[root]
        if not (run[HAS_ENDED] or node[IS_CLOSED]):
            return DONE  # It has to wait for events, and the windows behind it for it.
        if run[HAS_SET_ASIDE]:
            return DONE  # Only a sequential run says which events those were.
        if run[ENDS]:
            if not has_room(trails, max(run[TAKES], run[ENDS])):
                return NO_TRAIL
            confirm(pattern, index, run, tree.takes[root], tree.ends[root], trails)
        node[STATES + node[PIECES_RUN]] = state_of(pattern, run)
        for piece in range(STATES, STATES + node[PIECES_RUN]):
            choice.seen[node[piece], node[piece + 1]] += 1
        tally[SAMPLES] += node[PIECES_RUN]
        tally[USEFUL] += node[PIECES_RUN]
        tally[WINDOWS] += 1
        tally[ROWS] += run[AT] - run[START]
        tally[MATCHES] += run[ENDS] > 0
        record[NEXT] = after_window(pattern, run[START])
        tally[ROOT] = node[COMPLETES if run[ENDS] else ABANDONS]
    return SAMPLED if tally[SAMPLES] >= choice.sample else _GO_ON


@inlined
def _choose(
    pattern: Pattern,
    index: Index,
    tree: Tree,
    choice: Choice,
    stretch: Stretch,
    record: Words,
    wanted: int,
) -> int:
    """Lists the likeliest unfinished versions in the tree's queue.

    No version is likelier than its parent, so they are found by going down from the root, always
    along the likeliest edge not yet taken.
    """
    if tree.tally[ROOT] < 0:
        tree.tally[ROOT] = NONE
        tree.tally[SWEEP] += 1  # which frees every node
    candidates, chosen = _offer(choice, 0, NONE, ROOT, 1.0), 0
    while candidates and chosen < wanted:
        parent, edge, survival = _take_likeliest(choice, candidates)
        candidates -= 1
        links = tree.tally if parent == NONE else tree.nodes[parent]
        if links[edge] == NONE:
            start = record[NEXT]
            if parent != NONE:
                start = after_window(pattern, tree.runs[parent, START])
            links[edge] = add_version(pattern, index, tree, stretch, parent, edge, start)
        node = links[edge]
        if node < 0:
            continue
        state, pieces = state_of(pattern, tree.runs[node]), tree.nodes[node, PIECES_RUN]
        completion = 1.0 if state == MATCHED else 0.0
        if not is_finished(tree, node):
            completion = choice.completion[PIECES - pieces, state]
            tree.nodes[node, STATES + pieces], tree.nodes[node, PIECES_RUN] = state, pieces + 1
            tree.queue[chosen], chosen = node, chosen + 1
        candidates = _offer(choice, candidates, node, ABANDONS, survival * (1 - completion))
        candidates = _offer(choice, candidates, node, COMPLETES, survival * completion)
    tree.tally[ROUNDS] += chosen > 0
    tree.tally[RUN] += chosen
    return chosen


@inlined
def _offer(choice: Choice, count: int, parent: int, edge: int, survival: float) -> int:
    choice.candidates[count, _PARENT], choice.candidates[count, _EDGE] = parent, edge
    choice.survival[count] = survival
    return count + (survival > 0)


@inlined
def _take_likeliest(choice: Choice, count: int) -> tuple[int, int, float]:
    candidates, survival, best, last = choice.candidates, choice.survival, 0, count - 1
    for at in range(1, count):
        if survival[at] > survival[best]:
            best = at
    taken = candidates[best, _PARENT], candidates[best, _EDGE], survival[best]
    _offer(choice, best, candidates[last, _PARENT], candidates[last, _EDGE], survival[last])
    return taken
