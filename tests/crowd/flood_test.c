/* More messages than the receiver will hold, and very many peers. */
#include "crowd.h"

#define LIMIT_COUNT 32
#define MESSAGE_BYTES ((size_t)512)
#define LIMIT_BYTES (LIMIT_COUNT * MESSAGE_BYTES / 2)
#define FLOOD (100 * LIMIT_COUNT)

static void send_run(const struct pair *pair, struct outcome **sends, unsigned first, unsigned end)
{
    for (unsigned i = first; i < end; i++)
        sends[i] = send_numbered(pair, 0, MESSAGE_BYTES, i);
    run_for(SETTLE_NS);
}

static void expect_in_order(const struct pair *pair, struct outcome **sends, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        assert_int_equal(await_number(receive(pair->to_client, 0, ANY_TAG, MESSAGE_BYTES)), i);
    for (unsigned i = 0; i < count; i++)
        assert_ok(await(sends[i]));
}

CROWD_TEST(flood_is_held_back_and_arrives_later_in_order, 1)
{
    struct outcome *sends[FLOOD];

    server_start(QS_WORKER_OPTIONS(.peer_unexpected_bytes = LIMIT_BYTES,
                                   .peer_unexpected_count = LIMIT_COUNT));
    struct pair pair = pair_connect(client_start(), crowd.server);
    size_t idle_bytes = sim_process_heap_bytes(crowd.server->process);

    send_run(&pair, sends, 0, 2 * LIMIT_COUNT);
    size_t full_bytes = sim_process_heap_bytes(crowd.server->process);
    assert_in_range(full_bytes, idle_bytes + 1, idle_bytes + FLOOD * MESSAGE_BYTES / 10);
    send_run(&pair, sends, 2 * LIMIT_COUNT, FLOOD);
    run_for(3 * LANE_TIMEOUT_NS);
    assert_in_range(sim_process_heap_bytes(crowd.server->process), 0, full_bytes);
    assert_int_equal(worker_stats(crowd.server).unexpected_count, LIMIT_COUNT);
    assert_in_range(worker_stats(crowd.server).unexpected_bytes, 1, LIMIT_BYTES);
    assert_in_range(count_done(sends, FLOOD), 1, LIMIT_COUNT);

    expect_in_order(&pair, sends, FLOOD);
    assert_int_equal(worker_stats(crowd.server).unexpected_count, 0);
    assert_int_equal(worker_stats(crowd.server).lane_failures, 0);
}

CROWD_TEST(receiver_waiting_for_a_later_message_does_not_deadlock, 1)
{
    struct outcome *sends[100 * LIMIT_BYTES / MESSAGE_BYTES];
    const unsigned count = COUNT_OF(sends);

    server_start(QS_WORKER_OPTIONS(.peer_unexpected_bytes = LIMIT_BYTES));
    struct pair pair = pair_connect(client_start(), crowd.server);
    struct receipt later = receive(QS_ANY_PEER, 1, 0, MESSAGE_BYTES);

    send_run(&pair, sends, 0, count);
    send_numbered(&pair, 1, MESSAGE_BYTES, count);
    assert_int_equal(await_number(later), count);
    assert_in_range(count_done(sends, count), 1, LIMIT_BYTES / MESSAGE_BYTES);
    expect_in_order(&pair, sends, count);
}

CROWD_TEST(greedy_peer_does_not_starve_another, 2)
{
    struct outcome *greedy_sends[1000];
    struct outcome *modest_sends[32]; /* More than the 8 that any peer may always send. */

    server_start(QS_WORKER_OPTIONS(.unexpected_bytes = 64 * KIB, .unexpected_count = 256));
    struct pair greedy = pair_connect(client_start(), crowd.server);
    send_run(&greedy, greedy_sends, 0, COUNT_OF(greedy_sends));
    assert_in_range(worker_stats(crowd.server).unexpected_count, 9, 256 + 8);

    struct pair modest = pair_connect(client_start(), crowd.server);
    send_run(&modest, modest_sends, 0, COUNT_OF(modest_sends));
    assert_int_equal(peer_info(crowd.server, modest.to_client).unexpected_count,
                     COUNT_OF(modest_sends));
    assert_in_range(worker_stats(crowd.server).unexpected_bytes, 1, (64 + 2) * KIB);
    expect_in_order(&modest, modest_sends, COUNT_OF(modest_sends));

    assert_in_range(count_done(greedy_sends, COUNT_OF(greedy_sends)), 1, 256 + 8);
    expect_in_order(&greedy, greedy_sends, COUNT_OF(greedy_sends));
}

#define WAVE_PEERS 50

/* Each asks by its number, and must get the answer with that number. */
static void serve_wave(struct node *client, unsigned first)
{
    struct receipt answers[WAVE_PEERS];

    for (unsigned i = 0; i < WAVE_PEERS; i++) {
        struct member member = knock(client);

        send_numbered(&member.pair, 0, 8, first + i);
        answers[i] = receipt_new(8, 0, 0);
        assert_ok(qs_recv(at(client), member.pair.to_server, 0, answers[i].bytes, 8,
                          &answers[i].outcome->options, NULL));
    }
    for (unsigned i = 0; i < WAVE_PEERS; i++) {
        struct receipt question = receive(QS_ANY_PEER, 0, 0, 8);
        unsigned number = await_number(question);

        send_numbered(&(struct pair){crowd.server, client, question.outcome->event.peer}, 0, 8,
                      number);
    }
    for (unsigned i = 0; i < WAVE_PEERS; i++)
        assert_int_equal(await_number(answers[i]), first + i);
}

CROWD_TEST(one_worker_serves_thousands_of_peers, 1)
{
    /* The simulated NIC finds a queue pair by walking a list, which is too slow for more. */
    const unsigned peers = crowd.transport == QS_TRANSPORT_RDMA ? 1000 : 10000;
    struct node *clients[4];

    server_start(QS_WORKER_OPTIONS());
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        clients[i] = client_start();
    for (unsigned wave = 0; wave < peers / WAVE_PEERS; wave++)
        serve_wave(clients[wave % COUNT_OF(clients)], wave * WAVE_PEERS);
    assert_int_equal(worker_stats(crowd.server).peers, peers);
    assert_int_equal(worker_stats(crowd.server).lanes, peers);
    assert_int_equal(crowd.departed, 0);
}
