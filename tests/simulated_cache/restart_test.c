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
