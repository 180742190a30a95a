/* One node's leases, under stalls, failed reads and a full memory. */
#include "cluster.h"

#define BLOCK_BYTES (32 * KIB)
#define BLOCKS 8
#define LEASE_NS (30 * QS_MS)

struct setting {
    struct holder holder;
    struct client client;
};

/* A node that is full. */
static struct setting fill_node(size_t count, size_t size)
{
    struct setting setting = {holder_start(0, count * size, false)};

    setting.client = client_start(setting.holder.node->address);
    assert_ok(put_blocks(&setting.client, 0, count, size));
    return setting;
}

/* Any transfer then takes many turns, in which others can act. */
static void start_slow_fetch(const struct client *client, struct batch *fetch, uint64_t timeout_ns)
{
    client->node->poll_every_ns = QS_MS;
    batch_start(client, qs_cache_fetch, fetch, timeout_ns);
    RUN_UNTIL(!is_canary(fetch->bytes, 64));
    assert_false(fetch->outcome->done);
}

/* Shared memory has no link to hold up, and its reader is too slow instead. */
static void delay_replies(const struct setting *setting, uint64_t delay_ns)
{
    sim_path(setting->holder.node->host, setting->client.node->host, 0)->delay_ns = delay_ns;
}

CACHE_TEST(fetch_of_150_blocks_that_stalls_times_out_once_and_posts_no_more, 1)
{
    const uint64_t timeout_ns = 20 * QS_MS;
    struct setting setting = fill_node(1, 4 * MIB);
    struct node *reader = setting.client.node;
    struct batch *fetch = batch_cycling(&setting.client, 0, 150, 4 * MIB, 1);
    uint64_t start_ns = sim_now_ns();

    start_slow_fetch(&setting.client, fetch, timeout_ns);
    delay_replies(&setting, 10 * timeout_ns);
    RUN_UNTIL(fetch->outcome->done || holds_nothing(&setting.holder));
    assert_true(fetch->outcome->done);
    assert_status(fetch->outcome->event.status, QS_TIMED_OUT);
    assert_in_range(sim_now_ns() - start_ns, timeout_ns, timeout_ns + 2 * GRACE_NS);
    for (size_t i = 0; i < 150; i++)
        assert_status(fetch->list.blocks[i].status, QS_TIMED_OUT);
    memset(fetch->bytes, CANARY, fetch->size);
    uint64_t slices = worker_stats(reader).slices;

    delay_replies(&setting, QS_US);
    run_for(20 * timeout_ns);
    RUN_UNTIL(holds_nothing(&setting.holder));
    assert_int_equal(holder_stats(&setting.holder).expired_leases, 0);
    assert_int_equal(worker_stats(reader).slices, slices);
    assert_true(is_canary(fetch->bytes, fetch->size));
}

CACHE_TEST(reader_that_slept_through_its_lease_hears_expired_when_its_blocks_are_replaced, 1)
{
    struct setting setting = fill_node(BLOCKS, BLOCK_BYTES);
    struct client other = client_start(setting.holder.node->address);
    struct batch *fetch = batch_cycling(&setting.client, 0, 1000, BLOCK_BYTES, BLOCKS);

    fetch->list.lease_ns = LEASE_NS;
    start_slow_fetch(&setting.client, fetch, 0);
    node_freeze(setting.client.node, true);
    assert_status(put_blocks(&other, BLOCKS, 1, BLOCK_BYTES), QS_AGAIN);
    run_for(LEASE_NS + 2 * GRACE_NS);
    assert_true(holds_nothing(&setting.holder));
    assert_ok(put_blocks(&other, BLOCKS, BLOCKS, BLOCK_BYTES));
    assert_int_equal(holder_stats(&setting.holder).evictions, BLOCKS);

    node_freeze(setting.client.node, false);
    assert_status(await(fetch->outcome), QS_EXPIRED);
    assert_int_equal(fetch->outcome->event.size, 0);
}

