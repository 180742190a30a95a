/* Asynchronous events, which only a context that a process has opened for itself gets. */
#include "verbs/model.h"

struct nic_event {
    struct link link;
    struct ibv_async_event verbs;
    const struct ibv_qp *queue_pair;
};

static void drop(struct nic_context *context, struct nic_event *event)
{
    list_remove(&event->link);
    sim_free(event);
    nic_usage_of(context->device)->unread_events--;
    sim_fd_set_readable(context->verbs.async_fd, !list_empty(&context->events));
}

void nic_events_open(struct nic_context *context)
{
    context->verbs.async_fd = sim_fd_open();
    list_append(&context->device->opened_contexts, &context->link);
}

void nic_events_close(struct nic_context *context)
{
    LIST_FOR_EACH (event, &context->events, struct nic_event, link)
        drop(context, event);
    sim_fd_close(context->verbs.async_fd);
    list_remove(&context->link);
}

void nic_raise(struct nic_context *context, enum ibv_event_type type, struct ibv_qp *queue_pair)
{
    if (context->is_shared)
        return;
    struct nic_event *event = sim_alloc(sizeof(*event));

    event->verbs.event_type = type;
    event->queue_pair = queue_pair;
    if (queue_pair)
        event->verbs.element.qp = queue_pair;
    else
        event->verbs.element.port_num = 1;
    list_append(&context->events, &event->link);
    nic_usage_of(context->device)->unread_events++;
    sim_fd_set_readable(context->verbs.async_fd, true);
}

void nic_events_drop(struct nic_context *context, const struct ibv_qp *queue_pair)
{
    LIST_FOR_EACH (event, &context->events, struct nic_event, link) {
        if (event->queue_pair == queue_pair)
            drop(context, event);
    }
}

void sim_nic_announce_port(unsigned host, unsigned link, bool is_up)
{
    struct nic_device *device = nic_device_at(host, link);

    if (!device)
        return;
    LIST_FOR_EACH (context, &device->opened_contexts, struct nic_context, link)
        nic_raise(context, is_up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR, NULL);
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    struct nic_context *source = NIC_OF(context, nic_context);

    nic_enter(&source->object, __func__);
    struct nic_event *first = LIST_FIRST(&source->events, struct nic_event, link);
    if (!first) {
        errno = EAGAIN;
        return -1;
    }
    *event = first->verbs;
    drop(source, first);
    return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
    (void)event;
    sim_preempt();
}

const char *ibv_event_type_str(enum ibv_event_type event)
{
    if (event == IBV_EVENT_PORT_ERR)
        return "port error";
    return event == IBV_EVENT_QP_ACCESS_ERR ? "local access violation work queue error" : "unknown";
}
