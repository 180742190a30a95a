/* Finding blocks among several nodes. */
#include "cluster.h"

#define BLOCK_BYTES (4 * KIB)
#define MEMORY_BYTES (32 * BLOCK_BYTES)

/* Gives the holder blocks without the directory's say. */
static void put_at(const struct holder *holder, unsigned first, size_t count)
{
    struct client direct = client_start(holder->node->address);

    assert_ok(put_blocks(&direct, first, count, BLOCK_BYTES));
    node_stop(direct.node);
}

static void expect_fetched(const struct client *client, unsigned first, size_t count)
{
    struct batch *fetch = batch_new(client, first, count, BLOCK_BYTES);

    assert_ok(batch_run(client, qs_cache_fetch, fetch));
    expect_blocks(fetch);
}

static void put_copies(const struct client *client, unsigned first, size_t count, uint32_t replicas)
{
    struct batch *put = put_start(client, first, count, BLOCK_BYTES, replicas);

    assert_ok(await(put->outcome));
    for (size_t i = 0; i < count; i++)
        assert_int_equal(put->list.blocks[i].copies, replicas);
}

CACHE_TEST(fetch_gathers_from_all_holders_and_tries_the_next_when_one_fails, 1)
{
    struct holder holders[] = {holder_start(0, MEMORY_BYTES, true),
                               holder_start(1, MEMORY_BYTES, true),
                               holder_start(2, MEMORY_BYTES, true)};
    struct client client = client_start(SIM_DIRECTORY);

    run_for(LISTING_NS);
    put_at(&holders[0], 0, 24);
    put_at(&holders[1], 0, 12);
    put_at(&holders[2], 12, 16);
    expect_fetched(&client, 0, 28);
    for (size_t i = 0; i < COUNT_OF(holders); i++)
        assert_true(holder_stats(&holders[i]).hits > 0);
    node_freeze(holders[0].node, true);
    expect_fetched(&client, 0, 28);
    node_kill(holders[0].node);
    expect_fetched(&client, 0, 28);
    RUN_UNTIL(sim_directory_nodes() == 2);
    expect_fetched(&client, 0, 28);
}

CACHE_TEST_ONCE(blocks_at_their_homes_cost_the_directory_nothing, 1)
{
    struct holder holders[] = {holder_start(0, MEMORY_BYTES, true),
                               holder_start(1, 3 * MEMORY_BYTES, true)};
    struct client client = client_start(SIM_DIRECTORY);

    assert_ok(put_blocks(&client, 0, 1000, 64));
    run_for(LISTING_NS);
    assert_int_equal(sim_directory_blocks(), 0);
    assert_in_range(holder_stats(&holders[0]).blocks, 200, 300);
    assert_int_equal(holder_stats(&holders[0]).blocks + holder_stats(&holders[1]).blocks, 1000);
}

/* At first the clients look at the earlier homes. Later the directory names those. */
CACHE_TEST(blocks_are_found_and_not_stored_twice_after_nodes_join, 1)
{
    struct holder first = holder_start(0, MEMORY_BYTES, true);
    struct client client = client_start(SIM_DIRECTORY);

    assert_ok(put_blocks(&client, 0, 24, BLOCK_BYTES));
    holder_start(1, MEMORY_BYTES, true);
    holder_start(2, MEMORY_BYTES, true);
    assert_int_equal(sim_directory_blocks(), 0);
    expect_fetched(&client, 0, 24);
    assert_ok(put_blocks(&client, 0, 24, BLOCK_BYTES));
    assert_int_equal(client_stats(&client).blocks, 24);

    run_for(62 * QS_SECOND);
    assert_in_range(sim_directory_blocks(), 1, 23);
    assert_int_equal(holder_stats(&first).indexed_blocks, sim_directory_blocks());
    expect_fetched(&client, 0, 24);
    assert_ok(batch_run(&client, qs_cache_delete, batch_new(&client, 0, 24, 1)));
    RUN_UNTIL(sim_directory_blocks() == 0);
}

