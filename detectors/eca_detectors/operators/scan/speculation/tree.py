"""The speculation kernel: a dependency tree of window versions, which threads run in rounds.

The root is the oldest window, which depends on none. A version has up to two children, both
versions of the next window. One assumes that the parent's partial match will be abandoned. The
other assumes that it will complete, and so *hides* the events that it would consume. A child is
made only when it is about to be scheduled, and the tree has a fixed number of nodes.

In each round, the k versions likeliest to survive run one piece further. Then one thread, the
leader, has the tree to itself. It passes newly hidden events down, rolls back the versions that
have used one, confirms the finished windows at the root, and chooses again. The choice does not
depend on timing. Pieces last microseconds, so threads wait by spinning and not on a lock.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eca_detectors.native.jit import inlined, kernel, stack_array
from eca_detectors.operators.scan import run as run_state
from eca_detectors.operators.scan import windows
from eca_detectors.operators.scan.index import BLOCK_BITS, CONSUMED, LAST_BIT, BitmapIndex
from eca_detectors.operators.scan.matches import Trails, confirm, has_room, is_consumed
from eca_detectors.operators.scan.pattern import NONE, ScanTables
from eca_detectors.operators.scan.run import RunContext, advance, begin_run, trail_length
from eca_detectors.operators.scan.speculation import work_queue
from eca_detectors.operators.scan.speculation.markov import MATCHED, PIECES, state_of
from eca_detectors.operators.scan.windows import NEXT
from eca_detectors.program.overflow import LOGGED
from eca_detectors.values.arrays import empty_rows
from eca_detectors.values.rows import Rows, Words

# A node. It begins with its children, by what they assume.
ABANDONS, COMPLETES = range(2)
STOP = 2  # the row after its window
SEEN = 3  # the last sweep that found it in the tree
PIECES_RUN = 4
IS_CLOSED = 5  # or else its window ends, so far, with the key's last event
STATES = 6  # the run's Markov state before each piece, and after the last
_NODE_WORDS = STATES + PIECES + 1

NO_WINDOW = -2
"""In place of a child: there is no further window to run yet."""

# The words of `VersionTree.stats`. From WINDOWS on, they are the fields of `SpeculationStats`.
ROOT, SWEEP, SAMPLES, WINDOWS, MATCHES, ROWS, ROUNDS, RUN, USEFUL, WRONG, ROLLBACKS = range(11)

_CACHE_LINES = 16
"""Words of padding between runs, which different threads write, against false sharing."""

# Why the kernel has returned
DONE, IDLE, NO_TRAIL, SAMPLED, _CONTINUE = range(5)

_MAX_SPINS = 1 << 17
"""After so many idle spins, a thread yields its core."""

_PARENT, _EDGE = range(2)

_no_log = stack_array(1)


class VersionTree(NamedTuple):
    nodes: Rows
    runs: Rows
    takes: Words  # by node, as in a RunContext
    ends: Words
    hidden: Words
    scratch: Words  # room for a walk over the nodes
    stats: Words


class StreamState(NamedTuple):
    """How far the key's stream has come."""

    end: int
    heartbeat: int
    runs_open_windows: bool


def empty_tree(
    pattern: ScanTables, nodes: int, run_width: int, window: int, stats: Words
) -> VersionTree:
    trails = nodes, trail_length(pattern, window), run_state.ENTRY_WORDS
    stats[ROOT], stats[SWEEP] = NONE, 1
    return VersionTree(
        np.zeros((nodes, _NODE_WORDS), np.int64),
        empty_rows(nodes, run_width + _CACHE_LINES),
        np.empty(trails, np.int64),
        np.empty(trails, np.int64),
        np.empty((nodes, (window >> BLOCK_BITS) + 2, 1), np.int64),
        np.empty(nodes, np.int64),
        stats,
    )


@inlined
def _is_finished(tree: VersionTree, node: int) -> bool:
    return bool(tree.runs[node, run_state.HAS_ENDED] or tree.nodes[node, PIECES_RUN] == PIECES)


