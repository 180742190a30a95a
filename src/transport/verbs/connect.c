/* Setting up a connection, from either end. */
#include "transport/verbs/verbs.h"
#include "wire/frame.h"

#include <errno.h>
#include <stdlib.h>

#define RESOLVE_TIMEOUT_MS 2000
/* Seven means "for ever" on some devices. */
#define RETRIES 6
#define ACK_TIMEOUT_UNIT_NS UINT64_C(4096)
/* The other kernel still remembers a connection from a queue pair with the same number. */
#define REJECTED_AS_STALE 10
/* For one worker. Each pins nearly 1 MiB. */
#define MAX_WIDE_CHANNELS 512

/* The private data of a connection request, and of its answer. */
struct greeting {
    uint8_t magic[8];
    uint8_t depth[8];           /* The number of receive buffers. */
    uint8_t mtu[8];             /* An enum ibv_mtu: the most that the sender takes, or 0 for any. */
    uint8_t scratch_address[8]; /* See path.c. */
    uint8_t scratch_key[8];
    uint8_t receive_bytes[8];
    uint8_t wishes[8]; /* Whether it is wide, and from CHOICE_SHIFT up the dialer's choice. */
};

#define WISH_WIDE 1
#define CHOICE_SHIFT 8

/* The private data of a rejection. */
struct rejection {
    uint8_t magic[8];
    uint8_t reason[8]; /* A negated status. */
};

static void lower_mtu(struct verbs_channel *verbs, uint64_t mtu)
{
    if (mtu >= IBV_MTU_256 && mtu < verbs->mtu)
        verbs->mtu = (enum ibv_mtu)mtu;
}

static bool read_greeting(struct verbs_channel *verbs, const struct rdma_cm_event *event)
{
    const struct greeting *greeting = event->param.conn.private_data;
    uint64_t depth = wire_load(greeting->depth);

    verbs->credits = (uint32_t)depth - VERBS_SPARE_RECEIVES;
    lower_mtu(verbs, wire_load(greeting->mtu));
    verbs->remote = (struct verbs_remote){
        .receive_bytes = (uint32_t)min_u64(
            max_u64(wire_load(greeting->receive_bytes), VERBS_LEAST_RECEIVE_BYTES),
            verbs->shape.receive_bytes),
        .scratch_key = (uint32_t)wire_load(greeting->scratch_key),
        .scratch_address = wire_load(greeting->scratch_address)};
    return wire_load(greeting->magic) == WIRE_MAGIC && depth >= VERBS_MIN_DEPTH &&
           depth <= VERBS_MAX_DEPTH;
}

/* The NIC gives up, and so the lane is lost, after about the lane timeout. */
static void set_ack_timeout(struct verbs_channel *verbs)
{
    uint64_t units =
        verbs->channel.worker->options.lane_timeout_ns / (RETRIES + 1) / ACK_TIMEOUT_UNIT_NS;
    uint8_t exponent = (uint8_t)min_u64(log2_floor(max_u64(units, 256)), 31);

    rdma_set_option(verbs->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &exponent,
                    sizeof(exponent));
}

/* Sends the connection request, or accepts @p request. Returns 0 or an errno value. */
static int send_greeting(struct verbs_channel *verbs, const struct rdma_conn_param *request)
{
    struct greeting greeting = {0};
    struct rdma_conn_param parameters = {
        .private_data = &greeting,
        .private_data_len = sizeof(greeting),
        .responder_resources = verbs->device->can.reads_served,
        .initiator_depth = verbs->device->can.reads_issued,
        .retry_count = RETRIES,
        .rnr_retry_count = RETRIES,
        .qp_num = verbs->queue_pair->qp_num,
    };

    if (request && request->initiator_depth < parameters.initiator_depth)
        parameters.initiator_depth = request->initiator_depth;
    int error = request ? verbs_queues_start(verbs, &parameters) : 0;
    if (error)
        return error;
    wire_store(greeting.magic, WIRE_MAGIC);
    wire_store(greeting.depth, verbs->shape.receives);
    wire_store(greeting.mtu, verbs->mtu);
    wire_store(greeting.scratch_address, (uintptr_t)verbs->device->scratch);
    wire_store(greeting.scratch_key, verbs->device->scratch_key->rkey);
    wire_store(greeting.receive_bytes, verbs->shape.receive_bytes);
    wire_store(greeting.wishes, (verbs->shape.is_wide ? WISH_WIDE : 0) |
                                    verbs->channel.remote.choice << CHOICE_SHIFT);

    return (request ? rdma_accept : rdma_connect)(verbs->id, &parameters) == 0 ? 0 : errno;
}