CACHE_TEST(each_miss_is_counted_once_however_many_nodes_were_asked, 1)
{
    struct holder holders[] = {holder_start(0, MEMORY_BYTES, true),
                               holder_start(1, MEMORY_BYTES, true),
                               holder_start(2, MEMORY_BYTES, true)};
    struct client client = client_start(SIM_DIRECTORY);
    uint64_t misses = 0;

    put_at(&holders[0], 0, 10);
    assert_int_equal(fetch_blocks(&client, 0, 30, BLOCK_BYTES), 10);
    sim_directory_set_fault(SIM_DIRECTORY_OVERSTATING);
    assert_int_equal(fetch_blocks(&client, 0, 30, BLOCK_BYTES), 10);
    assert_int_equal(prefix_length(&client, 0, 30), 10);
    for (size_t i = 0; i < COUNT_OF(holders); i++)
        misses += holder_stats(&holders[i]).misses;
    assert_int_equal(misses, 40);
    const qs_cache_stats stats = client_stats(&client);
    assert_true(stats.misses == 40 && stats.hits == 20 && stats.unreachable == 0);
}

CACHE_TEST(copies_outlive_a_node_and_are_as_many_as_the_nodes_allow, 1)
{
    struct holder holders[] = {holder_start(0, MEMORY_BYTES, true),
                               holder_start(1, MEMORY_BYTES, true),
                               holder_start(2, MEMORY_BYTES, true)};
    struct client client = client_start(SIM_DIRECTORY);
    struct client direct = client_start(holders[0].node->address);

    put_copies(&client, 0, 20, 2);
    put_copies(&client, 0, 20, 2);
    assert_int_equal(client_stats(&client).blocks, 40);
    node_kill(holders[1].node);
    expect_fetched(&client, 0, 20);
    struct batch *put = put_start(&client, 20, 1, BLOCK_BYTES, 3);
    assert_ok(await(put->outcome));
    assert_int_equal(put->list.blocks->copies, 2);
    at(direct.node);
    assert_status(qs_cache_put(direct.cache, &put->list, NULL, NULL), QS_INVALID);
}

CACHE_TEST(client_reads_the_copy_on_its_own_host_or_else_all_of_them_at_once, 1)
{
    struct holder holders[] = {holder_start(0, MEMORY_BYTES, true),
                               holder_start(1, MEMORY_BYTES, true)};
    struct client far = client_start(SIM_DIRECTORY);
    struct client near = {node_start_with(holders[1].node, NULL)};

    put_copies(&far, 0, 30, 2);
    expect_fetched(&far, 0, 30);
    uint64_t hits = holder_stats(&holders[0]).hits;
    assert_in_range(hits, 5, 25);
    assert_ok(client_open(&near, SIM_DIRECTORY));
    expect_fetched(&near, 0, 30);
    /* On shared memory, both nodes are on the client's host. */
    assert_int_equal(holder_stats(&holders[0]).hits == hits, transport != QS_TRANSPORT_SHM);
}

/* Each key tries the nodes in an order of its own. */
CACHE_TEST(block_that_fits_only_a_busy_node_is_told_to_try_again, 1)
{
    struct holder large = holder_start(0, BLOCK_BYTES, true);
    struct client client = client_start(SIM_DIRECTORY);

    holder_start(1, BLOCK_BYTES / 2, true);
    put_at(&large, 0, 1);
    batch_pin(&client, batch_new(&client, 0, 1, BLOCK_BYTES), 0);
    for (unsigned key = 1; key < 16; key++)
        assert_status(put_blocks(&client, key, 1, BLOCK_BYTES), QS_AGAIN);
    assert_status(put_blocks(&client, 1, 1, BLOCK_BYTES + 1), QS_TOO_BIG);
}

CACHE_TEST(block_that_came_before_its_client_closed_names_no_freed_address, 1)
{
    struct holder holders[] = {holder_start(0, MEMORY_BYTES, true),
                               holder_start(1, MEMORY_BYTES, true)};
    struct client client = client_start(SIM_DIRECTORY);
    struct batch *fetch = batch_new(&client, 0, 2, BLOCK_BYTES);

    put_at(&holders[0], 0, 1);
    put_at(&holders[1], 1, 1);
    run_for(62 *
            QS_SECOND); /* Neither is new any more, so the first block needs only its holder. */
    node_freeze(holders[1].node, true);
    batch_start(&client, qs_cache_fetch, fetch, 0);
    run_for(NODE_TIMEOUT_NS / 2);
    at(client.node);
    qs_cache_close(client.cache);

    assert_status(await(fetch->outcome), QS_CLOSED);
    assert_ok(fetch->list.blocks[0].status);
    assert_null(fetch->list.blocks[0].holder);
}