@inlined
def _first_block(tree: VersionTree, node: int) -> int:
    return int(tree.runs[node, run_state.START] >> BLOCK_BITS)


@inlined
def _add_version(
    pattern: ScanTables,
    index: BitmapIndex,
    tree: VersionTree,
    stream: StreamState,
    parent: int,
    edge: int,
    start: int,
) -> int:
    """Adds a version of the first window from `start` that can match. NONE if the tree is full."""
    node = 0
    while tree.nodes[node, SEEN] == tree.stats[SWEEP]:
        node += 1
        if node == len(tree.nodes):
            return NONE
    stop = NONE
    while True:
        start = windows.next_window(pattern, index, start, stream.end)
        if start >= stream.end:
            return NO_WINDOW
        stop, is_closed = windows.window_end(
            pattern, index, start, stream.end, stream.heartbeat, stop
        )
        may_match = windows.earliest_match(pattern, index, start, stop) < stop
        if not is_closed and not (may_match and stream.runs_open_windows):
            return NO_WINDOW
        if may_match:
            tree.nodes[node, STOP], tree.nodes[node, IS_CLOSED] = stop, is_closed
            _begin(tree, node, start)
            base = start >> BLOCK_BITS
            for block in range(base, ((stop - 1) >> BLOCK_BITS) + 1):
                tree.hidden[node, block - base, CONSUMED] = index.bitmaps[block, CONSUMED]
            if parent != NONE:
                _inherit(pattern, tree, parent, edge, node)
            if pattern.every or not _is_hidden(tree, node, start):
                tree.nodes[node, SEEN] = tree.stats[SWEEP]
                return node
        start = windows.after_window(pattern, start)


@inlined
def _sweep(pattern: ScanTables, tree: VersionTree) -> None:
    """Drops the versions that guessed wrong, rolls back the inconsistent, and frees the rest."""
    tree.stats[SWEEP] += 1
    tree.scratch[0], at, count = tree.stats[ROOT], 0, int(tree.stats[ROOT] >= 0)
    while at < count:
        node, at = tree.scratch[at], at + 1
        tree.nodes[node, SEEN] = tree.stats[SWEEP]
        has_matched = tree.runs[node, run_state.ENDS] > 0
        for edge in range(2):
            child = tree.nodes[node, edge]
            if child < 0:
                continue
            if (has_matched or _is_finished(tree, node)) and has_matched != (edge == COMPLETES):
                tree.nodes[node, edge] = NONE
                tree.stats[WRONG] += 1
                continue
            _inherit(pattern, tree, node, edge, child)
            if _has_used_hidden(tree, child):
                _begin(tree, child, tree.runs[child, run_state.START])
                tree.stats[ROLLBACKS] += 1
            tree.scratch[count], count = child, count + 1


@inlined
def _begin(tree: VersionTree, node: int, start: int) -> None:
    tree.nodes[node, ABANDONS] = tree.nodes[node, COMPLETES] = NONE
    tree.nodes[node, PIECES_RUN] = 0
    begin_run(tree.runs[node], start, True)


@inlined
def _entry(tree: VersionTree, node: int, at: int) -> tuple[Rows, int]:
    """The array and index of a trail's entry, counting its takes and then its ends."""
    takes = tree.runs[node, run_state.TAKES]
    return (tree.takes[node], at) if at < takes else (tree.ends[node], at - takes)


@inlined
def _inherit(pattern: ScanTables, tree: VersionTree, parent: int, edge: int, child: int) -> None:
    """Hides from a child what its parent hides, and what it consumes if the child assumes so.

    No window ends before an earlier one, so the parent's bitmap has all that its ancestors hide.
    """
    base, parent_base = _first_block(tree, child), _first_block(tree, parent)
    hidden = tree.hidden[child]
    for block in range(base, ((tree.nodes[parent, STOP] - 1) >> BLOCK_BITS) + 1):
        _hide(hidden, block - base, tree.hidden[parent, block - parent_base, CONSUMED])
    for at in range(
        (tree.runs[parent, run_state.TAKES] + tree.runs[parent, run_state.ENDS])
        * (edge == COMPLETES)
    ):
        entries, entry = _entry(tree, parent, at)
        if entries[entry, run_state.BLOCK] >= base and is_consumed(pattern, entries, entry):
            _hide(
                hidden, entries[entry, run_state.BLOCK] - base, entries[entry, run_state.ENTRY_MASK]
            )


