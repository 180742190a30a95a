/* The work of matching with masks, counted in steps: masks, receives and messages passed. */
#include "masks.h"

#include "steps.h"

#define MANY 60000
#define FEW 2000
#define QUEUED 8000
#define LOW_BITS 0xff
/* A lookup may pass a few on its way. */
#define STEPS_IN_LOOKUP 20
#define STEPS_IN_POLL 30000
#define MESSAGE_INDEXES 16

static uint64_t steps(void)
{
    return matching_steps(crowd.server->worker);
}

static struct pair pair_open(void)
{
    server_start(QS_WORKER_OPTIONS());
    return pair_connect(client_start(), crowd.server);
}

void post_decoys(unsigned count)
{
    for (uint64_t i = 1; i <= count; i++)
        receive(QS_ANY_PEER, UINT64_C(1) << 63, i << 32, 1);
}

/* Returns the number of steps that passed, in the one poll that the server makes at most. */
static uint64_t take_turn(void)
{
    uint64_t before = steps();

    scene_step(sim_now_ns() + QS_MS);
    return steps() - before;
}

static unsigned await_in_bounded_polls(struct receipt receipt)
{
    for (uint64_t guard_ns = sim_now_ns() + HANG_GUARD_NS; !receipt.outcome->done;) {
        assert_in_range(take_turn(), 0, STEPS_IN_POLL);
        assert_true(sim_now_ns() < guard_ns);
    }
    return await_number(receipt);
}

static void match_the_youngest(const struct pair *pair, uint64_t tag_ignore)
{
    struct receipt *receipts = scene_alloc(MANY * sizeof(*receipts));

    for (uint64_t i = 0; i < MANY; i++)
        receipts[i] = receive(i % 2 ? QS_ANY_PEER : pair->to_client, i << 8, tag_ignore, 1);
    uint64_t before = steps();
    for (unsigned i = MANY - 1; i >= MANY - FEW; i--)
        send_numbered(pair, (uint64_t)i << 8 | (i & tag_ignore), 1, i);
    for (unsigned i = MANY - 1; i >= MANY - FEW; i--)
        assert_int_equal(await_in_bounded_polls(receipts[i]), i);
    assert_in_range(steps() - before, 1, FEW * STEPS_IN_LOOKUP);
}

CROWD_TEST(message_that_passes_many_new_receives_indexes_only_some, 1)
{
    const struct pair pair = pair_open();

    match_the_youngest(&pair, 0);
}

CROWD_TEST(mask_that_many_receives_share_costs_a_lookup, 1)
{
    const struct pair pair = pair_open();

    for (uint64_t i = 1; i <= 4; i++) /* Other masks come first, and do not crowd it out. */
        receive(QS_ANY_PEER, UINT64_C(1) << 63, i, 1);
    match_the_youngest(&pair, LOW_BITS);
}

CROWD_TEST(masked_receive_among_many_messages_costs_a_lookup, 1)
{
    const struct pair pair = pair_open();
    const qs_op_options peek = QS_OP_OPTIONS(.tag_ignore = LOW_BITS);
    const unsigned ways = 4; /* Two masks, each with a source and without. */
    qs_event found;

    for (unsigned i = 0; i < QUEUED; i++)
        send_numbered(&pair, (uint64_t)i << 8 | i % 16, 1, i);
    RUN_UNTIL(worker_stats(crowd.server).unexpected_count == QUEUED);
    uint64_t before = steps();
    for (unsigned i = QUEUED - 1; i >= QUEUED - FEW; i--) {
        qs_peer source = i % 2 ? QS_ANY_PEER : pair.to_client;
        uint64_t tag = (uint64_t)i << 8;

        assert_int_equal(await_number(receive(source, tag, i / 2 % 2 ? LOW_BITS : 15, 1)), i);
        assert_status(qs_peek(at(crowd.server), source, tag, &peek, &found), QS_AGAIN);
    }
    /* Each way scans once and is indexed once. A receive looks three times, and a peek once. */
    assert_in_range(steps() - before, QUEUED, 2 * ways * QUEUED + 4 * FEW * STEPS_IN_LOOKUP);
}

CROWD_TEST(indexes_of_messages_stay_few_whatever_the_masks, 1)
{
    const struct pair pair = pair_open();
    const size_t entry_bytes = 100;
    qs_event found;

    for (unsigned i = 0; i < FEW; i++)
        send_numbered(&pair, i, 1, i);
    RUN_UNTIL(worker_stats(crowd.server).unexpected_count == FEW);
    size_t before = sim_process_heap_bytes(crowd.server->process);
    for (uint64_t i = 0; i < 1000; i++) {
        const qs_op_options peek = QS_OP_OPTIONS(.tag_ignore = (1 + i / 2) << 32);

        assert_status(qs_peek(at(crowd.server), QS_ANY_PEER, FEW, &peek, &found), QS_AGAIN);
    }
    assert_in_range(sim_process_heap_bytes(crowd.server->process) - before, FEW,
                    entry_bytes * FEW * MESSAGE_INDEXES);
}

