/* Paged reads and writes. */
#include "contract.h"
#include "harness/pages.h"

#include <malloc.h>

enum {
    PAGE_BYTES = 1536,
    RUNS = 6
};

/* Each has pages of six runs, or of one that is as long as those. */
static qs_array shape_of(size_t kind, size_t page_count)
{
    const qs_array shapes[] = {
        {.page_count = page_count, PAGE_BYTES},
        {.page_count = page_count, PAGE_BYTES, PAGE_BYTES + 40},
        /* Keys and values, each with all its pages together. */
        {.page_count = page_count, PAGE_BYTES, 900, {3, 300}, {2, page_count * 900}},
    };

    return shapes[kind % COUNT_OF(shapes)];
}

/* The bytes of a sixth of a page. */
static struct buffer sixth_of(struct arrays arrays, size_t array, size_t page, size_t sixth)
{
    return arrays.shape.runs.count > 0
               ? run_of(arrays, array, page, sixth)
               : part(run_of(arrays, array, page, 0), sixth * PAGE_BYTES / RUNS, PAGE_BYTES / RUNS);
}

struct copy {
    struct arrays to, from;
    struct indexes to_pages, from_pages;
    size_t count;
    size_t
        array_count; /* Of those that are checked. Default: all, and the rest of the buffer too. */
};

/* It puts the canary back as it goes, so that the rest of the buffer can be checked as a whole. */
static void check_copy_step(void *argument)
{
    const struct copy *copy = argument;
    size_t array_count = copy->array_count > 0 ? copy->array_count : copy->to.count;

    for (size_t i = 0; i < array_count * copy->count * RUNS; i++) {
        size_t array = i / RUNS / copy->count;
        size_t number = i / RUNS % copy->count;
        struct buffer to = sixth_of(copy->to, array, index_at(copy->to_pages, number), i % RUNS);
        struct buffer from =
            sixth_of(copy->from, array, index_at(copy->from_pages, number), i % RUNS);

        assert_true(holds(to, PAYLOAD + (size_t)(from.address - copy->from.buffer.address)));
        fill(to, CANARY + (size_t)(to.address - copy->to.buffer.address));
    }
    assert_true(copy->array_count > 0 || holds(copy->to.buffer, CANARY));
}

static void expect_copy(struct copy copy)
{
    RUN(copy.to.buffer.side, check_copy_step, &copy);
}

TEST(pages_of_any_shape_and_memory_move_exactly_where_their_indexes_say)
{
    size_t count = scaled(700, 12);
    const struct indexes here = {5, 7, (uint32_t)count + 1};
    const struct indexes there = {2, 11, 2 * (uint32_t)count + 1};

    connect_pair();
    for (size_t kind = 0; kind < MEMORY_KINDS; kind++) {
        struct arrays granted =
            new_arrays(server, (enum memory)kind, 3, shape_of(kind + 1, there.limit), PAYLOAD);
        struct arrays local =
            new_arrays(client, (kind + 2) % MEMORY_KINDS, 3, shape_of(kind, here.limit), CANARY);
        qs_remote remote = share(grant_arrays(granted), client);

        qs_event read = expect(start_read_pages(local, remote, count, here, there), QS_OK);
        assert_true(read.size == 3 * count * PAGE_BYTES && read.arrays == 3);
        expect_copy((struct copy){local, granted, here, there, count});

        fill(local.buffer, PAYLOAD);
        fill(granted.buffer, CANARY);
        struct op write = start_write_pages(local, remote, count, here, there, .flags = QS_NOTIFY);
        expect(start_recv(nothing(server)), QS_OK);
        expect_copy((struct copy){granted, local, there, here, count});
        assert_int_equal(expect(write, QS_OK).arrays, 3);
    }
}

