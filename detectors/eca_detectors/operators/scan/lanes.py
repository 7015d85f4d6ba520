"""Sets of rows as words. Rows come in blocks of 64, and a row's lane is its bit in the block."""

from typing import Any

from numba import types

from eca_detectors.native.jit import inlined
from eca_detectors.native.memory import highest_bit, lowest_bit, primitive
from eca_detectors.program.instructions import LANES

BLOCK_BITS = 6
LAST_LANE = LANES - 1


@primitive(types.int64, types.int64)
def lane_count(builder: Any, lanes: Any) -> Any:
    return builder.ctpop(lanes)


@inlined
def up_to(lane: int) -> int:
    return ~(-2 << lane)


@inlined
def before_first(lanes: int) -> int:
    """All lanes below the lowest of `lanes`, which are not empty."""
    return int(~(-1 << lowest_bit(lanes)))


@inlined
def first_lanes(lanes: int, count: int) -> int:
    if lane_count(lanes) <= count:
        return lanes
    rest = lanes
    for _ in range(count):
        rest ^= 1 << lowest_bit(rest)
    return lanes ^ rest


@inlined
def lanes_between(start: int, stop: int) -> int:
    """The rows from `start` to before `stop`, as far as they lie in the block of `start`."""
    last = min(stop - 1, start | LAST_LANE)
    return (-1 << (start & LAST_LANE)) & up_to(last & LAST_LANE)


@inlined
def first_row(block: int, lanes: int) -> int:
    return int((block << BLOCK_BITS) + lowest_bit(lanes))


@inlined
def last_row(block: int, lanes: int) -> int:
    return int((block << BLOCK_BITS) + highest_bit(lanes))
