"""A lock-free queue that hands the pieces of a round to whichever threads ask for them.

Three counters only ever grow: the pieces published, claimed and finished. The thread that publishes
pieces also claims them, so it never waits for a thread that has not started.
"""

import numpy as np

from eca_detectors.native.intrinsics import acquire, increment_if, release
from eca_detectors.native.jit import WORD_BYTES, inlined
from eca_detectors.operators.scan.pattern import NONE
from eca_detectors.values.rows import Words

_PUBLISHED, _CLAIMED, _FINISHED, IS_CLOSED, _NODES = range(5)


def new_queue(pieces: int) -> Words:
    return np.zeros(_NODES + pieces, np.int64)


@inlined
def _address(queue: Words, word: int) -> int:
    return int(queue.ctypes.data + word * WORD_BYTES)


@inlined
def capacity(queue: Words) -> int:
    return len(queue) - _NODES


@inlined
def publish(queue: Words, nodes: Words, count: int) -> None:
    for at in range(count):
        queue[_NODES + (queue[_PUBLISHED] + at) % capacity(queue)] = nodes[at]
    release(_address(queue, _PUBLISHED), queue[_PUBLISHED] + count)


@inlined
def claim(queue: Words) -> int:
    """Claims a piece, and returns the node to run; or NONE if there is none."""
    while True:
        piece = acquire(_address(queue, _CLAIMED))
        if piece >= acquire(_address(queue, _PUBLISHED)):
            return NONE
        if increment_if(_address(queue, _CLAIMED), piece):
            return int(queue[_NODES + piece % capacity(queue)])


@inlined
def finish(queue: Words) -> None:
    while not increment_if(_address(queue, _FINISHED), acquire(_address(queue, _FINISHED))):
        pass


@inlined
def is_round_over(queue: Words) -> bool:
    return bool(acquire(_address(queue, _FINISHED)) == queue[_PUBLISHED])


@inlined
def is_closed(queue: Words) -> bool:
    return bool(acquire(_address(queue, IS_CLOSED)))
