/* Clients that are slow but moving, and what a frozen one leaves for the rest. */
#include "cluster.h"

#define BLOCK_BYTES (256 * KIB)
#define LEASE_NS (200 * QS_MS)

/* A few slices then move in each turn. On shared memory a poll copies 2 MiB. */
static void slow_down(struct node *node)
{
    node->poll_every_ns = 20 * QS_MS;
}

static size_t slow_bytes(void)
{
    return transport == QS_TRANSPORT_SHM ? 64 * MIB : MIB;
}

static struct batch *batch_to_put(const struct client *client, unsigned first, size_t count,
                                  size_t size)
{
    struct batch *batch = batch_new(client, first, count, size);

    for (unsigned i = 0; i < count; i++)
        fill(batch->bytes + i * size, size, pattern_of(first + i));
    return batch;
}

static void expect_fetched(const struct client *client, unsigned first, size_t count, size_t size)
{
    struct batch *fetch = batch_new(client, first, count, size);

    assert_ok(batch_run(client, qs_cache_fetch, fetch));
    expect_blocks(fetch);
}

static void expect_slow_success(const struct batch *batch, uint64_t least_ns)
{
    uint64_t start_ns = sim_now_ns();

    assert_ok(await(batch->outcome));
    assert_true(sim_now_ns() - start_ns > least_ns);
}

CACHE_TEST(put_that_moves_outlasts_its_lease, 1)
{
    const uint64_t lease_ns = transport == QS_TRANSPORT_SHM ? LEASE_NS / 4 : LEASE_NS;
    struct holder holder = holder_start(0, slow_bytes(), false);
    struct client client = client_start(holder.node->address);
    struct batch *put = batch_to_put(&client, 0, 1, slow_bytes());

    slow_down(holder.node);
    put->list.lease_ns = lease_ns;
    batch_start(&client, qs_cache_put, put, 0);
    expect_slow_success(put, 2 * lease_ns);
    holder.node->poll_every_ns = 0;
    expect_fetched(&client, 0, 1, slow_bytes());
}

CACHE_TEST(fetch_from_a_pin_that_moves_outlasts_its_lease, 1)
{
    struct holder holder = holder_start(0, slow_bytes(), false);
    struct client client = client_start(holder.node->address);
    struct batch *fetch = batch_new(&client, 0, 1, slow_bytes());

    assert_ok(put_blocks(&client, 0, 1, slow_bytes()));
    batch_pin(&client, fetch, LEASE_NS);
    slow_down(client.node);
    batch_start(&client, qs_cache_fetch, fetch, 0);
    expect_slow_success(fetch, 2 * LEASE_NS);
    expect_blocks(fetch);
    RUN_UNTIL(holder_stats(&holder).expired_leases == 1); /* Nothing renews it after that. */
}

CACHE_TEST(fetch_that_moves_keeps_its_node_past_half_of_its_time, 1)
{
    struct holder holders[] = {holder_start(0, slow_bytes(), true),
                               holder_start(1, slow_bytes(), true)};
    struct client client = client_start(SIM_DIRECTORY);
    struct batch *fetch = batch_new(&client, 0, 1, slow_bytes());

    for (size_t i = 0; i < COUNT_OF(holders); i++) {
        struct client direct = client_start(holders[i].node->address);

        assert_ok(put_blocks(&direct, 0, 1, slow_bytes()));
        node_stop(direct.node);
    }
    assert_ok(batch_run(&client, qs_cache_fetch, fetch));
    slow_down(client.node);
    batch_start(&client, qs_cache_fetch, fetch, 300 * QS_MS);
    run_for(200 * QS_MS);
    assert_false(fetch->outcome->done);
    client.node->poll_every_ns = 0;
    assert_ok(await(fetch->outcome));
    expect_blocks(fetch);
    assert_int_equal(holder_stats(&holders[0]).hits * holder_stats(&holders[1]).hits, 0);
}

/* A grant of several ranges cannot be read without its owner, on any transport. */
static struct batch *start_put_and_freeze(const struct holder *holder, const struct client *client,
                                          size_t count)
{
    struct batch *put = batch_to_put(client, 0, count, BLOCK_BYTES);
    qs_range *halves = scene_alloc(2 * sizeof(*halves));

    halves[0] = (qs_range){memcpy(pool_buffer(client->node, BLOCK_BYTES), put->bytes, KIB), KIB};
    halves[1] = (qs_range){put->bytes + KIB, BLOCK_BYTES - KIB};
    put->list.blocks->ranges = halves;
    put->list.blocks->range_count = 2;
    assert_ok(batch_run(client, qs_cache_exists, put));
    node_freeze(holder->node, true);
    batch_start(client, qs_cache_put, put, 0);
    run_for(QS_MS);
    node_freeze(client->node, true);
    node_freeze(holder->node, false);
    RUN_UNTIL(holder_stats(holder).held_bytes > 0);
    return put;
}

CACHE_TEST(frozen_put_of_a_nodes_whole_memory_evicts_little_and_refuses_nobody, 1)
{
    const size_t count = 16;
    struct holder holder = holder_start(0, count * BLOCK_BYTES, false);
    struct client frozen = client_start(holder.node->address);
    struct client other = client_start(holder.node->address);

    assert_ok(put_blocks(&other, 100, count, BLOCK_BYTES));
    struct batch *put = start_put_and_freeze(&holder, &frozen, count);
    assert_in_range(holder_stats(&holder).evictions, 1, count / 4);
    uint64_t start_ns = sim_now_ns();
    assert_ok(put_blocks(&other, 200, count / 2, BLOCK_BYTES));
    assert_true(sim_now_ns() - start_ns < LEASE_NS);

    node_freeze(frozen.node, false);
    assert_ok(await(put->outcome));
    assert_int_equal(put->outcome->event.size, count);
    expect_fetched(&other, count / 2, count / 2, BLOCK_BYTES);
}

CACHE_TEST(frozen_put_yields_the_only_room_and_goes_on_when_it_wakes, 1)
{
    struct holder holder = holder_start(0, BLOCK_BYTES, false);
    struct client frozen = client_start(holder.node->address);
    struct client other = client_start(holder.node->address);
    struct batch *put = start_put_and_freeze(&holder, &frozen, 1);
    struct batch *urgent = batch_to_put(&other, 1, 1, BLOCK_BYTES);

    batch_start(&other, qs_cache_put, urgent, QS_SECOND);
    assert_ok(await(urgent->outcome));
    run_for(QS_SECOND);
    expect_fetched(&other, 1, 1, BLOCK_BYTES);

    node_freeze(frozen.node, false);
    assert_ok(await(put->outcome));
    expect_fetched(&other, 0, 1, BLOCK_BYTES);
}

CACHE_TEST(put_that_has_yielded_still_lapses_with_its_lease, 1)
{
    struct holder holder = holder_start(0, BLOCK_BYTES, false);
    struct client frozen = client_start(holder.node->address);
    struct client other = client_start(holder.node->address);
    struct batch *put = start_put_and_freeze(&holder, &frozen, 1);

    assert_ok(put_blocks(&other, 1, 1, BLOCK_BYTES));
    run_for(5 * QS_SECOND);
    node_freeze(frozen.node, false);
    assert_status(await(put->outcome), QS_EXPIRED);
    assert_true(holds_nothing(&holder));
    expect_fetched(&other, 1, 1, BLOCK_BYTES);
}
