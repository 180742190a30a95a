/* The inside of the stand-in for librdmacm. */
#ifndef SIM_VERBS_CM_H
#define SIM_VERBS_CM_H

#include "verbs/model.h"

#include <rdma/rdma_cma.h>

#define CM_MAX_PRIVATE_BYTES 196

enum cm_state {
    CM_IDLE,
    CM_BOUND,
    CM_LISTENING,
    CM_RESOLVING,
    CM_ADDRESS_RESOLVED,
    CM_ROUTE_RESOLVED,
    CM_REQUEST_SENT,
    CM_REQUEST_RECEIVED,
    CM_REPLY_SENT,
    CM_REPLY_RECEIVED, /* The process has yet to take the event, which readies its queue pair. */
    CM_ESTABLISHED,
    CM_DISCONNECT_SENT,
    CM_DISCONNECT_RECEIVED,
    CM_ENDED
};

enum cm_message_kind {
    CM_REQUEST,
    CM_REPLY,
    CM_READY,
    CM_REJECT,
    CM_DISCONNECT,
    CM_DISCONNECT_REPLY
};

/* What one side tells the other. */
struct cm_offer {
    struct rdma_conn_param parameters; /* Its private data is below, padded. */
    uint8_t private_data[CM_MAX_PRIVATE_BYTES];
    struct nic_queue_pair *queue_pair;
    enum ibv_mtu mtu; /* The sender's port's. */
    int reject_reason;
};

struct cm_channel {
    struct rdma_event_channel verbs;
    struct nic_object object;
    struct list events;
};

struct cm_id {
    struct rdma_cm_id verbs;
    struct nic_object object; /* Not alive until the process has taken its connect request. */
    struct link link;         /* In the world's ids, until it is destroyed. */
    uint32_t number;
    enum cm_state state;
    unsigned host;
    struct nic_device *device; /* NULL while it is bound to none, or to all. */
    bool holds_port;
    unsigned events_unacknowledged;
    uint8_t ack_timeout;

    unsigned remote_host;
    unsigned remote_link;
    struct cm_id *remote; /* NULL until the other side has been heard from. */
    struct cm_id *child;  /* What this id's request made, to know a repeat by. */
    struct cm_offer offer;
    struct timer task; /* Ends a resolution, or repeats a message that has no answer. */
    enum cm_message_kind repeated;
    unsigned repeats;
    uint64_t last_arrival_ns;
};

static inline union ip_address *cm_local(struct cm_id *id)
{
    return (union ip_address *)&id->verbs.route.addr.src_storage;
}

static inline union ip_address *cm_destination(struct cm_id *id)
{
    return (union ip_address *)&id->verbs.route.addr.dst_storage;
}

/* The result of a call: 0, or -1 with errno set. */
static inline int cm_result(int error)
{
    if (error)
        errno = error;
    return error ? -1 : 0;
}

/* cm_id.c */
struct cm_id *cm_id_new(struct rdma_event_channel *channel, void *context, unsigned host);
/* Gives the id to the current process. */
void cm_id_adopt(struct cm_id *id);
/* Ends an id that no process has, or has any more. */
void cm_id_end(struct cm_id *id);
/* Starts a call. False, with errno set, unless the id is in that state and has its device. */
bool cm_enter(struct cm_id *id, enum cm_state state, const char *call);
struct cm_id *cm_find_listener(const struct nic_device *device, in_port_t port);

/* cm_event.c */
void cm_raise(struct cm_id *id, enum rdma_cm_event_type type, int status,
              const struct cm_offer *offer);
void cm_raise_request(struct cm_id *listener, struct cm_id *child);
/* Drops the id's waiting events, and ends the requests among them. */
void cm_events_drop(struct cm_id *id);

/* cm_connect.c */
/* What librdmacm does as it hands the event over, which may change the event. */
void cm_event_taken(struct cm_id *id, struct rdma_cm_event *event);
/* Tells the other side, if there is one, that the id is going. */
void cm_hang_up(struct cm_id *id);

#endif
