/* A node with a disk that is sound, slow, stalled or failing. */
#include "cluster.h"

#define BLOCK_BYTES (4 * KIB)
#define IN_MEMORY 32
#define BLOCKS (4 * IN_MEMORY)
#define PROMPT_NS (10 * QS_MS)

struct rig {
    struct holder holder;
    struct client client;
    uint64_t disk_bytes;
};

static void start_node(struct rig *rig, unsigned threads)
{
    rig->holder =
        holder_start_with(0, threads,
                          QS_CACHE_SERVER_OPTIONS(.memory_bytes = IN_MEMORY * BLOCK_BYTES,
                                                  .disk = "file", .disk_bytes = rig->disk_bytes),
                          false);
}

/* The first blocks are only on the disk, and the last few only in memory. */
static struct rig rig_start(uint64_t disk_bytes)
{
    struct rig rig = {.disk_bytes = disk_bytes};

    start_node(&rig, 1);
    rig.client = client_start(rig.holder.node->address);
    for (unsigned key = 0; key < BLOCKS; key += 4)
        assert_ok(put_blocks(&rig.client, key, 4, BLOCK_BYTES));
    RUN_UNTIL(holds_nothing(&rig.holder));
    return rig;
}

static void crash_and_restart(struct rig *rig)
{
    holder_kill(&rig->holder);
    start_node(rig, 1);
    run_for(QS_MS);
}

CACHE_TEST(batches_larger_than_memory_go_to_the_disk_and_come_back, 3)
{
    struct rig rig = rig_start(4 * MIB);

    assert_ok(put_blocks(&rig.client, BLOCKS, BLOCKS, BLOCK_BYTES));
    assert_int_equal(prefix_length(&rig.client, 0, 2 * BLOCKS), 2 * BLOCKS);
    assert_int_equal(fetch_blocks(&rig.client, 0, 2 * BLOCKS, BLOCK_BYTES), 2 * BLOCKS);
    const qs_cache_stats stats = holder_stats(&rig.holder);
    assert_true(stats.disk_hits >= 2 * BLOCKS - IN_MEMORY && stats.disk_drops == 0);
    assert_true(stats.hits == 2 * BLOCKS && stats.misses == 0);
    assert_in_range(stats.disk_writes, 2 * BLOCKS - IN_MEMORY, 2 * BLOCKS);
}

CACHE_TEST_ONCE(block_as_large_as_the_memory_goes_to_the_disk_and_comes_back, 3)
{
    struct rig rig = rig_start(4 * MIB);

    assert_ok(put_blocks(&rig.client, BLOCKS, 3, IN_MEMORY * BLOCK_BYTES));
    assert_int_equal(fetch_blocks(&rig.client, BLOCKS, 3, IN_MEMORY * BLOCK_BYTES), 3);
    assert_int_equal(fetch_blocks(&rig.client, 0, BLOCKS, BLOCK_BYTES), BLOCKS);
}

CACHE_TEST_ONCE(drain_keeps_every_block_and_a_crash_those_that_had_gone_to_the_disk, 1)
{
    struct rig rig = rig_start(4 * MIB);
    uint64_t saved = holder_stats(&rig.holder).disk_blocks;

    assert_in_range(saved, BLOCKS - IN_MEMORY, BLOCKS - 1);
    crash_and_restart(&rig);
    assert_int_equal(fetch_blocks(&rig.client, 0, BLOCKS, BLOCK_BYTES), saved);

    assert_ok(put_blocks(&rig.client, 0, BLOCKS, BLOCK_BYTES));
    batch_pin(&rig.client, batch_new(&rig.client, BLOCKS - 2, 2, 1), 60 * QS_SECOND);
    assert_ok(holder_drain(&rig.holder));
    holder_stop(&rig.holder);
    start_node(&rig, 2);
    assert_int_equal(fetch_blocks(&rig.client, 0, BLOCKS, BLOCK_BYTES), BLOCKS);
}

CACHE_TEST_ONCE(deleted_blocks_stay_deleted_after_a_crash_even_if_they_were_being_written, 3)
{
    struct rig rig = rig_start(4 * MIB);
    struct batch *removal = batch_new(&rig.client, 0, BLOCKS, 1);

    sim_disk_set_fault(SIM_DISK_SLOW);
    assert_ok(put_blocks(&rig.client, BLOCKS, 4, BLOCK_BYTES));
    assert_true(holder_stats(&rig.holder).held_bytes > 0);
    assert_ok(batch_run(&rig.client, qs_cache_delete, removal));
    assert_int_equal(removal->outcome->event.size, BLOCKS);
    crash_and_restart(&rig);
    assert_int_equal(holder_stats(&rig.holder).blocks, 0);
}