static qs_status open_connection(struct verbs_channel *verbs, const struct rdma_conn_param *request,
                                 struct failure *failure)
{
    char text[ENDPOINT_TEXT_BYTES];
    struct ibv_port_attr port;
    qs_status status = verbs_device_get(verbs->driver, verbs->id, &verbs->device, failure);

    if (status != QS_OK)
        return status;
    list_append(&verbs->device->channels, &verbs->link);
    set_ack_timeout(verbs);
    int error = ibv_query_port(verbs->device->context, verbs->id->port_num, &port);
    if (!error) {
        lower_mtu(verbs, port.active_mtu);
        error = verbs_queues_create(verbs);
    }
    if (!error)
        error = send_greeting(verbs, request);
    if (error)
        return FAIL_ERRNO_INTO(failure, error, "set up a queue pair for %s",
                               endpoint_format(&verbs->channel.remote, text));
    verbs_step(verbs, VERBS_STEP_FORWARD);
    return QS_OK;
}

static qs_status connect_failure(const struct endpoint *endpoint, int error,
                                 struct failure *failure)
{
    char text[ENDPOINT_TEXT_BYTES];

    return FAIL_ERRNO_INTO(failure, error, "connect to %s", endpoint_format(endpoint, text));
}

/* The listener has accepted. */
static qs_status take_answer(struct verbs_channel *verbs, const struct rdma_cm_event *event,
                             struct failure *failure)
{
    const struct endpoint *remote = &verbs->channel.remote;

    if (!read_greeting(verbs, event))
        return FAIL_INTO(failure, QS_INCOMPATIBLE, "rdma://%s is not Quiesce; check the port",
                         remote->name);
    int error = verbs_queues_start(verbs, NULL);
    if (!error && rdma_establish(verbs->id) != 0)
        error = errno;
    if (error)
        return connect_failure(remote, error, failure);
    verbs_step(verbs, VERBS_STEP_FORWARD);
    verbs_path_check(verbs);
    return QS_OK;
}

static qs_status take_rejection(const struct endpoint *remote, const struct rdma_cm_event *event,
                                struct failure *failure)
{
    char text[ENDPOINT_TEXT_BYTES];
    const struct rejection *rejection = event->param.conn.private_data;
    uint64_t reason = wire_load(rejection->magic) == WIRE_MAGIC ? wire_load(rejection->reason) : 0;

    if (event->status == REJECTED_AS_STALE)
        return FAIL_INTO(failure, QS_AGAIN,
                         "rdma://%s took the connection for an old one; try again", remote->name);
    if (reason == -QS_AGAIN)
        return FAIL_INTO(failure, QS_AGAIN,
                         "rdma://%s has no room for another peer now; wait, or see its log",
                         remote->name);
    if (reason != -QS_CLOSED)
        return connect_failure(remote, ECONNREFUSED, failure);
    *failure = *FAILURE_OF_CLOSED_CHOICE(endpoint_format(remote, text));
    return failure->status;
}

static qs_status take_step(struct verbs_channel *verbs, const struct rdma_cm_event *event,
                           struct failure *failure)
{
    const struct endpoint *remote = &verbs->channel.remote;

    switch (event->event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        if (verbs_check_protocol(verbs->id, failure) != QS_OK)
            return failure->status;
        return rdma_resolve_route(verbs->id, RESOLVE_TIMEOUT_MS)
                   ? connect_failure(remote, errno, failure)
                   : QS_OK;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        lower_mtu(verbs, verbs_path_mtu(verbs));
        return open_connection(verbs, NULL, failure);
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
        return verbs->state == VERBS_CONNECTING ? take_answer(verbs, event, failure) : QS_OK;
    case RDMA_CM_EVENT_ADDR_ERROR:
        return connect_failure(remote, event->status == -ENODEV ? ENODEV : EHOSTUNREACH, failure);
    case RDMA_CM_EVENT_REJECTED:
        return take_rejection(remote, event, failure);
    case RDMA_CM_EVENT_ROUTE_ERROR:
    case RDMA_CM_EVENT_CONNECT_ERROR:
    case RDMA_CM_EVENT_UNREACHABLE:
        return connect_failure(remote, EHOSTUNREACH, failure);
    case RDMA_CM_EVENT_DISCONNECTED:
        /* What arrived before still counts. */
        while (verbs->state == VERBS_OPEN && verbs_poll(&verbs->channel))
            continue;
        verbs_lose(verbs, QS_PEER_CLOSED, "the other side disconnected");
        return QS_OK;
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
    case RDMA_CM_EVENT_ADDR_CHANGE:
        verbs_lose(verbs, QS_NO_DEVICE, "its device or address was removed");
        return QS_OK;
    default:
        return QS_OK;
    }
}

