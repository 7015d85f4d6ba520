"""The dependency tree of window versions.

The root is the oldest window, which depends on none. A version has up to two children, both
versions of the next window: one assumes that its partial match will be abandoned, and one that it
will complete, and so passes over the events that it would consume. A child is made only when it is
about to be scheduled, and the tree has a fixed number of nodes.

That group of events still grows while the child runs. So after each round the child inherits it
again, and is rolled back if it turns out to have used one of them.
"""

from typing import NamedTuple

import numpy as np

from eca_detectors.native.jit import inlined
from eca_detectors.operators.scan.index import CONSUMED, Index
from eca_detectors.operators.scan.lanes import BLOCK_BITS, LAST_LANE
from eca_detectors.operators.scan.matches import is_consumed
from eca_detectors.operators.scan.pattern import NONE, Pattern
from eca_detectors.operators.scan.run import (
    BLOCK,
    ENDED_BY,
    ENDS,
    ENTRY_LANES,
    ENTRY_WORDS,
    HAS_ENDED,
    START,
    TAKES,
    begin_run,
    trail_length,
)
from eca_detectors.operators.scan.speculation.markov import PIECES
from eca_detectors.operators.scan.windows import (
    after_window,
    earliest_match,
    next_window,
    window_end,
)
from eca_detectors.values.rows import Rows, Words, blank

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

# The words of `Tree.tally`. Those from WINDOWS on are the fields of `Counts`.
ROOT, SWEEP, SAMPLES, WINDOWS, MATCHES, ROWS, ROUNDS, RUN, USEFUL, WRONG, ROLLBACKS = range(11)

_CACHE_LINES = 16
"""Runs lie this many words apart at least, since different threads write them."""


class Tree(NamedTuple):
    nodes: Rows
    runs: Rows
    takes: Words  # by node, as a Runner has them
    ends: Words
    hidden: Words
    queue: Words  # room for a walk over the nodes
    tally: Words


class Stretch(NamedTuple):
    """What is known of the key's stream."""

    end: int
    heartbeat: int
    runs_open_windows: bool


def empty_tree(pattern: Pattern, nodes: int, run_width: int, window: int, tally: Words) -> Tree:
    trails = nodes, trail_length(pattern, window), ENTRY_WORDS
    tally[ROOT], tally[SWEEP] = NONE, 1
    return Tree(
        np.zeros((nodes, _NODE_WORDS), np.int64),
        blank(nodes, run_width + _CACHE_LINES),
        np.empty(trails, np.int64),
        np.empty(trails, np.int64),
        np.empty((nodes, (window >> BLOCK_BITS) + 2, 1), np.int64),
        np.empty(nodes, np.int64),
        tally,
    )


@inlined
def is_finished(tree: Tree, node: int) -> bool:
    return bool(tree.runs[node, HAS_ENDED] or tree.nodes[node, PIECES_RUN] == PIECES)


@inlined
def first_block(tree: Tree, node: int) -> int:
    return int(tree.runs[node, START] >> BLOCK_BITS)


@inlined
def add_version(
    pattern: Pattern, index: Index, tree: Tree, stretch: Stretch, parent: int, edge: int, start: int
) -> int:
    """A version of the first window from `start` on that can match: NONE if the tree is full."""
    node = 0
    while tree.nodes[node, SEEN] == tree.tally[SWEEP]:
        node += 1
        if node == len(tree.nodes):
            return NONE
    stop = NONE
    while True:
        start = next_window(pattern, index, start, stretch.end)
        if start >= stretch.end:
            return NO_WINDOW
        stop, is_closed = window_end(pattern, index, start, stretch.end, stretch.heartbeat, stop)
        may_match = earliest_match(pattern, index, start, stop) < stop
        if not is_closed and not (may_match and stretch.runs_open_windows):
            return NO_WINDOW
        if may_match:
            tree.nodes[node, STOP], tree.nodes[node, IS_CLOSED] = stop, is_closed
            _begin(tree, node, start)
            base = start >> BLOCK_BITS
            for block in range(base, ((stop - 1) >> BLOCK_BITS) + 1):
                tree.hidden[node, block - base, CONSUMED] = index.planes[block, CONSUMED]
            if parent != NONE:
                _inherit(pattern, tree, parent, edge, node)
            if pattern.every or not _is_hidden(tree, node, start):
                tree.nodes[node, SEEN] = tree.tally[SWEEP]
                return node
        start = after_window(pattern, start)


