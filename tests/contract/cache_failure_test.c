/* The cache's leases and buffers, when a side stalls, dies or closes. */
#include "contract.h"
#include "harness/cache.h"

#define BLOCK_BYTES (64 * KIB)

/* A lease that is sure to reach its client before it lapses. */
static uint64_t short_lease_ns(void)
{
    return scaled(100, 300) * QS_MS;
}

static void poll_until_written_step(void *room)
{
    WAIT_UNTIL(!holds(part(*(struct buffer *)room, 0, 64), CANARY));
}

/* Leaves a long fetch of block 0 under way, in a client that has stopped polling. */
static struct cache_op start_and_pause(struct buffer room, qs_lease lease)
{
    set_polling(client, false);
    struct cache_op fetch = start_fetch(room, .lease = lease);

    RUN(client, poll_until_written_step, &room);
    assert_true(is_pending(fetch.op));
    return fetch;
}

static struct buffer long_room(void)
{
    return repeated(new_buffer(client, POOL, large_size(), CANARY), scaled(2048, 32));
}

TEST(cache_fetch_of_150_blocks_that_stalls_times_out_once_and_posts_no_more)
{
    size_t size = scaled(4 * MIB, 64 * KIB);
    struct stall stall = {0};

    connect_to_cache(.memory_bytes = size);
    put_block(client, 0, size, PAYLOAD);
    struct buffer room = repeated(new_buffer(client, POOL, size, OTHER_PAYLOAD), 150);
    struct cache_op pin = start_pin(room);
    expect(pin.op, QS_OK);
    if (in_guest()) {
        /* With the keys in hand, the next reads go straight to the NIC. */
        expect(start_fetch(room, .lease = pin.lease, .roomless = 149).op, QS_TRUNCATED);
    }
    begin_stall(&stall);
    struct cache_op fetch = start_fetch(room, .lease = pin.lease, .timeout_ns = 2 * SHORT_NS);
    await_stalled(&stall);
    assert_int_equal(expect_blocks(fetch, QS_TIMED_OUT, QS_TIMED_OUT).size, 0);
    assert_status(block_at(fetch, 149).status, QS_TIMED_OUT);
    fill(room, CANARY);
    uint64_t slices = stats(client).slices;

    end_stall();
    expect_blocks(start_exists(nothing(client)), QS_OK, QS_OK);
    assert_int_equal(stats(client).slices, slices);
    assert_true(holds(room, CANARY));
    assert_status(release_lease(pin), QS_OK);
    await_nothing_held();
    close_caches();
}

TEST(cache_reader_whose_lease_lapsed_hears_expired_and_never_gets_the_next_block)
{
    connect_to_cache(.memory_bytes = BLOCK_BYTES);
    put_block(client, 0, BLOCK_BYTES, PAYLOAD);
    struct buffer room = new_buffer(client, POOL, BLOCK_BYTES, CANARY);
    join_cache(bystander);

    /* The client takes the lease in late, and so believes in it after the node has ended it. */
    set_polling(client, false);
    struct cache_op pin = start_pin(room, .lease_ns = short_lease_ns());
    await_cache_stat(expired_leases, 1);
    put_block(bystander, 1, BLOCK_BYTES, OTHER_PAYLOAD);
    assert_int_equal(node_stats().evictions, 1);
    expect_blocks(pin, QS_OK, QS_OK);

    expect_blocks(start_fetch(room, .lease = pin.lease), QS_EXPIRED, QS_EXPIRED);
    expect(start_renew(nothing(client), .lease = pin.lease).op, QS_EXPIRED);
    assert_true(holds(room, CANARY));
    expect_block(client, 1, BLOCK_BYTES, OTHER_PAYLOAD);
    close_caches();
}

/* The second lease is the clock: it is as long as the first, and starts later. */
BASIC_TEST(cache_lease_that_is_renewed_outlives_its_lifetime)
{
    uint64_t lease_ns = 3 * short_lease_ns();

    connect_to_cache(.memory_bytes = BLOCK_BYTES);
    put_block(client, 0, BLOCK_BYTES, PAYLOAD);
    struct buffer room = new_buffer(client, POOL, BLOCK_BYTES, CANARY);
    struct cache_op pin = start_pin(room, .lease_ns = lease_ns);
    expect(pin.op, QS_OK);
    expect(start_pin(room, .lease_ns = lease_ns).op, QS_OK);

    do {
        expect(start_renew(nothing(client), .lease = pin.lease).op, QS_OK);
    } while (node_stats().expired_leases == 0);
    expect_blocks(start_fetch(room, .lease = pin.lease), QS_OK, QS_OK);
    assert_true(holds(room, PAYLOAD));
    close_caches();
}

