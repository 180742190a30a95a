/* The messages by which two kernels connect and disconnect. A cut path loses them. */
#include "verbs/cm.h"

#define REQUEST_PRIVATE_BYTES 56
#define REJECT_PRIVATE_BYTES 148
/* Together, the 78 s that a black hole takes. */
#define REPEAT_EVERY_NS UINT64_C(4875000000)
#define MAX_REPEATS 15
#define MAX_KERNEL_DELAY_NS 50000
#define LAST_SEQUENCE 0xffffffU

enum reject_reason {
    REJECT_TIMEOUT = 4,
    REJECT_NO_LISTENER = 8,
    REJECT_STALE = 10,
    REJECT_BY_PROCESS = 28
};

struct cm_message {
    struct timer task;
    enum cm_message_kind kind;
    struct cm_id *from; /* NULL for a kernel that has no id to answer from. */
    struct cm_id *to;   /* NULL until the connecting side has had an answer. */
    struct cm_offer offer;
};

static void deliver(struct timer *task);

/* Returns the message, or NULL if it is lost. Those on one connection keep their order. */
static struct cm_message *launch(enum cm_message_kind kind, struct sim_path path,
                                 uint64_t *last_arrival_ns)
{
    if (path.cut) {
        sim_count("reached: lost rdma_cm message");
        return NULL;
    }
    struct cm_message *message = nic_keep(sizeof(*message));
    uint64_t arrival_ns = sim_now_ns() + path.delay_ns + sim_random_below(MAX_KERNEL_DELAY_NS);

    *last_arrival_ns = max_u64(arrival_ns, *last_arrival_ns + 1);
    message->kind = kind;
    sim_schedule(&message->task, *last_arrival_ns - sim_now_ns(), deliver);
    return message;
}

static struct cm_message *send_message(struct cm_id *id, enum cm_message_kind kind)
{
    struct cm_message *message =
        launch(kind, nic_path(id->host, id->remote_host, id->device->link), &id->last_arrival_ns);

    if (message) {
        message->from = id;
        message->to = id->remote;
        message->offer = id->offer;
    }
    return message;
}

static void reject(struct cm_id *id, enum reject_reason reason)
{
    struct cm_message *message = send_message(id, CM_REJECT);

    if (message)
        message->offer = (struct cm_offer){.reject_reason = (int)reason};
    id->state = CM_ENDED;
}

/* The answer of a kernel that has no id for what the sender asked. */
static void bounce(struct cm_id *sender, enum cm_message_kind kind, enum reject_reason reason)
{
    uint64_t last_arrival_ns = sender->child ? sender->child->last_arrival_ns : 0;
    struct cm_message *message = launch(
        kind, nic_path(sender->remote_host, sender->host, sender->device->link), &last_arrival_ns);

    if (message) {
        message->to = sender;
        message->offer.reject_reason = (int)reason;
    }
}

static void change_state(struct cm_id *id, enum cm_state state, enum rdma_cm_event_type type,
                         int status, const struct cm_offer *offer)
{
    sim_unschedule(&id->task);
    id->state = state;
    cm_raise(id, type, status, offer);
}

static void repeat(struct timer *task)
{
    struct cm_id *id = CONTAINER_OF(task, struct cm_id, task);

    if (id->repeats++ <= MAX_REPEATS) {
        send_message(id, id->repeated);
        sim_schedule(task, REPEAT_EVERY_NS, repeat);
        return;
    }
    sim_count("reached: rdma_cm gives up");
    change_state(id, CM_ENDED,
                 id->repeated == CM_DISCONNECT ? RDMA_CM_EVENT_DISCONNECTED
                                               : RDMA_CM_EVENT_UNREACHABLE,
                 -ETIMEDOUT, NULL);
}

static void send_until_answered(struct cm_id *id, enum cm_message_kind kind, enum cm_state state)
{
    id->state = state;
    id->repeated = kind;
    id->repeats = 0;
    repeat(&id->task);
}

