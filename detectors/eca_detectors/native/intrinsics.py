"""Machine operations that Numba lacks: raw memory, atomics, bit tricks and hashes.

Addresses are plain integers, and a word is an int64.
"""

from typing import Any

from llvmlite import ir

from eca_detectors.native.jit import WORD_BYTES, primitive

_BYTE = ir.IntType(8)
_WORD = ir.IntType(64)
_INT32 = ir.IntType(32)
_DOUBLE_WORD = ir.IntType(128)
_PAIR = ir.VectorType(_WORD, 2)
_NAN = 0x7FF8 << 48
_TRUE = ir.Constant(ir.IntType(1), 1)


def pointer(builder: Any, address: Any, pointee: Any = _WORD) -> Any:
    return builder.inttoptr(address, pointee.as_pointer())


@primitive(int, int)
def load(builder: Any, address: Any) -> Any:
    return builder.load(pointer(builder, address))


@primitive(None, int, int)
def store(builder: Any, address: Any, word: Any) -> None:
    builder.store(word, pointer(builder, address))


@primitive(int, int)
def load_unaligned(builder: Any, address: Any) -> Any:
    return builder.load(pointer(builder, address), align=1)


@primitive(int, int)
def load_byte(builder: Any, address: Any) -> Any:
    return builder.zext(builder.load(pointer(builder, address, _BYTE)), _WORD)


@primitive(int, int)
def acquire(builder: Any, address: Any) -> Any:
    """An atomic load. It sees all that another thread wrote before its `release` of the word."""
    return builder.load_atomic(pointer(builder, address), "acquire", WORD_BYTES)


@primitive(None, int, int)
def release(builder: Any, address: Any, word: Any) -> None:
    builder.store_atomic(word, pointer(builder, address), "release", WORD_BYTES)


@primitive(bool, int, int)
def increment_if(builder: Any, address: Any, word: Any) -> Any:
    """Atomically adds one to a counter if it still holds `word`, and returns whether it did."""
    following = builder.add(word, _WORD(1))
    exchange = builder.cmpxchg(pointer(builder, address), word, following, "acq_rel", "acquire")
    return builder.extract_value(exchange, 1)


@primitive(None, int)
def prefetch(builder: Any, address: Any) -> None:
    target = pointer(builder, address, _BYTE)
    signature = ir.FunctionType(ir.VoidType(), [target.type, _INT32, _INT32, _INT32])
    function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=signature)
    for_reading, into_every_cache, of_data = _INT32(0), _INT32(3), _INT32(1)
    builder.call(function, [target, for_reading, into_every_cache, of_data])


@primitive(None, int, int, int)
def copy_bytes(builder: Any, target: Any, source: Any, count: Any) -> None:
    target, source = pointer(builder, target, _BYTE), pointer(builder, source, _BYTE)
    memcpy = builder.module.declare_intrinsic("llvm.memcpy", [target.type, source.type, _WORD])
    builder.call(memcpy, [target, source, count, ir.IntType(1)(0)])  # not volatile


@primitive(None, int, int)
def copy_pair(builder: Any, target: Any, source: Any) -> None:
    """Copies two words in one move."""
    pair = builder.load(pointer(builder, source, _PAIR), align=WORD_BYTES)
    builder.store(pair, pointer(builder, target, _PAIR), align=WORD_BYTES)


