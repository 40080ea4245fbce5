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
