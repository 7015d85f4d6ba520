"""Hands out the pieces of a round to whichever threads come for them.

Three counters only ever grow: the pieces published, claimed and finished. The thread that publishes
them also claims them, so it never waits for a thread that has not begun.
"""

from typing import Any

import numpy as np
from numba import types

from eca_detectors.native.jit import inlined
from eca_detectors.native.memory import WORD_BYTES, acquire, pointer, primitive, release
from eca_detectors.operators.scan.pattern import NONE
from eca_detectors.values.rows import Words

_PUBLISHED, _CLAIMED, _FINISHED, IS_CLOSED, _NODES = range(5)


@primitive(types.boolean, types.int64, types.int64)
def _step_from(builder: Any, address: Any, word: Any) -> Any:
    """Adds one to a counter, atomically, if it still holds `word`."""
    following = builder.add(word, word.type(1))
    exchange = builder.cmpxchg(pointer(builder, address), word, following, "acq_rel", "acquire")
    return builder.extract_value(exchange, 1)


def empty_board(pieces: int) -> Words:
    return np.zeros(_NODES + pieces, np.int64)


@inlined
def _address(board: Words, word: int) -> int:
    return int(board.ctypes.data + word * WORD_BYTES)


@inlined
def capacity(board: Words) -> int:
    return len(board) - _NODES


@inlined
def publish(board: Words, nodes: Words, count: int) -> None:
    for at in range(count):
        board[_NODES + (board[_PUBLISHED] + at) % capacity(board)] = nodes[at]
    release(_address(board, _PUBLISHED), board[_PUBLISHED] + count)


@inlined
def claim(board: Words) -> int:
    """The node whose next piece the caller is to run, or NONE."""
    while True:
        piece = acquire(_address(board, _CLAIMED))
        if piece >= acquire(_address(board, _PUBLISHED)):
            return NONE
        if _step_from(_address(board, _CLAIMED), piece):
            return int(board[_NODES + piece % capacity(board)])


@inlined
def finish(board: Words) -> None:
    while not _step_from(_address(board, _FINISHED), acquire(_address(board, _FINISHED))):
        pass


@inlined
def is_round_over(board: Words) -> bool:
    return bool(acquire(_address(board, _FINISHED)) == board[_PUBLISHED])


@inlined
def is_closed(board: Words) -> bool:
    return bool(acquire(_address(board, IS_CLOSED)))