static void take_request(struct cm_id *sender, struct nic_device *device)
{
    struct cm_id *listener = cm_find_listener(device, cm_destination(sender)->v4.sin_port);

    if (sender->child && sender->child->state != CM_ENDED)
        return;
    if (!listener || sender->child || nic_host_finds_stale(device->host)) {
        bounce(sender, CM_REJECT, listener ? REJECT_STALE : REJECT_NO_LISTENER);
        return;
    }
    struct cm_id *child = cm_id_new(listener->verbs.channel, listener->verbs.context, device->host);
    child->state = CM_REQUEST_RECEIVED;
    child->device = device;
    child->remote = sender;
    child->remote_host = sender->host;
    *cm_local(child) = *cm_destination(sender);
    *cm_destination(child) = *cm_local(sender);
    sender->child = child;
    cm_raise_request(listener, child);
}

static void take_reply(struct cm_id *id, const struct cm_message *message)
{
    if (id->state == CM_REQUEST_SENT) {
        id->remote = message->from;
        change_state(id, CM_REPLY_RECEIVED, RDMA_CM_EVENT_CONNECT_RESPONSE, 0, &message->offer);
    } else if (id->state == CM_ESTABLISHED) {
        send_message(id, CM_READY);
    } else if (id->state == CM_ENDED) {
        bounce(message->from, CM_REJECT, REJECT_STALE);
    }
}

static void take_disconnect(struct cm_id *id, const struct cm_message *message)
{
    if (id->state == CM_ENDED) {
        bounce(message->from, CM_DISCONNECT_REPLY, REJECT_STALE);
    } else if (id->state == CM_DISCONNECT_SENT) {
        send_message(id, CM_DISCONNECT_REPLY);
        change_state(id, CM_ENDED, RDMA_CM_EVENT_DISCONNECTED, 0, NULL);
    } else if (id->state >= CM_REPLY_SENT && id->state <= CM_ESTABLISHED) {
        change_state(id, CM_DISCONNECT_RECEIVED, RDMA_CM_EVENT_DISCONNECTED, 0, NULL);
    }
}

static void take_message(struct cm_id *id, const struct cm_message *message)
{
    if (message->kind == CM_REPLY)
        take_reply(id, message);
    else if (message->kind == CM_DISCONNECT)
        take_disconnect(id, message);
    else if (message->kind == CM_READY && id->state == CM_REPLY_SENT)
        change_state(id, CM_ESTABLISHED, RDMA_CM_EVENT_ESTABLISHED, 0, NULL);
    else if (message->kind == CM_DISCONNECT_REPLY && id->state == CM_DISCONNECT_SENT)
        change_state(id, CM_ENDED, RDMA_CM_EVENT_DISCONNECTED, 0, NULL);
    else if (message->kind == CM_REJECT && id->state >= CM_REQUEST_SENT &&
             id->state <= CM_ESTABLISHED)
        change_state(id, CM_ENDED, RDMA_CM_EVENT_REJECTED, message->offer.reject_reason,
                     &message->offer);
}

static void deliver(struct timer *task)
{
    const struct cm_message *message = CONTAINER_OF(task, struct cm_message, task);
    struct cm_id *from = message->from;

    if (message->kind == CM_REQUEST) {
        struct nic_device *device = nic_device_at(from->remote_host, from->remote_link);
        if (device)
            take_request(from, device);
        return;
    }
    struct cm_id *to = message->to ? message->to : from->child;
    if (to && !to->device->removed)
        take_message(to, message);
}

/* NULL if the id has none. librdmacm follows the pointer even if the queue pair is destroyed. */
static struct nic_queue_pair *queue_pair_of(const struct cm_id *id, const char *call)
{
    struct nic_queue_pair *queue_pair = id->verbs.qp ? NIC_OF(id->verbs.qp, nic_queue_pair) : NULL;

    if (queue_pair)
        nic_object_check(&queue_pair->object, call);
    return queue_pair;
}

/*
 * The connecting side's MTU and retry count hold for both. Each side sets the other's RNR count.
 * Returns the mask of the attributes that the state needs.
 */