TEST(grant_of_arrays_is_plain_bytes_too_and_a_plain_grant_is_an_array)
{
    connect_pair();
    struct arrays granted = new_arrays(server, POOL, 2, shape_of(2, 4), PAYLOAD);
    struct buffer bytes = new_buffer(client, POOL, PAGE_BYTES / RUNS, CANARY);
    qs_remote remote = share(grant_arrays(granted), client);

    assert_int_equal(remote.size, 2 * 4 * PAGE_BYTES);
    expect(start_read(bytes, .remote = remote, .offset = 6 * PAGE_BYTES + 4 * bytes.size), QS_OK);
    assert_true(holds(
        bytes, PAYLOAD + (size_t)(run_of(granted, 1, 2, 4).address - granted.buffer.address)));

    struct arrays plain = new_arrays(server, POOL, 1, shape_of(0, 9), PAYLOAD);
    struct arrays local = new_arrays(client, POOL, 1, shape_of(1, 4), CANARY);
    const struct indexes here = {0, 1, 4};
    const struct indexes there = {8, 5, 9};
    expect(start_read_pages(local, lend(plain.buffer), 4, here, there), QS_OK);
    expect_copy((struct copy){local, plain, here, there, 4});
}

static void expect_failure(struct op op, qs_status status, const char *words)
{
    qs_event event = expect(op, status);

    assert_true(event.effect == QS_EFFECT_NONE && event.arrays == 0);
    assert_mentions(await(op).detail, words);
}

BASIC_TEST(wrong_shapes_and_indexes_are_named_before_anything_moves)
{
    const struct indexes all = {0, 1, 4};
    const struct indexes twice = {1, 2, 4};
    const struct indexes beyond = {1, 1, 5};

    connect_pair();
    struct arrays granted = new_arrays(server, POOL, 2, shape_of(0, 4), PAYLOAD);
    struct arrays local = new_arrays(client, POOL, 2, shape_of(0, 4), CANARY);
    qs_remote remote = share(grant_arrays(granted), client);
    struct arrays odd = local;

    start_read_pages(local, remote, 4, beyond, all, .refusal = QS_OUT_OF_RANGE, "no page 4");
    start_read_pages(local, remote, 4, twice, all, .refusal = QS_INVALID, "page 1 is named twice");
    start_write_pages(local, remote, 4, all, twice, .refusal = QS_INVALID, "page 1 is named twice");
    start_read_pages(local, remote, QS_MAX_PIECES / 2 + 1, all, all, .refusal = QS_TOO_BIG, "2^24");
    odd.shape.stride = PAGE_BYTES - 1;
    start_read_pages(odd, remote, 4, all, all, .refusal = QS_INVALID, "overlap");
    odd.shape = (qs_array){.page_count = 4, PAGE_BYTES, .runs = {5, 400}};
    start_read_pages(odd, remote, 4, all, all, .refusal = QS_INVALID, "does not divide");
    odd.buffer.size = 0;
    odd.shape = local.shape;
    start_read_pages(odd, remote, 4, all, all, .refusal = QS_INVALID, "an array is named twice");

    expect_failure(start_write_pages(local, remote, 4, all, beyond), QS_OUT_OF_RANGE,
                   "the owner's array 0 has 4 pages");
    odd = local;
    odd.count = 1;
    expect_failure(start_read_pages(odd, remote, 4, all, all), QS_INVALID, "the owner granted 2");
    odd = local;
    odd.shape.page_bytes /= 2;
    expect_failure(start_write_pages(odd, remote, 4, all, all), QS_INVALID,
                   "768 bytes here, and of 1536");

    assert_int_equal(expect(start_read_pages(local, remote, 0), QS_OK).arrays, 2);
    round_trip();
    assert_true(holds(local.buffer, CANARY) && holds(granted.buffer, PAYLOAD));
}

struct interruption {
    struct paging paging;
    struct op transfer, first, last;
};