/* Returns once the server has the first of the messages, and has not matched it yet. */
static void start_backlog(const struct pair *pair, unsigned count)
{
    node_freeze(crowd.server, true);
    for (unsigned i = 0; i < count; i++)
        send_numbered(pair, i, 1, i);
    run_for(QS_MS);
    node_freeze(crowd.server, false);
    RUN_UNTIL(peer_info(crowd.server, pair->to_client).messages_received > 0);
    assert_true(worker_stats(crowd.server).unexpected_count > 0);
}

/* A narrow lane may be too full for an injection. */
static void send_empty(const struct pair *pair, uint64_t tag, uint32_t flags, uint32_t space)
{
    struct outcome *sent = outcome_new(QS_FOREVER, flags);

    sent->options.space = space;
    assert_ok(qs_send(at(pair->client), pair->to_server, tag, NULL, 0, &sent->options, NULL));
}

CROWD_TEST(deadlines_and_other_spaces_get_their_turn_among_different_masks, 1)
{
    const struct pair pair = pair_open();
    struct receipt receipts[100];
    struct outcome *timer = outcome_new(1, 0);
    struct receipt apart = receipt_new(1, 0, 0);

    post_decoys(MANY);
    for (unsigned i = 0; i < COUNT_OF(receipts); i++)
        receipts[i] = receive(QS_ANY_PEER, 0, LOW_BITS, 1);
    apart.outcome->options.space = 1;
    assert_ok(qs_recv(at(crowd.server), QS_ANY_PEER, 0, NULL, 0, &apart.outcome->options, NULL));
    start_backlog(&pair, COUNT_OF(receipts));
    assert_ok(qs_timer(at(crowd.server), &timer->options, NULL));
    send_empty(&pair, 0, 0, 1);
    assert_ok(await(timer));
    assert_ok(await(apart.outcome));
    assert_false(receipts[COUNT_OF(receipts) - 1].outcome->done);
    for (unsigned i = 0; i < COUNT_OF(receipts); i++)
        assert_int_equal(await_in_bounded_polls(receipts[i]), i);
}

CROWD_TEST(receives_that_come_and_go_during_a_long_search_keep_their_order, 1)
{
    const struct pair pair = pair_open();

    receive(QS_ANY_PEER, 1 << 16, LOW_BITS, 1); /* So the search passes this mask first. */
    post_decoys(MANY);
    struct receipt cancelled = receive(QS_ANY_PEER, 0, 0, 1);
    struct receipt first = receive(QS_ANY_PEER, 0, LOW_BITS >> 1, 1);
    start_backlog(&pair, 3);
    assert_ok(qs_cancel(at(crowd.server), cancelled.op));
    assert_status(await(cancelled.outcome), QS_CANCELLED);
    assert_int_equal(await_number(first), 0);
    take_turn();
    assert_int_equal(worker_stats(crowd.server).unexpected_count, 2);
    struct receipt second = receive(QS_ANY_PEER, 0, LOW_BITS, 1);
    struct receipt third = receive(pair.to_client, 0, ANY_TAG, 1);
    assert_int_equal(await_number(second), 1);
    assert_int_equal(await_number(third), 2);
}

CROWD_TEST(message_that_needs_a_receive_finds_it_or_is_dropped_behind_a_long_search, 1)
{
    const struct pair pair = pair_open();

    post_decoys(MANY);
    struct receipt wanted = receive(QS_ANY_PEER, 1001, 0, 1);
    start_backlog(&pair, 100);
    for (uint64_t tag = 1000; tag <= 1001; tag++)
        send_empty(&pair, tag, QS_IF_EXPECTED, 0);
    assert_ok(await(wanted.outcome));
    assert_int_equal(worker_stats(crowd.server).unwanted, 1);
    assert_int_equal(worker_stats(crowd.server).unexpected_count, 100);
}

CROWD_TEST(receives_get_the_last_messages_of_a_peer_that_closes_during_a_long_search, 1)
{
    const struct pair pair = pair_open();
    struct receipt receipts[100];
    struct outcome *closed = outcome_new(0, 0);

    post_decoys(MANY);
    for (unsigned i = 0; i < COUNT_OF(receipts); i++)
        receipts[i] = receive(pair.to_client, 0, LOW_BITS, 1);
    start_backlog(&pair, COUNT_OF(receipts) - 1);
    assert_ok(qs_close(at(pair.client), pair.to_server, &closed->options, NULL));
    RUN_UNTIL(peer_info(crowd.server, pair.to_client).state == QS_PEER_STATE_DOWN);
    assert_true(worker_stats(crowd.server).unexpected_count > 0);
    for (unsigned i = 0; i + 1 < COUNT_OF(receipts); i++)
        assert_int_equal(await_number(receipts[i]), i);
    assert_status(await(receipts[COUNT_OF(receipts) - 1].outcome), QS_PEER_CLOSED);
    RUN_UNTIL(crowd.departed == 1);
    assert_int_equal(crowd.dropped, 0);
}