CACHE_TEST_ONCE(full_disk_loses_the_oldest_blocks_and_keeps_those_in_use, 1)
{
    struct rig rig = rig_start(2 * BLOCKS * BLOCK_BYTES);

    for (unsigned key = BLOCKS; key < 3 * BLOCKS; key += 4)
        assert_ok(put_blocks(&rig.client, key, 4, BLOCK_BYTES));
    assert_int_equal(prefix_length(&rig.client, 0, 1), 0);
    for (unsigned key = 3 * BLOCKS; key < 9 * BLOCKS; key += BLOCKS / 2) {
        assert_int_equal(fetch_blocks(&rig.client, 2 * BLOCKS, 4, BLOCK_BYTES), 4);
        assert_ok(put_blocks(&rig.client, key, BLOCKS / 2, BLOCK_BYTES));
    }
    const qs_cache_stats stats = holder_stats(&rig.holder);
    assert_true(stats.disk_hits > 8 && stats.disk_errors == 0);
    assert_in_range(stats.disk_blocks, BLOCKS, 2 * BLOCKS);
}

static void expect_prompt_memory_hits(const struct rig *rig, unsigned first)
{
    uint64_t began_ns = sim_now_ns();

    assert_int_equal(fetch_blocks(&rig->client, first, 4, BLOCK_BYTES), 4);
    assert_in_range(sim_now_ns() - began_ns, 0, PROMPT_NS);
}

CACHE_TEST(stalled_disk_costs_misses_and_holds_up_no_hit_and_no_deadline, 1)
{
    struct rig rig = rig_start(4 * MIB);
    struct batch *hasty = batch_new(&rig.client, 0, BLOCKS, BLOCK_BYTES);

    sim_disk_set_fault(SIM_DISK_STALLED);
    batch_start(&rig.client, qs_cache_fetch, hasty, 200 * QS_MS);
    run_for(PROMPT_NS);
    assert_true(
        holds(hasty->bytes + (BLOCKS - 1) * BLOCK_BYTES, BLOCK_BYTES, pattern_of(BLOCKS - 1)));
    expect_prompt_memory_hits(&rig, BLOCKS - 4);
    assert_ok(await(hasty->outcome));
    assert_status(hasty->list.blocks->status, QS_NOT_FOUND);

    RUN_UNTIL(qs_cache_server_disk_trouble(rig.holder.server));
    assert_int_equal(fetch_blocks(&rig.client, 0, 4, BLOCK_BYTES), 0);
    run_for(QS_SECOND);
    uint64_t began_ns = sim_now_ns();
    assert_int_equal(fetch_blocks(&rig.client, 0, 4, BLOCK_BYTES), 0);
    for (unsigned key = BLOCKS; key < 2 * BLOCKS; key += 4)
        assert_ok(put_blocks(&rig.client, key, 4, BLOCK_BYTES));
    assert_in_range(sim_now_ns() - began_ns, 0, 10 * PROMPT_NS);
    assert_true(holder_stats(&rig.holder).disk_drops > 0);
    assert_int_equal(prefix_length(&rig.client, 4, 4), 0);
    assert_ok(put_blocks(&rig.client, 4, 4, BLOCK_BYTES));
    expect_prompt_memory_hits(&rig, 4);
    assert_status(batch_run(&rig.client, qs_cache_delete, batch_new(&rig.client, 8, 1, 1)),
                  QS_IO_ERROR);

    sim_disk_set_fault(SIM_DISK_SOUND);
    RUN_UNTIL(!qs_cache_server_disk_trouble(rig.holder.server));
    assert_int_equal(fetch_blocks(&rig.client, 0, 8, BLOCK_BYTES), 8);
}

CACHE_TEST_ONCE(slow_disk_holds_a_put_up_for_half_of_its_time_at_most, 1)
{
    struct rig rig = rig_start(4 * MIB);
    struct batch *put = batch_new(&rig.client, BLOCKS, IN_MEMORY / 2, BLOCK_BYTES);
    uint64_t began_ns = sim_now_ns();

    sim_disk_set_fault(SIM_DISK_SLOW);
    batch_start(&rig.client, qs_cache_put, put, 200 * QS_MS);
    expect_prompt_memory_hits(&rig, BLOCKS - 4);
    assert_ok(await(put->outcome));
    assert_in_range(sim_now_ns() - began_ns, 100 * QS_MS, 200 * QS_MS);
    assert_true(holder_stats(&rig.holder).disk_drops > 0);
}

