// A stand-in for libcuda.so.1. It prints what it is asked, and its "launch" doubles one array into another.

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void* const CONTEXT = (void*)0xC0;
static void* const MODULE = (void*)0xA0;
static void* const FUNCTION = (void*)0xF0;
static const int OUT_OF_MEMORY = 2, INVALID = 1;
static thread_local void* current;

extern "C" {
int cuInit(unsigned) { return 0; }
int cuDeviceGet(int* device, int ordinal) { *device = ordinal + 10; return 0; }
int cuCtxSetCurrent(void* context) { current = context; return 0; }

int cuDevicePrimaryCtxRetain(void** context, int device) {
    printf("device %d\n", device);
    *context = CONTEXT;
    return 0;
}

int cuModuleLoadData(void** module, const char* image) {
    *module = MODULE;
    return current == CONTEXT && !memcmp(image, "\177ELF", 4) ? 0 : INVALID;
}

int cuModuleGetFunction(void** function, void* module, const char* name) {
    *function = FUNCTION;
    return module == MODULE && !strcmp(name, "apply") ? 0 : INVALID;
}

int cuFuncSetAttribute(void* function, int attribute, int value) {
    printf("attribute %d %d\n", attribute, value);
    return function == FUNCTION ? 0 : INVALID;
}

int cuLaunchKernel(void* function, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                   unsigned shared_bytes, void* stream, void** arguments, void** extra) {
    if (function != FUNCTION || current != CONTEXT || extra) return INVALID;
    const float* from = *(float**)arguments[0];
    float* to = *(float**)arguments[1];
    const int n_runs = *(int*)arguments[2];
    if (n_runs > 1000) return OUT_OF_MEMORY;
    for (int run = 0; run < n_runs; run++) to[run] = 2 * from[run];
    printf("launch %u %u %u %p\n", blocks, threads, shared_bytes, stream);
    return 0;
}

int cuStreamSynchronize(void* stream) { printf("wait %p\n", stream); return 0; }

int cuGetProcAddress_v2(const char* name, void** address, int, unsigned long long, int*) {
    *address = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    return 0;
}
}
