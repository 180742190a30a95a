/* What one node and its clients do when nothing fails. */
#include "contract.h"
#include "harness/cache.h"

#define BLOCK_BYTES (16 * KIB)

TEST(cache_returns_blocks_of_any_size_from_and_to_any_memory)
{
    const size_t sizes[] = {1, 4097, large_size()};

    connect_to_cache(.memory_bytes = 2 * large_size());
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        size_t pieces = 1 + 3 * i;
        struct buffer source =
            scattered(new_buffer(client, (enum memory)i, sizes[i], CANARY), pieces);
        struct buffer room = new_buffer(client, (i + 1) % MEMORY_KINDS, sizes[i] + 9, CANARY);

        fill(source, PAYLOAD);
        expect_blocks(start_put(source, .first = i), QS_OK, QS_OK);
        fill(source, CANARY);
        struct cache_op fetch = start_fetch(room, .first = i);
        expect_blocks(fetch, QS_OK, QS_OK);
        assert_int_equal(block_at(fetch, 0).size, sizes[i]);
        assert_true(holds(part(room, 0, sizes[i]), PAYLOAD));
        assert_true(holds(part(room, sizes[i], 9), CANARY + sizes[i]));
    }
    await_nothing_held();
    close_caches();
}

/* On the host this is more than one call holds. */
BASIC_TEST(cache_fetch_scatters_thousands_of_blocks_and_reports_each)
{
    size_t count = scaled(5000, 100);
    size_t size = 192;

    connect_to_cache(.memory_bytes = count * size, .max_blocks = (uint32_t)count);
    struct buffer source = new_buffer(client, POOL, count * size, PAYLOAD);
    assert_int_equal(expect(start_put(source, .count = count).op, QS_OK).size, count);
    expect_blocks(start_delete(nothing(client), .first = 7), QS_OK, QS_OK);

    struct buffer room = new_buffer(client, POOL, count * size, CANARY);
    struct cache_op fetch = start_fetch(scattered(room, 3), .count = count);
    qs_event event = expect(fetch.op, QS_OK);
    assert_int_equal(event.size, count - 1);
    assert_int_equal(event.data, 7);
    assert_status(block_at(fetch, 7).status, QS_NOT_FOUND);
    assert_true(holds(part(room, 7 * size, size), CANARY + 7 * size));
    for (size_t i = 0; i < count; i += 11) {
        assert_true(holds(scattered(part(room, i * size, size), 3), PAYLOAD + i * size));
    }
    close_caches();
}

LOGIC_TEST(cache_put_of_a_key_that_exists_keeps_the_first_block)
{
    connect_to_cache(.memory_bytes = MIB);
    put_block(client, 1, 100, PAYLOAD);
    struct cache_op put = start_put(new_buffer(client, POOL, 600, OTHER_PAYLOAD), .count = 3);

    qs_event event = expect_blocks(put, QS_OK, QS_OK, QS_EXISTS, QS_OK);
    assert_int_equal(event.size, 2);
    assert_int_equal(block_at(put, 1).size, 100);
    expect_block(client, 1, 100, PAYLOAD);
    expect_block(client, 2, 200, OTHER_PAYLOAD + 400);

    expect_blocks(start_put(repeated(new_buffer(client, HEAP, 50, PAYLOAD), 2), .first = 9), QS_OK,
                  QS_OK, QS_EXISTS);
    assert_int_equal(node_stats().blocks, 4);
    close_caches();
}

LOGIC_TEST(cache_keys_match_only_within_a_namespace)
{
    connect_to_cache(.memory_bytes = MIB);
    struct buffer buffer = new_buffer(client, POOL, 100, OTHER_PAYLOAD);

    put_block(client, 0, 100, PAYLOAD);
    expect_blocks(start_exists(nothing(client), .name_space = "model"), QS_OK, QS_NOT_FOUND);
    expect_blocks(start_put(buffer, .name_space = "model"), QS_OK, QS_OK);
    expect_blocks(start_fetch(buffer, .name_space = ""), QS_OK, QS_OK);
    assert_true(holds(buffer, PAYLOAD));
    expect_blocks(start_fetch(buffer, .name_space = "model"), QS_OK, QS_OK);
    assert_true(holds(buffer, OTHER_PAYLOAD));
    close_caches();
}