CACHE_TEST(lease_works_for_as_long_as_it_is_renewed_and_no_longer, 1)
{
    struct setting setting = fill_node(1, BLOCK_BYTES);
    struct batch *fetch = batch_new(&setting.client, 0, 1, BLOCK_BYTES);

    batch_pin(&setting.client, fetch, LEASE_NS);
    for (unsigned i = 0; i < 5; i++) {
        run_for(LEASE_NS / 2);
        assert_ok(renew(&setting.client, fetch->list.lease));
    }
    assert_ok(batch_run(&setting.client, qs_cache_fetch, fetch));
    expect_blocks(fetch);

    run_for(LEASE_NS + GRACE_NS);
    assert_ok(put_blocks(&setting.client, 1, 1, BLOCK_BYTES));
    assert_status(batch_run(&setting.client, qs_cache_fetch, fetch), QS_EXPIRED);
    assert_status(renew(&setting.client, fetch->list.lease), QS_EXPIRED);
}

CACHE_TEST(lease_from_a_node_that_has_restarted_has_expired, 1)
{
    struct setting setting = fill_node(1, BLOCK_BYTES);
    struct batch *fetch = batch_new(&setting.client, 0, 1, BLOCK_BYTES);

    batch_pin(&setting.client, fetch, 0);
    node_kill(setting.holder.node);
    holder_start(0, BLOCK_BYTES, false);
    assert_status(renew(&setting.client, fetch->list.lease), QS_EXPIRED);
    assert_status(batch_run(&setting.client, qs_cache_fetch, fetch), QS_EXPIRED);
    assert_true(is_canary(fetch->bytes, fetch->size));
}

CACHE_TEST(fetch_renews_its_own_lease_while_its_worker_polls, 1)
{
    struct setting setting = fill_node(BLOCKS, BLOCK_BYTES);
    size_t count = transport == QS_TRANSPORT_SHM ? 4000 : 100;
    struct batch *fetch = batch_cycling(&setting.client, 0, count, BLOCK_BYTES, BLOCKS);
    uint64_t start_ns = sim_now_ns();

    fetch->list.lease_ns = 10 * QS_MS;
    start_slow_fetch(&setting.client, fetch, 0);
    assert_ok(await(fetch->outcome));
    assert_true(sim_now_ns() - start_ns > 2 * fetch->list.lease_ns);
    fetch->list.count = BLOCKS;
    expect_blocks(fetch);
}

CACHE_TEST(full_node_tells_try_again_from_never_during_a_fetch_and_drops_nobody, 1)
{
    struct setting setting = fill_node(BLOCKS, BLOCK_BYTES);
    struct client other = client_start(setting.holder.node->address);
    struct batch *fetch = batch_cycling(&setting.client, 0, 200, BLOCK_BYTES, BLOCKS);

    start_slow_fetch(&setting.client, fetch, 0);
    node_freeze(setting.client.node, true);
    assert_status(put_blocks(&other, BLOCKS, 1, 1), QS_AGAIN);
    assert_status(put_blocks(&other, BLOCKS, 1, BLOCKS * BLOCK_BYTES + 1), QS_TOO_BIG);
    node_freeze(setting.client.node, false);
    assert_ok(await(fetch->outcome));
    fetch->list.count = BLOCKS;
    expect_blocks(fetch);

    assert_ok(put_blocks(&setting.client, BLOCKS, 1, BLOCKS * BLOCK_BYTES));
    assert_int_equal(worker_stats(setting.holder.node).lane_failures, 0);
    assert_int_equal(setting.holder.node->peers_down, 0);
}

/* A read is tried again on a new lane, and fails for good only after several access errors. */
static void fail_requests_until_done(const struct setting *setting, const struct batch *fetch)
{
    struct node *reader = setting->client.node;

    delay_replies(setting, 2 * QS_MS);
    while (!fetch->outcome->done) {
        RUN_UNTIL(fetch->outcome->done || (sim_nic_in_flight(reader->host, 0) > 2 &&
                                           sim_nic_fail_request(reader->process, true)));
        assert_int_equal(holder_stats(&setting->holder).leases, 1);
    }
}

