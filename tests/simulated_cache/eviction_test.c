/* Which blocks a full node gives up, and how many. */
#include "cluster.h"

#define BLOCK_BYTES (4 * KIB)
#define CHAIN 16
#define OTHER_KEY 1000000

CACHE_TEST_ONCE(chain_loses_its_tail_first_however_it_was_last_used, 1)
{
    struct holder holder = holder_start(0, CHAIN * BLOCK_BYTES, false);
    struct client client = client_start(holder.node->address);

    assert_ok(put_blocks(&client, 0, CHAIN, BLOCK_BYTES));
    assert_ok(put_blocks(&client, OTHER_KEY, 1, BLOCK_BYTES));
    assert_int_equal(prefix_length(&client, 0, CHAIN), CHAIN - 1);

    assert_int_equal(fetch_blocks(&client, 0, CHAIN, BLOCK_BYTES), CHAIN - 1);
    RUN_UNTIL(holds_nothing(&holder));
    assert_ok(put_blocks(&client, OTHER_KEY + 1, 3, BLOCK_BYTES));
    assert_int_equal(prefix_length(&client, 0, CHAIN), CHAIN - 3);

    assert_ok(put_blocks(&client, 0, CHAIN, BLOCK_BYTES));
    assert_ok(put_blocks(&client, OTHER_KEY + 4, 5, BLOCK_BYTES));
    assert_int_equal(prefix_length(&client, 0, CHAIN), CHAIN - 5);
}

CACHE_TEST_ONCE(blocks_that_continue_a_fetched_chain_go_before_it, 1)
{
    struct holder holder = holder_start(0, CHAIN * BLOCK_BYTES, false);
    struct client client = client_start(holder.node->address);

    for (unsigned length = 4; length <= CHAIN; length += 4) {
        size_t known = prefix_length(&client, 0, length);

        if (known > 0)
            assert_int_equal(fetch_blocks(&client, 0, known, BLOCK_BYTES), known);
        RUN_UNTIL(holds_nothing(&holder));
        assert_ok(put_blocks(&client, (unsigned)known, length - known, BLOCK_BYTES));
    }
    assert_ok(put_blocks(&client, OTHER_KEY, 6, BLOCK_BYTES));
    assert_int_equal(prefix_length(&client, 0, CHAIN), CHAIN - 6);
}

CACHE_TEST_ONCE(block_that_only_followed_an_old_one_in_a_query_is_new, 1)
{
    struct holder holder = holder_start(0, 2 * BLOCK_BYTES, false);
    struct client client = client_start(holder.node->address);

    assert_ok(put_blocks(&client, 0, 1, BLOCK_BYTES));
    assert_int_equal(prefix_length(&client, 0, 2), 1);
    assert_ok(put_blocks(&client, 1, 1, BLOCK_BYTES));
    assert_ok(put_blocks(&client, OTHER_KEY, 1, BLOCK_BYTES));
    assert_int_equal(prefix_length(&client, 1, 1), 1);
}

struct full_node {
    struct holder holder;
    struct client client;
    unsigned count;
};

/* A batch of every so-many-th key. */
static struct batch *batch_of_every(const struct full_node *full, unsigned first, unsigned step)
{
    struct batch *batch = batch_new(&full->client, 0, full->count / step, 1);

    for (unsigned i = 0; i < batch->list.count; i++)
        *(unsigned *)batch->list.blocks[i].key = first + i * step;
    return batch;
}

/* No two blocks that are neighbours in the order of use are neighbours in memory. */
static struct full_node fill_and_shuffle(uint64_t memory_bytes, size_t block_bytes)
{
    struct full_node full = {.count = (unsigned)(memory_bytes / block_bytes)};

    full.holder = holder_start_with(
        0, 1, QS_CACHE_SERVER_OPTIONS(.memory_bytes = memory_bytes, .max_blocks = full.count + 1),
        false);
    full.client = client_start(full.holder.node->address);
    assert_ok(put_blocks(&full.client, 0, full.count, block_bytes));
    for (unsigned first = 0; first < 8; first++) {
        struct batch *batch = batch_of_every(&full, first * 3 % 8, 8);

        batch_pin(&full.client, batch, 0);
        at(full.client.node);
        assert_ok(qs_cache_release(full.client.cache, batch->list.lease));
        RUN_UNTIL(holds_nothing(&full.holder));
    }
    assert_int_equal(holder_stats(&full.holder).evictions, 0);
    return full;
}

static void expect_modest_eviction(const struct full_node *full, size_t block_bytes, size_t size)
{
    assert_ok(put_blocks(&full->client, OTHER_KEY, 1, size));
    assert_in_range(holder_stats(&full->holder).evictions * block_bytes, size, 2 * size);
    assert_int_equal(fetch_blocks(&full->client, OTHER_KEY, 1, size), 1);
}

CACHE_TEST(large_put_among_blocks_of_a_kibibyte_evicts_at_most_twice_its_size, 1)
{
    const struct full_node full = fill_and_shuffle(2 * MIB, KIB);

    expect_modest_eviction(&full, KIB, 256 * KIB);
}

CACHE_TEST_ONCE(large_put_among_the_smallest_blocks_evicts_at_most_twice_its_size, 1)
{
    const struct full_node full = fill_and_shuffle(4 * MIB, 64);

    expect_modest_eviction(&full, 64, MIB);
}

CACHE_TEST_ONCE(put_succeeds_between_scattered_leases_and_one_that_must_fail_evicts_nothing, 1)
{
    const struct full_node full = fill_and_shuffle(MIB, 64);

    batch_pin(&full.client, batch_of_every(&full, 0, 64), 0);
    assert_int_equal(holder_stats(&full.holder).held_bytes, MIB / 64);
    assert_status(put_blocks(&full.client, OTHER_KEY, 1, MIB - MIB / 64 + 1), QS_AGAIN);
    assert_int_equal(holder_stats(&full.holder).evictions, 0);
    expect_modest_eviction(&full, 64, MIB / 4);
    assert_ok(put_blocks(&full.client, OTHER_KEY + 1, 1, MIB - MIB / 64));
}

/* Such a batch takes three calls. */
CACHE_TEST_ONCE(long_chain_loses_its_tail_first_and_does_not_evict_itself, 1)
{
    const unsigned room = 10000;
    struct holder holder = holder_start_with(
        0, 1, QS_CACHE_SERVER_OPTIONS(.memory_bytes = room * 64, .max_blocks = room), false);
    struct client client = client_start(holder.node->address);

    assert_status(put_blocks(&client, 0, room + 1000, 64), QS_AGAIN);
    assert_int_equal(prefix_length(&client, 0, room), room);
    assert_ok(put_blocks(&client, OTHER_KEY, 1, 64));
    assert_int_equal(prefix_length(&client, 0, room), room - 1);
    assert_int_equal(fetch_blocks(&client, 0, room, 64), room - 1);
    RUN_UNTIL(holds_nothing(&holder));
    assert_ok(put_blocks(&client, OTHER_KEY + 1, 3, 64));
    assert_int_equal(prefix_length(&client, 0, room), room - 3);
}