static void channel_event(struct cm_owner *owner, const struct rdma_cm_event *event)
{
    struct verbs_channel *verbs = CONTAINER_OF(owner, struct verbs_channel, cm_owner);
    struct failure failure;

    if (verbs->state <= VERBS_OPEN && take_step(verbs, event, &failure) != QS_OK)
        REPORT(&verbs->channel, lost, &failure);
}

static struct verbs_channel *new_channel(struct verbs_driver *driver, const struct endpoint *remote)
{
    bool has_room = !remote->is_wide || driver->wide_count < MAX_WIDE_CHANNELS;
    struct verbs_channel *verbs =
        has_room ? verbs_channel_new(driver->worker, remote->is_wide) : NULL;

    if (!verbs)
        return NULL;
    verbs->channel = (struct channel){&verbs_transport, driver->worker, NULL, *remote};
    verbs->driver = driver;
    verbs->cm_owner.event = channel_event;
    verbs->mtu = IBV_MTU_4096;
    verbs->packets = (struct verbs_packets){.first_dropped = PACKETS_UNKNOWN,
                                            .first_sequence = PACKETS_UNKNOWN,
                                            .carried_out = PACKETS_UNKNOWN};
    verbs_exposures_init(verbs);
    return verbs;
}

qs_status verbs_connect(qs_worker *worker, const struct endpoint *endpoint,
                        struct channel **channel, struct failure *failure)
{
    union ip_address ip = endpoint->ip;
    struct verbs_driver *driver = NULL;
    qs_status status = verbs_driver_get(worker, &driver, failure);

    if (status != QS_OK)
        return status;
    struct verbs_channel *verbs = new_channel(driver, endpoint);
    int error = ip_is_loopback(&ip) ? ENODEV : ENOMEM;
    if (verbs && error != ENODEV) {
        union ip_address chosen;
        struct sockaddr *source =
            verbs_choose_source(driver, endpoint, &chosen) ? &chosen.any : NULL;
        if (rdma_create_id(driver->events, &verbs->id, &verbs->cm_owner, RDMA_PS_TCP) != 0) {
            error = errno;
        } else if (rdma_resolve_addr(verbs->id, source, &ip.any, RESOLVE_TIMEOUT_MS) != 0) {
            error = errno;
            rdma_destroy_id(verbs->id);
        } else {
            driver->wide_count += endpoint->is_wide;
            *channel = &verbs->channel;
            return QS_OK;
        }
    }
    free(verbs);
    verbs_driver_put(driver);
    return connect_failure(endpoint, error, failure);
}

void verbs_turn_away(struct rdma_cm_id *id, qs_status reason)
{
    struct rejection rejection;

    wire_store(rejection.magic, WIRE_MAGIC);
    wire_store(rejection.reason, (uint64_t)-reason);
    rdma_reject(id, &rejection, sizeof(rejection));
    rdma_destroy_id(id);
}

uint64_t verbs_choice_of(const struct rdma_cm_event *request)
{
    const struct greeting *greeting = request->param.conn.private_data;

    return wire_load(greeting->wishes) >> CHOICE_SHIFT;
}

void verbs_accept(struct verbs_driver *driver, const struct rdma_cm_event *request)
{
    const struct greeting *greeting = request->param.conn.private_data;
    union ip_address ip;

    memcpy(&ip, rdma_get_peer_addr(request->id), sizeof(ip));
    struct endpoint remote = endpoint_at(QS_TRANSPORT_RDMA, &ip);
    remote.is_wide = wire_load(greeting->wishes) & WISH_WIDE;
    struct verbs_channel *verbs = new_channel(driver, &remote);
    if (!verbs || !read_greeting(verbs, request) || !REPORT(&verbs->channel, accepted)) {
        verbs_turn_away(request->id, QS_OK);
        free(verbs);
        return;
    }
    driver->references++;
    driver->wide_count += remote.is_wide;
    verbs->id = request->id;
    verbs->id->context = &verbs->cm_owner;
    struct failure failure;
    if (open_connection(verbs, &request->param.conn, &failure) != QS_OK) {
        REPORT(&verbs->channel, lost, &failure);
        return;
    }
    /* Data can come before the event that says "established", and then that event is not needed. */
    verbs_step(verbs, VERBS_STEP_FORWARD);
    /* The connecting side checks the path for both. */
    verbs_step(verbs, VERBS_STEP_FORWARD);
}
