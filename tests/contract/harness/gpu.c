#include "gpu.h"

#include "cuda/model.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECKED(name, ...) check(#name, driver.name(__VA_ARGS__))

static struct {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration cannot take more of them. */
#define MEMBER(name, parameters) int(*name) parameters;
    CUDA_CALLS(MEMBER)
    CUDA_TEST_CALLS(MEMBER)
} driver;

static _Thread_local bool has_started;

static void check(const char *call, int error)
{
    if (error != CUDA_OK) {
        (void)fprintf(stderr, "%s fails with CUDA's error %d. Check nvidia-smi.\n", call, error);
        abort();
    }
}

#if SIMULATED
#define FIND(name, parameters) driver.name = name;
#else
#define FIND(name, parameters) *(void **)&driver.name = find(#name);

static void *find(const char *name)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    void *found = library != NULL ? dlsym(library, name) : NULL;

    if (found == NULL) {
        (void)fprintf(stderr, "This needs NVIDIA's driver for CUDA 12.8 or later: %s\n", dlerror());
        abort();
    }
    return found;
}
#endif

void gpu_start(void)
{
    void *context = NULL;
    int device = 0;

    if (has_started) {
        return;
    }
    has_started = true;
    CUDA_CALLS(FIND)
    CUDA_TEST_CALLS(FIND)
    CHECKED(cuInit, 0);
    CHECKED(cuDeviceGet, &device, 0);
    CHECKED(cuDevicePrimaryCtxRetain, &context, device);
    CHECKED(cuCtxPushCurrent_v2, context);
}

void *gpu_alloc(size_t size)
{
    void *address = NULL;

    CHECKED(cuMemAlloc_v2, &address, size);
    return address;
}

void *gpu_alloc_pinned(size_t size)
{
    void *address = calloc(1, size);

    CHECKED(cuMemHostRegister_v2, address, size, 0);
    return address;
}

void gpu_free(void *address)
{
    CHECKED(cuMemFree_v2, address);
}

bool is_on_gpu(const void *address)
{
    int which = CUDA_POINTER_MEMORY_TYPE;
    unsigned type = 0;

    if (has_started) {
        CHECKED(cuPointerGetAttributes, 1, &which, (void *[]){&type}, address);
    }
    return type == CUDA_MEMORY_DEVICE;
}

void gpu_copy(void *to, const void *from, size_t size)
{
    CHECKED(cuMemcpy, to, from, size);
    CHECKED(cuStreamSynchronize, NULL);
}

void *gpu_copy_later(void *to, const void *from, size_t size, void *word)
{
    void *stream = NULL;

    CHECKED(cuStreamCreate, &stream, CUDA_STREAM_NON_BLOCKING);
    CHECKED(cuStreamWaitValue32_v2, stream, word, 1, 0);
    CHECKED(cuMemcpyAsync, to, from, size, stream);
    return stream;
}

void gpu_end_stream(void *stream)
{
    CHECKED(cuStreamSynchronize, stream);
    CHECKED(cuStreamDestroy_v2, stream);
}