CACHE_TEST_ONCE(node_that_waits_for_a_slow_disk_is_not_taken_for_dead, 1)
{
    const qs_cache_server_options options =
        QS_CACHE_SERVER_OPTIONS(.memory_bytes = IN_MEMORY * BLOCK_BYTES, .disk = "file",
                                .disk_bytes = 4 * MIB);
    struct holder holder = holder_start_with(0, 1, options, true);
    struct client client = client_start(SIM_DIRECTORY);

    assert_ok(put_blocks(&client, 0, BLOCKS, BLOCK_BYTES));
    holder_start(1, MIB, true);
    sim_disk_set_fault(SIM_DISK_SLOW);
    uint64_t began_ns = sim_now_ns();
    assert_int_equal(fetch_blocks(&client, 0, 1, BLOCK_BYTES), 1);
    assert_true(sim_now_ns() - began_ns > 2 * NODE_TIMEOUT_NS);
    assert_int_equal(holder_stats(&holder).disk_hits, 1);
}

CACHE_TEST_ONCE(failing_or_damaged_disk_costs_misses_and_fails_a_drain, 1)
{
    struct rig rig = rig_start(4 * MIB);

    sim_disk_set_fault(SIM_DISK_DAMAGING);
    assert_int_equal(fetch_blocks(&rig.client, 0, 4, BLOCK_BYTES), 0);
    assert_int_equal(holder_stats(&rig.holder).disk_errors, 4);
    sim_disk_set_fault(SIM_DISK_FAILING);
    assert_int_equal(fetch_blocks(&rig.client, 4, 4, BLOCK_BYTES), 0);
    assert_non_null(qs_cache_server_disk_trouble(rig.holder.server));
    for (unsigned key = 0; key < BLOCKS; key += 4)
        assert_ok(put_blocks(&rig.client, 1000 + key, 4, BLOCK_BYTES));
    expect_prompt_memory_hits(&rig, 1000 + BLOCKS - 4);
    assert_status(holder_drain(&rig.holder), QS_IO_ERROR);
}

CACHE_TEST_ONCE(pin_of_more_than_the_memory_is_told_to_try_again, 1)
{
    struct rig rig = rig_start(4 * MIB);
    struct batch *pin = batch_new(&rig.client, 0, BLOCKS, 1);
    struct outcome *pinned = outcome_new(0, 0);

    at(rig.client.node);
    assert_ok(qs_cache_pin(rig.client.cache, &pin->list, &pinned->options, &pin->list.lease, NULL));
    assert_status(await(pinned), QS_AGAIN);
    assert_int_equal(pinned->event.size, IN_MEMORY);
}

CACHE_TEST_ONCE(drain_outlasts_a_failure_of_the_disk_that_passes, 1)
{
    struct rig rig = rig_start(4 * MIB);

    sim_disk_set_fault(SIM_DISK_FAILING);
    assert_ok(put_blocks(&rig.client, BLOCKS, IN_MEMORY, BLOCK_BYTES));
    assert_non_null(qs_cache_server_disk_trouble(rig.holder.server));
    sim_disk_set_fault(SIM_DISK_SOUND);
    assert_ok(holder_drain(&rig.holder));
    crash_and_restart(&rig);
    assert_int_equal(fetch_blocks(&rig.client, BLOCKS, IN_MEMORY, BLOCK_BYTES), IN_MEMORY);
}

CACHE_TEST_ONCE(block_that_no_longer_fits_a_share_of_memory_is_a_miss_and_is_kept, 1)
{
    const size_t size = IN_MEMORY * BLOCK_BYTES;
    struct rig rig = rig_start(4 * MIB);

    assert_ok(put_blocks(&rig.client, BLOCKS, 1, size));
    for (unsigned threads = 2; threads > 0; threads--) {
        assert_ok(holder_drain(&rig.holder));
        holder_stop(&rig.holder);
        start_node(&rig, threads);
        assert_int_equal(prefix_length(&rig.client, BLOCKS, 1), threads == 1);
        assert_int_equal(fetch_blocks(&rig.client, BLOCKS, 1, size), threads == 1);
    }
}
