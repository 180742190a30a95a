/* A worker's rdma_cm event channel. */
#include "base/private_fd.h"
#include "transport/verbs/verbs.h"

#include <errno.h>
#include <stdlib.h>

/* Accepting a connection takes several system calls, so a poll handles only a few. */
#define EVENTS_PER_POLL 4

qs_status verbs_fail_no_device(struct failure *failure)
{
    /* Only the wheel can run without them: see python/rdma_core/forward.c. */
    if (errno == ELIBACC)
        return FAIL_INTO(failure, QS_NO_DEVICE,
                         "libibverbs or librdmacm is missing or too old; install rdma-core 34 or "
                         "later with its drivers, or use tcp:// or shm://");
    return FAIL_INTO(failure, QS_NO_DEVICE,
                     "this machine has no RDMA device that this process can open; load "
                     "its driver and rdma_ucm, or use tcp:// or shm://");
}

/*
 * rdma_cm keeps a removed device open, which holds up its removal, until it next lists the devices.
 * It then closes it with its last id.
 */
static void notice_removed_devices(void)
{
    struct ibv_context **devices = rdma_get_devices(NULL);

    if (devices)
        rdma_free_devices(devices);
}

/* An id cannot be destroyed while an event of its is out, so handlers get a copy. */
static bool take_event(struct verbs_driver *driver)
{
    struct rdma_cm_event *original = NULL;
    uint8_t private_data[VERBS_PRIVATE_DATA_BYTES] = {0};

    if (rdma_get_cm_event(driver->events, &original) != 0)
        return false;
    struct rdma_cm_event event = *original;
    struct cm_owner *owner = event.id->context;
    if (event.param.conn.private_data)
        memcpy(private_data, event.param.conn.private_data,
               min_u64(event.param.conn.private_data_len, sizeof(private_data)));
    event.param.conn.private_data = private_data;
    rdma_ack_cm_event(original);
    owner->event(owner, &event);
    if (event.event == RDMA_CM_EVENT_DEVICE_REMOVAL)
        notice_removed_devices();
    return true;
}

static void ready(struct watch *watch, unsigned readiness)
{
    struct verbs_driver *driver = CONTAINER_OF(watch, struct verbs_driver, watch);

    (void)readiness;
    for (int i = 0; i < EVENTS_PER_POLL && take_event(driver); i++)
        continue;
}

static void close_events(struct verbs_driver *driver)
{
    private_fd_disown(driver->events->fd);
    rdma_destroy_event_channel(driver->events);
}

static qs_status open_driver(qs_worker *worker, struct verbs_driver *driver,
                             struct failure *failure)
{
    *driver = (struct verbs_driver){.worker = worker, .watch.ready = ready, .references = 1};
    list_init(&driver->devices);
    map_init(&driver->narrow_paths, 0);
    list_init(&driver->narrow_paths_by_age);
    /* Every id lives as long as this descriptor, and with it each port and connection. */
    private_fd_begin();
    driver->events = rdma_create_event_channel();
    private_fd_adopt(driver->events ? driver->events->fd : -1);
    if (!driver->events) {
        bool exhausted = errno == EMFILE || errno == ENFILE || errno == ENOMEM;
        return exhausted ? FAIL_ERRNO_INTO(failure, errno, "open rdma_cm")
                         : verbs_fail_no_device(failure);
    }
    int error = os_set_nonblocking(driver->events->fd);
    if (!error)
        error = os_poller_add(worker->poller, driver->events->fd, OS_READABLE, &driver->watch);
    if (!error)
        return QS_OK;
    close_events(driver);
    return FAIL_ERRNO_INTO(failure, -error, "watch rdma_cm");
}

qs_status verbs_driver_get(qs_worker *worker, struct verbs_driver **driver, struct failure *failure)
{
    *driver = worker->transports->verbs;
    if (!*driver) {
        struct verbs_driver *opened = malloc(sizeof(*opened));
        if (!opened)
            return out_of_memory(failure);
        qs_status status = open_driver(worker, opened, failure);
        if (status != QS_OK) {
            free(opened);
            return status;
        }
        worker->transports->verbs = *driver = opened;
    }
    (*driver)->references++;
    return QS_OK;
}

void verbs_paths_forget(struct verbs_driver *driver, uint64_t now_ns)
{
    LIST_FOR_EACH (path, &driver->narrow_paths_by_age, struct narrow_path, link) {
        if (path->until_ns > now_ns)
            return;
        map_remove(&driver->narrow_paths, &path->entry);
        list_remove(&path->link);
        free(path);
    }
}

void verbs_driver_put(struct verbs_driver *driver)
{
    if (--driver->references > 0)
        return;
    os_poller_remove(driver->worker->poller, driver->events->fd);
    verbs_ports_forget(&driver->ports);
    close_events(driver);
    verbs_paths_forget(driver, UINT64_MAX);
    map_destroy(&driver->narrow_paths);
    free(driver);
}
