/* Registering regions. Only a public one's key is of any use to a peer. */
#include "os/memory.h"
#include "transport/verbs/verbs.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

/* The worker's thread earns the right to pin at this rate, so that a stream is left to helpers. */
#define PIN_BYTES_PER_NS 4

/* One region's registration with one device. */
struct pin {
    struct link in_region; /* Unlinked once the region is gone. */
    struct link in_device;
    struct verbs_device *device;
    struct thread_job job;
    bool with_helper;
    pthread_mutex_t lock;  /* For the rest, while it is with a helper. */
    struct region *region; /* NULL once that is gone. */
    struct ibv_mr *key;
    unsigned access;
    int node;
    int error;
};

struct verbs_backing verbs_backing_of(const struct region *region)
{
    if (!region || !region->gpu)
        return (struct verbs_backing){false, -1};
    return (struct verbs_backing){true, region->fd,
                                  (uintptr_t)region->address / OS_PAGE_BYTES * OS_PAGE_BYTES};
}

/*
 * A GPU's memory goes by its dma-buf, or else by nvidia-peermem. It gets neither windows, which a
 * dma-buf cannot have, nor relaxed ordering, which the GPU's own ordering of writes rests on.
 */
struct ibv_mr *verbs_register(struct ibv_pd *domain, struct verbs_backing backing, qs_range range,
                              uint64_t alias, unsigned access)
{
    struct ibv_mr *key = NULL;

    if (backing.dma_buf >= 0)
        key = ibv_reg_dmabuf_mr(domain, (uintptr_t)range.address - backing.first_page, range.size,
                                alias, backing.dma_buf, (int)access);
    return key ? key
               : ibv_reg_mr_iova2(domain, range.address, range.size, alias,
                                  access | (backing.is_on_gpu ? 0 : IBV_ACCESS_RELAXED_ORDERING));
}

static void register_as(struct pin *pin, unsigned access)
{
    const struct region *region = pin->region;

    pin->access = access | (region->is_public ? IBV_ACCESS_REMOTE_READ : 0);
    pin->key = verbs_register(pin->device->domain, verbs_backing_of(region),
                              (qs_range){region->address, region->size}, (uintptr_t)region->address,
                              pin->access);
}

static void register_region(struct pin *pin)
{
    const struct region *region = pin->region;

    if (region->is_pool)
        os_use_huge_pages(region->address, region->size);
    register_as(pin, pin->access);
    /* A read-only mapping. The kernel takes the right to bind windows for a right to write. */
    if (!pin->key && errno == EFAULT && !region->gpu)
        register_as(pin, 0);
    pin->error = pin->key ? 0 : errno;
    pin->node = pin->key && !region->gpu ? os_memory_node(region->address) : -1;
}

static void register_pin(struct thread_job *job)
{
    struct pin *pin = CONTAINER_OF(job, struct pin, job);

    pthread_mutex_lock(&pin->lock);
    if (pin->region)
        register_region(pin);
    pthread_mutex_unlock(&pin->lock);
}

static void report(const struct pin *pin)
{
    if (pin->error && pin->region->gpu)
        worker_log(pin->device->driver->worker, QS_LOG_WARNING,
                   "%s cannot reach a GPU's memory, which is copied instead; use NVIDIA's open "
                   "kernel modules, or load nvidia-peermem",
                   ibv_get_device_name(pin->device->context->device));
    else if (pin->error)
        worker_log(pin->device->driver->worker, QS_LOG_WARNING, "%s",
                   FAILURE_OF_ERRNO(pin->error,
                                    "pin %llu bytes for RDMA, so they will be copied instead",
                                    (unsigned long long)pin->region->size)
                       ->text);
}

static void pin_registered(struct thread_job *job)
{
    struct pin *pin = CONTAINER_OF(job, struct pin, job);
    struct verbs_device *device = pin->device;

    pin->with_helper = false;
    if (pin->region)
        report(pin);
    else
        free(pin);
    verbs_device_put(device);
}

static struct pin *add_pin(struct verbs_device *device, struct region *region, bool may_block)
{
    struct pin *pin = malloc(sizeof(*pin));