/* Without a NIC only the node can fail a read, which it does by closing. */
CACHE_TEST(fetch_with_one_failed_piece_keeps_its_lease_until_all_are_quiet, 2)
{
    struct setting setting = fill_node(BLOCKS, BLOCK_BYTES);
    struct batch *fetch = batch_cycling(&setting.client, 0, 1000, BLOCK_BYTES, BLOCKS);
    bool has_nic = transport == QS_TRANSPORT_RDMA;

    start_slow_fetch(&setting.client, fetch, 0);
    if (has_nic) {
        fail_requests_until_done(&setting, fetch);
    } else {
        at(setting.holder.node);
        qs_cache_server_close(setting.holder.server);
    }
    assert_status(await(fetch->outcome), has_nic ? QS_BROKEN : QS_EXPIRED);
    assert_int_equal(fetch->outcome->event.size, 0);
    memset(fetch->bytes, CANARY, fetch->size);

    run_for(LANE_TIMEOUT_NS);
    assert_true(has_nic ? holds_nothing(&setting.holder)
                        : worker_stats(setting.holder.node).pool_used_bytes == 0);
    assert_true(is_canary(fetch->bytes, fetch->size));
}

CACHE_TEST(put_after_a_fetch_waits_for_the_lease_that_was_released, 1)
{
    struct setting setting = fill_node(1, BLOCK_BYTES);

    for (unsigned key = 0; key < 4; key++) {
        struct batch *fetch = batch_new(&setting.client, key, 1, BLOCK_BYTES);

        assert_ok(batch_run(&setting.client, qs_cache_fetch, fetch));
        expect_blocks(fetch);
        assert_ok(put_blocks(&setting.client, key + 1, 1, BLOCK_BYTES));
    }
}

CACHE_TEST(lease_takes_no_memory_for_the_blocks_that_it_missed, 1)
{
    const size_t count = 1024;
    const size_t leases = 16;
    struct setting setting = fill_node(1, BLOCK_BYTES);
    struct batch *mostly_absent = batch_new(&setting.client, 0, count, 1);
    const struct sim_process *process = setting.holder.node->process;
    size_t before = 0;

    for (size_t i = 0; i <= leases; i++) {
        struct outcome *pinned = outcome_new(0, 0);
        qs_lease lease;

        at(setting.client.node);
        assert_ok(qs_cache_pin(setting.client.cache, &mostly_absent->list, &pinned->options, &lease,
                               NULL));
        assert_ok(await(pinned));
        run_for(100 * QS_MS); /* The node keeps a copy of its answer until that is acknowledged. */
        before = i == 0 ? sim_process_heap_bytes(process) : before;
    }
    assert_int_equal(holder_stats(&setting.holder).leases, leases + 1);
    assert_true(sim_process_heap_bytes(process) < before + leases * count * sizeof(void *) / 2);
}

CACHE_TEST(warm_fetch_registers_nothing, 1)
{
    const size_t count = 1500; /* So that the keys and the answer are long messages too. */
    struct holder holder = holder_start(0, 16 * MIB, false);
    struct client client = client_start(holder.node->address);
    struct batch *fetch = batch_new(&client, 0, count, KIB);
    uint64_t registrations[3];

    assert_ok(put_blocks(&client, 0, count, KIB));
    for (size_t i = 0; i < COUNT_OF(registrations); i++) {
        assert_ok(batch_run(&client, qs_cache_fetch, fetch));
        expect_blocks(fetch);
        run_for(10 * QS_MS);
        registrations[i] = sim_nic_usage(holder.node->host).registrations +
                           sim_nic_usage(client.node->host).registrations;
    }
    assert_int_equal(registrations[0] > 0, transport == QS_TRANSPORT_RDMA);
    assert_int_equal(registrations[2], registrations[0]);
}
