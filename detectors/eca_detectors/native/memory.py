"""Machine operations that Numba has no words for. Addresses are plain integers."""

import math
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import signature
from numba.extending import intrinsic

WORD_BYTES = 8

_WORD = ir.IntType(64)
_INT32 = ir.IntType(32)
_DOUBLE_WORD = ir.IntType(128)
_PAIR = ir.VectorType(_WORD, 2)
_NAN = 0x7FF8 << 48
_TRUE = ir.Constant(ir.IntType(1), 1)

Emit = Callable[..., Any]


def primitive(result: Any, *parameters: Any) -> Callable[[Emit], Callable[..., Any]]:
    """Turns a function that emits LLVM instructions into one that kernels can call."""

    def define(emit: Emit) -> Callable[..., Any]:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            (packed,) = arguments
            given = zip(cgutils.unpack_tuple(builder, packed), signature.args[0], strict=True)
            values = [
                context.cast(builder, value, its_type, wanted)
                for (value, its_type), wanted in zip(given, parameters, strict=True)
            ]
            value = emit(builder, *values)
            return context.get_dummy_value() if result is types.void else value

        def typed(context: Any, *arguments: Any) -> Any:
            return result(types.StarArgTuple.from_types(arguments)), generate

        typed.__name__ = emit.__name__
        return cast(Callable[..., Any], intrinsic(typed))

    return define


