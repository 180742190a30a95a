/* What the files about GPUs share. */
#ifndef MEMORY_GPU_PRIVATE_H
#define MEMORY_GPU_PRIVATE_H

#include "memory/gpu.h"
#include "memory/private.h"
#include "os/cuda.h"

/* The fence must wait for what the driver has, so that is little: these many batches each way. */
#define BATCHES_IN_FLIGHT 4
#define BATCH_PARTS 1024

/* One direction's copies, in order. Batches are numbered from one. */
struct copy_queue {
    void *stream;
    void *events[BATCHES_IN_FLIGHT]; /* Each follows a batch. */
    uint64_t issued;
    uint64_t retired;
    uint64_t retired_ns; /* When the oldest batch in flight became that. */
    struct list waiting; /* The first may be partly submitted. */
    struct list flying;
};

struct gpu {
    struct link link;
    struct gpus *all;
    int ordinal;
    int device;
    void *context;
    bool orders_writes;
    bool can_flush;
    struct copy_queue inward;
    struct copy_queue outward;
};

struct stages {
    struct list chunks; /* The first stays for good. */
    struct arena arena;
    uint32_t count;
    uint8_t *zeros; /* STAGE_MAX_BYTES of them. */
    struct timer trim_timer;
};

/* The arguments of one call that copies. */
struct batch {
    size_t count;
    uint64_t size;
    void *to[BATCH_PARTS];
    void *from[BATCH_PARTS];
    size_t sizes[BATCH_PARTS];
};

struct gpus {
    qs_worker *worker;
    struct cuda cuda;
    struct list open;
    struct stages stages;

    struct list gated;    /* Copies that wait for a stream of the caller's. */
    struct list finished; /* Those whose owners are yet to hear. */
    uint32_t copy_count;
    uint64_t busy_ns; /* When a copy last started or finished. */
    struct chore chore;
    struct timer timer;
    struct announcement stuck;
    bool is_stuck;
    int last_error;
    struct batch batch;
};

/* What an operation has to do with GPUs. */
struct gpu_use {
    struct gpu *gpu;   /* NULL for a task. */
    struct gate *gate; /* NULL once its stream has got there. */
    bool has_nic_writes;
    struct stage *bounce;
    struct copy bounce_copy;
    bounce_function *bounced;
    uint8_t *rest;      /* A copy of what did not fit the stage, */
    uint64_t rest_size; /* which follows a stage at a time. */
};

static inline struct gpu_use **gpu_use_of(const struct op *op)
{
    return &CONTAINER_OF(op, struct memory_op, op)->gpu_use;
}

/*
 * The driver's calls go between these two. While any thread captures a graph the driver refuses
 * most calls, and spoils the capture, unless the calling thread's mode is relaxed.
 */
static inline int gpu_enter(const struct cuda *cuda, void *context)
{
    int mode = CUDA_CAPTURE_RELAXED;

    cuda->cuThreadExchangeStreamCaptureMode(&mode);
    cuda->cuCtxPushCurrent_v2(context);
    return mode;
}

static inline void gpu_leave(const struct cuda *cuda, int mode)
{
    void *context = NULL;

    cuda->cuCtxPopCurrent_v2(&context);
    cuda->cuThreadExchangeStreamCaptureMode(&mode);
}

static inline const char *cuda_text(const struct cuda *cuda, int error)
{
    const char *text = NULL;

    return cuda->cuGetErrorString(error, &text) == CUDA_OK && text ? text : "an unknown error";
}

/* gpus.c */
/* Checks that the region is a GPU's, opens that GPU, and fills in the rest of the region. */
qs_status gpu_region_open(qs_worker *worker, struct region *region, bool is_staged);
bool gpus_have_address(const qs_worker *worker, const void *address);
void gpus_close(qs_worker *worker);

/* gpu.c */
/* Some of the operation's memory is this GPU's. A task passes NULL. */
qs_status op_use_gpu(struct op *op, struct gpu *gpu);

/* stage.c */
qs_status stages_open(struct gpus *gpus);
void stages_close(struct gpus *gpus);

/* copy.c */
void copies_open(struct gpus *gpus);
void copies_close(struct gpus *gpus);
/* Hands the batch to the driver, and returns its answer. Call within the GPU's context. */
int batch_submit(struct gpus *gpus, void *stream);

/* gate.c */

void gate_free(const struct cuda *cuda, struct gate *gate);

#endif
