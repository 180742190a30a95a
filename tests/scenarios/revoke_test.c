/* What keys cover, and ending them while their holder is busy with something else. */
#include "scene.h"

#define BLOCK_BYTES (32 * KIB)
#define SPARSE_BYTES (64 * MIB)
#define OLD 1
#define NEW 2

static void expect_no_loss(const struct pair *pair)
{
    assert_int_equal(worker_stats(pair->server).lane_failures, 0);
    assert_int_equal(worker_stats(pair->client).lane_failures, 0);
    assert_int_equal(pair->server->peers_down + pair->client->peers_down, 0);
}

static void revoke(const struct pair *pair, const struct grant *grant, uint64_t within_ns)
{
    uint64_t start_ns = sim_now_ns();

    assert_ok(qs_revoke(at(pair->server), grant->op));
    assert_status(await(grant->ended), QS_REVOKED);
    assert_true(sim_now_ns() - start_ns < within_ns);
}

static uint8_t *public_buffer(struct node *node, size_t size)
{
    void *buffer = NULL;

    assert_ok(qs_alloc_public(at(node), size, &buffer));
    return buffer;
}

/* Returns the bytes that its owner registered for it. */
static uint64_t read_scattered(const struct pair *pair, uint8_t *memory, size_t count)
{
    qs_range *blocks = scene_alloc(count * sizeof(*blocks));
    uint8_t *destination = scene_alloc(count * BLOCK_BYTES);
    uint64_t before = sim_nic_usage(pair->server->host).registered_bytes;

    for (size_t i = 0; i < count; i++) {
        uint8_t *block = memory + (count - 1 - i) * (SPARSE_BYTES / count);
        blocks[i] = (qs_range){fill(block, BLOCK_BYTES, (unsigned)i), BLOCK_BYTES};
    }
    struct grant grant = grant_ranges(pair, blocks, count, QS_ACCESS_READ);
    assert_ok(await(read_start(pair, &grant, destination, 0)));
    for (size_t i = 0; i < count; i++)
        assert_true(holds(destination + i * BLOCK_BYTES, BLOCK_BYTES, (unsigned)i));
    revoke(pair, &grant, GRACE_NS);
    return sim_nic_usage(pair->server->host).registered_bytes - before;
}

SCENARIO(scattered_blocks_do_not_register_what_lies_between_them)
{
    struct pair pair = pair_start(1, 0);
    uint8_t *memory = pool_buffer(pair.server, SPARSE_BYTES);

    read_scattered(&pair, memory, 12); /* This opens the wide lane, and registers its buffers. */
    run_for(10 * QS_MS);
    assert_true(read_scattered(&pair, memory, 12) <= 12 * BLOCK_BYTES);
    assert_int_equal(read_scattered(&pair, memory, 70), 0);
}

SCENARIO(revoking_what_a_busy_holder_does_not_use_costs_no_lane)
{
    struct pair pair = pair_start(1, 0);
    struct grant grant = grant_start(&pair, SLICE_BYTES);

    grant_expect_working(&pair, &grant);
    node_freeze(pair.client, true);
    revoke(&pair, &grant, 2 * GRACE_NS);
    run_for(40 * QS_SECOND);
    node_freeze(pair.client, false);
    /* It has not polled since, and must find out before it uses the key. */
    assert_status(await(read_start(&pair, &grant, scene_alloc(grant.size), 0)), QS_REVOKED);
    pair_expect_working(&pair);
    expect_no_loss(&pair);
}

SCENARIO(cancelling_a_long_send_to_a_busy_receiver_costs_no_lane)
{
    struct pair pair = pair_start(1, 0);
    struct outcome *send = outcome_new(5 * QS_MS, 0);
    size_t size = 8 * SLICE_BYTES;

    node_freeze(pair.server, true);
    assert_ok(qs_send(at(pair.client), pair.to_server, 7, pool_buffer(pair.client, size), size,
                      &send->options, NULL));
    assert_status(await(send), QS_TIMED_OUT);
    node_freeze(pair.server, false);
    pair_expect_working(&pair);
    expect_no_loss(&pair);
}

