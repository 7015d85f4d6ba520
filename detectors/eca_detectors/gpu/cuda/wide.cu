// Exact arithmetic on 128-bit integers and 256-bit decimals, with the results of native/wide.py.
//
// An operation returns whether it gave up, which it does on an overflow and also just short of
// one. The section is then run again on the CPU, which alone decides whether a rule has to stop.

constexpr int WIDE_WORDS = 8;

// The size of a number, without its sign. There is room for the product of two decimals.
struct Wide {
    uword words[WIDE_WORDS];
};

__device__ inline bool is_near_limit(word top) { return top == LARGEST_WORD || top == NULL_WORD; }

__device__ inline bool fits_word(const word* integer) { return integer[1] == integer[0] >> 63; }

// The result may lie where an operand does.
__device__ inline bool add_words(
    word* result, const word* left, const word* right, word size, bool subtract
) {
    uword flip = subtract ? ~0ULL : 0, carry = subtract, one = 0, other = 0, sum = 0;
    for (word at = 0; at < size; ++at) {
        one = left[at];
        other = right[at] ^ flip;
        sum = one + other + carry;
        carry = sum < one || (carry && sum == one);
        result[at] = sum;
    }
    return (word)((one ^ sum) & (other ^ sum)) < 0 || is_near_limit(sum);
}

__device__ inline Wide magnitude(const word* value, word size) {
    const word zero[WIDE_WORDS] = {};
    Wide out = {};
    add_words((word*)out.words, zero, value, size, value[size - 1] < 0);
    return out;
}

__device__ inline word bit_length(const Wide& number) {
    word at = WIDE_WORDS - 1;
    while (at > 0 && !number.words[at]) --at;
    return 64 * at + 64 - __clzll(number.words[at]);
}

__device__ inline uword bit_of(const Wide& number, word bit) {
    return number.words[bit >> 6] >> (bit & 63) & 1;
}

__device__ inline Wide power_of_two(word bit) {
    Wide out = {};
    out.words[bit >> 6] = 1ULL << (bit & 63);
    return out;
}

__device__ inline Wide decimal_one() { return {{(uword)DECIMAL_ONE_LOW, (uword)DECIMAL_ONE_HIGH}}; }

__device__ inline bool store_signed(word* result, word size, const Wide& number, bool negative) {
    const word zero[WIDE_WORDS] = {};
    bool near_limit = add_words(result, zero, (const word*)number.words, size, negative);
    return near_limit || bit_length(number) >= 64 * size;
}

// Each factor has at most half the words.
__device__ __noinline__ Wide product(const Wide& one, const Wide& other) {
    Wide out = {};
    for (int i = 0; i < WIDE_WORDS / 2; ++i) {
        uword carry = 0;
        for (int j = 0; j < WIDE_WORDS / 2; ++j) {
            uword low = one.words[i] * other.words[j];
            uword high = __umul64hi(one.words[i], other.words[j]);
            high += (low += carry) < carry;
            high += (out.words[i + j] += low) < low;
            carry = high;
        }
        out.words[i + WIDE_WORDS / 2] = carry;
    }
    return out;
}

// Long division, a bit at a time. It rounds to the nearest, and a half upwards.
__device__ __noinline__ Wide quotient(const Wide& dividend, const Wide& divisor) {
    constexpr int size = WIDE_WORDS / 2 + 1;  // the remainder needs a bit more than the divisor
    const word* subtrahend = (const word*)divisor.words;
    word remainder[size] = {};
    Wide out = {};
    // The step after the last bit finds the first bit of the fraction.
    for (word bit = bit_length(dividend) - 1; bit >= -1; --bit) {
        add_words(remainder, remainder, remainder, size, false);
        if (bit >= 0) remainder[0] |= bit_of(dividend, bit);
        if (compare_words(remainder, subtrahend, size) == BELOW) continue;
        add_words(remainder, remainder, subtrahend, size, true);
        if (bit >= 0) {
            out.words[bit >> 6] |= 1ULL << (bit & 63);
        } else {
            for (int at = 0; at < WIDE_WORDS && !++out.words[at];) ++at;
        }
    }
    return out;
}

// The nearest float to number / 2^fraction_bits.
__device__ __noinline__ double scaled_float(const Wide& number, word fraction_bits, bool negative) {
    word dropped = larger(bit_length(number) - 64, 0), at = dropped >> 6, shift = dropped & 63;
    uword top = number.words[at] >> shift, rest = 0;
    if (shift) {
        top |= number.words[at + 1] << (64 - shift);
        rest = number.words[at] << (64 - shift);
    }
    while (at > 0) rest |= number.words[--at];
    // The dropped bits only break a tie, and one low bit does that as well as they would.
    double size = (double)(top | (rest != 0)) * as_float((1023 + dropped - fraction_bits) << 52);
    return negative ? -size : size;
}

__device__ inline double int_to_float(const word* value) {
    if (fits_word(value)) return (double)value[0];
    return scaled_float(magnitude(value, INT_WORDS), 0, value[1] < 0);
}

__device__ __noinline__ double decimal_to_float(const word* value) {
    constexpr word spare_bits = 240;
    Wide shifted = product(magnitude(value, DECIMAL_WORDS), power_of_two(spare_bits));
    return scaled_float(quotient(shifted, decimal_one()), spare_bits, value[DECIMAL_WORDS - 1] < 0);
}

// For a float that equals the nearest float to the integer, and is too large to have a fraction.
__device__ __noinline__ word compare_int_to_whole_float(const word* integer, word bits) {
    Wide significand = {{(uword)(bits & ((1LL << 52) - 1)) | 1ULL << 52}};
    Wide number = product(significand, power_of_two((bits >> 52 & 0x7FF) - 1023 - 52));
    Wide own = magnitude(integer, INT_WORDS);
    const Wide &left = bits < 0 ? number : own, &right = bits < 0 ? own : number;
    return compare_words((const word*)left.words, (const word*)right.words, INT_WORDS + 1);
}

// The products and quotients whose operands are not both single words.
__device__ __noinline__ bool multiply_wide(
    word opcode, word* result, const word* left, word left_size, const word* right, word right_size
) {
    Wide one = magnitude(left, left_size), other = magnitude(right, right_size);
    if (opcode == DIVIDE_DECIMALS && !bit_length(other)) {
        set_null(result, left_size);
        return false;
    }
    Wide out = product(one, opcode == DIVIDE_DECIMALS ? decimal_one() : other);
    if (opcode == DIVIDE_DECIMALS) out = quotient(out, other);
    if (opcode == MULTIPLY_DECIMALS) out = quotient(out, decimal_one());
    return store_signed(result, left_size, out, (left[left_size - 1] ^ right[right_size - 1]) < 0);
}
