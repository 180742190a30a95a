/* The fleet's handlers and callers check the promises of calls, whichever scenario is running. */
#include "fleet.h"

#define MAX_REPLY_BYTES (5 * MIB)
/* A fence, and the other nodes' turns at the one real thread. */
#define LATENESS_NS (4 * GRACE_NS)

struct fleet fleet;

struct held {
    struct service *service;
    qs_server *server;
    qs_request request;
    uint32_t number;
};

static void broken(const char *promise, const struct fleet_call *call, const char *what)
{
    sim_fail("broken promise %s: call %u %s", promise, (unsigned)(call - fleet.calls), what);
}

static void check_runs(const struct fleet_call *call)
{
    if (call->runs > 1 && !(call->flags & QS_IDEMPOTENT))
        broken("1 (Once)", call, "is not idempotent, and ran twice");
    if (call->runs > 0 && call->ended_ns != 0 && call->effect == QS_EFFECT_NONE)
        broken("5 (True)", call, "said that it had no effect, and ran");
}

/* Each server's attachment differs, so that a mix of two tries' would show. */
static uint8_t *attachment_of(unsigned server)
{
    static uint8_t bytes[FLEET_SIZE][MAX_REPLY_BYTES];

    if (bytes[server][0] == 0)
        memset(bytes[server], (int)server + 1, MAX_REPLY_BYTES);
    return bytes[server];
}

static void answer(struct service *service, qs_request request, uint32_t number)
{
    const uint32_t response[] = {number, (uint32_t)(service - fleet.services)};
    const qs_range attachment = {attachment_of(response[1]), fleet.calls[number].room.size};

    qs_reply(service->server, request,
             &QS_REPLY(.response = response, .response_size = sizeof(response),
                       .attachment = &attachment, .attachment_count = attachment.size > 0));
}

static void hold_ended(qs_worker *worker, const qs_event *event)
{
    const struct held *held = event->user;

    (void)worker;
    if (event->status != QS_OK || held->service->server != held->server)
        return;
    held->service->held--;
    answer(held->service, held->request, held->number);
}

static void work(qs_server *server, const qs_incoming *incoming)
{
    struct service *service = incoming->user;
    uint32_t number = 0;

    memcpy(&number, incoming->body, sizeof(number));
    fleet.calls[number].runs++;
    fleet.calls[number].turn = service->handled++;
    check_runs(&fleet.calls[number]);
    struct held *held = service->hold_ns ? scene_alloc(sizeof(*held)) : NULL;
    if (held) {
        *held = (struct held){service, server, incoming->request, number};
        service->held++;
        assert_ok(qs_timer(
            qs_server_worker(server),
            &QS_OP_OPTIONS(.timeout_ns = service->hold_ns, .callback = hold_ended, .user = held),
            NULL));
    } else {
        answer(service, incoming->request, number);
    }
}

void service_reopen(struct service *service)
{
    qs_worker *worker = at(service->node);

    qs_server_close(service->server);
    service->held = 0;
    assert_ok(qs_server_open(worker, &service->options, &service->server));
    assert_ok(qs_server_method(service->server, "work", work, &QS_METHOD_OPTIONS(.user = service)));
}

void service_start(struct service *service)
{
    unsigned number = (unsigned)(service - fleet.services);

    service->node = node_start(0);
    if (strcmp(fleet.scheme, "shm://") == 0)
        (void)snprintf(service->address, sizeof(service->address), "shm://service%u", number);
    else
        (void)snprintf(service->address, sizeof(service->address), "%s10.0.0.%u:" FLEET_PORT,
                       fleet.scheme, number + 1);
    assert_ok(qs_listen(at(service->node), service->address, NULL));
    service_reopen(service);
}

void service_kill(struct service *service)
{
    node_kill(service->node);
    service->node = NULL;
    service->server = NULL;
}

void service_stop(struct service *service)
{
    qs_worker *worker = at(service->node);

    qs_server_close(service->server);
    service->server = NULL;
    qs_worker_stop(worker);
    RUN_UNTIL(worker_stats(service->node).lingering_peers == 0);
    node_stop(service->node);
    service->node = NULL;
}

void service_retire(struct service *service)
{
    struct outcome *drained = outcome_new(0, 0);

    at(service->node);
    assert_ok(qs_server_drain(service->server, &drained->options, NULL));
    assert_ok(await(drained));
    assert_int_equal(service->held, 0);
    service_stop(service);
}

qs_server_stats service_stats(const struct service *service)
{
    qs_server_stats stats = QS_INIT(qs_server_stats);

    assert_ok(qs_server_query(service->server, &stats));
    return stats;
}

const char *fleet_any_scheme(void)
{
    static const char *const schemes[] = {"tcp://", "rdma://", "shm://"};

    return schemes[sim_random_below(COUNT_OF(schemes))];
}

void fleet_start(const char *scheme)
{
    memset(&fleet, 0, offsetof(struct fleet, calls));
    fleet.scheme = scheme;
    sim_point_fleet(0);
    if (strcmp(scheme, "shm://") == 0)
        scene_use_one_host();
    for (struct service *service = fleet.services; service < fleet.services + FLEET_SIZE;
         service++) {
        service->options = QS_SERVER_OPTIONS();
        service_start(service);
    }
    fleet.client = node_start(0);
}