/* The holder has no receive free to be told in. A window's key comes round after 256 binds. */
SCENARIO(a_dead_key_never_opens_a_later_grant_of_the_same_memory)
{
    struct pair pair = pair_start(1, 4);

    sim_nics_set_counting(pair.server->host, SIM_COUNTS_PACKETS); /* Or writes take the stream. */
    struct grant grant = grant_start(&pair, 64);
    const qs_range range = {grant.bytes, grant.size};
    grant_expect_working(&pair, &grant);
    node_freeze(pair.client, true);
    for (unsigned i = 0; i < 4; i++) {
        assert_ok(qs_send(at(pair.server), pair.to_client, 9, NULL, 0, &outcome_new(0, 0)->options,
                          NULL));
        run_for(QS_MS);
    }
    revoke(&pair, &grant, 2 * GRACE_NS);
    for (int i = 1; i < 256; i++) {
        struct grant passing = grant_ranges(&pair, &range, 1, QS_ACCESS_WRITE);
        revoke(&pair, &passing, 2 * GRACE_NS);
    }
    grant_ranges(&pair, &range, 1, QS_ACCESS_WRITE);
    fill(grant.bytes, grant.size, NEW);
    run_for(QS_MS);

    node_freeze(pair.server, true);
    node_freeze(pair.client, false);
    struct outcome *write = write_start(&pair, &grant, fill(scene_alloc(64), 64, OLD), 0);
    run_for(QS_MS);
    assert_true(holds(grant.bytes, grant.size, NEW));
    assert_int_equal(scene_counted("reached: a responder refuses a request"), 1);
    node_freeze(pair.server, false);
    assert_status(await(write), QS_REVOKED);
    assert_true(holds(grant.bytes, grant.size, NEW));
}

SCENARIO(a_grant_of_public_memory_registers_nothing_and_ends_at_once)
{
    struct pair pair = pair_start(1, 0);
    uint8_t *memory = public_buffer(pair.server, SPARSE_BYTES);

    read_scattered(&pair, memory, 12);
    run_for(10 * QS_MS);
    assert_int_equal(read_scattered(&pair, memory, 12), 0);

    struct grant grant = grant_ranges(&pair, &(qs_range){memory, KIB}, 1, QS_ACCESS_READ);
    run_for(QS_MS);
    node_freeze(pair.server, true);
    assert_ok(await(read_start(&pair, &grant, scene_alloc(KIB), 0)));
    node_freeze(pair.server, false);
    node_freeze(pair.client, true);
    revoke(&pair, &grant, GRACE_NS / 10);
    node_freeze(pair.client, false);
    expect_no_loss(&pair);
}

/* With `cuts`, the path dies after the bytes have come and before the guard is read. */
static void read_public_memory_too_late(bool cuts)
{
    struct pair pair = pair_start(1, 0);
    const qs_range range = {public_buffer(pair.server, KIB), KIB};
    struct grant grant = grant_ranges(&pair, &range, 1, QS_ACCESS_READ);
    uint8_t *destination = pool_buffer(pair.client, KIB);

    assert_ok(await(read_start(&pair, &grant, destination, 0)));
    sim_path(pair.client->host, pair.server->host, 0)->delay_ns = 5 * QS_MS;
    struct outcome *read = read_start(&pair, &grant, destination, 100 * QS_MS);
    run_for(QS_MS);
    revoke(&pair, &grant, QS_MS);
    memset(range.address, NEW, KIB);
    RUN_UNTIL(destination[KIB / 2] == NEW);
    pair_cut(&pair, 0, cuts);

    assert_status(await(read), cuts ? QS_TIMED_OUT : QS_REVOKED);
    assert_null(memchr(destination, NEW, KIB));
    assert_int_equal(worker_stats(pair.client).lane_failures, cuts);
}

SCENARIO(a_read_of_public_memory_keeps_nothing_stored_after_its_grant_ended)
{
    read_public_memory_too_late(false);
    read_public_memory_too_late(true);
}

SCENARIO(a_public_buffer_holds_nothing_of_an_earlier_private_one)
{
    struct node *node = node_start(0);
    uint8_t *private = memset(pool_buffer(node, KIB), OLD, KIB);

    assert_ok(qs_free(at(node), private));
    uint8_t *public = public_buffer(node, GIB);
    assert_ptr_equal(public, private);
    assert_null(memchr(public, OLD, KIB));
}

/* The news of the revocation is lost, and is sent again only after the read has begun. */
SCENARIO(read_that_has_dead_keys_on_every_lane_fails_as_revoked)
{
    const unsigned lanes = 4;
    struct pair pair = pair_start(lanes, 0);
    struct grant grant =
        grant_ranges(&pair, &(qs_range){scene_alloc(LARGE_BYTES), LARGE_BYTES}, 1, QS_ACCESS_READ);
    uint8_t *destination = pool_buffer(pair.client, grant.size);

    assert_ok(await(read_start(&pair, &grant, destination, 0)));
    run_for(QS_MS);
    for (unsigned link = 0; link < lanes; link++)
        pair_cut(&pair, link, true);
    revoke(&pair, &grant, 2 * GRACE_NS);
    for (unsigned link = 0; link < lanes; link++)
        pair_cut(&pair, link, false);

    assert_status(await(read_start(&pair, &grant, destination, 0)), QS_REVOKED);
    assert_true(worker_stats(pair.client).lane_failures > 0);
}