LOGIC_TEST(cache_exists_prefix_and_delete_report_each_block)
{
    connect_to_cache(.memory_bytes = MIB);
    expect(start_put(new_buffer(client, POOL, 400, PAYLOAD), .count = 4).op, QS_OK);
    expect_blocks(start_delete(nothing(client), .first = 2), QS_OK, QS_OK);

    struct cache_op exists = start_exists(nothing(client), .count = 4);
    assert_int_equal(expect_blocks(exists, QS_OK, QS_OK, QS_OK, QS_NOT_FOUND, QS_OK).size, 3);
    assert_int_equal(block_at(exists, 3).size, 100);
    qs_event prefix = expect_blocks(start_prefix(nothing(client), .count = 4), QS_OK, QS_OK, QS_OK,
                                    QS_NOT_FOUND, QS_NOT_FOUND);
    assert_int_equal(prefix.data, 2);
    expect_blocks(start_delete(nothing(client), .count = 4), QS_OK, QS_OK, QS_OK, QS_NOT_FOUND,
                  QS_OK);
    assert_int_equal(node_stats().bytes, 0);
    close_caches();
}

LOGIC_TEST(cache_block_that_does_not_fit_its_room_is_not_read)
{
    connect_to_cache(.memory_bytes = MIB);
    put_block(client, 0, 101, PAYLOAD);
    put_block(client, 1, 100, OTHER_PAYLOAD);
    struct buffer room = new_buffer(client, POOL, 200, CANARY);

    expect_blocks(start_fetch(part(room, 0, 100)), QS_TRUNCATED, QS_TRUNCATED);
    struct cache_op fetch = start_fetch(room, .count = 2);
    expect_blocks(fetch, QS_TRUNCATED, QS_TRUNCATED, QS_OK);
    assert_int_equal(block_at(fetch, 0).size, 101);
    assert_true(holds(part(room, 0, 100), CANARY));
    assert_true(holds(part(room, 100, 100), OTHER_PAYLOAD));
    await_nothing_held();
    close_caches();
}

LOGIC_TEST(cache_evicts_the_block_that_was_used_longest_ago)
{
    connect_to_cache(.memory_bytes = 3 * BLOCK_BYTES);
    for (uint64_t key = 0; key < 3; key++) {
        put_block(client, key, BLOCK_BYTES, PAYLOAD + key);
    }
    expect_block(client, 0, BLOCK_BYTES, PAYLOAD);
    await_nothing_held();
    expect_blocks(start_exists(nothing(client), .first = 1), QS_OK, QS_OK);

    put_block(client, 3, BLOCK_BYTES, OTHER_PAYLOAD);
    expect_blocks(start_exists(nothing(client), .count = 4), QS_OK, QS_OK, QS_NOT_FOUND, QS_OK,
                  QS_OK);
    assert_int_equal(node_stats().evictions, 1);
    close_caches();
}

LOGIC_TEST(cache_lease_still_reads_a_block_that_was_deleted_and_put_again)
{
    connect_to_cache(.memory_bytes = 2 * BLOCK_BYTES);
    put_block(client, 0, BLOCK_BYTES, PAYLOAD);
    struct cache_op pin = start_pin(nothing(client), .count = 2);
    expect_blocks(pin, QS_OK, QS_OK, QS_NOT_FOUND);
    expect_blocks(start_delete(nothing(client)), QS_OK, QS_OK);
    put_block(client, 0, BLOCK_BYTES, OTHER_PAYLOAD);
    put_block(client, 1, BLOCK_BYTES, OTHER_PAYLOAD);

    struct buffer room = new_buffer(client, POOL, 2 * BLOCK_BYTES, CANARY);
    expect_blocks(start_fetch(room, .count = 2, .lease = pin.lease), QS_OK, QS_OK, QS_NOT_FOUND);
    assert_true(holds(part(room, 0, BLOCK_BYTES), PAYLOAD));
    assert_int_equal(node_stats().held_bytes, BLOCK_BYTES);

    assert_status(release_lease(pin), QS_OK);
    await_nothing_held();
    assert_status(release_lease(pin), QS_STALE);
    start_fetch(room, .count = 2, .lease = pin.lease, .refusal = QS_STALE);
    close_caches();
}

