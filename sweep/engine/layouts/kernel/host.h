// Enough of CUDA for a generated kernel to run on the host.
// A block's threads are coroutines, which take turns from one barrier to the next.

#include <math.h>
#include <string.h>
#include <ucontext.h>

#include <utility>

#define FUNCTION static inline
#define TABLE static const unsigned
#define KERNEL static void
#define SYNCHRONIZE() swapcontext(&coroutines[threadIdx.x], &scheduler)

struct uint4 { unsigned x, y, z, w; };

static thread_local uint4 threadIdx, blockIdx, *block_memory;
static thread_local ucontext_t scheduler, *coroutines;

FUNCTION float __uint_as_float(unsigned word) { float x; memcpy(&x, &word, 4); return x; }
FUNCTION unsigned __float_as_uint(float x) { unsigned word; memcpy(&word, &x, 4); return word; }
static int __float2int_rz(float x) { return x != x ? 0 : fmin(fmax(x, -2147483648.), 2147483647.); }
static unsigned __float2uint_rz(float x) { return fmin(fmax(x, 0.), 4294967295.); }
FUNCTION float rsqrtf(float x) { return 1 / sqrtf(x); }

// Inverts erf by Newton's method. From 0 it approaches the root from one side.
static float erfinvf(float y) {
    if (!(fabsf(y) < 1)) return fabsf(y) == 1 ? y * INFINITY : NAN;
    double x = 0;
    for (int step = 0; step < 30; step++) x -= (erf(x) - y) * exp(x * x) / M_2_SQRTPI;
    return x;
}

// Calls a kernel with the address of each argument, as cuLaunchKernel does.
template <class... Parameter, size_t... index>
static void call(void (*kernel)(Parameter...), void** arguments, std::index_sequence<index...>) {
    kernel(*(Parameter*)arguments[index]...);
}

// Runs one block to its end, resuming each of its threads in turn.
template <class... Parameter>
static void run_block(void (*kernel)(Parameter...), void** arguments, unsigned threads, int shared_bytes) {
    static thread_local struct { decltype(kernel) function; void** arguments; unsigned finished; } block;
    block = {kernel, arguments, 0};
    auto run_thread = +[] {
        call(block.function, block.arguments, std::index_sequence_for<Parameter...>());
        block.finished++;
    };

    const size_t stack_bytes = 1 << 19;
    char* stacks = new char[threads * stack_bytes];
    coroutines = new ucontext_t[threads];
    block_memory = new uint4[shared_bytes / sizeof(uint4)];
    memset(block_memory, 0xFF, shared_bytes);  // NaN until it is written
    for (unsigned thread = 0; thread < threads; thread++) {
        getcontext(&coroutines[thread]);
        coroutines[thread].uc_stack.ss_sp = &stacks[thread * stack_bytes];
        coroutines[thread].uc_stack.ss_size = stack_bytes;
        coroutines[thread].uc_link = &scheduler;
        makecontext(&coroutines[thread], run_thread, 0);
    }
    while (!block.finished)
        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++)
            swapcontext(&scheduler, &coroutines[threadIdx.x]);
    delete[] stacks;
    delete[] coroutines;
    delete[] block_memory;
}

// Defines the function that host.py calls.
#define DEFINE_LAUNCH(kernel)                                                  \
    extern "C" void launch(void** arguments, int blocks, int shared_bytes) {   \
        for (blockIdx.x = 0; blockIdx.x < unsigned(blocks); blockIdx.x++)      \
            run_block(kernel, arguments, BLOCK_THREADS, shared_bytes);         \
    }
