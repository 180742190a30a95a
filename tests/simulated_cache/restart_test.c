/* A client whose node has restarted since it last polled. */
#include "cluster.h"

#define BLOCK_BYTES (4 * KIB)

/* The client has a connection to the node that was, and the new one has block 1. */
static struct client client_of_restarted_node(void)
{
    struct holder holder = holder_start(0, BLOCK_BYTES, false);
    struct client client = client_start(holder.node->address);

    assert_ok(put_blocks(&client, 0, 1, BLOCK_BYTES));
    node_freeze(client.node, true);
    node_kill(holder.node);
    holder = holder_start(0, BLOCK_BYTES, false);
    struct client other = client_start(holder.node->address);
    assert_ok(put_blocks(&other, 1, 1, BLOCK_BYTES));
    node_freeze(client.node, false);
    assert_int_equal(worker_stats(client.node).lane_failures, 0);
    return client;
}

CACHE_TEST(first_fetch_after_a_restart_reaches_the_new_node, 1)
{
    struct client client = client_of_restarted_node();
    struct batch *fetch = batch_new(&client, 1, 1, BLOCK_BYTES);

    assert_ok(batch_run(&client, qs_cache_fetch, fetch));
    expect_blocks(fetch);
    assert_true(worker_stats(client.node).lane_failures > 0);
}

CACHE_TEST(first_delete_after_a_restart_reaches_the_new_node, 1)
{
    struct client client = client_of_restarted_node();
    struct batch *removal = batch_new(&client, 1, 1, BLOCK_BYTES);

    assert_ok(batch_run(&client, qs_cache_delete, removal));
    assert_ok(removal->list.blocks->status);
    assert_true(worker_stats(client.node).lane_failures > 0);
}

CACHE_TEST(first_stat_after_a_restart_reaches_the_new_node, 1)
{
    struct client client = client_of_restarted_node();
    struct outcome *counted = outcome_new(0, 0);
    qs_cache_stats stats = {.struct_size = sizeof(stats)};

    at(client.node);
    assert_ok(qs_cache_stat(client.cache, &stats, &counted->options, NULL));
    assert_ok(await(counted));
    assert_true(stats.nodes == 1 && stats.blocks == 1);
    assert_true(worker_stats(client.node).lane_failures > 0);
}

/* The client may or may not have looked at its connections since: that depends on the clock. */
CACHE_TEST(first_puts_after_a_restart_reach_the_new_node_however_long_ago_it_was, 1)
{
    for (uint64_t pause_ns = 0; pause_ns <= 20 * QS_MS; pause_ns += 20 * QS_MS) {
        struct holder holder = holder_start(0, 2 * BLOCK_BYTES, false);
        struct client client = client_start(holder.node->address);
        struct batch *puts[] = {batch_new(&client, 1, 1, BLOCK_BYTES),
                                batch_new(&client, 2, 1, BLOCK_BYTES)};

        assert_ok(put_blocks(&client, 0, 1, BLOCK_BYTES));
        node_freeze(client.node, true);
        node_kill(holder.node);
        holder = holder_start(0, 2 * BLOCK_BYTES, false);
        run_for(pause_ns);
        node_freeze(client.node, false);
        for (size_t i = 0; i < COUNT_OF(puts); i++)
            batch_start(&client, qs_cache_put, puts[i], 0);
        for (size_t i = 0; i < COUNT_OF(puts); i++)
            assert_ok(await(puts[i]->outcome));
        assert_int_equal(holder_stats(&holder).puts, COUNT_OF(puts));
        node_stop(client.node);
        node_stop(holder.node);
    }
}

/* Only shared memory makes a death certain. Elsewhere the request waits for the next node. */
CACHE_TEST(request_under_way_when_its_node_is_killed_fails_at_once_or_reaches_the_next, 1)
{
    struct holder holder = holder_start(0, BLOCK_BYTES, false);
    struct client client = client_start(holder.node->address);
    struct batch *query = batch_new(&client, 0, 1, BLOCK_BYTES);

    assert_ok(batch_run(&client, qs_cache_exists, query));
    node_freeze(holder.node, true);
    batch_start(&client, qs_cache_exists, query, 0);
    run_for(QS_MS);
    node_kill(holder.node);
    run_for(NODE_TIMEOUT_NS);
    assert_int_equal(query->outcome->done, transport == QS_TRANSPORT_SHM);

    holder_start(0, BLOCK_BYTES, false);
    assert_status(await(query->outcome), transport == QS_TRANSPORT_SHM ? QS_UNREACHABLE : QS_OK);
    assert_ok(batch_run(&client, qs_cache_exists, query));
}

/* A miss says that the block's ranges are as they were. */
CACHE_TEST(fetch_that_a_restart_cuts_short_is_no_miss, 1)
{
    const size_t size = 6 * MIB;
    struct holder holder = holder_start(0, size, false);
    struct client client = client_start(holder.node->address);
    struct batch *fetch = batch_new(&client, 0, 1, size);
    const uint8_t *bytes = fetch->list.blocks->ranges->address;
    uint8_t before[64];

    assert_ok(put_blocks(&client, 0, 1, size));
    batch_start(&client, qs_cache_fetch, fetch, 0);
    memcpy(before, bytes, sizeof(before));
    RUN_UNTIL(memcmp(before, bytes, sizeof(before)) != 0);
    node_freeze(client.node, true);
    assert_false(fetch->outcome->done);
    node_kill(holder.node);
    holder_start(0, size, false);
    node_freeze(client.node, false);

    /* On shared memory the rest is read from the mapping of the dead node's pool. */
    if (await(fetch->outcome) == QS_OK)
        expect_blocks(fetch);
    assert_int_not_equal(fetch->list.blocks->status, QS_NOT_FOUND);
}
