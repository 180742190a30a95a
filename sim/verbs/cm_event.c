/* rdma_cm's event channels. */
#include "verbs/cm.h"

struct cm_event {
    struct rdma_cm_event verbs;
    struct link link;
    struct cm_id *owner; /* For a connect request, the listener. */
    bool acknowledged;
};

static const char *event_name(enum rdma_cm_event_type type)
{
    static const char *const names[] = {
        [RDMA_CM_EVENT_ADDR_RESOLVED] = "ADDR_RESOLVED",
        [RDMA_CM_EVENT_ADDR_ERROR] = "ADDR_ERROR",
        [RDMA_CM_EVENT_ROUTE_RESOLVED] = "ROUTE_RESOLVED",
        [RDMA_CM_EVENT_ROUTE_ERROR] = "ROUTE_ERROR",
        [RDMA_CM_EVENT_CONNECT_REQUEST] = "CONNECT_REQUEST",
        [RDMA_CM_EVENT_CONNECT_RESPONSE] = "CONNECT_RESPONSE",
        [RDMA_CM_EVENT_UNREACHABLE] = "UNREACHABLE",
        [RDMA_CM_EVENT_REJECTED] = "REJECTED",
        [RDMA_CM_EVENT_ESTABLISHED] = "ESTABLISHED",
        [RDMA_CM_EVENT_DISCONNECTED] = "DISCONNECTED",
        [RDMA_CM_EVENT_DEVICE_REMOVAL] = "DEVICE_REMOVAL",
    };

    return names[type];
}

static void update_readiness(const struct cm_channel *channel)
{
    if (channel->object.alive)
        sim_fd_set_readable(channel->verbs.fd, !list_empty(&channel->events));
}

static void release_channel(struct sim_resource *resource)
{
    sim_fd_close(CONTAINER_OF(resource, struct cm_channel, object.resource)->verbs.fd);
    nic_object_remove(resource);
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
    sim_preempt();
    if (!nic_host_has_driver(nic_current_host())) {
        errno = ENODEV;
        return NULL;
    }
    if (NIC_STEP_FAILS("rdma_create_event_channel"))
        return NULL;
    struct cm_channel *channel = nic_keep(sizeof(*channel));
    channel->verbs.fd = sim_fd_open();
    list_init(&channel->events);
    nic_object_add(&channel->object, NULL, "rdma_cm event channel", release_channel);
    return &channel->verbs;
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
    struct nic_object *object = &NIC_OF(channel, cm_channel)->object;

    nic_enter(object, __func__);
    if (object->users > 0)
        sim_fail("rdma_destroy_event_channel freed a channel that %u ids still use", object->users);
    release_channel(&object->resource);
}

static struct cm_event *add_event(struct cm_id *owner, struct cm_id *id,
                                  enum rdma_cm_event_type type, const struct cm_offer *offer)
{
    struct cm_channel *channel = NIC_OF(owner->verbs.channel, cm_channel);
    struct cm_event *event = nic_keep(sizeof(*event));

    sim_trace("cm %u: %s", id->number, event_name(type));
    event->verbs = (struct rdma_cm_event){.id = &id->verbs, .event = type};
    if (offer) {
        /* One side's READs are the other's to serve. */
        event->verbs.param.conn = offer->parameters;
        event->verbs.param.conn.private_data = offer->private_data;
        event->verbs.param.conn.initiator_depth = offer->parameters.responder_resources;
        event->verbs.param.conn.responder_resources = offer->parameters.initiator_depth;
    }
    event->owner = owner;
    list_append(&channel->events, &event->link);
    update_readiness(channel);
    return event;
}

void cm_raise(struct cm_id *id, enum rdma_cm_event_type type, int status,
              const struct cm_offer *offer)
{
    add_event(id, id, type, offer)->verbs.status = status;
}

void cm_raise_request(struct cm_id *listener, struct cm_id *child)
{
    add_event(listener, child, RDMA_CM_EVENT_CONNECT_REQUEST, &child->remote->offer)
        ->verbs.listen_id = &listener->verbs;
}

static struct cm_event *first_event_about(const struct cm_channel *channel, const struct cm_id *id)
{
    LIST_FOR_EACH (event, &channel->events, struct cm_event, link) {
        if (event->owner == id || event->verbs.id == &id->verbs)
            return event;
    }
    return NULL;
}

void cm_events_drop(struct cm_id *id)
{
    struct cm_channel *channel = NIC_OF(id->verbs.channel, cm_channel);
    struct cm_event *event = NULL;

    while ((event = first_event_about(channel, id))) {
        list_remove(&event->link);
        if (event->verbs.id != &id->verbs)
            cm_id_end(NIC_OF(event->verbs.id, cm_id));
    }
    update_readiness(channel);
}

/* The id's waiting events go with it. */
int rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel)
{
    struct cm_id *moving = NIC_OF(id, cm_id);
    struct cm_channel *from = NIC_OF(id->channel, cm_channel);
    struct cm_channel *to = NIC_OF(channel, cm_channel);
    struct cm_event *event = NULL;

    nic_enter(&moving->object, __func__);
    nic_object_check(&to->object, __func__);
    if (moving->events_unacknowledged > 0)
        sim_fail("rdma_migrate_id would block for ever: an event is not acknowledged");
    if (NIC_STEP_FAILS("rdma_migrate_id"))
        return -1;
    while (from != to && (event = first_event_about(from, moving)))
        list_move_to_end(&to->events, &event->link);
    from->object.users--;
    to->object.users++;
    id->channel = channel;
    update_readiness(from);
    update_readiness(to);
    return 0;
}

/* As with a completion event, no time passes from here to the acknowledgement. */
int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
    struct cm_channel *source = NIC_OF(channel, cm_channel);

    nic_enter(&source->object, __func__);
    struct cm_event *taken = LIST_FIRST(&source->events, struct cm_event, link);
    if (!taken)
        return cm_result(EAGAIN);
    list_remove(&taken->link);
    update_readiness(source);
    taken->owner->events_unacknowledged++;
    cm_event_taken(NIC_OF(taken->verbs.id, cm_id), &taken->verbs);
    *event = &taken->verbs;
    return 0;
}

int rdma_ack_cm_event(struct rdma_cm_event *event)
{
    struct cm_event *taken = NIC_OF(event, cm_event);

    if (taken->acknowledged)
        sim_fail("rdma_ack_cm_event freed an event twice");
    taken->acknowledged = true;
    taken->owner->events_unacknowledged--;
    sim_preempt();
    return 0;
}

/* Here a removed device closes with its last id whether or not devices are listed. */
struct ibv_context **rdma_get_devices(int *num_devices)
{
    if (num_devices)
        *num_devices = 0;
    return sim_alloc(sizeof(struct ibv_context *));
}

void rdma_free_devices(struct ibv_context **list)
{
    sim_free(list);
}
