/* The cache, with blocks that are pages of several arrays. */
#include "contract.h"
#include "harness/cache.h"
#include "harness/pages.h"

struct errand {
    bool is_put;
    struct arrays arrays;
    struct indexes pages;
    size_t count; /* Of blocks, whose keys count from zero. */
    qs_status status;
    qs_event event;
};

static void run_batch_step(void *argument)
{
    struct errand *errand = argument;
    qs_array *arrays = list_arrays(errand->arrays);
    uint32_t *indexes = list_indexes(errand->pages, errand->count);
    uint64_t *keys = calloc(errand->count, sizeof *keys);
    qs_block *blocks = calloc(errand->count, sizeof *blocks);
    const qs_pages pages = QS_PAGES(.arrays = arrays, .array_count = errand->arrays.count,
                                    .count = errand->count, .indexes = indexes);
    qs_op op;

    for (size_t i = 0; i < errand->count; i++) {
        keys[i] = i;
        blocks[i] = (qs_block){&keys[i], sizeof keys[i]};
    }
    errand->status = (errand->is_put ? qs_cache_put : qs_cache_fetch)(
        cache, &QS_BATCH(.blocks = blocks, .count = errand->count, .pages = &pages), NULL, &op);
    if (errand->status == QS_OK) {
        errand->status = qs_await(worker, op, &errand->event);
    }
    free(arrays);
    free(indexes);
    free(keys);
    free(blocks);
}

/* Returns how many blocks succeeded. */
static size_t run_batch(struct errand errand, qs_status status)
{
    RUN(client, run_batch_step, &errand);
    assert_status(errand.status, status);
    return errand.event.size;
}

static size_t seed_of(struct arrays source, size_t array, size_t page, size_t run)
{
    return PAYLOAD + (size_t)(run_of(source, array, page, run).address - source.buffer.address);
}

/* On the host the put has more runs than it lists at a time. */
BASIC_TEST(cache_block_is_one_page_of_each_array_in_turn)
{
    uint32_t count = (uint32_t)scaled(5000, 20);
    const struct indexes from = {1, 3, count};
    const struct indexes to = {4, 7, count};

    connect_to_cache(.memory_bytes = 8 * MIB, .max_blocks = count);
    struct arrays source =
        new_arrays(client, POOL, 32, (qs_array){.page_count = count, 32, 40, {2, 20}}, PAYLOAD);
    struct arrays room =
        new_arrays(client, REGISTERED, 32, (qs_array){.page_count = count, 32}, CANARY);
    struct buffer whole = new_buffer(client, HEAP, KIB, CANARY);

    assert_int_equal(run_batch((struct errand){true, source, from, count}, QS_OK), count);
    assert_int_equal(run_batch((struct errand){false, room, to, count}, QS_OK), count);
    expect_blocks(start_fetch(whole, .first = 9), QS_OK, QS_OK);
    for (size_t run = 0; run < 2 * source.count; run++) {
        assert_true(
            holds(part(whole, 16 * run, 16), seed_of(source, run / 2, index_at(from, 9), run % 2)));
        for (size_t i = run % 7; i < count; i += count / 3) {
            assert_true(holds(part(run_of(room, run / 2, index_at(to, i), 0), run % 2 * 16, 16),
                              seed_of(source, run / 2, index_at(from, i), run % 2)));
        }
    }
    await_nothing_held();
    close_caches();
}

LOGIC_TEST(cache_fetch_into_pages_takes_a_shorter_block_and_leaves_a_longer_or_missing_one)
{
    connect_to_cache(.memory_bytes = MIB);
    put_block(client, 0, 201, PAYLOAD);
    put_block(client, 1, 130, PAYLOAD);
    put_block(client, 3, 200, OTHER_PAYLOAD);
    struct arrays room = new_arrays(client, POOL, 2, (qs_array){.page_count = 4, 100}, CANARY);

    run_batch((struct errand){false, room, {0, 2, 4}, 4}, QS_INVALID);
    run_batch((struct errand){false, room, {1, 1, 5}, 4}, QS_OUT_OF_RANGE);
    assert_true(holds(room.buffer, CANARY));
    assert_int_equal(run_batch((struct errand){false, room, {0, 1, 4}, 4}, QS_TRUNCATED), 2);
    assert_true(holds(run_of(room, 0, 0, 0), CANARY) && holds(run_of(room, 0, 2, 0), CANARY + 200));
    assert_true(holds(run_of(room, 0, 1, 0), PAYLOAD) &&
                holds(part(room.buffer, 500, 30), PAYLOAD + 100));
    assert_true(holds(part(room.buffer, 530, 170), CANARY + 530));
    assert_true(holds(run_of(room, 0, 3, 0), OTHER_PAYLOAD) &&
                holds(run_of(room, 1, 3, 0), OTHER_PAYLOAD + 100));
    close_caches();
}
