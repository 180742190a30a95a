/* The server that a node stands on, with several callers that are slow or frozen. */
#include "cluster.h"

#define BUDGET_BYTES (256 * KIB)
#define CALL_LIMIT 8
#define HOGS 4
/* Each caller that is in the way may cost the others one delay of about a tenth of a second. */
#define PATIENCE_NS QS_SECOND

struct service {
    struct node *node;
    qs_server *server;
    uint8_t *bytes;
    unsigned answered;
};

/* Fills all the room that the caller has for a reply. */
static void fill_room(qs_server *server, const qs_incoming *call)
{
    struct service *service = call->user;
    const qs_range reply = {service->bytes, call->reply_attachment_capacity};

    service->answered++;
    qs_reply(server, call->request, &QS_REPLY(.attachment = &reply, .attachment_count = 1));
}

static struct service *service_start(qs_server_options options)
{
    struct service *service = scene_alloc(sizeof(*service));

    *service = (struct service){listener_start(0, 1)};
    service->bytes = fill(pool_buffer(service->node, options.max_bytes), options.max_bytes, 1);
    assert_ok(qs_server_open(at(service->node), &options, &service->server));
    assert_ok(
        qs_server_method(service->server, "fill", fill_room, &QS_METHOD_OPTIONS(.user = service)));
    return service;
}

struct call {
    struct outcome *outcome;
    qs_range room;
};

static struct call call_start(const struct pair *pair, size_t size, uint64_t timeout_ns)
{
    struct call call = {outcome_new(timeout_ns, QS_NOW), {pool_buffer(pair->client, size), size}};

    assert_ok(qs_call(
        at(pair->client), pair->to_server,
        &QS_CALL(.method = "fill", .reply_attachment = &call.room, .reply_attachment_count = 1),
        &call.outcome->options, NULL));
    return call;
}

static void expect_filled(struct call call)
{
    assert_ok(await(call.outcome));
    assert_true(holds(call.room.address, call.room.size, 1));
}

/* Each is another peer of one process, so one freeze stops them all. */
static void connect_hogs(const struct service *service, struct pair hogs[HOGS])
{
    struct node *process = node_start(0);

    for (size_t i = 0; i < HOGS; i++)
        hogs[i] = pair_connect(process, service->node);
}

CACHE_TEST(frozen_callers_that_ask_for_the_whole_budget_leave_room_for_any_call, 1)
{
    struct service *service = service_start(QS_SERVER_OPTIONS(.max_bytes = BUDGET_BYTES));
    struct pair healthy = pair_connect(node_start(0), service->node);
    struct pair hogs[HOGS];
    struct call stuck[HOGS];
    unsigned dropped = 0;

    connect_hogs(service, hogs);
    for (size_t i = 0; i < HOGS; i++)
        stuck[i] = call_start(&hogs[i], BUDGET_BYTES, 0);
    node_freeze(hogs->client, true);
    RUN_UNTIL(service->answered > 0);

    expect_filled(call_start(&healthy, BUDGET_BYTES / 2, PATIENCE_NS));
    assert_in_range(service->answered, 2, 3); /* No more than two got their bytes. */
    expect_filled(call_start(&healthy, BUDGET_BYTES, 3 * PATIENCE_NS));

    node_freeze(hogs->client, false);
    for (size_t i = 0; i < HOGS; i++)
        dropped += await(stuck[i].outcome) != QS_OK;
    assert_int_equal(dropped, 1);
}

CACHE_TEST(frozen_callers_with_long_backlogs_leave_a_call_for_another, 1)
{
    const size_t size = 128 * KIB;
    struct service *service = service_start(
        QS_SERVER_OPTIONS(.max_calls = CALL_LIMIT, .max_bytes = 4 * CALL_LIMIT * size));
    struct pair healthy = pair_connect(node_start(0), service->node);
    struct pair hogs[HOGS];
    struct call calls[HOGS * 3 * CALL_LIMIT];

    connect_hogs(service, hogs);
    node_freeze(service->node, true);
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        calls[i] = call_start(&hogs[i % HOGS], size, 0);
    run_for(10 * QS_MS);
    node_freeze(hogs->client, true);
    node_freeze(service->node, false);
    RUN_UNTIL(service->answered >= CALL_LIMIT);

    for (unsigned i = 0; i < 3; i++) {
        expect_filled(call_start(&healthy, size, PATIENCE_NS));
        run_for(PATIENCE_NS / 2);
    }
    assert_false(calls[COUNT_OF(calls) - 1].outcome->done);
    assert_true(service->answered < COUNT_OF(calls) / 2);

    node_freeze(hogs->client, false);
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        expect_filled(calls[i]);
}

/* A poll copies up to 2 MiB from shared memory, and elsewhere a few slices come for each. */
static size_t bytes_for_polls(size_t polls)
{
    return polls * (transport == QS_TRANSPORT_SHM ? 2 * MIB : 8 * SLICE_BYTES);
}

CACHE_TEST(slow_caller_with_the_whole_budget_outlasts_the_transfer_timeout_and_lets_others_by, 1)
{
    const uint64_t timeout_ns = 300 * QS_MS;
    const size_t budget = bytes_for_polls(16);
    struct service *service =
        service_start(QS_SERVER_OPTIONS(.max_bytes = budget, .transfer_timeout_ns = timeout_ns));
    struct pair healthy = pair_connect(node_start(0), service->node);
    struct pair slow = pair_connect(node_start(0), service->node);
    uint64_t start_ns = sim_now_ns();

    slow.client->poll_every_ns = 60 * QS_MS;
    struct call crawling = call_start(&slow, budget, 0);
    RUN_UNTIL(service->answered == 1);
    expect_filled(call_start(&healthy, 64 * KIB, timeout_ns / 2));
    assert_false(crawling.outcome->done);

    expect_filled(crawling);
    assert_true(sim_now_ns() - start_ns > 2 * timeout_ns);
}

CACHE_TEST(small_calls_of_one_caller_do_not_starve_a_large_one_of_another, 1)
{
    struct service *service = service_start(QS_SERVER_OPTIONS(.max_bytes = BUDGET_BYTES));
    struct pair busy = pair_connect(node_start(0), service->node);
    struct pair other = pair_connect(node_start(0), service->node);
    struct call small[64];

    for (size_t i = 0; i < COUNT_OF(small); i++)
        small[i] = call_start(&busy, BUDGET_BYTES / 4, 0);
    RUN_UNTIL(service->answered > 0);
    expect_filled(call_start(&other, BUDGET_BYTES, 0));
    assert_true(service->answered < COUNT_OF(small) / 2);
    expect_filled(small[COUNT_OF(small) - 1]);
}