    if (!pin)
        return NULL;
    *pin = (struct pin){.device = device,
                        .with_helper = !may_block,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .region = region,
                        .access = IBV_ACCESS_LOCAL_WRITE |
                                  (device->can.windows && !region->gpu ? IBV_ACCESS_MW_BIND : 0)};
    list_append(&region->pins, &pin->in_region);
    list_append(&device->pins, &pin->in_device);
    if (may_block) {
        register_region(pin);
        report(pin);
    } else {
        device->references++;
        worker_offload(device->driver->worker, &pin->job, register_pin, pin_registered, false);
    }
    return pin;
}

bool verbs_may_pin_now(qs_worker *worker, uint64_t size)
{
    struct transport_context *context = worker->transports;

    if (size == 0)
        return true;
    uint64_t now_ns = os_now_ns();
    uint64_t earned = min_u64(now_ns - context->pin_budget_ns, PIN_BUDGET_BYTES) * PIN_BYTES_PER_NS;
    context->pin_budget = min_u64(context->pin_budget + earned, PIN_BUDGET_BYTES);
    context->pin_budget_ns = now_ns;
    size = max_u64(size, VERBS_CALL_COST_BYTES);
    if (size > context->pin_budget)
        return false;
    context->pin_budget -= size;
    return true;
}

static struct pin *find_pin(const struct verbs_device *device, const struct region *region)
{
    struct pin *pin = region ? LIST_FIRST(&region->pins, struct pin, in_region) : NULL;

    while (pin && pin->device != device)
        pin = LIST_NEXT(&region->pins, pin, struct pin, in_region);
    return pin;
}

struct ibv_mr *verbs_region_key(struct verbs_device *device, struct region *region)
{
    struct pin *pin = find_pin(device, region);

    if (region && !pin && !region->is_staged)
        pin = add_pin(device, region, verbs_may_pin_now(device->driver->worker, region->size));
    return pin && !pin->with_helper ? pin->key : NULL;
}

struct ibv_mr *verbs_region_key_for_windows(struct verbs_device *device, struct region *region)
{
    struct ibv_mr *key = device->can.windows ? verbs_region_key(device, region) : NULL;

    return key && find_pin(device, region)->access & IBV_ACCESS_MW_BIND ? key : NULL;
}

bool verbs_is_near(const struct channel *channel, const struct region *region)
{
    const struct verbs_device *device =
        CONTAINER_OF(channel, const struct verbs_channel, channel)->device;

    if (!region || device->can.node < 0)
        return true;
    LIST_FOR_EACH (pin, &region->pins, struct pin, in_region) {
        if (!pin->with_helper && pin->node >= 0)
            return pin->node == device->can.node;
    }
    return true;
}

void verbs_attach(qs_worker *worker, struct region *region)
{
    struct verbs_driver *driver = worker->transports->verbs;

    if (!driver || region->is_staged)
        return;
    LIST_FOR_EACH (device, &driver->devices, struct verbs_device, link)
        add_pin(device, region, true);
}

/* It waits for a helper thread that is registering the region, and stops one that is yet to. */
void verbs_detach(struct region *region)
{
    LIST_FOR_EACH (pin, &region->pins, struct pin, in_region) {
        list_remove(&pin->in_region);
        list_remove(&pin->in_device);
        pthread_mutex_lock(&pin->lock);
        pin->region = NULL;
        pthread_mutex_unlock(&pin->lock);
        if (pin->key)
            ibv_dereg_mr(pin->key);
        if (!pin->with_helper)
            free(pin);
    }
}

/* The device has no queue pair left, so no peer can use their keys. */
void verbs_pins_unlink(struct verbs_device *device)
{
    LIST_FOR_EACH (pin, &device->pins, struct pin, in_device)
        list_remove(&pin->in_region);
}

void verbs_pins_destroy(struct verbs_device *device)
{
    LIST_FOR_EACH (pin, &device->pins, struct pin, in_device) {
        if (pin->key)
            ibv_dereg_mr(pin->key);
        free(pin);
    }
}
