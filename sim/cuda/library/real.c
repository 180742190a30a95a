/* The stand-in for CUDA as a libcuda.so.1, for tests of real processes. No NIC can reach it. */
#include "cuda/model.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define COPY_NS 100000

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct gpu_model only_model;

__attribute__((constructor)) static void open_model(void)
{
    gpu_model_open(&only_model, (struct gpu_traits){.can_flush = true, .copy_ns = COPY_NS});
}

struct gpu_model *gpu_host_enter(void)
{
    pthread_mutex_lock(&lock);
    return &only_model;
}

void gpu_host_leave(struct gpu_model **model)
{
    (void)model;
    pthread_mutex_unlock(&lock);
}

uint64_t gpu_host_now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t gpu_host_random_below(uint64_t limit)
{
    static uint64_t state;

    state = state * UINT64_C(6364136223846793005) + 1;
    return (state >> 33) % limit;
}

void *gpu_host_alloc(size_t size)
{
    void *block = calloc(1, size);

    if (!block)
        gpu_host_fail("the stand-in for CUDA is out of memory");
    return block;
}

void gpu_host_free(void *block)
{
    free(block);
}

bool gpu_host_call_fails(const char *name)
{
    (void)name;
    return false;
}

int gpu_host_export(const void *address, size_t size)
{
    (void)address, (void)size;
    gpu_host_fail("the stand-in for CUDA has no dma-buf in a real process");
}

void gpu_host_fail(const char *text)
{
    (void)fprintf(stderr, "%s\n", text);
    abort();
}