TEST(cache_that_is_full_during_a_fetch_tells_try_again_from_never_and_drops_nobody)
{
    connect_to_cache(.memory_bytes = large_size());
    put_block(client, 0, large_size(), PAYLOAD);
    join_cache(bystander);
    struct buffer source = new_buffer(bystander, POOL, large_size() + 64, OTHER_PAYLOAD);
    struct buffer room = long_room();
    struct cache_op fetch = start_and_pause(room, (qs_lease){0});

    struct cache_op put = start_put(part(source, 0, 100), .first = 1);
    expect_blocks(put, QS_AGAIN, QS_AGAIN);
    assert_mentions(await(put.op).detail, "try again");
    put = start_put(source, .first = 1);
    expect_blocks(put, QS_TOO_BIG, QS_TOO_BIG);
    assert_mentions(await(put.op).detail, "never fit");
    assert_true(is_pending(fetch.op));
    assert_int_equal(stats(server).lane_failures + stats(bystander).lane_failures, 0);
    assert_int_equal(stats(server).peers, 2);

    assert_status(cancel(fetch.op), QS_OK);
    expect_blocks(fetch, QS_CANCELLED, QS_CANCELLED);
    fill(room, CANARY);
    set_polling(client, true);
    await_nothing_held();
    put_block(bystander, 1, large_size(), OTHER_PAYLOAD);
    assert_true(holds(room, CANARY));
    close_caches();
}

TEST(cache_fetch_whose_reads_fail_midway_completes_once_and_is_then_quiet)
{
    connect_to_cache(.memory_bytes = large_size());
    put_block(client, 0, large_size(), PAYLOAD);
    struct buffer room = long_room();
    struct cache_op pin = start_pin(room);
    expect(pin.op, QS_OK);
    struct cache_op fetch = start_and_pause(room, pin.lease);

    assert_status(release_lease(pin), QS_OK);
    assert_int_equal(expect_blocks(fetch, QS_EXPIRED, QS_EXPIRED).size, 0);
    fill(room, CANARY);
    set_polling(client, true);
    await_nothing_held();
    put_block(client, 1, large_size(), OTHER_PAYLOAD);
    assert_true(holds(room, CANARY));
    close_caches();
}

BASIC_TEST(cache_client_that_is_frozen_or_dead_pins_nothing_past_its_lease)
{
    connect_to_cache(.memory_bytes = BLOCK_BYTES, .max_lease_ns = short_lease_ns());
    put_block(client, 0, BLOCK_BYTES, PAYLOAD);
    join_cache(bystander);

    expect_blocks(start_pin(nothing(bystander)), QS_OK, QS_OK);
    freeze(bystander);
    await_nothing_held();
    assert_int_equal(node_stats().expired_leases, 1);
    thaw(bystander);
    expect_blocks(start_pin(nothing(bystander)), QS_OK, QS_OK);
    kill_side(bystander);
    await_nothing_held();
    put_block(client, 1, BLOCK_BYTES, OTHER_PAYLOAD);
    close_caches();
}

/* A grant of several ranges needs its owner, which does not poll. */
BASIC_TEST(cache_block_of_a_put_that_stalls_is_never_visible_and_its_memory_comes_back)
{
    connect_to_cache(.memory_bytes = BLOCK_BYTES);
    join_cache(bystander);
    expect_blocks(start_exists(nothing(client)), QS_OK, QS_NOT_FOUND);
    struct buffer source = scattered(new_buffer(client, POOL, BLOCK_BYTES, PAYLOAD), 2);

    set_polling(client, false);
    struct cache_op put = start_put(source);
    await_cache_stat(held_bytes, BLOCK_BYTES);
    expect_blocks(start_exists(nothing(bystander)), QS_OK, QS_NOT_FOUND);
    assert_status(cancel(put.op), QS_OK);
    expect_blocks(put, QS_CANCELLED, QS_CANCELLED);
    set_polling(client, true);
    await_nothing_held();
    expect_blocks(start_exists(nothing(client)), QS_OK, QS_NOT_FOUND);

    set_polling(client, false);
    set_polling(server, false);

    put = start_put(source, .lease_ns = SHORT_NS);
    await_cache_stat(held_bytes, BLOCK_BYTES);
    await_nothing_held();
    set_polling(server, true);
    expect_blocks(put, QS_EXPIRED, QS_EXPIRED);
    assert_int_equal(node_stats().puts, 0);
    close_caches();
}