static int describe_state(const struct cm_id *id, struct ibv_qp_attr *attributes)
{
    if (attributes->qp_state == IBV_QPS_INIT)
        return IBV_QP_STATE;
    const struct cm_offer *theirs = &id->remote->offer;
    const struct cm_offer *request = id->state == CM_REPLY_RECEIVED ? &id->offer : theirs;

    if (attributes->qp_state == IBV_QPS_RTR) {
        attributes->path_mtu = request->mtu;
        attributes->dest_qp_num = theirs->queue_pair->verbs.qp_num;
        /* Close to where the numbers wrap, so that most connections pass it. */
        attributes->rq_psn = LAST_SEQUENCE - id->number * 37 % 256;
        return IBV_QP_STATE | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    }
    attributes->max_rd_atomic =
        (uint8_t)min_u64(id->device->traits->reads, theirs->parameters.responder_resources);
    attributes->timeout = id->ack_timeout;
    attributes->retry_cnt = request->parameters.retry_count;
    attributes->rnr_retry = theirs->parameters.rnr_retry_count;
    return IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
}

int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *qp_attr, int *qp_attr_mask)
{
    struct cm_id *asking = NIC_OF(id, cm_id);

    nic_enter(&asking->object, __func__);
    if (!asking->device || asking->device->removed)
        return cm_result(asking->device ? ENODEV : EINVAL);
    if (qp_attr->qp_state != IBV_QPS_INIT && asking->state != CM_REQUEST_RECEIVED &&
        asking->state != CM_REPLY_RECEIVED)
        return cm_result(EINVAL);
    *qp_attr_mask = describe_state(asking, qp_attr);
    return 0;
}

/* What librdmacm does for a queue pair that is in the id. */
static bool ready_queue_pair(const struct cm_id *id)
{
    struct ibv_qp_attr receiving = {.qp_state = IBV_QPS_RTR};
    struct ibv_qp_attr sending = {.qp_state = IBV_QPS_RTS};

    describe_state(id, &receiving);
    describe_state(id, &sending);
    return nic_queue_pair_advance(id->offer.queue_pair, &receiving) == 0 &&
           nic_queue_pair_advance(id->offer.queue_pair, &sending) == 0;
}

/* Private data arrives padded to all the room that its message has. */
static bool set_private_data(struct cm_offer *offer, const void *bytes, uint8_t size, uint8_t room)
{
    if (size > room)
        return false;
    memset(offer->private_data, 0, sizeof(offer->private_data));
    copy_bytes(offer->private_data, bytes, size);
    offer->parameters.private_data_len = room;
    return true;
}

static bool set_offer(struct cm_id *id, const struct rdma_conn_param *parameters, uint8_t room,
                      const char *call)
{
    if (!parameters)
        sim_fail("%s is modelled only with parameters", call);
    id->offer.queue_pair =
        id->verbs.qp ? queue_pair_of(id, call) : nic_queue_pair_numbered(parameters->qp_num);
    id->offer.mtu = nic_host_mtu(id->host);
    id->offer.parameters = *parameters;
    return max_u64(parameters->initiator_depth, parameters->responder_resources) <= NIC_MAX_READS &&
           set_private_data(&id->offer, parameters->private_data, parameters->private_data_len,
                            room);
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
    struct cm_id *connecting = NIC_OF(id, cm_id);

    if (!cm_enter(connecting, CM_ROUTE_RESOLVED, __func__) || NIC_STEP_FAILS("rdma_connect"))
        return -1;
    if (!set_offer(connecting, conn_param, REQUEST_PRIVATE_BYTES, __func__))
        return cm_result(EINVAL);
    sim_trace("cm %u: connects to host %u on link %u", connecting->number, connecting->remote_host,
              connecting->device->link);
    send_until_answered(connecting, CM_REQUEST, CM_REQUEST_SENT);
    return 0;
}

