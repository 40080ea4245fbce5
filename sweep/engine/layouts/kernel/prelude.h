// What a generated kernel builds on. Where C++ and XLA differ, these functions follow XLA.

#ifdef __CUDACC__
#define FUNCTION static __device__ __forceinline__
#define TABLE static __device__ const unsigned
#define KERNEL extern "C" __global__ __launch_bounds__(BLOCK_THREADS) void
#define SYNCHRONIZE() (RUN_THREADS > 32 ? __syncthreads() : __syncwarp())
extern __shared__ uint4 block_memory[];
#endif

FUNCTION float as_float(unsigned word) { return __uint_as_float(word); }
FUNCTION unsigned as_word(float x) { return __float_as_uint(x); }
template <class T> FUNCTION unsigned as_word(T x) { return x; }

// A NaN on either side is the result.
template <class T> FUNCTION T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> FUNCTION T minimum(T a, T b) { return a < b || a != a ? a : b; }

template <class T> FUNCTION unsigned clip(T index, unsigned last) {
    return index > 0 ? minimum(unsigned(index), last) : 0;
}

FUNCTION float magnitude(float x) { return fabsf(x); }
template <class T> FUNCTION T magnitude(T x) { return x < 0 ? -x : x; }

FUNCTION bool complement(bool x) { return !x; }
template <class T> FUNCTION T complement(T x) { return ~x; }

FUNCTION float quotient(float a, float b) { return a / b; }
template <class T> FUNCTION T quotient(T a, T b) { return b ? a / b : T(-1); }

FUNCTION float modulo(float a, float b) { return fmodf(a, b); }
template <class T> FUNCTION T modulo(T a, T b) { return b ? a % b : a; }

struct WordPair { unsigned first, second; };

// Threefry-2x32 with 20 rounds, the hash behind JAX's random numbers.
FUNCTION WordPair threefry(unsigned key0, unsigned key1, unsigned a, unsigned b) {
    const unsigned keys[] = {key0, key1, key0 ^ key1 ^ 0x1BD11BDA};
    const unsigned rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
    a += key0;
    b += key1;
#pragma unroll
    for (int round = 0; round < 20; round++) {
        const unsigned bits = rotations[round % 8];
        a += b;
        b = (b << bits | b >> (32 - bits)) ^ a;
        if (round % 4 == 3) {
            const int injection = round / 4 + 1;
            a += keys[injection % 3];
            b += keys[(injection + 1) % 3] + injection;
        }
    }
    return {a, b};
}
