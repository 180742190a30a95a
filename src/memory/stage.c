/* Stages. They are cut from chunks that are pinned for every GPU, and that NICs register. */
#include "memory/gpu_private.h"

#include <stdlib.h>

#define CHUNK_BYTES (8 * MIB)
/* A NIC's request for one page is the usual small stage. */
#define STAGE_UNIT_BYTES 256

struct stage_chunk {
    struct region region;
    struct link link;
    struct run border;
    struct thread_job job;
    struct cuda cuda; /* A job may outlive the worker's own table. */
    void *context;
};

/* It waits for the GPU's other work. */
static void unpin(struct thread_job *job)
{
    struct stage_chunk *chunk = CONTAINER_OF(job, struct stage_chunk, job);
    int mode = gpu_enter(&chunk->cuda, chunk->context);

    chunk->cuda.cuMemHostUnregister(chunk->region.address);
    gpu_leave(&chunk->cuda, mode);
    os_unmap(chunk->region.address, CHUNK_BYTES);
}

static void free_chunk(struct thread_job *job)
{
    free(CONTAINER_OF(job, struct stage_chunk, job));
}

static struct stage_chunk *pin_chunk(struct gpus *gpus)
{
    struct stage_chunk *chunk = calloc(1, sizeof(*chunk));
    char *address = chunk ? os_map_private(CHUNK_BYTES) : NULL;

    if (address) {
        chunk->region = (struct region){address, CHUNK_BYTES, .fd = -1};
        chunk->cuda = gpus->cuda;
        chunk->context = LIST_FIRST(&gpus->open, struct gpu, link)->context;
        int mode = gpu_enter(&gpus->cuda, chunk->context);
        int error = gpus->cuda.cuMemHostRegister_v2(address, CHUNK_BYTES, CUDA_HOST_PORTABLE);
        gpu_leave(&gpus->cuda, mode);
        if (!error)
            return chunk;
    }
    os_unmap(address, CHUNK_BYTES);
    free(chunk);
    return NULL;
}

/* The chunk's first bytes, up to `kept`, are left as zeros. */
static struct stage_chunk *add_chunk(struct gpus *gpus, uint64_t kept)
{
    struct stage_chunk *chunk = pin_chunk(gpus);

    if (!chunk)
        return NULL;
    if (arena_add(&gpus->stages.arena, chunk->region.address + kept, CHUNK_BYTES - kept,
                  &chunk->border) != QS_OK) {
        unpin(&chunk->job);
        free(chunk);
        return NULL;
    }
    list_append(&gpus->stages.chunks, &chunk->link);
    region_open(&chunk->region, gpus->worker);
    return chunk;
}

qs_status stages_open(struct gpus *gpus)
{
    arena_init(&gpus->stages.arena);
    const struct stage_chunk *first = add_chunk(gpus, STAGE_MAX_BYTES);
    if (!first)
        return FAIL(QS_NO_RESOURCES, "no host memory can be pinned for a GPU's copies; free some");
    gpus->stages.zeros = (uint8_t *)first->region.address;
    return QS_OK;
}

/* Returns false if it has a stage. */
static bool take_out(struct gpus *gpus, struct stage_chunk *chunk)
{
    if (!arena_remove(&gpus->stages.arena, &chunk->border))
        return false;
    gpus->worker->memory->handlers->region_closing(gpus->worker, &chunk->region);
    list_remove(&chunk->link);
    return true;
}

static void trim(struct timer *timer)
{
    struct gpus *gpus = CONTAINER_OF(timer, struct gpus, stages.trim_timer);

    LIST_FOR_EACH (chunk, &gpus->stages.chunks, struct stage_chunk, link) {
        if (chunk->region.address != (char *)gpus->stages.zeros && take_out(gpus, chunk))
            worker_offload(gpus->worker, &chunk->job, unpin, free_chunk, false);
    }
}

void stages_close(struct gpus *gpus)
{
    assert(gpus->stages.count == 0);
    timer_clear(&gpus->worker->timers, &gpus->stages.trim_timer);
    LIST_FOR_EACH (chunk, &gpus->stages.chunks, struct stage_chunk, link) {
        take_out(gpus, chunk);
        unpin(&chunk->job);
        free(chunk);
    }
}

static struct run *take_run(struct gpus *gpus, uint64_t size)
{
    struct run *run = NULL;
    qs_status status = arena_take_whole(&gpus->stages.arena, size, &run);

    if (status == QS_AGAIN && add_chunk(gpus, 0))
        status = arena_take_whole(&gpus->stages.arena, size, &run);
    return status == QS_OK ? run : NULL;
}

struct stage *stage_take(qs_worker *worker, uint32_t size, uint64_t *account)
{
    struct gpus *gpus = worker->gpus;
    struct stage *stage = recycler_take(&worker->recycler, sizeof(*stage));
    struct run *run = stage ? take_run(gpus, round_up(max_u64(size, 1), STAGE_UNIT_BYTES)) : NULL;

    assert(size <= STAGE_MAX_BYTES);
    if (!run) {
        recycler_give(&worker->recycler, stage, sizeof(*stage));
        return NULL;
    }
    *stage = (struct stage){(uint8_t *)run->address, size, 1, {run->address, size}, run, account};
    if (account)
        *account += run->size;
    LIST_FOR_EACH (chunk, &gpus->stages.chunks, struct stage_chunk, link) {
        if ((uintptr_t)run->address - (uintptr_t)chunk->region.address < CHUNK_BYTES)
            stage->extent.region = &chunk->region;
    }
    gpus->stages.count++;
    timer_clear(&worker->timers, &gpus->stages.trim_timer);
    return stage;
}

void stage_drop(qs_worker *worker, struct stage *stage)
{
    struct stages *stages = &worker->gpus->stages;

    if (--stage->references > 0)
        return;
    if (stage->account)
        *stage->account -= stage->run->size;
    arena_give(&stages->arena, stage->run);
    recycler_give(&worker->recycler, stage, sizeof(*stage));
    if (--stages->count == 0 && stages->arena.size > CHUNK_BYTES)
        timer_set(&worker->timers, &stages->trim_timer,
                  worker->now_ns + 10 * worker->options.lane_timeout_ns, trim);
}
