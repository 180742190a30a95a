/* What one worker's channels share on a device. */
#include "base/private_fd.h"
#include "os/memory.h"
#include "transport/verbs/verbs.h"

#include <errno.h>
#include <stdlib.h>

#define SIGNALS_PER_POLL 64
#define SCRATCH_BYTES 4096
#define MAX_READS_AT_ONCE 16
#define SOFT_ROCE_VENDOR 0xffffff

/* Flags mislead both ways, so ask for one. Soft-RoCE has them but does not check their bounds. */
static bool has_windows(struct ibv_pd *domain)
{
    struct ibv_mw *window = ibv_alloc_mw(domain, IBV_MW_TYPE_2);

    return window && ibv_dealloc_mw(window) == 0;
}

static bool is_soft_roce(const struct ibv_device_attr *attributes)
{
    return attributes->vendor_id == SOFT_ROCE_VENDOR || attributes->vendor_id == 0;
}

bool verbs_windows_are_sound(struct ibv_pd *domain, const struct ibv_device_attr *attributes)
{
    return !is_soft_roce(attributes) && has_windows(domain);
}

static void completions_ready(struct watch *watch, unsigned readiness)
{
    struct verbs_device *device = CONTAINER_OF(watch, struct verbs_device, watch);
    struct ibv_cq *queue = NULL;
    void *channel = NULL;

    (void)readiness;
    for (int i = 0; i < SIGNALS_PER_POLL && device->references > 0; i++) {
        if (ibv_get_cq_event(device->completions, &queue, &channel) != 0)
            return;
        ibv_ack_cq_events(queue, 1);
        struct verbs_channel *verbs = channel;
        if (verbs->state < VERBS_DESTROYING)
            REPORT(&verbs->channel, signal);
    }
}

static void anchor_event(struct cm_owner *owner, const struct rdma_cm_event *event)
{
    if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL)
        verbs_device_retire(CONTAINER_OF(owner, struct verbs_device, anchor_owner));
}

static void set_anchor(struct verbs_device *device, struct rdma_cm_id *sibling)
{
    union ip_address local;

    memcpy(&local, rdma_get_local_addr(sibling), sizeof(local));
    ip_set_port(&local, 0);
    device->anchor_owner.event = anchor_event;
    if (rdma_create_id(device->driver->events, &device->anchor, &device->anchor_owner,
                       RDMA_PS_TCP) != 0) {
        device->anchor = NULL;
    } else if (rdma_bind_addr(device->anchor, &local.any) != 0 ||
               device->anchor->verbs != device->context) {
        rdma_destroy_id(device->anchor);
        device->anchor = NULL;
    }
}

/* Returns 0 or an errno value. */
static int open_device(struct verbs_device *device)
{
    qs_worker *worker = device->driver->worker;
    struct ibv_device_attr attributes;
    int error = ibv_query_device(device->context, &attributes);

    if (error)
        return error;
    device->reads_issued =
        (uint8_t)min_u64((unsigned)attributes.max_qp_init_rd_atom, MAX_READS_AT_ONCE);
    device->reads_served = (uint8_t)min_u64((unsigned)attributes.max_qp_rd_atom, MAX_READS_AT_ONCE);
    device->domain = ibv_alloc_pd(device->context);
    if (!device->domain)
        return errno;
    device->scratch = os_map_private(SCRATCH_BYTES);
    if (!device->scratch)
        return ENOMEM;
    device->scratch_key =
        ibv_reg_mr(device->domain, device->scratch, SCRATCH_BYTES,
                   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
    if (!device->scratch_key)
        return errno;
    device->checks_reads = is_soft_roce(&attributes) && attributes.max_sge > 1;
    if (!(worker->options.flags & QS_NO_WINDOWS))
        device->windows = verbs_windows_are_sound(device->domain, &attributes);
    private_fd_begin();
    device->completions = ibv_create_comp_channel(device->context);
    private_fd_adopt(device->completions ? device->completions->fd : -1);
    if (!device->completions)
        return errno;
    error = os_set_nonblocking(device->completions->fd);
    if (!error)
        error = os_poller_add(worker->poller, device->completions->fd, OS_READABLE, &device->watch);
    return -error;
}

static void destroy_device(struct thread_job *job)
{
    struct verbs_device *device = CONTAINER_OF(job, struct verbs_device, job);

    verbs_pins_destroy(device);
    if (device->scratch_key)
        ibv_dereg_mr(device->scratch_key);
    os_unmap(device->scratch, SCRATCH_BYTES);
    if (device->completions) {
        private_fd_disown(device->completions->fd);
        ibv_destroy_comp_channel(device->completions);
    }
    if (device->domain)
        ibv_dealloc_pd(device->domain);
    if (device->anchor)
        rdma_destroy_id(device->anchor);
}

static void free_device(struct thread_job *job)
{
    struct verbs_device *device = CONTAINER_OF(job, struct verbs_device, job);

    verbs_driver_put(device->driver);
    free(device);
}

qs_status verbs_device_get(struct verbs_driver *driver, struct rdma_cm_id *id,
                           struct verbs_device **device, struct failure *failure)
{
    LIST_FOR_EACH (known, &driver->devices, struct verbs_device, link) {
        if (known->context == id->verbs) {
            known->references++;
            *device = known;
            return QS_OK;
        }
    }
    struct verbs_device *opened = malloc(sizeof(*opened));
    if (!opened)
        return out_of_memory(failure);
    *opened = (struct verbs_device){
        .driver = driver, .context = id->verbs, .watch.ready = completions_ready, .references = 2};
    driver->references++;
    list_init(&opened->pins);
    list_init(&opened->spare_stages);
    int error = open_device(opened);
    if (!error) {
        set_anchor(opened, id);
        error = opened->anchor ? 0 : ENOMEM;
    }
    if (error) {
        if (opened->completions)
            os_poller_remove(driver->worker->poller, opened->completions->fd);
        destroy_device(&opened->job);
        free_device(&opened->job);
        return FAIL_ERRNO_INTO(failure, error, "open the RDMA device");
    }
    list_append(&driver->devices, &opened->link);
    *device = opened;
    return QS_OK;
}

void verbs_device_put(struct verbs_device *device)
{
    if (--device->references > 0)
        return;
    os_poller_remove(device->driver->worker->poller, device->completions->fd);
    verbs_pins_unlink(device);
    worker_offload(device->driver->worker, &device->job, destroy_device, free_device, false);
}

void verbs_device_retire(struct verbs_device *device)
{
    if (!is_linked(&device->link))
        return;
    list_remove(&device->link);
    verbs_device_put(device);
}
