/* Listening through rdma_cm. A listener outlives its device, and binds again when that returns. */
#include "os/clock.h"
#include "transport/verbs/verbs.h"

#include <errno.h>
#include <stdlib.h>

#define BACKLOG 1024

struct verbs_listener {
    struct listener listener;
    struct cm_owner cm_owner;
    struct verbs_driver *driver;
    struct rdma_cm_id *id; /* NULL while its device is away. */
    union ip_address ip;
    struct timer rebind;
};

static void unbind(struct verbs_listener *listener)
{
    if (listener->id)
        rdma_destroy_id(listener->id);
    listener->id = NULL;
}

/* Returns 0 or an errno value. */
static int bind_and_listen(struct verbs_listener *listener)
{
    struct rdma_cm_id *id = NULL;

    if (rdma_create_id(listener->driver->events, &id, &listener->cm_owner, RDMA_PS_TCP) != 0)
        return errno;
    listener->id = id;
    if (rdma_bind_addr(id, &listener->ip.any) == 0 && rdma_listen(id, BACKLOG) == 0) {
        ip_set_port(&listener->ip, ntohs(rdma_get_src_port(id)));
        return 0;
    }
    int error = errno;
    unbind(listener);
    return error;
}

static uint64_t next_try_ns(const struct verbs_listener *listener)
{
    return os_now_ns() + listener->driver->worker->options.lane_timeout_ns / 4;
}

static void rebind(struct timer *timer)
{
    struct verbs_listener *listener = CONTAINER_OF(timer, struct verbs_listener, rebind);

    if (bind_and_listen(listener) != 0)
        timer_set(&listener->driver->worker->timers, timer, next_try_ns(listener), rebind);
}

static void listener_event(struct cm_owner *owner, const struct rdma_cm_event *event)
{
    struct verbs_listener *listener = CONTAINER_OF(owner, struct verbs_listener, cm_owner);
    qs_worker *worker = listener->driver->worker;

    if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
        verbs_accept(listener->driver, event);
    } else if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL ||
               event->event == RDMA_CM_EVENT_ADDR_CHANGE) {
        worker_log(worker, QS_LOG_WARNING, "a listener's RDMA device went away; waiting for it");
        unbind(listener);
        timer_set(&worker->timers, &listener->rebind, next_try_ns(listener), rebind);
    }
}

qs_status verbs_listen(qs_worker *worker, struct endpoint *endpoint, struct listener **listener,
                       struct failure *failure)
{
    char text[ENDPOINT_TEXT_BYTES];
    struct verbs_driver *driver = NULL;
    qs_status status = verbs_driver_get(worker, &driver, failure);

    if (status != QS_OK)
        return status;
    struct verbs_listener *opened = malloc(sizeof(*opened));
    if (!opened) {
        verbs_driver_put(driver);
        return out_of_memory(failure);
    }
    *opened = (struct verbs_listener){.listener.unlisten = verbs_unlisten,
                                      .cm_owner.event = listener_event,
                                      .driver = driver,
                                      .ip = endpoint->ip};
    /* rdma_cm takes loopback to mean every device, which would let the network in unasked. */
    int error = ip_is_loopback(&endpoint->ip) ? ENODEV : bind_and_listen(opened);
    if (error) {
        verbs_unlisten(&opened->listener);
        return FAIL_ERRNO_INTO(failure, error, "listen on %s", endpoint_format(endpoint, text));
    }
    *endpoint = endpoint_at(QS_TRANSPORT_RDMA, &opened->ip);
    *listener = &opened->listener;
    return QS_OK;
}

void verbs_unlisten(struct listener *listener)
{
    struct verbs_listener *closing = CONTAINER_OF(listener, struct verbs_listener, listener);

    timer_clear(&closing->driver->worker->timers, &closing->rebind);
    unbind(closing);
    verbs_driver_put(closing->driver);
    free(closing);
}
