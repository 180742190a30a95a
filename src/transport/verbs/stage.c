/* Stages: registered memory through which channels copy for local memory that is not. */
#include "os/memory.h"
#include "transport/verbs/verbs.h"

#include <stdlib.h>

#define STAGE_SLICES 4
/* These stay for good. Any other goes once no channel has wanted it for a lane timeout. */
#define KEPT_STAGES 2

static void destroy_stage(struct thread_job *job)
{
    struct verbs_stage *stage = CONTAINER_OF(job, struct verbs_stage, job);

    if (stage->key)
        ibv_dereg_mr(stage->key);
    os_unmap(stage->bytes, stage->size);
}

static void free_stage(struct thread_job *job)
{
    struct verbs_stage *stage = CONTAINER_OF(job, struct verbs_stage, job);

    verbs_device_put(stage->device);
    free(stage);
}

struct verbs_stage *verbs_stage_take(struct verbs_device *device)
{
    uint64_t slice_bytes = device->driver->worker->options.slice_bytes;
    struct verbs_stage *stage = LIST_FIRST(&device->spare_stages, struct verbs_stage, link);

    if (stage) {
        list_remove(&stage->link);
        stage->taken = stage->returned = 0;
        return stage;
    }
    stage = calloc(1, sizeof(*stage));
    if (!stage)
        return NULL;
    stage->device = device;
    stage->size = STAGE_SLICES * (slice_bytes ? slice_bytes : VERBS_SLICE_BYTES);
    stage->bytes = os_map_private(stage->size);
    if (stage->bytes)
        stage->key = ibv_reg_mr(device->domain, stage->bytes, stage->size,
                                IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING);
    if (stage->key)
        return stage;
    destroy_stage(&stage->job);
    free(stage);
    return NULL;
}

static void trim(struct timer *timer)
{
    struct verbs_device *device = CONTAINER_OF(timer, struct verbs_device, stage_timer);
    qs_worker *worker = device->driver->worker;
    uint64_t kept_ns = worker->options.lane_timeout_ns;
    unsigned count = 0;

    LIST_FOR_EACH (stage, &device->spare_stages, struct verbs_stage, link) {
        if (++count <= KEPT_STAGES)
            continue;
        if (worker->now_ns < stage->spare_since_ns + kept_ns) {
            timer_set(&worker->timers, timer, stage->spare_since_ns + kept_ns, trim);
        } else {
            list_remove(&stage->link);
            device->references++;
            worker_offload(worker, &stage->job, destroy_stage, free_stage, false);
        }
    }
}

void verbs_stage_give(struct verbs_stage *stage)
{
    struct verbs_device *device = stage->device;
    qs_worker *worker = device->driver->worker;

    stage->spare_since_ns = worker->now_ns;
    if (!list_empty(&device->spare_stages) && !timer_is_set(&device->stage_timer))
        timer_set(&worker->timers, &device->stage_timer,
                  worker->now_ns + worker->options.lane_timeout_ns, trim);
    list_prepend(&device->spare_stages, &stage->link);
}

void verbs_stages_destroy(struct verbs_device *device)
{
    LIST_FOR_EACH (stage, &device->spare_stages, struct verbs_stage, link) {
        destroy_stage(&stage->job);
        free(stage);
    }
}