void fleet_open_channel(const char *addresses, const qs_channel_options *options)
{
    char all[FLEET_SIZE * QS_ADDRESS_BYTES + 8];

    (void)snprintf(all, sizeof(all), "%s, %s\n%s", fleet.services[0].address,
                   fleet.services[1].address, fleet.services[2].address);
    assert_ok(
        qs_channel_open(at(fleet.client), addresses ? addresses : all, options, &fleet.channel));
}

void fleet_connect(const qs_channel_options *options)
{
    fleet_open_channel(NULL, options);
    RUN_UNTIL(fleet_stats().healthy == FLEET_SIZE);
}

qs_channel_stats fleet_stats(void)
{
    qs_channel_stats stats = QS_INIT(qs_channel_stats);

    assert_ok(qs_channel_query(fleet.channel, &stats));
    return stats;
}

qs_server_state fleet_state_of(const struct service *service)
{
    qs_channel_server server = QS_INIT(qs_channel_server);

    for (unsigned i = 0; qs_channel_server_query(fleet.channel, i, &server) == QS_OK; i++) {
        if (strcmp(server.address, service->address) == 0)
            return server.state;
    }
    return QS_SERVER_DOWN;
}

static void check_answer(const struct fleet_call *call, const qs_event *event)
{
    if (call->runs == 0 || event->size != sizeof(call->response) ||
        call->response[0] != (uint32_t)(call - fleet.calls) || call->response[1] >= FLEET_SIZE ||
        event->attachment_size != call->room.size ||
        (call->room.size > 0 &&
         memcmp(call->room.address, attachment_of(call->response[1]), call->room.size) != 0))
        broken("5 (True)", call, "succeeded with an answer that no server gave");
}

static void call_ended(qs_worker *worker, const qs_event *event)
{
    struct fleet_call *call = event->user;

    (void)worker;
    if (call->ended_ns != 0 || event->kind != QS_EVENT_CALL)
        broken("1 (Once)", call, "completed twice");
    call->ended_ns = sim_now_ns();
    call->status = event->status;
    call->effect = event->effect;
    check_runs(call);
    if (call->ended_ns > call->deadline_ns + LATENESS_NS)
        broken("3 (On time)", call, "outlasted its deadline");
    if (event->status == QS_OK)
        check_answer(call, event);
    else
        (void)snprintf(fleet.last_detail, sizeof(fleet.last_detail), "%s", event->detail);
    /* Under a sanitizer, a try that went on writing would now be seen. */
    sim_free(call->room.address);
    fleet.succeeded += event->status == QS_OK;
    fleet.failed += event->status != QS_OK;
    if (--fleet.pending < fleet.depth && event->status != QS_CLOSED)
        fleet_call();
}

static struct fleet_call *start(struct node *node, qs_peer peer)
{
    uint32_t number = fleet.count++;
    struct fleet_call *call = &fleet.calls[number];

    assert_true(number < FLEET_MAX_CALLS);
    *call = (struct fleet_call){
        .flags = fleet.flags,
        .started_ns = sim_now_ns(),
        .deadline_ns = sim_now_ns() + (fleet.timeout_ns ? fleet.timeout_ns : 30 * QS_SECOND),
        .room = {fleet.reply_bytes ? sim_alloc(fleet.reply_bytes) : NULL, fleet.reply_bytes}};
    const qs_call_arguments arguments =
        QS_CALL(.method = "work", .body = &number, .body_size = sizeof(number),
                .response = call->response, .response_capacity = sizeof(call->response),
                .reply_attachment = &call->room, .reply_attachment_count = fleet.reply_bytes > 0,
                .flags = fleet.flags);
    const qs_op_options options =
        QS_OP_OPTIONS(.flags = fleet.op_flags, .timeout_ns = fleet.timeout_ns, .user = call,
                      .callback = call_ended);
    qs_worker *worker = at(node);
    assert_ok(peer.id ? qs_call(worker, peer, &arguments, &options, &call->op)
                      : qs_channel_call(fleet.channel, &arguments, &options, &call->op));
    fleet.pending++;
    return call;
}

struct fleet_call *fleet_call(void)
{
    return start(fleet.client, (qs_peer){0});
}

struct fleet_call *fleet_call_peer(struct node *node, qs_peer peer)
{
    return start(node, peer);
}

qs_peer fleet_peer(struct node *node, const struct service *service)
{
    struct outcome *connected = outcome_new(0, 0);
    qs_peer peer;

    assert_ok(qs_connect(at(node), service->address, &connected->options, &peer, NULL));
    assert_ok(await(connected));
    return peer;
}

qs_status fleet_await(const struct fleet_call *call)
{
    RUN_UNTIL(call->ended_ns != 0);
    return call->status;
}

void fleet_load(unsigned depth)
{
    fleet.depth = depth;
    while (fleet.pending < depth)
        fleet_call();
    if (depth == 0)
        RUN_UNTIL(fleet.pending == 0);
}