@inlined
def sweep(pattern: Pattern, tree: Tree) -> None:
    """Drops the versions that guessed wrong, rolls back the inconsistent, and frees the rest."""
    tree.tally[SWEEP] += 1
    tree.queue[0], at, count = tree.tally[ROOT], 0, int(tree.tally[ROOT] >= 0)
    while at < count:
        node, at = tree.queue[at], at + 1
        tree.nodes[node, SEEN] = tree.tally[SWEEP]
        has_matched = tree.runs[node, ENDS] > 0
        for edge in range(2):
            child = tree.nodes[node, edge]
            if child < 0:
                continue
            if (has_matched or is_finished(tree, node)) and has_matched != (edge == COMPLETES):
                tree.nodes[node, edge] = NONE
                tree.tally[WRONG] += 1
                continue
            _inherit(pattern, tree, node, edge, child)
            if _has_used_hidden(tree, child):
                _begin(tree, child, tree.runs[child, START])
                tree.tally[ROLLBACKS] += 1
            tree.queue[count], count = child, count + 1


@inlined
def _begin(tree: Tree, node: int, start: int) -> None:
    tree.nodes[node, ABANDONS] = tree.nodes[node, COMPLETES] = NONE
    tree.nodes[node, PIECES_RUN] = 0
    begin_run(tree.runs[node], start, True)


@inlined
def _entry(tree: Tree, node: int, at: int) -> tuple[Rows, int]:
    """A trail's takes, and then its ends."""
    takes = tree.runs[node, TAKES]
    return (tree.takes[node], at) if at < takes else (tree.ends[node], at - takes)


@inlined
def _inherit(pattern: Pattern, tree: Tree, parent: int, edge: int, child: int) -> None:
    """No window ends before an earlier one, so the parent's bitmap has all that ancestors hide."""
    hidden, base, parent_base = (
        tree.hidden[child],
        first_block(tree, child),
        first_block(tree, parent),
    )
    for block in range(base, ((tree.nodes[parent, STOP] - 1) >> BLOCK_BITS) + 1):
        _hide(hidden, block - base, tree.hidden[parent, block - parent_base, CONSUMED])
    for at in range((tree.runs[parent, TAKES] + tree.runs[parent, ENDS]) * (edge == COMPLETES)):
        entries, entry = _entry(tree, parent, at)
        if entries[entry, BLOCK] >= base and is_consumed(pattern, entries, entry):
            _hide(hidden, entries[entry, BLOCK] - base, entries[entry, ENTRY_LANES])


@inlined
def _hide(hidden: Words, block: int, lanes: int) -> None:
    # Writing what is there already would take the line out of another core's cache.
    if lanes & ~hidden[block, CONSUMED]:
        hidden[block, CONSUMED] |= lanes


@inlined
def _is_hidden(tree: Tree, node: int, row: int) -> bool:
    lanes = tree.hidden[node, (row >> BLOCK_BITS) - first_block(tree, node), CONSUMED]
    return bool(lanes >> (row & LAST_LANE) & 1)


@inlined
def _has_used_hidden(tree: Tree, node: int) -> bool:
    """Events that a run has only passed over make no difference to it."""
    run, base = tree.runs[node], first_block(tree, node)
    for at in range(run[TAKES] + run[ENDS]):
        entries, entry = _entry(tree, node, at)
        if entries[entry, ENTRY_LANES] & tree.hidden[node, entries[entry, BLOCK] - base, CONSUMED]:
            return True
    return bool(run[ENDED_BY] and _is_hidden(tree, node, run[ENDED_BY]))
