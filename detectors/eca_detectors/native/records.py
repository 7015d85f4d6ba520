"""Passes a kernel any number of named tuples, as the rows of one array.

Numba would compile a kernel anew for each length of a tuple, and its lists need reference counts.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from eca_detectors.native.memory import WORD_BYTES, pointer

Record = TypeVar("Record", bound=tuple[Any, ...])

_WORD = ir.IntType(64)


def as_records(records: Iterable[tuple[Any, ...]]) -> NDArray[np.int64]:
    """Of integers, contiguous int64 arrays and more such tuples. Keep the arrays alive."""
    return np.array([list(_words(record)) for record in records], np.int64)


def _words(record: tuple[Any, ...]) -> Iterator[int]:
    for value in record:
        if isinstance(value, tuple):
            yield from _words(value)
        elif isinstance(value, np.ndarray):
            assert (value.flags.c_contiguous, value.dtype) == (True, np.int64)
            yield from (value.ctypes.data, *value.shape)
        else:
            yield value


def _record_at(typing: Any, address: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        count = 0

        def word() -> Any:
            nonlocal count
            count += 1
            offset = _WORD((count - 1) * WORD_BYTES)
            return builder.load(pointer(builder, builder.add(arguments[0], offset)))

        def read(kind: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, [read(part) for part in kind])
            if not isinstance(kind, types.Array):
                return word()
            data, shape = pointer(builder, word()), [word() for _ in range(kind.ndim)]
            strides = [_WORD(WORD_BYTES)]
            for length in reversed(shape[1:]):
                strides.insert(0, builder.mul(strides[0], length))
            array = context.make_array(kind)(context, builder)
            context.populate_array(
                array,
                data=data,
                shape=shape,
                strides=strides,
                itemsize=_WORD(WORD_BYTES),
                meminfo=None,
            )
            return array._getvalue()

        return read(like)

    return like(types.int64, like), generate


record_at = cast(Callable[[int, Record], Record], intrinsic(_record_at))
"""In a kernel: the tuple whose record lies at an address, given another of its type."""