def stack_array(*shape: int) -> Callable[[], Any]:
    """Makes a function that gives a kernel an array of words in its own frame."""
    array_type = types.Array(types.int64, len(shape), "C")

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        array = context.make_array(array_type)(context, builder)
        strides = [WORD_BYTES * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        context.populate_array(
            array,
            data=cgutils.alloca_once(builder, _WORD, size=math.prod(shape)),
            shape=list(map(_WORD, shape)),
            strides=list(map(_WORD, strides)),
            itemsize=_WORD(WORD_BYTES),
            meminfo=None,
        )
        return array._getvalue()

    def typed(context: Any) -> Any:
        return signature(array_type), generate

    return cast(Callable[[], Any], intrinsic(typed))


def pointer(builder: Any, address: Any, pointee: Any = _WORD) -> Any:
    return builder.inttoptr(address, pointee.as_pointer())


@primitive(types.int64, types.int64)
def load(builder: Any, address: Any) -> Any:
    return builder.load(pointer(builder, address))


@primitive(types.void, types.int64, types.int64)
def store(builder: Any, address: Any, word: Any) -> None:
    builder.store(word, pointer(builder, address))


@primitive(types.int64, types.int64)
def load_unaligned(builder: Any, address: Any) -> Any:
    return builder.load(pointer(builder, address), align=1)


@primitive(types.int64, types.int64)
def load_byte(builder: Any, address: Any) -> Any:
    return builder.zext(builder.load(pointer(builder, address, ir.IntType(8))), _WORD)


@primitive(types.int64, types.int64)
def acquire(builder: Any, address: Any) -> Any:
    """Loads a word, and sees all that was written before another thread released it."""
    return builder.load_atomic(pointer(builder, address), "acquire", WORD_BYTES)


@primitive(types.void, types.int64, types.int64)
def release(builder: Any, address: Any, word: Any) -> None:
    builder.store_atomic(word, pointer(builder, address), "release", WORD_BYTES)


@primitive(types.void, types.int64)
def prefetch(builder: Any, address: Any) -> None:
    target = pointer(builder, address, ir.IntType(8))
    signature = ir.FunctionType(ir.VoidType(), [target.type, _INT32, _INT32, _INT32])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    for_reading, into_every_cache, of_data = _INT32(0), _INT32(3), _INT32(1)
    builder.call(function, [target, for_reading, into_every_cache, of_data])


@primitive(types.void, types.int64, types.int64, types.int64)
def copy_bytes(builder: Any, target: Any, source: Any, count: Any) -> None:
    byte = ir.IntType(8)
    cgutils.raw_memcpy(
        builder, pointer(builder, target, byte), pointer(builder, source, byte), count, 1
    )


@primitive(types.void, types.int64, types.int64)
def copy_pair(builder: Any, target: Any, source: Any) -> None:
    """Copies two words in one move."""
    pair = builder.load(pointer(builder, source, _PAIR), align=WORD_BYTES)
    builder.store(pair, pointer(builder, target, _PAIR), align=WORD_BYTES)


@primitive(types.int64, types.boolean, types.int64, types.int64)
def choose(builder: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Without a branch, for a condition that the processor could not predict."""
    mask = builder.sext(condition, _WORD)
    # The empty assembly hides what the mask is, or LLVM would turn this into a branch again.
    mask = builder.asm(ir.FunctionType(_WORD, [_WORD]), "", "=r,0", [mask], side_effect=False)
    return builder.xor(if_false, builder.and_(mask, builder.xor(if_true, if_false)))


@primitive(types.boolean, *[types.int64] * 4)
def pair_is_less(builder: Any, high: Any, low: Any, other_high: Any, other_low: Any) -> Any:
    """Compares two pairs of words without a branch, as one number each."""

    def number(high: Any, low: Any) -> Any:
        upper = builder.shl(builder.zext(high, _DOUBLE_WORD), _DOUBLE_WORD(64))
        return builder.or_(upper, builder.zext(builder.xor(low, _WORD(-(2**63))), _DOUBLE_WORD))

    return builder.icmp_signed("<", number(high, low), number(other_high, other_low))


@primitive(types.int64, types.int64, types.int32)
def equal_lanes(builder: Any, address: Any, number: Any) -> Any:
    """Bit i says that the i-th of the 64 int32 at the address equals the number."""
    lanes = ir.VectorType(_INT32, 64)
    first = builder.insert_element(lanes(ir.Undefined), number, _INT32(0))
    repeated = builder.shuffle_vector(first, lanes(ir.Undefined), lanes(None))
    loaded = builder.load(pointer(builder, address, lanes), align=1)
    return builder.bitcast(builder.icmp_signed("==", loaded, repeated), _WORD)


@primitive(types.int64, *[types.int64] * 6)
def call(builder: Any, address: Any, *arguments: Any) -> Any:
    """Calls a `jit.entry_point` of five words."""
    signature = ir.FunctionType(_WORD, [_WORD] * len(arguments))
    return builder.call(pointer(builder, address, signature), arguments)


@primitive(types.float64, types.int64)
def as_float(builder: Any, word: Any) -> Any:
    return builder.bitcast(word, ir.DoubleType())


@primitive(types.int64, types.float64)
def as_word(builder: Any, number: Any) -> Any:
    """Gives every NaN the same bits, and turns -0.0, whose bits are those of NULL, into 0.0."""
    word = builder.bitcast(builder.fadd(number, ir.Constant(ir.DoubleType(), 0.0)), _WORD)
    return builder.select(builder.fcmp_unordered("uno", number, number), _WORD(_NAN), word)


@primitive(types.int64, types.int64)
def lowest_bit(builder: Any, word: Any) -> Any:
    return builder.cttz(word, _TRUE)


@primitive(types.int64, types.int64)
def highest_bit(builder: Any, word: Any) -> Any:
    return builder.sub(_WORD(63), builder.ctlz(word, _TRUE))


@primitive(types.int64, types.int64, types.int64)
def shift_right(builder: Any, word: Any, bits: Any) -> Any:
    """Shifts zeros in, where `>>` would repeat the sign."""
    return builder.lshr(word, bits)


@primitive(types.int64, types.int64)
def scramble(builder: Any, word: Any) -> Any:
    """A hash in which every bit depends on all of the word's, with SplitMix64's constants."""
    for bits, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        word = builder.mul(builder.xor(word, builder.lshr(word, _WORD(bits))), _WORD(factor))
    return builder.xor(word, builder.lshr(word, _WORD(31)))


@primitive(types.int64, types.int64, types.int64)
def spread(builder: Any, word: Any, slots: Any) -> Any:
    """A slot for the word, of a power of two of them.

    Multiplying by the golden ratio spaces neighbouring ids evenly, so that they hardly ever
    collide. The high bits are mixed in first, or keys with a large stride could cluster.
    """
    high = builder.mul(builder.lshr(word, _WORD(20)), _WORD(0xBF58476D1CE4E5B9))
    turned = builder.mul(builder.xor(word, high), _WORD(0x9E3779B97F4A7C15))
    return builder.lshr(turned, builder.add(builder.ctlz(slots, _TRUE), _WORD(1)))


@primitive(types.int64, types.int64, types.int64)
def wrapping_add(builder: Any, left: Any, right: Any) -> Any:
    """Numba's `+` lets the compiler assume that it does not overflow."""
    return builder.add(left, right)


@primitive(types.int64, types.int64, types.int64)
def wrapping_multiply(builder: Any, left: Any, right: Any) -> Any:
    return builder.mul(left, right)