LOGIC_TEST(cache_fetch_from_a_lease_refuses_other_keys)
{
    connect_to_cache(.memory_bytes = MIB);
    struct buffer buffer = new_buffer(client, POOL, 300, PAYLOAD);
    expect(start_put(buffer, .count = 3).op, QS_OK);
    struct cache_op pin = start_pin(nothing(client), .count = 2);
    expect(pin.op, QS_OK);

    start_fetch(buffer, .count = 3, .lease = pin.lease, .refusal = QS_INVALID);
    start_fetch(buffer, .first = 1, .count = 2, .lease = pin.lease, .refusal = QS_INVALID);
    start_fetch(buffer, .count = 2, .name_space = "other", .lease = pin.lease,
                .refusal = QS_INVALID);
    close_caches();
}

static void expect_refusal(qs_batch batch, qs_status status, const char *words)
{
    assert_status(qs_cache_put(cache, &batch, NULL, NULL), status);
    assert_mentions(qs_last_error(), words);
}

static void misuse_step(void *unused)
{
    char text[QS_MAX_NAMESPACE_BYTES + 2] = "";
    const qs_range range = {text, 1};

    (void)unused;
    memset(text, 'x', sizeof text - 1);
    expect_refusal(QS_BATCH(.count = 1), QS_INVALID, "list of blocks");
    expect_refusal(QS_BATCH(.count = QS_MAX_BLOCKS + 1), QS_TOO_BIG, "split");
    expect_refusal(QS_BATCH(.name_space = text), QS_INVALID, "namespace");
    expect_refusal(QS_BATCH(.lease_ns = 1), QS_INVALID, "lease_ns");
    expect_refusal(QS_BATCH(.lease = {1}), QS_INVALID, "only a fetch");
    expect_refusal(QS_BATCH(.blocks = &(qs_block){text, 0, &range, 1}, .count = 1), QS_INVALID,
                   "key");
    expect_refusal(
        QS_BATCH(.blocks = &(qs_block){text, QS_MAX_BLOCK_KEY_BYTES + 1, &range, 1}, .count = 1),
        QS_INVALID, "key");
    expect_refusal(QS_BATCH(.replicas = QS_MAX_REPLICAS + 1), QS_INVALID, "replicas");
    expect_refusal(
        QS_BATCH(.blocks = &(qs_block){text, 1, &range, 1, .reserved[1] = 1}, .count = 1),
        QS_INVALID, "reserved");
    expect_refusal(QS_BATCH(.blocks = &(qs_block){text, 1}, .count = 1), QS_INVALID, "empty");
    assert_status(qs_cache_put(cache, &QS_BATCH(), &QS_OP_OPTIONS(.flags = QS_SERVICE), NULL),
                  QS_INVALID);
}

static void second_node_step(void *unused)
{
    qs_cache_server *second = NULL;

    (void)unused;
    assert_status(qs_cache_server_open(
                      worker, &QS_CACHE_SERVER_OPTIONS(.memory_bytes = QS_MAX_SIZE + 1), &second),
                  QS_INVALID);
    assert_status(qs_cache_server_open(worker, NULL, &second), QS_BUSY);
}

LOGIC_TEST(cache_refuses_misuse_and_names_the_cause)
{
    connect_to_cache(.memory_bytes = MIB);
    RUN_ON(client, misuse_step);
    RUN_ON(server, second_node_step);
    put_block(client, 0, 1, PAYLOAD);
    close_caches();
}

