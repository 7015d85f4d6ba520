// What CUDA gives a kernel, for a C++ compiler. One thread runs at a time, in a shuffled order.

#include <utility>

#define __global__
#define __device__
#define __noinline__ __attribute__((noinline))

struct Index {
    unsigned x;
};
static thread_local Index blockIdx, blockDim, threadIdx;

static double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
static long long __double_as_longlong(double real) { return __builtin_bit_cast(long long, real); }
static long long __double2ll_rn(double number) { return __builtin_llrint(number); }
static int __clzll(long long bits) { return bits ? __builtin_clzll(bits) : 64; }
static long long __mul64hi(long long one, long long other) { return (__int128)one * other >> 64; }

static unsigned long long __umul64hi(unsigned long long one, unsigned long long other) {
    return (unsigned __int128)one * other >> 64;
}

template <class... Parameters, std::size_t... at>
static void run_thread(
    void (*kernel)(Parameters...), const long long* words, std::index_sequence<at...>
) {
    kernel((Parameters)words[at]...);
}

template <class... Parameters>
static void run_grid(
    void (*kernel)(Parameters...), const long long* words, const long long* order,
    long long blocks, long long block
) {
    blockDim.x = block;
    for (long long at = 0; at < blocks * block; ++at) {
        blockIdx.x = order[at] / block, threadIdx.x = order[at] % block;
        run_thread(kernel, words, std::index_sequence_for<Parameters...>());
    }
}

#define LAUNCHER(kernel) \
    extern "C" void launch_##kernel( \
        const long long* words, const long long* order, long long blocks, long long block \
    ) { \
        run_grid(kernel, words, order, blocks, block); \
    }