/* All in one step, so that the transfer cannot end between two. */
static void cancel_after_first_array_step(void *argument)
{
    struct interruption *it = argument;

    it->transfer = start_paging(it->paging);
    it->first = await_arrays(it->transfer, 1, QS_OK);
    it->last = await_arrays(it->transfer, it->paging.arrays.count, QS_OK);
    await_arrays(it->transfer, it->paging.arrays.count + 1, QS_OUT_OF_RANGE);
    assert_true(expect(it->first, QS_OK).arrays >= 1);
    assert_status(cancel(it->transfer), QS_OK);
}

BASIC_TEST(first_arrays_arrive_before_the_rest_and_stay_whole_after_a_failure)
{
    size_t count = scaled(1000, 100);
    const struct indexes pages = {3, 7, (uint32_t)count};

    connect_pair();
    struct arrays granted = new_arrays(server, POOL, 32, shape_of(0, count), PAYLOAD);
    struct arrays local = new_arrays(client, POOL, 32, shape_of(0, count), CANARY);
    struct interruption it = {
        {QS_EVENT_READ, local, share(grant_arrays(granted), client), count, pages, pages}};

    RUN(client, cancel_after_first_array_step, &it);
    size_t whole = expect(it.transfer, QS_CANCELLED).arrays;
    assert_in_range(whole, 1, local.count - 1);
    assert_int_equal(expect(it.last, QS_CANCELLED).arrays, whole);
    await_arrays(it.transfer, 1, QS_STALE);
    expect_copy((struct copy){local, granted, pages, pages, count, whole});
    fill(local.buffer, CANARY);
    round_trip();
    assert_true(holds(local.buffer, CANARY));
}

BASIC_TEST(paged_read_times_out_while_a_frozen_owner_owes_its_layout)
{
    const struct indexes all = {0, 1, 4};

    connect_pair();
    struct op grant = grant_arrays(new_arrays(server, POOL, 2, shape_of(0, 4), PAYLOAD));
    struct arrays local = new_arrays(client, POOL, 2, shape_of(0, 4), CANARY);
    qs_remote remote = share(grant, client);

    freeze(server);
    expect_failure(start_read_pages(local, remote, 4, all, all, .timeout_ns = SHORT_NS),
                   QS_TIMED_OUT, "");
    thaw(server);
    take_back(grant);
    expect(start_read_pages(local, remote, 4, all, all), QS_REVOKED);
    assert_true(holds(local.buffer, CANARY));
}

static size_t heap_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();

    return heap.uordblks + heap.hblkhd;
}

static void read_most_pieces_step(void *argument)
{
    const struct paging *paging = argument;
    size_t before = heap_bytes();
    struct op read = start_paging(*paging);

    for (uint64_t limit_ns = qs_now_ns() + HANG_GUARD_NS; is_pending(read);) {
        assert_true(heap_bytes() < before + 2 * MIB);
        wait_once(limit_ns, "the most pieces");
    }
    assert_int_equal(expect(read, QS_OK).size, QS_MAX_PIECES);
    for (size_t array = 0; array < paging->arrays.count; array += 97) {
        for (size_t i = 0; i < paging->count; i++) {
            assert_true(holds(run_of(paging->arrays, array, index_at(paging->here, i), 0),
                              PAYLOAD + array * paging->count + index_at(paging->there, i)));
        }
    }
}

TEST_WHERE(variant.transport == QS_TRANSPORT_SHM && !variant.uses_gpu && !SANITIZED,
           one_read_takes_the_most_pieces_in_memory_that_grows_with_the_indexes)
{
    const qs_array shape = {.page_count = QS_MAX_PIECES / QS_MAX_ARRAYS, 1};
    uint32_t count = (uint32_t)shape.page_count;

    connect_pair();
    struct paging paging = {
        QS_EVENT_READ,
        new_arrays(client, HEAP, QS_MAX_ARRAYS, shape, CANARY),
        share(grant_arrays(new_arrays(server, POOL, QS_MAX_ARRAYS, shape, PAYLOAD)), client),
        count,
        {1, 3, count},
        {2, 5, count}};

    RUN(client, read_most_pieces_step, &paging);
}