@inlined
def _hide(hidden: Words, block: int, mask: int) -> None:
    # Writing what is there already would take the line out of another core's cache.
    if mask & ~hidden[block, CONSUMED]:
        hidden[block, CONSUMED] |= mask


@inlined
def _is_hidden(tree: VersionTree, node: int, row: int) -> bool:
    mask = tree.hidden[node, (row >> BLOCK_BITS) - _first_block(tree, node), CONSUMED]
    return bool(mask >> (row & LAST_BIT) & 1)


@inlined
def _has_used_hidden(tree: VersionTree, node: int) -> bool:
    """Whether a run took, or was ended by, a hidden event. Events that it skipped do not matter."""
    run, base = tree.runs[node], _first_block(tree, node)
    for at in range(run[run_state.TAKES] + run[run_state.ENDS]):
        entries, entry = _entry(tree, node, at)
        if (
            entries[entry, run_state.ENTRY_MASK]
            & tree.hidden[node, entries[entry, run_state.BLOCK] - base, CONSUMED]
        ):
            return True
    return bool(run[run_state.ENDED_BY] and _is_hidden(tree, node, run[run_state.ENDED_BY]))


class Ranking(NamedTuple):
    """The Markov model's arrays, and scratch space in which the leader ranks versions."""

    completion: NDArray[np.float64]
    seen: Words
    sample: int
    candidates: Rows  # edges of the tree
    survival: NDArray[np.float64]  # of each candidate


@kernel
def run_rounds(
    pattern: ScanTables,
    index: BitmapIndex,
    tree: VersionTree,
    queue: Words,
    programs: Words,
    is_leader: bool,
    ranking: Ranking,
    stream: StreamState,
    record: Words,
    trails: Trails,
) -> int:
    """Runs pieces until done or idle. Only the leader uses the arguments after `is_leader`."""
    spins = 0
    while spins < _MAX_SPINS:
        node = work_queue.claim(queue)
        if node != NONE:
            _run_piece(pattern, index, tree, programs, node)
            work_queue.finish(queue)
            spins = 0
        elif is_leader and work_queue.is_round_over(queue):
            _sweep(pattern, tree)
            status = _confirm_roots(pattern, index, tree, ranking, record, trails)
            if status != _CONTINUE:
                return status
            wanted = work_queue.capacity(queue)
            count = _choose(pattern, index, tree, ranking, stream, record, wanted)
            if not count:
                return DONE
            work_queue.publish(queue, tree.scratch, count)
        elif work_queue.is_closed(queue):
            return DONE
        spins += 1
    return IDLE


@inlined
def _run_piece(
    pattern: ScanTables, index: BitmapIndex, tree: VersionTree, programs: Words, node: int
) -> None:
    start, stop = tree.runs[node, run_state.START], tree.nodes[node, STOP]
    stop -= (stop - start) * (PIECES - tree.nodes[node, PIECES_RUN]) // PIECES
    takes, ends, hidden = tree.takes[node], tree.ends[node], tree.hidden[node]
    log = _no_log()
    log[LOGGED] = 0
    context = RunContext(
        tree.runs, node, takes, ends, hidden, _first_block(tree, node), programs, log
    )
    advance(pattern, index, context, stop)


