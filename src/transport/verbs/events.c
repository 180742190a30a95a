/* What a device has to say: that a completion queue has entries, or that something has failed. */
#include "transport/verbs/verbs.h"

#define EVENTS_PER_POLL 64

void verbs_take_signals(struct watch *watch, unsigned readiness)
{
    struct verbs_device *device = CONTAINER_OF(watch, struct verbs_device, completions_watch);
    struct ibv_cq *queue = NULL;
    void *channel = NULL;

    (void)readiness;
    for (int i = 0; i < EVENTS_PER_POLL && device->references > 0; i++) {
        if (ibv_get_cq_event(device->completions, &queue, &channel) != 0)
            return;
        ibv_ack_cq_events(queue, 1);
        struct verbs_channel *verbs = channel;
        if (verbs->state < VERBS_DESTROYING)
            REPORT(&verbs->channel, signal);
    }
}

/* The one channel that the event has ended, or NULL. Ask before the event is acknowledged. */
static struct verbs_channel *victim_of(const struct ibv_async_event *event)
{
    switch (event->event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
        return event->element.qp->qp_context;
    case IBV_EVENT_CQ_ERR:
        return event->element.cq->cq_context;
    default:
        return NULL;
    }
}

/* The NIC would find out about a dead port too, but only after a lane timeout. */
static void take_event(struct verbs_device *device, struct ibv_async_event *event)
{
    struct verbs_channel *victim = victim_of(event);
    const char *what = ibv_event_type_str(event->event_type);
    bool is_fatal = event->event_type == IBV_EVENT_DEVICE_FATAL;

    ibv_ack_async_event(event);
    if (victim)
        verbs_lose(victim, QS_UNREACHABLE, what);
    if (!is_fatal && event->event_type != IBV_EVENT_PORT_ERR)
        return;
    worker_log(device->driver->worker, QS_LOG_WARNING, "the RDMA device %s reports: %s",
               ibv_get_device_name(device->context->device), what);
    LIST_FOR_EACH (verbs, &device->channels, struct verbs_channel, link) {
        if (is_fatal || verbs->id->port_num == event->element.port_num)
            verbs_lose(verbs, is_fatal ? QS_NO_DEVICE : QS_UNREACHABLE, what);
    }
    if (is_fatal) {
        /* The descriptor of a dead device stays readable. */
        os_poller_remove(device->driver->worker->poller, device->context->async_fd);
        device->events_watch.ready = NULL;
        verbs_device_retire(device);
    }
}

void verbs_take_events(struct watch *watch, unsigned readiness)
{
    struct verbs_device *device = CONTAINER_OF(watch, struct verbs_device, events_watch);
    struct ibv_async_event event;

    (void)readiness;
    for (int i = 0; i < EVENTS_PER_POLL && device->references > 0 && watch->ready &&
                    ibv_get_async_event(device->context, &event) == 0;
         i++)
        take_event(device, &event);
}
