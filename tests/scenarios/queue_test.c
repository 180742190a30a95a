/* Queues that are small, full or slowly polled. Every scene checks that none overflowed. */
#include "scene.h"

#define SMALLEST_DEPTH 4
#define BURST 120
#define CROWD 12
#define REQUESTS 512
#define REQUEST_BYTES 4000 /* Each fills a receive buffer. */
#define SERVER_DEPTH 32
#define SPARE_RECEIVES 2
#define SENDS_IN_NARROW_RING 2

SCENARIO(smallest_queues_keep_order_when_both_ways_are_full_and_completions_late)
{
    const size_t sizes[] = {8, 100, 3000, 40, 8000, 5 * SLICE_BYTES};
    struct pair pair = pair_start(1, SMALLEST_DEPTH);
    const struct pair ways[] = {pair, pair_reversed(&pair)};
    struct message messages[2 * BURST];

    sim_nic_delay_responses(pair.client->host, 0, QS_MS);
    sim_nic_delay_responses(pair.server->host, 0, QS_MS);
    for (unsigned i = 0; i < COUNT_OF(messages); i++) {
        size_t size = sizes[i / 2 % COUNT_OF(sizes)];
        messages[i] = message_start(&ways[i % 2], scene_alloc(size), size, i);
    }
    /* More sends await completion than the peer has receives: credit is back before they end. */
    RUN_UNTIL(sim_nic_in_flight(pair.client->host, 0) > SMALLEST_DEPTH &&
              sim_nic_in_flight(pair.server->host, 0) > SMALLEST_DEPTH);

    for (unsigned i = 0; i < COUNT_OF(messages); i++)
        message_expect_intact(&messages[i]);
    assert_int_equal(worker_stats(pair.client).lane_failures, 0);
    assert_int_equal(worker_stats(pair.server).lane_failures, 0);
}

/* Leaves the server with receives that it has not polled, and sends that cannot end. */
static void fill_connection(const struct pair *pair)
{
    struct pair back = pair_reversed(pair);

    sim_path(pair->server->host, pair->client->host, 0)->cut = true;
    for (unsigned i = 0; i < BURST; i++) {
        message_start(pair, scene_alloc(REQUEST_BYTES), REQUEST_BYTES, i);
        message_start(&back, scene_alloc(REQUEST_BYTES), REQUEST_BYTES, i);
    }
}

SCENARIO(aborting_many_full_connections_on_a_slow_poller_spares_a_bystander)
{
    struct pair bystander = pair_start(1, 0);
    struct node *server = bystander.server;
    struct pair crowd[CROWD];
    struct outcome *closes[CROWD];

    for (unsigned i = 0; i < CROWD; i++)
        crowd[i] = pair_connect(node_start(0), server);
    server->poll_every_ns = 2 * QS_MS;
    for (unsigned i = 0; i < CROWD; i++)
        fill_connection(&crowd[i]);
    RUN_UNTIL(sim_nic_in_flight(server->host, 0) >= SENDS_IN_NARROW_RING * CROWD);

    struct message message = message_start(&bystander, scene_alloc(LARGE_BYTES), LARGE_BYTES, 1);
    for (unsigned i = 0; i < CROWD; i++) {
        if (i % 2)
            node_kill(crowd[i].client);
        closes[i] = outcome_new(0, QS_FORCE);
        assert_ok(qs_close(at(server), crowd[i].to_client, &closes[i]->options, NULL));
    }
    for (unsigned i = 0; i < CROWD; i++)
        await(closes[i]);
    assert_true(scene_counted("reached: flush of work that had bytes to move") >=
                SENDS_IN_NARROW_RING * CROWD);

    message_expect_intact(&message);
    pair_expect_working(&bystander);
    assert_int_equal(peer_info(server, bystander.to_client).lane_failures, 0);
    assert_int_equal(worker_stats(server).peers, 1);
    assert_int_equal(worker_stats(server).operations, 0);
}

static struct message start_request(const struct pair *pair, unsigned number)
{
    return message_start(pair, scene_alloc(REQUEST_BYTES), REQUEST_BYTES, number);
}

/* Answers each request as it comes, and returns the virtual time until the last answer is in. */
static uint64_t serve(const struct pair *pair, const struct message *requests, unsigned count)
{
    struct pair back = pair_reversed(pair);
    struct message *replies = scene_alloc(count * sizeof(*replies));
    uint64_t start_ns = sim_now_ns();

    for (unsigned i = 0; i < count; i++) {
        message_expect_intact(&requests[i]);
        replies[i] = message_start(&back, scene_alloc(16), 16, i);
    }
    for (unsigned i = 0; i < count; i++)
        message_expect_intact(&replies[i]);
    return sim_now_ns() - start_ns;
}

SCENARIO(many_requests_against_few_receives_never_wait_for_a_receiver)
{
    struct pair pair = pair_start(1, SERVER_DEPTH);
    struct message requests[REQUESTS];
    const uint64_t round_trip_ns = 400 * QS_US;

    pair_delay(&pair, 0, round_trip_ns / 2);
    node_freeze(pair.server, true);
    for (unsigned i = 0; i < REQUESTS; i++)
        requests[i] = start_request(&pair, i);
    RUN_UNTIL(sim_nic_receives_ready(pair.server->host, 0) <= SPARE_RECEIVES);
    run_for(20 * round_trip_ns);

    node_freeze(pair.server, false);
    /* In virtual time: several requests share each round trip. */
    assert_true(serve(&pair, requests, REQUESTS) < REQUESTS * round_trip_ns / 2);
    assert_int_equal(scene_counted("reached: retransmission"), 0);
}
