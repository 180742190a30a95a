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
    struct rdma_cm_id *ids[QS_MAX_LANES]; /* Mostly one, and none while a device is away. */
    unsigned id_count;
    union ip_address ip;
    struct timer rebind;
};

static void unbind(struct verbs_listener *listener)
{
    while (listener->id_count > 0)
        rdma_destroy_id(listener->ids[--listener->id_count]);
}

static qs_status fail_to_listen(const struct verbs_listener *listener, int error,
                                struct failure *failure)
{
    const struct endpoint endpoint = endpoint_at(QS_TRANSPORT_RDMA, &listener->ip);
    char text[ENDPOINT_TEXT_BYTES];

    return FAIL_ERRNO_INTO(failure, error, "listen on %s", endpoint_format(&endpoint, text));
}

static qs_status listen_on_address(struct verbs_listener *listener, union ip_address ip,
                                   struct failure *failure)
{
    struct rdma_cm_id *id = NULL;

    if (rdma_create_id(listener->driver->events, &id, &listener->cm_owner, RDMA_PS_TCP) != 0)
        return fail_to_listen(listener, errno, failure);
    listener->ids[listener->id_count++] = id;
    ip_set_port(&ip, ip_port(&listener->ip));
    if (rdma_bind_addr(id, &ip.any) != 0)
        return fail_to_listen(listener, errno, failure);
    if (verbs_check_protocol(id, failure) != QS_OK)
        return failure->status;
    if (rdma_listen(id, BACKLOG) != 0)
        return fail_to_listen(listener, errno, failure);
    ip_set_port(&listener->ip, ntohs(rdma_get_src_port(id)));
    return QS_OK;
}

static unsigned list_ports(struct listener *listener, union ip_address *ports, unsigned capacity)
{
    struct verbs_listener *own = CONTAINER_OF(listener, struct verbs_listener, listener);
    unsigned count = 0;

    if (!ip_is_wildcard(&own->ip)) {
        ports[0] = own->ip;
        return 1;
    }
    const struct verbs_ports *all = verbs_ports_of(own->driver);
    for (unsigned i = 0; i < all->count && count < capacity; i++) {
        ports[count] = all->addresses[i].ip;
        ip_set_port(&ports[count], ip_port(&own->ip));
        count += own->ip.any.sa_family == AF_INET6 || ports[count].any.sa_family == AF_INET;
    }
    return count;
}

/* On an iWARP device a wildcard would take the TCP port, so then each other port gets an id. */
static qs_status bind_and_listen(struct verbs_listener *listener, struct failure *failure)
{
    union ip_address ips[QS_MAX_LANES] = {listener->ip};
    unsigned count = ip_is_wildcard(&listener->ip) && verbs_any_device_is_iwarp()
                         ? list_ports(&listener->listener, ips, QS_MAX_LANES)
                         : 1;
    qs_status status = QS_OK;

    if (count == 0)
        return FAIL_INTO(
            failure, QS_NO_DEVICE,
            "this machine's RDMA ports run iWARP, which is not used; set them to RoCE, "
            "or use tcp://");
    for (unsigned i = 0; i < count && status == QS_OK; i++)
        status = listen_on_address(listener, ips[i], failure);
    if (status != QS_OK)
        unbind(listener);
    return status;
}

static uint64_t next_try_ns(const struct verbs_listener *listener)
{
    return os_now_ns() + listener->driver->worker->options.lane_timeout_ns / 4;
}

static void rebind(struct timer *timer)
{
    struct verbs_listener *listener = CONTAINER_OF(timer, struct verbs_listener, rebind);

    if (bind_and_listen(listener, &(struct failure){0}) != QS_OK)
        timer_set(&listener->driver->worker->timers, timer, next_try_ns(listener), rebind);
}

static void listener_event(struct cm_owner *owner, const struct rdma_cm_event *event)
{
    struct verbs_listener *listener = CONTAINER_OF(owner, struct verbs_listener, cm_owner);
    qs_worker *worker = listener->driver->worker;

    if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
        if (worker->transports->dispatcher)
            verbs_hand_over(worker, event);
        else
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
    struct verbs_driver *driver = NULL;
    qs_status status = verbs_driver_get(worker, &driver, failure);

    if (status != QS_OK)
        return status;
    struct verbs_listener *opened = malloc(sizeof(*opened));
    if (!opened) {
        verbs_driver_put(driver);
        return out_of_memory(failure);
    }
    *opened = (struct verbs_listener){.listener = {verbs_unlisten, list_ports},
                                      .cm_owner.event = listener_event,
                                      .driver = driver,
                                      .ip = endpoint->ip};
    /* rdma_cm takes loopback to mean every device, which would let the network in unasked. */
    status = ip_is_loopback(&endpoint->ip) ? fail_to_listen(opened, ENODEV, failure)
                                           : bind_and_listen(opened, failure);
    if (status != QS_OK) {
        verbs_unlisten(&opened->listener);
        return status;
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
