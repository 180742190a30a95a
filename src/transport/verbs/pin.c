/* Local keys: for regions, and for the stages that stand in for other memory. None is remote. */
#include "os/memory.h"
#include "transport/verbs/verbs.h"

#include <errno.h>
#include <stdlib.h>

#define STAGE_SLICES 4
#define MAX_SPARE_STAGES 2

/* One region's registration with one device. */
struct pin {
    struct link in_region; /* Unlinked once the region is gone. */
    struct link in_device;
    struct verbs_device *device;
    struct ibv_mr *key;
    void *address;
    uint64_t size;
    struct thread_job job;
    int error;
    bool with_helper;
};

static void register_pin(struct thread_job *job)
{
    struct pin *pin = CONTAINER_OF(job, struct pin, job);
    unsigned access = IBV_ACCESS_LOCAL_WRITE | (pin->device->windows ? IBV_ACCESS_MW_BIND : 0);

    pin->key = ibv_reg_mr(pin->device->domain, pin->address, pin->size, access);
    pin->error = pin->key ? 0 : errno;
}

static void deregister_pin(struct thread_job *job)
{
    struct pin *pin = CONTAINER_OF(job, struct pin, job);

    if (pin->key)
        ibv_dereg_mr(pin->key);
}

static void free_pin(struct thread_job *job)
{
    struct pin *pin = CONTAINER_OF(job, struct pin, job);

    verbs_device_put(pin->device);
    free(pin);
}

static void offload(struct pin *pin, thread_job_function *run, thread_job_function *done)
{
    pin->with_helper = true;
    pin->device->references++;
    worker_offload(pin->device->driver->worker, &pin->job, run, done, false);
}

static void discard_pin(struct pin *pin)
{
    list_remove(&pin->in_device);
    offload(pin, deregister_pin, free_pin);
}

static void report(const struct pin *pin)
{
    if (pin->error)
        worker_log(pin->device->driver->worker, QS_LOG_WARNING, "%s",
                   FAILURE_OF_ERRNO(pin->error,
                                    "pin %llu bytes for RDMA, so they will be copied instead",
                                    (unsigned long long)pin->size)
                       ->text);
}

static void pin_registered(struct thread_job *job)
{
    struct pin *pin = CONTAINER_OF(job, struct pin, job);
    struct verbs_device *device = pin->device;

    pin->with_helper = false;
    if (is_linked(&pin->in_region))
        report(pin);
    else
        discard_pin(pin);
    verbs_device_put(device);
}

static struct pin *add_pin(struct verbs_device *device, struct region *region, bool may_block)
{
    struct pin *pin = malloc(sizeof(*pin));

    if (!pin)
        return NULL;
    *pin = (struct pin){.device = device, .address = region->address, .size = region->size};
    list_append(&region->pins, &pin->in_region);
    list_append(&device->pins, &pin->in_device);
    if (may_block) {
        register_pin(&pin->job);
        report(pin);
    } else {
        offload(pin, register_pin, pin_registered);
    }
    return pin;
}

bool verbs_may_pin_now(qs_worker *worker, uint64_t size)
{
    struct transport_context *context = worker->transports;

    if (context->pin_round != worker->round) {
        context->pin_round = worker->round;
        context->pin_budget = PIN_BUDGET_BYTES;
    }
    if (size > context->pin_budget)
        return false;
    if (size > 0)
        context->pin_budget -= min_u64(context->pin_budget, max_u64(size, VERBS_CALL_COST_BYTES));
    return true;
}

struct ibv_mr *verbs_region_key(struct verbs_device *device, struct region *region)
{
    if (!region)
        return NULL;
    struct pin *pin = LIST_FIRST(&region->pins, struct pin, in_region);
    while (pin && pin->device != device)
        pin = LIST_NEXT(&region->pins, pin, struct pin, in_region);
    if (!pin)
        pin = add_pin(device, region, verbs_may_pin_now(device->driver->worker, region->size));
    return pin && !pin->with_helper ? pin->key : NULL;
}

void verbs_attach(qs_worker *worker, struct region *region)
{
    struct verbs_driver *driver = worker->transports->verbs;

    if (!driver)
        return;
    LIST_FOR_EACH (device, &driver->devices, struct verbs_device, link)
        add_pin(device, region, true);
}

/* The key was never given out and nothing posted uses it, so the caller need not wait. */
void verbs_detach(struct region *region)
{
    LIST_DRAIN (pin, &region->pins, struct pin, in_region) {
        list_remove(&pin->in_region);
        if (!pin->with_helper)
            discard_pin(pin);
    }
}

static void destroy_stage(struct thread_job *job)
{
    struct stage *stage = CONTAINER_OF(job, struct stage, job);

    if (stage->key)
        ibv_dereg_mr(stage->key);
    os_unmap(stage->bytes, stage->size);
}

static void free_stage(struct thread_job *job)
{
    struct stage *stage = CONTAINER_OF(job, struct stage, job);

    verbs_device_put(stage->device);
    free(stage);
}

struct stage *verbs_stage_take(struct verbs_device *device)
{
    uint64_t slice_bytes = device->driver->worker->options.slice_bytes;
    struct stage *stage = LIST_FIRST(&device->spare_stages, struct stage, link);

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
        stage->key = ibv_reg_mr(device->domain, stage->bytes, stage->size, IBV_ACCESS_LOCAL_WRITE);
    if (stage->key)
        return stage;
    destroy_stage(&stage->job);
    free(stage);
    return NULL;
}

void verbs_stage_give(struct stage *stage)
{
    struct verbs_device *device = stage->device;
    unsigned spare = 0;

    LIST_FOR_EACH (other, &device->spare_stages, struct stage, link)
        spare++;
    if (spare < MAX_SPARE_STAGES) {
        list_prepend(&device->spare_stages, &stage->link);
        return;
    }
    device->references++;
    worker_offload(device->driver->worker, &stage->job, destroy_stage, free_stage, false);
}

void verbs_pins_unlink(struct verbs_device *device)
{
    LIST_FOR_EACH (pin, &device->pins, struct pin, in_device)
        list_remove(&pin->in_region);
}

void verbs_pins_destroy(struct verbs_device *device)
{
    LIST_FOR_EACH (pin, &device->pins, struct pin, in_device) {
        deregister_pin(&pin->job);
        free(pin);
    }
    LIST_FOR_EACH (stage, &device->spare_stages, struct stage, link) {
        destroy_stage(&stage->job);
        free(stage);
    }
}
