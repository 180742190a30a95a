/* A worker's rdma_cm event channel, and the transport's table. */
#include "base/private_fd.h"
#include "transport/verbs/verbs.h"

#include <errno.h>
#include <stdlib.h>

/* Accepting a connection takes several system calls, so a poll handles only a few. */
#define EVENTS_PER_POLL 4
/* All that a connection request can carry. */
#define PRIVATE_DATA_BYTES 56

qs_status verbs_fail_no_device(void)
{
    return FAIL(QS_NO_DEVICE, "this machine has no RDMA device that this process can open; load "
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
    uint8_t private_data[PRIVATE_DATA_BYTES] = {0};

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

static qs_status open_driver(struct host *host, struct verbs_driver *driver)
{
    *driver = (struct verbs_driver){.host = host, .watch.ready = ready, .references = 1};
    list_init(&driver->devices);
    map_init(&driver->narrow_paths, 0);
    list_init(&driver->narrow_paths_by_age);
    /* Every id lives as long as this descriptor, and with it each port and connection. */
    private_fd_begin();
    driver->events = rdma_create_event_channel();
    private_fd_adopt(driver->events ? driver->events->fd : -1);
    if (!driver->events) {
        bool exhausted = errno == EMFILE || errno == ENFILE || errno == ENOMEM;
        return exhausted ? fail_errno(errno, "open rdma_cm") : verbs_fail_no_device();
    }
    int error = os_set_nonblocking(driver->events->fd);
    if (!error)
        error = os_poller_add(host->poller, driver->events->fd, OS_READABLE, &driver->watch);
    if (!error)
        return QS_OK;
    close_events(driver);
    return fail_errno(-error, "watch rdma_cm");
}

qs_status verbs_driver_get(struct host *host, struct verbs_driver **driver)
{
    *driver = host->drivers[QS_TRANSPORT_RDMA];
    if (!*driver) {
        struct verbs_driver *opened = malloc(sizeof(*opened));
        if (!opened)
            return fail_with(QS_NO_RESOURCES);
        qs_status status = open_driver(host, opened);
        if (status != QS_OK) {
            free(opened);
            return status;
        }
        host->drivers[QS_TRANSPORT_RDMA] = *driver = opened;
    }
    (*driver)->references++;
    return QS_OK;
}

void verbs_driver_put(struct verbs_driver *driver)
{
    if (--driver->references > 0)
        return;
    os_poller_remove(driver->host->poller, driver->events->fd);
    close_events(driver);
    verbs_paths_forget(driver, UINT64_MAX);
    map_destroy(&driver->narrow_paths);
    free(driver);
}

static void verbs_shut_down(struct host *host)
{
    struct verbs_driver *driver = host->drivers[QS_TRANSPORT_RDMA];

    if (!driver)
        return;
    host->drivers[QS_TRANSPORT_RDMA] = NULL;
    LIST_DRAIN (device, &driver->devices, struct verbs_device, link)
        verbs_device_retire(device);
    verbs_driver_put(driver);
}

const struct transport verbs_transport = {
    .kind = QS_TRANSPORT_RDMA,
    .eager_bytes = 8 * KIB + 256,
    .batch_bytes = 2 * KIB,
    .slice_bytes = 256 * KIB,
    .window_slices = 8,
    .direct_writes = true,
    .holder_must_let_go = true,
    .check = verbs_check,
    .listen = verbs_listen,
    .unlisten = verbs_unlisten,
    .connect = verbs_connect,
    .shut_down = verbs_shut_down,
    .write = verbs_write,
    .poll = verbs_poll,
    .arm = verbs_arm,
    .probe = verbs_probe,
    .has_delivered = verbs_has_delivered,
    .stop = verbs_stop,
    .release = verbs_release,
    .expose = verbs_expose,
    .key = verbs_key,
    .conceal = verbs_conceal,
    .post = verbs_post,
    .commit = verbs_commit,
    .next_packet = verbs_next_packet,
    .count_packets = verbs_count_packets,
    .attach = verbs_attach,
    .detach = verbs_detach,
};