@inlined
def _confirm_roots(
    pattern: ScanTables,
    index: BitmapIndex,
    tree: VersionTree,
    ranking: Ranking,
    record: Words,
    trails: Trails,
) -> int:
    """Confirms finished roots. A root depends on no other window, so its matches stand."""
    stats = tree.stats
    while stats[ROOT] >= 0 and _is_finished(tree, stats[ROOT]):
        root = stats[ROOT]
        run, node = tree.runs[root], tree.nodes[root]
        if not (run[run_state.HAS_ENDED] or node[IS_CLOSED]):
            return DONE  # It must wait for events, and the later windows for it.
        if run[run_state.HAS_SET_ASIDE]:
            return DONE  # Only a sequential run reports which events overflowed.
        if run[run_state.ENDS]:
            if not has_room(trails, max(run[run_state.TAKES], run[run_state.ENDS])):
                return NO_TRAIL
            confirm(pattern, index, run, tree.takes[root], tree.ends[root], trails)
        node[STATES + node[PIECES_RUN]] = state_of(pattern, run)
        for piece in range(STATES, STATES + node[PIECES_RUN]):
            ranking.seen[node[piece], node[piece + 1]] += 1
        stats[SAMPLES] += node[PIECES_RUN]
        stats[USEFUL] += node[PIECES_RUN]
        stats[WINDOWS] += 1
        stats[ROWS] += run[run_state.AT] - run[run_state.START]
        stats[MATCHES] += run[run_state.ENDS] > 0
        record[NEXT] = windows.after_window(pattern, run[run_state.START])
        stats[ROOT] = node[COMPLETES if run[run_state.ENDS] else ABANDONS]
    return SAMPLED if stats[SAMPLES] >= ranking.sample else _CONTINUE


@inlined
def _choose(
    pattern: ScanTables,
    index: BitmapIndex,
    tree: VersionTree,
    ranking: Ranking,
    stream: StreamState,
    record: Words,
    wanted: int,
) -> int:
    """Lists the likeliest unfinished versions in `tree.scratch`, and returns their number.

    No version is likelier than its parent, so this is a best-first search from the root.
    """
    if tree.stats[ROOT] < 0:
        tree.stats[ROOT] = NONE
        tree.stats[SWEEP] += 1  # which frees every node
    candidates, chosen = _offer(ranking, 0, NONE, ROOT, 1.0), 0
    while candidates and chosen < wanted:
        parent, edge, survival = _take_likeliest(ranking, candidates)
        candidates -= 1
        links = tree.stats if parent == NONE else tree.nodes[parent]
        if links[edge] == NONE:
            start = record[NEXT]
            if parent != NONE:
                start = windows.after_window(pattern, tree.runs[parent, run_state.START])
            links[edge] = _add_version(pattern, index, tree, stream, parent, edge, start)
        node = links[edge]
        if node < 0:
            continue
        state, pieces = state_of(pattern, tree.runs[node]), tree.nodes[node, PIECES_RUN]
        completion = 1.0 if state == MATCHED else 0.0
        if not _is_finished(tree, node):
            completion = ranking.completion[PIECES - pieces, state]
            tree.nodes[node, STATES + pieces], tree.nodes[node, PIECES_RUN] = state, pieces + 1
            tree.scratch[chosen], chosen = node, chosen + 1
        candidates = _offer(ranking, candidates, node, ABANDONS, survival * (1 - completion))
        candidates = _offer(ranking, candidates, node, COMPLETES, survival * completion)
    tree.stats[ROUNDS] += chosen > 0
    tree.stats[RUN] += chosen
    return chosen


@inlined
def _offer(ranking: Ranking, count: int, parent: int, edge: int, survival: float) -> int:
    ranking.candidates[count, _PARENT], ranking.candidates[count, _EDGE] = parent, edge
    ranking.survival[count] = survival
    return count + (survival > 0)


@inlined
def _take_likeliest(ranking: Ranking, count: int) -> tuple[int, int, float]:
    candidates, survival, best, last = ranking.candidates, ranking.survival, 0, count - 1
    for at in range(1, count):
        if survival[at] > survival[best]:
            best = at
    taken = candidates[best, _PARENT], candidates[best, _EDGE], survival[best]
    _offer(ranking, best, candidates[last, _PARENT], candidates[last, _EDGE], survival[last])
    return taken
