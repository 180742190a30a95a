/* What one worker's channels share on a device. */
#include "base/private_fd.h"
#include "os/memory.h"
#include "transport/verbs/verbs.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define SCRATCH_BYTES 4096
#define MAX_READS_AT_ONCE 64
#define MAX_INLINE_BYTES 128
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
               device->anchor->verbs != sibling->verbs) {
        rdma_destroy_id(device->anchor);
        device->anchor = NULL;
    }
}

static int find_node(const struct ibv_device *device)
{
    char path[sizeof(device->ibdev_path) + 32];
    char text[16] = "-1";

    (void)snprintf(path, sizeof(path), "%s/device/numa_node", device->ibdev_path);
    ssize_t size = os_read_file(path, text, sizeof(text) - 1);
    if (size > 0)
        text[size] = '\0';
    return (int)strtol(text, NULL, 10);
}

static uint8_t at_most(int offered, unsigned most)
{
    return (uint8_t)min_u64(max_u64((unsigned)offered, 1), most);
}

/* Each of the next four returns 0 or an errno value. */

static int find_abilities(struct verbs_device *device)
{
    struct ibv_device_attr attributes;
    int error = ibv_query_device(device->context, &attributes);

    if (error)
        return error;
    bool checks_reads = is_soft_roce(&attributes) && attributes.max_sge > 1;
    device->can = (struct verbs_abilities){
        .reads_issued = at_most(attributes.max_qp_init_rd_atom, MAX_READS_AT_ONCE),
        .reads_served = at_most(attributes.max_qp_rd_atom, MAX_READS_AT_ONCE),
        .pieces = at_most(attributes.max_sge, VERBS_MAX_PIECES),
        .read_pieces = at_most(attributes.max_sge_rd, checks_reads ? 1 : VERBS_MAX_PIECES),
        .inline_bytes = MAX_INLINE_BYTES,
        .windows = !(device->driver->worker->options.flags & QS_NO_WINDOWS) &&
                   verbs_windows_are_sound(device->domain, &attributes),
        .checks_reads = checks_reads,
        .node = find_node(device->context->device)};
    return 0;
}

static int watch(struct verbs_device *device, int fd, struct watch *watch,
                 void (*ready)(struct watch *watch, unsigned readiness))
{
    int error = os_set_nonblocking(fd);

    if (!error)
        error = os_poller_add(device->driver->worker->poller, fd, OS_READABLE, watch);
    watch->ready = error ? NULL : ready;
    return -error;
}

/* A forked child that kept these descriptors would keep the queue pairs alive. */
static int open_context(struct verbs_device *device, struct ibv_device *named)
{
    private_fd_begin();
    device->context = ibv_open_device(named);
    private_fd_adopt(device->context ? device->context->cmd_fd : -1);
    if (!device->context)
        return errno ? errno : ENODEV;
    PRIVATE_FD(device->context->async_fd);

    private_fd_begin();
    device->completions = ibv_create_comp_channel(device->context);
    private_fd_adopt(device->completions ? device->completions->fd : -1);
    if (!device->completions)
        return errno;
    int error =
        watch(device, device->completions->fd, &device->completions_watch, verbs_take_signals);
    return error
               ? error
               : watch(device, device->context->async_fd, &device->events_watch, verbs_take_events);
}

static int open_device(struct verbs_device *device, struct ibv_device *named)
{
    int error = open_context(device, named);

    if (error)
        return error;
    device->domain = ibv_alloc_pd(device->context);
    if (!device->domain)
        return errno;
    device->scratch = os_map_private(SCRATCH_BYTES);
    if (!device->scratch)
        return ENOMEM;
    device->scratch_key =
        ibv_reg_mr(device->domain, device->scratch, SCRATCH_BYTES,
                   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
    return device->scratch_key ? find_abilities(device) : errno;
}

static void stop_watching(struct verbs_device *device)
{
    qs_worker *worker = device->driver->worker;

    if (device->completions && device->completions_watch.ready)
        os_poller_remove(worker->poller, device->completions->fd);
    if (device->context && device->events_watch.ready)
        os_poller_remove(worker->poller, device->context->async_fd);
    timer_clear(&worker->timers, &device->stage_timer);
}

static void destroy_device(struct thread_job *job)
{
    struct verbs_device *device = CONTAINER_OF(job, struct verbs_device, job);

    verbs_pins_destroy(device);
    verbs_stages_destroy(device);
    verbs_guards_destroy(device);
    if (device->scratch_key)
        ibv_dereg_mr(device->scratch_key);
    os_unmap(device->scratch, SCRATCH_BYTES);
    if (device->completions) {
        private_fd_disown(device->completions->fd);
        ibv_destroy_comp_channel(device->completions);
    }
    if (device->domain)
        ibv_dealloc_pd(device->domain);
    if (device->context) {
        private_fd_disown(device->context->cmd_fd);
        private_fd_disown(device->context->async_fd);
        ibv_close_device(device->context);
    }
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
        if (known->anchor->verbs == id->verbs) {
            known->references++;
            *device = known;
            return QS_OK;
        }
    }
    struct verbs_device *opened = malloc(sizeof(*opened));
    if (!opened)
        return out_of_memory(failure);
    *opened = (struct verbs_device){
        .driver = driver, .next_vector = driver->worker->id % UINT32_MAX, .references = 2};
    driver->references++;
    LISTS_INIT(&opened->channels, &opened->pins, &opened->spare_stages, &opened->guards.pages,
               &opened->guards.free);
    int error = open_device(opened, id->verbs->device);
    if (!error) {
        set_anchor(opened, id);
        error = opened->anchor ? 0 : ENOMEM;
    }
    if (error) {
        stop_watching(opened);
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
    stop_watching(device);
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
