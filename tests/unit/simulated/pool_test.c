/* The pool, through the public API. */
#include "fixture.h"

#define PAGE_BYTES 4096
#define POOL_PAGES 256
#define POOL_BYTES ((size_t)POOL_PAGES * PAGE_BYTES)

static qs_worker *open_worker(size_t step_bytes)
{
    qs_worker_options options =
        QS_WORKER_OPTIONS(.pool_bytes = POOL_BYTES, .pool_step_bytes = step_bytes);
    qs_worker *worker = NULL;

    assert_int_equal(qs_worker_open(&options, &worker), QS_OK);
    return worker;
}

static uint64_t used_bytes(const qs_worker *worker)
{
    qs_worker_stats stats = {.struct_size = sizeof(stats)};

    assert_int_equal(qs_worker_query(worker, &stats), QS_OK);
    return stats.pool_used_bytes;
}

static void assert_whole_and_close(qs_worker *worker)
{
    void *all = NULL;

    assert_int_equal(used_bytes(worker), 0);
    assert_int_equal(qs_alloc(worker, POOL_BYTES, &all), QS_OK);
    assert_int_equal(qs_worker_close(worker), QS_OK);
}

UNIT_TEST(pool_joins_holes_when_what_parts_them_is_freed)
{
    qs_worker *worker = open_worker(POOL_BYTES);
    void *pages[POOL_PAGES];
    void *wide = NULL;

    for (size_t i = 0; i < POOL_PAGES; i++)
        assert_int_equal(qs_alloc(worker, 1, &pages[i]), QS_OK);
    for (size_t i = 0; i < POOL_PAGES; i += 2)
        assert_int_equal(qs_free(worker, pages[i]), QS_OK);
    assert_fails(qs_alloc(worker, PAGE_BYTES + 1, &wide), QS_AGAIN, "free buffers");
    assert_int_equal(qs_free(worker, pages[1]), QS_OK);
    assert_int_equal(qs_alloc(worker, 3 * PAGE_BYTES, &wide), QS_OK);
    assert_ptr_equal(wide, pages[0]);
    assert_int_equal(qs_free(worker, wide), QS_OK);
    for (size_t i = 3; i < POOL_PAGES; i += 2)
        assert_int_equal(qs_free(worker, pages[i]), QS_OK);
    assert_whole_and_close(worker);
}

UNIT_TEST(pool_never_overlaps_buffers_and_ends_whole_though_memory_fails)
{
    qs_worker *worker = open_worker(4 * PAGE_BYTES);
    qs_range live[64] = {{0}};
    unsigned full = 0;
    unsigned starved = 0;

    sim_process_set_failure_odds(sim_current(), 10);
    for (int step = 0; step < 10000; step++) {
        qs_range *range = &live[sim_random_below(COUNT_OF(live))];
        if (range->address) {
            assert_int_equal(qs_free(worker, range->address), QS_OK);
            *range = (qs_range){0};
            continue;
        }
        size_t size = 1 + sim_random_below(16 * PAGE_BYTES);
        void *buffer = NULL;
        qs_status status = qs_alloc(worker, size, &buffer);
        full += status == QS_AGAIN;
        starved += status == QS_NO_RESOURCES;
        if (status != QS_OK)
            continue;
        assert_int_equal((uintptr_t)buffer % PAGE_BYTES, 0);
        for (const qs_range *other = live; other < live + COUNT_OF(live); other++)
            assert_true((uintptr_t)buffer + size <= (uintptr_t)other->address ||
                        (uintptr_t)other->address + other->size <= (uintptr_t)buffer);
        *range = (qs_range){buffer, size};
    }
    fail_allocations(false);
    assert_true(full > 0 && starved > 0);
    for (size_t i = 0; i < COUNT_OF(live); i++)
        assert_int_equal(qs_free(worker, live[i].address), QS_OK);
    assert_whole_and_close(worker);
}

UNIT_TEST(pool_refuses_what_can_never_fit_and_what_it_did_not_give)
{
    qs_worker *worker = open_worker(0);
    void *buffer = NULL;

    assert_fails(qs_alloc(worker, POOL_BYTES + 1, &buffer), QS_TOO_BIG, "raise pool_bytes");
    assert_fails(qs_alloc(worker, SIZE_MAX, &buffer), QS_TOO_BIG, "raise pool_bytes");
    assert_fails(qs_alloc(worker, 1, NULL), QS_INVALID, "NULL");
    assert_fails(qs_free(NULL, NULL), QS_INVALID, "NULL");
    assert_int_equal(qs_alloc(worker, 0, &buffer), QS_OK);
    assert_fails(qs_free(worker, (char *)buffer + 1), QS_INVALID, "not a live buffer");
    assert_fails(qs_free(worker, &buffer), QS_INVALID, "not a live buffer");
    assert_int_equal(qs_free(worker, buffer), QS_OK);
    assert_fails(qs_free(worker, buffer), QS_INVALID, "once");
    assert_whole_and_close(worker);
}