int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
    struct cm_id *accepting = NIC_OF(id, cm_id);

    if (!cm_enter(accepting, CM_REQUEST_RECEIVED, __func__) || NIC_STEP_FAILS("rdma_accept"))
        return -1;
    if (!set_offer(accepting, conn_param, CM_MAX_PRIVATE_BYTES, __func__) ||
        (id->qp && !ready_queue_pair(accepting)))
        return cm_result(EINVAL);
    send_until_answered(accepting, CM_REPLY, CM_REPLY_SENT);
    return 0;
}

int rdma_establish(struct rdma_cm_id *id)
{
    struct cm_id *connecting = NIC_OF(id, cm_id);

    if (!cm_enter(connecting, CM_REPLY_RECEIVED, __func__) || NIC_STEP_FAILS("rdma_establish"))
        return -1;
    connecting->state = CM_ESTABLISHED;
    send_message(connecting, CM_READY);
    return 0;
}

int rdma_reject(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
    struct cm_id *rejecting = NIC_OF(id, cm_id);

    if (!cm_enter(rejecting, CM_REQUEST_RECEIVED, __func__))
        return -1;
    if (!set_private_data(&rejecting->offer, private_data, private_data_len, REJECT_PRIVATE_BYTES))
        return cm_result(EINVAL);
    rejecting->offer.reject_reason = REJECT_BY_PROCESS;
    rejecting->state = CM_ENDED;
    send_message(rejecting, CM_REJECT);
    return 0;
}

/* The other kernel answers only once its process disconnects too, or destroys its id. */
int rdma_disconnect(struct rdma_cm_id *id)
{
    struct cm_id *ending = NIC_OF(id, cm_id);

    nic_enter(&ending->object, __func__);
    struct nic_queue_pair *queue_pair = queue_pair_of(ending, __func__);
    if (!ending->device || ending->device->removed)
        return cm_result(ending->device ? ENODEV : EINVAL);
    if (queue_pair)
        nic_queue_pair_stop(queue_pair);
    if (ending->state == CM_ESTABLISHED || ending->state == CM_REPLY_SENT) {
        send_until_answered(ending, CM_DISCONNECT, CM_DISCONNECT_SENT);
    } else if (ending->state == CM_DISCONNECT_RECEIVED) {
        send_message(ending, CM_DISCONNECT_REPLY);
        ending->state = CM_ENDED;
    }
    return cm_result(ending->state > CM_ESTABLISHED ? 0 : EINVAL);
}

void cm_hang_up(struct cm_id *id)
{
    if (id->state == CM_REQUEST_SENT)
        reject(id, REJECT_TIMEOUT);
    else if (id->state >= CM_REQUEST_RECEIVED && id->state < CM_ESTABLISHED)
        reject(id, REJECT_BY_PROCESS);
    else if (id->state == CM_ESTABLISHED)
        send_message(id, CM_DISCONNECT);
    else if (id->state == CM_DISCONNECT_RECEIVED)
        send_message(id, CM_DISCONNECT_REPLY);
}

static void finish_connecting(struct cm_id *id, struct rdma_cm_event *event)
{
    if (id->state == CM_REPLY_RECEIVED && ready_queue_pair(id)) {
        id->state = CM_ESTABLISHED;
        send_message(id, CM_READY);
        event->event = RDMA_CM_EVENT_ESTABLISHED;
    } else {
        event->event = RDMA_CM_EVENT_CONNECT_ERROR;
        event->status = -EINVAL;
    }
}

void cm_event_taken(struct cm_id *id, struct rdma_cm_event *event)
{
    if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
        cm_id_adopt(id);
    } else if (event->event == RDMA_CM_EVENT_CONNECT_RESPONSE) {
        if (queue_pair_of(id, "rdma_get_cm_event"))
            finish_connecting(id, event);
    } else if (event->event == RDMA_CM_EVENT_REJECTED) {
        struct nic_queue_pair *queue_pair = queue_pair_of(id, "rdma_get_cm_event");
        if (queue_pair && !id->device->removed)
            nic_queue_pair_stop(queue_pair);
    }
}
