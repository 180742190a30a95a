/*
 * A stand-in for the CUDA driver. The simulator has one for each process that asks, and tests of
 * real processes load one as libcuda.so.1.
 *
 * Any host memory serves as a GPU's, under an address that faults if the CPU uses it. Work is
 * queued with the time at which it ends, and is carried out by the first look after that time.
 */
#ifndef SIM_CUDA_MODEL_H
#define SIM_CUDA_MODEL_H

#include "base/list.h"
#include "os/cuda.h"

#define GPU_ADDRESS_BIT ((uintptr_t)1 << 55)
#define SECOND_GPU_BIT ((uintptr_t)1 << 54)

enum gpu_nic_path {
    GPU_NO_NIC_PATH,
    GPU_DMA_BUF,
    GPU_PEER_MEMORY,
    GPU_NIC_PATHS
};

struct gpu_traits {
    enum gpu_nic_path nic_path;
    bool orders_writes; /* As from Hopper on. Otherwise a NIC's write shows late, or at a flush. */
    bool can_flush;
    uint64_t copy_ns; /* The longest that one call's copies take. */
};

struct gpu_stream {
    struct link link;
    struct list work;
    uint64_t last_due_ns;
};

struct gpu_model {
    struct gpu_traits traits;
    bool is_stuck;   /* No work ends. */
    bool has_failed; /* As after a kernel's fault: no work runs, and calls report an error. */
    struct list streams;
    struct gpu_stream default_stream;
    struct gpu_stream nic_writes;
    struct list events;
    unsigned object_count; /* Of what the process has made and must give back. */
    uint64_t copy_calls;
    uint64_t flushes;
};

/* NOLINTBEGIN(performance-no-int-to-ptr) */
static inline void *gpu_address(const void *host)
{
    return (void *)((uintptr_t)host | GPU_ADDRESS_BIT);
}

/* It leaves a host's address as it is. */
static inline void *gpu_backing(const void *address)
{
    return (void *)((uintptr_t)address & ~(GPU_ADDRESS_BIT | SECOND_GPU_BIT));
}
/* NOLINTEND(performance-no-int-to-ptr) */

static inline bool is_gpu_address(const void *address)
{
    return (uintptr_t)address & GPU_ADDRESS_BIT;
}

/* What tests call, beside what the library does. */
/* clang-format off */
#define CUDA_TEST_CALLS(CALL)                                                                      \
    CALL(cuMemAlloc_v2, (void **address, size_t size))                                             \
    CALL(cuMemFree_v2, (void *address))                                                            \
    CALL(cuMemcpy, (void *to, const void *from, size_t size))                                      \
    CALL(cuMemcpyAsync, (void *to, const void *from, size_t size, void *stream))                   \
    CALL(cuStreamWaitValue32_v2, (void *stream, void *address, uint32_t least, unsigned flags))
/* clang-format on */

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration cannot take more of them. */
#define CUDA_DECLARATION(name, parameters)                                                         \
    __attribute__((visibility("default"))) int name parameters;
CUDA_CALLS(CUDA_DECLARATION)
CUDA_TEST_CALLS(CUDA_DECLARATION)

/* work.c */

struct gpu_event {
    struct link link;
    unsigned pending; /* Times that it is queued. */
    bool is_destroyed;
};

/* It has an event, or else a word to wait for, or else is a copy. */
struct gpu_work {
    struct link link;
    uint64_t due_ns;
    struct gpu_event *event;
    const uint32_t *word;
    uint32_t least;
    void *to;
    const void *from;
    size_t size;
    uint8_t bytes[];
};

void gpu_model_open(struct gpu_model *model, struct gpu_traits traits);
/* Drops its work, as when its process dies. */
void gpu_model_close(struct gpu_model *model);
/* Carries out all that is due. */
void gpu_advance(struct gpu_model *model);
void gpu_queue(struct gpu_stream *stream, struct gpu_work work, uint64_t delay_ns);
/* Carries out all of one stream now, up to a wait that is not met. */
void gpu_drain(struct gpu_model *model, struct gpu_stream *stream);
void gpu_event_put(struct gpu_event *event);
/* A NIC writes to the memory behind a GPU's address. */
void gpu_take_nic_write(struct gpu_model *model, void *to, const void *bytes, size_t size);

/* What the model needs of where it runs: simulated.c, or the library for real processes. */

/* These two are around every call. */
struct gpu_model *gpu_host_enter(void);
void gpu_host_leave(struct gpu_model **model);
uint64_t gpu_host_now_ns(void);
uint64_t gpu_host_random_below(uint64_t limit);
void *gpu_host_alloc(size_t size); /* Zeroed. Never fails. */
void gpu_host_free(void *block);
/* Whether this set-up call fails. The name is for the record. */
bool gpu_host_call_fails(const char *name);
/* Returns a descriptor for ibv_reg_dmabuf_mr(). */
int gpu_host_export(const void *address, size_t size);
/* The caller has misused the driver. */
_Noreturn void gpu_host_fail(const char *text);

#endif