@primitive(int, bool, int, int)
def choose(builder: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """`if_true if condition else if_false` without a branch, for unpredictable conditions."""
    mask = builder.sext(condition, _WORD)
    # The empty assembly hides what the mask is, or LLVM would turn this into a branch again.
    mask = builder.asm(ir.FunctionType(_WORD, [_WORD]), "", "=r,0", [mask], side_effect=False)
    return builder.xor(if_false, builder.and_(mask, builder.xor(if_true, if_false)))


@primitive(bool, *[int] * 4)
def pair_is_less(builder: Any, high: Any, low: Any, other_high: Any, other_low: Any) -> Any:
    """`(high, low) < (other_high, other_low)` without a branch, as one 128-bit comparison."""

    def number(high: Any, low: Any) -> Any:
        upper = builder.shl(builder.zext(high, _DOUBLE_WORD), _DOUBLE_WORD(64))
        return builder.or_(upper, builder.zext(builder.xor(low, _WORD(-(2**63))), _DOUBLE_WORD))

    return builder.icmp_signed("<", number(high, low), number(other_high, other_low))


@primitive(int, int, int)
def equal_mask(builder: Any, address: Any, number: Any) -> Any:
    """Compares the 64 int32 at an address with a number. Bit i is set if the i-th equals it."""
    vector = ir.VectorType(_INT32, 64)
    first = builder.insert_element(vector(ir.Undefined), builder.trunc(number, _INT32), _INT32(0))
    repeated = builder.shuffle_vector(first, vector(ir.Undefined), vector(None))
    loaded = builder.load(pointer(builder, address, vector), align=1)
    return builder.bitcast(builder.icmp_signed("==", loaded, repeated), _WORD)


@primitive(int, *[int] * 6)
def call(builder: Any, address: Any, *arguments: Any) -> Any:
    """Calls a `jit.entry_point` of five words."""
    signature = ir.FunctionType(_WORD, [_WORD] * len(arguments))
    return builder.call(pointer(builder, address, signature), arguments)


@primitive(float, int)
def as_float(builder: Any, word: Any) -> Any:
    return builder.bitcast(word, ir.DoubleType())


@primitive(int, float)
def as_word(builder: Any, number: Any) -> Any:
    """A float's bits. All NaNs get the same, and -0.0, whose bits are NULL's, becomes 0.0."""
    word = builder.bitcast(builder.fadd(number, ir.Constant(ir.DoubleType(), 0.0)), _WORD)
    return builder.select(builder.fcmp_unordered("uno", number, number), _WORD(_NAN), word)


@primitive(int, int)
def bit_count(builder: Any, word: Any) -> Any:
    return builder.ctpop(word)


@primitive(int, int)
def lowest_bit(builder: Any, word: Any) -> Any:
    return builder.cttz(word, _TRUE)


@primitive(int, int)
def highest_bit(builder: Any, word: Any) -> Any:
    return builder.sub(_WORD(63), builder.ctlz(word, _TRUE))


@primitive(int, int, int)
def shift_right(builder: Any, word: Any, bits: Any) -> Any:
    """A logical shift: it shifts in zeros, where `>>` would repeat the sign."""
    return builder.lshr(word, bits)


@primitive(int, int)
def scramble(builder: Any, word: Any) -> Any:
    """SplitMix64's finalizer: a hash in which every bit depends on all bits of the word."""
    for bits, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        word = builder.mul(builder.xor(word, builder.lshr(word, _WORD(bits))), _WORD(factor))
    return builder.xor(word, builder.lshr(word, _WORD(31)))


@primitive(int, int, int)
def hash_slot(builder: Any, word: Any, slots: Any) -> Any:
    """The word's slot in a hash table whose number of slots is a power of two.

    Multiplying by the golden ratio spaces neighbouring ids evenly, so that they hardly ever
    collide. The high bits are mixed in first, or keys with a large stride could cluster.
    """
    high = builder.mul(builder.lshr(word, _WORD(20)), _WORD(0xBF58476D1CE4E5B9))
    turned = builder.mul(builder.xor(word, high), _WORD(0x9E3779B97F4A7C15))
    return builder.lshr(turned, builder.add(builder.ctlz(slots, _TRUE), _WORD(1)))


@primitive(int, int, int)
def wrapping_add(builder: Any, left: Any, right: Any) -> Any:
    """Adds modulo 2**64. With Numba's `+`, the compiler may assume that nothing overflows."""
    return builder.add(left, right)


@primitive(int, int, int)
def wrapping_multiply(builder: Any, left: Any, right: Any) -> Any:
    return builder.mul(left, right)