static qs_status run_to_end(qs_status status, qs_op op)
{
    assert_status(status, QS_OK);
    return qs_await(worker, op, NULL);
}

/* The ranges of the largest block all name the same memory. */
static void limits_step(void *argument)
{
    const struct buffer *buffer = argument;
    char text[QS_MAX_BLOCK_KEY_BYTES + 1] = "";
    qs_range *ranges = list_ranges(*buffer);
    const qs_range sparse[] = {{NULL, 0}, {buffer->address, 1}, {NULL, 0}};
    qs_block blocks[] = {{text, QS_MAX_BLOCK_KEY_BYTES, sparse, COUNT_OF(sparse)},
                         {"\0", 1, ranges, range_count(*buffer)}};
    qs_batch batch = QS_BATCH(.name_space = text, .blocks = blocks, .count = 2);
    qs_cache_stats totals = {.struct_size = sizeof totals};
    qs_op op;

    memset(text, 'x', sizeof text - 1);
    qs_status status = qs_cache_put(cache, &batch, NULL, &op);
    assert_status(run_to_end(status, op), QS_TOO_BIG);
    assert_status(blocks[0].status, QS_OK);
    assert_status(blocks[1].status, QS_TOO_BIG);
    status = qs_cache_fetch(cache, &batch, NULL, &op);
    assert_status(run_to_end(status, op), QS_OK);
    assert_int_equal(blocks[0].size, 1);
    assert_non_null(blocks[0].holder);
    status = qs_cache_fetch(cache, &QS_BATCH(), NULL, &op);
    assert_status(run_to_end(status, op), QS_OK);
    status = qs_cache_stat(cache, &totals, NULL, &op);
    assert_status(run_to_end(status, op), QS_OK);
    assert_true(totals.nodes == 1 && totals.memory_bytes == MIB && totals.puts == 1);
    assert_true(totals.hits == 1 && totals.misses == 1 && totals.blocks == 1 && totals.bytes == 1);
    free(ranges);
}

LOGIC_TEST(cache_takes_names_at_their_limits_and_counts_what_it_did)
{
    connect_to_cache(.memory_bytes = MIB);
    struct buffer huge =
        repeated(new_buffer(client, HEAP, MIB, PAYLOAD), QS_MAX_BLOCK_BYTES / MIB + 1);

    RUN(client, limits_step, &huge);
    close_caches();
}

static void forget_step(void *remote)
{
    assert_status(qs_grant_forget(worker, partner, remote), QS_OK);
}

TEST(forgotten_grant_works_again_and_ends_with_no_help_from_its_holder)
{
    connect_pair();
    struct op grant = start_grant(new_buffer(server, POOL, BLOCK_BYTES, PAYLOAD));
    qs_remote remote = share(grant, client);
    struct buffer room = new_buffer(client, POOL, BLOCK_BYTES, CANARY);

    for (int round = 0; round < 3; round++) {
        fill(room, CANARY);
        expect(start_read(room, .remote = remote), QS_OK);
        assert_true(holds(room, PAYLOAD));
        RUN(client, forget_step, &remote);
    }
    round_trip();
    set_polling(client, false);
    take_back(grant);
    set_polling(client, true);
    expect(start_read(room, .remote = remote), QS_REVOKED);
    assert_int_equal(stats(server).lane_failures, 0);
    close_caches();
}

TEST(cache_client_that_fetches_and_stops_polling_keeps_its_lane_and_pins_nothing)
{
    connect_to_cache(.memory_bytes = MIB);
    set_polling(client, false);
    put_block(client, 0, BLOCK_BYTES, PAYLOAD);
    expect_block(client, 0, BLOCK_BYTES, PAYLOAD);

    await_nothing_held();
    assert_int_equal(node_stats().expired_leases, 0);
    assert_int_equal(stats(server).forced_fences, 0);
    expect_block(client, 0, BLOCK_BYTES, PAYLOAD);
    assert_int_equal(stats(client).lane_failures, 0);
    close_caches();
}