static size_t pinned;

static void count_pin(qs_worker *caller, const qs_event *event)
{
    (void)caller;
    assert_status(event->status, QS_OK);
    pinned++;
}

/* Takes all the leases that one client may have, a batch at a time. */
static void pin_all_step(void *unused)
{
    static qs_block blocks[256];
    const uint64_t key = 0;
    qs_lease lease;

    (void)unused;
    pinned = 0;
    while (pinned < 65536) {
        size_t goal = pinned + COUNT_OF(blocks);

        for (size_t i = 0; i < COUNT_OF(blocks); i++) {
            blocks[i] = (qs_block){.key = &key, .key_size = sizeof key};
            assert_status(
                qs_cache_pin(cache,
                             &QS_BATCH(.blocks = &blocks[i], .count = 1, .lease_ns = QS_FOREVER),
                             &QS_OP_OPTIONS(.callback = count_pin), &lease, NULL),
                QS_OK);
        }
        WAIT_UNTIL(pinned == goal);
    }
}

TEST_WHERE(variant.transport == QS_TRANSPORT_TCP,
           cache_client_frozen_with_all_its_leases_leaves_leases_for_others)
{
    connect_to_cache(.memory_bytes = BLOCK_BYTES);
    put_block(client, 0, BLOCK_BYTES, PAYLOAD);
    join_cache(bystander);
    RUN_ON(client, pin_all_step);
    freeze(client);
    assert_int_equal(node_stats().leases, 65536);

    expect_block(bystander, 0, BLOCK_BYTES, PAYLOAD);
    thaw(client);
    close_caches();
}

LOGIC_TEST(cache_client_closed_under_a_fetch_leaves_its_buffer_quiet_and_nothing_pinned)
{
    connect_to_cache(.memory_bytes = large_size());
    put_block(client, 0, large_size(), PAYLOAD);
    struct buffer room = long_room();
    expect(start_pin(nothing(client)).op, QS_OK);
    struct cache_op fetch = start_and_pause(room, (qs_lease){0});

    close_cache(client);
    expect_blocks(fetch, QS_CLOSED, QS_CLOSED);
    fill(room, CANARY);
    set_polling(client, true);
    await_nothing_held();
    assert_true(holds(room, CANARY));
    close_caches();
}

LOGIC_TEST(cache_node_closed_under_a_fetch_fails_it_and_the_next_node_serves_the_same_client)
{
    connect_to_cache(.memory_bytes = large_size());
    put_block(client, 0, large_size(), PAYLOAD);
    struct cache_op fetch = start_and_pause(long_room(), (qs_lease){0});

    close_cache(server);
    await_stat(server, pool_used_bytes, 0, 0);
    expect_blocks(fetch, QS_EXPIRED, QS_EXPIRED);
    open_cache_node(QS_CACHE_SERVER_OPTIONS(.memory_bytes = BLOCK_BYTES));
    put_block(client, 0, BLOCK_BYTES, OTHER_PAYLOAD);
    expect_block(client, 0, BLOCK_BYTES, OTHER_PAYLOAD);
    close_caches();
}

LOGIC_TEST(cache_client_connects_again_after_its_node_restarts_and_its_lease_has_expired)
{
    connect_to_cache(.memory_bytes = BLOCK_BYTES);
    put_block(client, 0, BLOCK_BYTES, PAYLOAD);
    struct buffer room = new_buffer(client, POOL, BLOCK_BYTES, CANARY);
    struct cache_op pin = start_pin(room);
    expect(pin.op, QS_OK);

    kill_side(server);
    reopen_server();
    open_cache_node(QS_CACHE_SERVER_OPTIONS(.memory_bytes = BLOCK_BYTES));
    put_block(client, 0, BLOCK_BYTES, OTHER_PAYLOAD);
    expect_blocks(start_fetch(room, .lease = pin.lease), QS_EXPIRED, QS_EXPIRED);
    assert_true(holds(room, CANARY));
    close_caches();
}

LOGIC_TEST(cache_ends_with_its_worker_on_either_side)
{
    connect_to_cache(.memory_bytes = large_size());
    put_block(client, 0, large_size(), PAYLOAD);
    struct buffer room = repeated(new_buffer(client, HEAP, large_size(), CANARY), 2048);
    start_and_pause(room, (qs_lease){0});
    join_cache(bystander);
    expect(start_pin(nothing(bystander)).op, QS_OK);

    close_worker_abruptly(client);
    fill(room, CANARY);
    close_worker_abruptly(server);
    assert_true(holds(room, CANARY));
    close_caches();
}
