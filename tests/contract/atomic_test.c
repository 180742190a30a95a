/* Atomic operations under contention and faults, and those that are refused. */
#include "contract.h"
#include "harness/words.h"

#include <pthread.h>
#include <sched.h>

#define start_add(side, ...)                                                                       \
    start_atomic(nothing(side), .function = QS_ATOMIC_SUM, .data = 1, __VA_ARGS__)

enum {
    BURST = 20
};

/* The owner's thread counts in both words, as an integer and as a double. */
struct counting {
    uint64_t *words;
    pthread_t thread;
    bool stops;
    uint64_t count;
};

static PER_SIDE struct counting counting;

static void *count_locally(void *argument)
{
    struct counting *own = argument;
    double *real = (void *)&own->words[1];

    do {
        double old = 0;
        double next = 1;

        __atomic_fetch_add(own->words, 1, __ATOMIC_SEQ_CST);
        while (!__atomic_compare_exchange(real, &old, &next, false, __ATOMIC_SEQ_CST,
                                          __ATOMIC_SEQ_CST)) {
            next = old + 1;
        }
        if (++own->count % 4096 == 0) {
            sched_yield();
        }
    } while (!__atomic_load_n(&own->stops, __ATOMIC_SEQ_CST));
    return NULL;
}

static void start_counting_step(void *target)
{
    counting = (struct counting){(void *)((struct buffer *)target)->address};
    assert_int_equal(pthread_create(&counting.thread, NULL, count_locally, &counting), 0);
}

static void stop_counting_step(void *count)
{
    __atomic_store_n(&counting.stops, true, __ATOMIC_SEQ_CST);
    assert_int_equal(pthread_join(counting.thread, NULL), 0);
    *(uint64_t *)count = counting.count;
}

struct adding {
    qs_remote remote;
    size_t bursts;
};

static void add_step(void *argument)
{
    const struct adding *adding = argument;
    double one = 1;
    uint64_t least = 0;

    for (size_t burst = 0; burst < adding->bursts; burst++) {
        struct op integers[BURST];
        struct op reals[BURST];

        for (size_t i = 0; i < BURST; i++) {
            integers[i] = start_add(self, .remote = adding->remote);
            reals[i] = start_atomic(((struct buffer){self, (uint8_t *)&one, sizeof one}),
                                    .remote = adding->remote, .offset = WORD_BYTES,
                                    .function = QS_ATOMIC_SUM, .type = QS_DOUBLE);
        }
        for (size_t i = 0; i < BURST; i++) {
            uint64_t old = expect(integers[i], QS_OK).data;

            assert_true(old >= least);
            least = old + 1;
            expect(reals[i], QS_OK);
        }
    }
}

/* The simulator runs one thread at a time, so there the peers have only each other to contend with.
 */
BASIC_TEST(atomics_of_two_peers_and_of_the_owner_all_count)
{
    connect_pair();
    join(bystander, QS_WORKER_OPTIONS());
    struct buffer target = new_words(server, HOST_POOL, 2);
    struct op grant = start_grant(target, .peer = QS_ANY_PEER);
    struct adding adding = {share(grant, client), scaled(200, 10)};
    uint64_t own_count = 0;
    double real = 0;

    if (!SIMULATED) {
        RUN(server, start_counting_step, &target);
    }
    begin_step(client, add_step, &adding, sizeof adding);
    begin_step(bystander, add_step, &adding, sizeof adding);
    end_step(client, &adding, sizeof adding);
    end_step(bystander, &adding, sizeof adding);
    if (!SIMULATED) {
        RUN(server, stop_counting_step, &own_count);
    }
    take_back(grant);
    load_bytes(part(target, WORD_BYTES, sizeof real), &real);
    assert_int_equal(word_at(target, 0), 2 * adding.bursts * BURST + own_count);
    assert_int_equal((uint64_t)real, word_at(target, 0));
}

static void poll_step(void *unused)
{
    (void)unused;
    poll_once();
}

static void await_count(struct buffer target, uint64_t count)
{
    uint64_t limit_ns = qs_now_ns() + HANG_GUARD_NS;

    while (word_at(target, 0) < count) {
        assert_true(qs_now_ns() < limit_ns);
    }
}

/* The client is not polled while it starts them, so it has taken no answer when the lane goes. */
BASIC_TEST(atomics_whose_lane_is_cut_count_once)
{
    struct cutter cutter = connect_for_cutting();
    struct buffer target = new_words(server, HOST_POOL, 1);
    qs_remote remote = lend(target);
    uint64_t count = 0;
    size_t cuts = 0;

    /* On verbs there may be several lanes, and the one that is cut may not carry the log. */
    for (size_t replays = 0; replays < scaled(5, 2); cuts++) {
        struct op ops[BURST];

        assert_true(cuts < 20);
        round_trip();
        expect(start_read(part(cutter.scratch, 0, 1), .remote = cutter.remote), QS_OK);
        uint64_t replayed_bytes = stats(client).replayed_bytes;
        set_polling(client, false);
        for (size_t i = 0; i < BURST; i++) {
            if (i == BURST / 2) {
                await_count(target, count + 1);
                cut_lane(&cutter);
            }
            ops[i] = start_add(client, .remote = remote);
        }
        set_polling(client, true);
        for (size_t i = 0; i < BURST; i++) {
            assert_int_equal(expect(ops[i], QS_OK).data, count++);
        }
        replays += stats(client).replayed_bytes > replayed_bytes;
    }
    assert_int_equal(word_at(target, 0), count);
    assert_true(stats(server).lane_failures >= cuts);
}

static void poll_until_added_step(void *target)
{
    uint64_t limit_ns = qs_now_ns() + HANG_GUARD_NS;

    while (word_at(*(struct buffer *)target, 0) == 0) {
        assert_true(qs_now_ns() < limit_ns);
        poll_once();
    }
}

/* The lane goes before the owner has read the frame, so neither answer nor acknowledgement comes.
 */
TEST_WHERE(variant.transport != QS_TRANSPORT_RDMA, atomic_that_arrives_twice_counts_once)
{
    connect_pair();
    struct buffer target = new_words(server, HOST_POOL, 1);
    qs_remote remote = lend(target);

    set_polling(server, false);
    struct op add = start_add(client, .remote = remote);
    RUN_ON(client, poll_step);
    set_polling(client, false);
    cut_sockets(client);
    RUN(server, poll_until_added_step, &target);
    assert_true(is_pending(add));

    set_polling(server, true);
    assert_int_equal(expect(add, QS_OK).data, 0);
    assert_true(stats(client).replayed_bytes > 0);
    assert_int_equal(expect(start_add(client, .remote = remote), QS_OK).data, 1);
}

BASIC_TEST(atomic_that_times_out_counts_at_most_once_and_leaves_its_result_alone)
{
    connect_pair(.lane_timeout_ns = HANG_GUARD_NS);
    struct buffer target = new_words(server, HOST_POOL, 1);
    struct buffer operand = new_words(client, HOST_POOL, 1);
    struct buffer result = new_buffer(client, HOST_POOL, WORD_BYTES, CANARY);
    qs_remote remote = lend(target);

    store_bytes(operand, &(uint64_t){100});
    freeze(server);
    struct op sent = start_atomic(operand, .remote = remote, .function = QS_ATOMIC_SUM,
                                  .type = QS_UINT64, .result = result, .timeout_ns = SHORT_NS);
    assert_int_equal(expect(sent, QS_TIMED_OUT).effect, QS_EFFECT_UNKNOWN);
    fill(operand, CANARY);
    /* This one waits here, behind the one that may yet be applied. */
    struct op held = start_add(client, .remote = remote, .timeout_ns = SHORT_NS);
    assert_int_equal(expect(held, QS_TIMED_OUT).effect, QS_EFFECT_NONE);

    thaw(server);
    assert_int_equal(expect(start_add(client, .remote = remote), QS_OK).data, 100);
    assert_int_equal(word_at(target, 0), 101);
    assert_true(holds(result, CANARY));
}

LOGIC_TEST(atomic_load_that_is_cancelled_had_no_effect)
{
    connect_pair();
    struct buffer result = new_buffer(client, HOST_POOL, WORD_BYTES, CANARY);
    qs_remote remote = lend(new_words(server, HEAP, 1));

    set_polling(server, false);
    struct op load = start_atomic(result, .remote = remote, .function = QS_ATOMIC_LOAD,
                                  .type = QS_UINT64, .result = result);
    assert_status(cancel(load), QS_OK);
    assert_int_equal(expect(load, QS_CANCELLED).effect, QS_EFFECT_NONE);
    set_polling(server, true);
    round_trip();
    assert_true(holds(result, CANARY));
}

/* The old one is behind many messages, so the owner could well come to the write first. */
static void assert_later_write_wins(bool closes)
{
    connect_pair(.lane_timeout_ns = HANG_GUARD_NS);
    struct op second = start_connect(client, 0);
    expect(second, QS_OK);
    struct buffer target = new_words(server, HOST_POOL, 1);
    struct buffer filler = new_buffer(client, HEAP, 4000, PAYLOAD);
    struct buffer source = new_buffer(client, HOST_POOL, WORD_BYTES, PAYLOAD);
    struct op grant = start_grant(target, .peer = QS_ANY_PEER);
    qs_remote remote = share(grant, client);

    expect(start_write(source, .peer = second.peer, .remote = remote), QS_OK);
    set_polling(server, false);
    for (int i = 0; i < 30; i++) {
        start_send(filler, .tag = 1);
    }
    struct op old = start_add(client, .remote = remote);
    RUN_ON(client, poll_step);
    if (closes) {
        expect(start_close(nothing(client), .flags = QS_FORCE), QS_OK);
    } else {
        assert_status(cancel(old), QS_OK);
    }
    assert_int_equal(expect(old, closes ? QS_CLOSED : QS_CANCELLED).effect, QS_EFFECT_UNKNOWN);
    struct op early =
        start_write(source, .peer = second.peer, .remote = remote, .timeout_ns = SHORT_NS);
    assert_int_equal(expect(early, QS_TIMED_OUT).effect, QS_EFFECT_NONE);

    struct op write = start_write(source, .peer = second.peer, .remote = remote);
    set_polling(server, true);
    expect(write, QS_OK);
    if (closes) {
        await_stat(server, lanes, 1, stats(client).lanes);
    } else {
        round_trip();
    }
    assert_true(holds(target, PAYLOAD));
    take_back(grant);
}

BASIC_TEST(atomic_that_is_cancelled_does_not_change_a_later_write_by_another_handle)
{
    assert_later_write_wins(false);
}

BASIC_TEST(atomic_ended_by_a_forced_close_does_not_change_a_later_write_by_another_handle)
{
    assert_later_write_wins(true);
}

static void expect_no_effect(struct op op, qs_status status)
{
    assert_int_equal(expect(op, status).effect, QS_EFFECT_NONE);
}

TEST(atomic_on_its_way_does_not_outlast_a_revocation)
{
    connect_pair();
    struct buffer target = new_words(server, HEAP, 1);
    struct op grant = start_grant(target);
    qs_remote remote = share(grant, client);

    expect(start_add(client, .remote = remote), QS_OK);
    set_polling(server, false);
    struct op late = start_add(client, .remote = remote);
    RUN_ON(client, poll_step);
    take_back(grant);
    set_polling(server, true);
    expect_no_effect(late, QS_REVOKED);
    assert_int_equal(word_at(target, 0), 1);
}

LOGIC_TEST(atomic_on_an_expired_grant_changes_nothing)
{
    connect_pair();
    struct buffer target = new_words(server, HEAP, 1);
    struct op grant = start_grant(target);
    qs_remote remote = share(grant, client);

    assert_status(renew(grant, QS_MS), QS_OK);
    expect(grant, QS_EXPIRED);
    expect_no_effect(start_add(client, .remote = remote), QS_EXPIRED);
    assert_int_equal(word_at(target, 0), 0);
}

BASIC_TEST(atomic_on_a_misaligned_target_says_so_and_changes_nothing)
{
    connect_pair();
    struct buffer target = new_words(server, HEAP, 5);
    struct buffer operand = new_buffer(client, HEAP, 4 * WORD_BYTES, PAYLOAD);
    qs_remote whole = lend(target);
    qs_remote shifted = lend(part(target, 4, 2 * WORD_BYTES));
    /* Each of its three ranges has a word and a half. The first is aligned. */
    qs_remote split = lend(scattered(part(target, 0, 36), 3));

    fill(target, CANARY);
    const struct op ops[] = {
        start_add(client, .remote = whole, .offset = 4),
        start_add(client, .remote = shifted),
        start_add(client, .remote = split, .offset = WORD_BYTES),
        start_atomic(operand, .remote = split, .function = QS_ATOMIC_STORE, .type = QS_UINT64),
    };
    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        expect_no_effect(ops[i], QS_INVALID);
        assert_mentions(await(ops[i]).detail, "not aligned to 8 bytes");
    }
    assert_true(holds(target, CANARY));
    expect(start_add(client, .remote = shifted, .offset = 4), QS_OK);
    expect(start_add(client, .remote = split), QS_OK);
}

/* The holder's side refuses at once. The owner checks again, since a qs_remote can be edited. */
LOGIC_TEST(atomic_beyond_its_grant_changes_nothing)
{
    connect_pair();
    struct buffer target = new_words(server, HEAP, 3);
    qs_remote remote = lend(part(target, 0, WORD_BYTES + 4));
    const uint64_t offsets[] = {WORD_BYTES, 2 * WORD_BYTES, UINT64_MAX - 15};

    for (size_t i = 0; i < COUNT_OF(offsets); i++) {
        qs_remote edited = remote;

        edited.size = UINT64_MAX;
        start_add(client, .remote = remote, .offset = offsets[i], .refusal = QS_OUT_OF_RANGE);
        expect_no_effect(start_add(client, .remote = edited, .offset = offsets[i]),
                         QS_OUT_OF_RANGE);
    }
    assert_int_equal(word_at(target, 0) | word_at(target, 1) | word_at(target, 2), 0);
}

static void assert_denied(struct request request)
{
    request.refusal = QS_DENIED;
    start(request);
    request.refusal = QS_OK;
    request.remote.access = QS_ACCESS_READ | QS_ACCESS_WRITE;
    expect_no_effect(start(request), QS_DENIED);
}

LOGIC_TEST(atomic_needs_the_right_to_write_what_it_changes_and_to_read_what_it_fetches)
{
    connect_pair();
    struct buffer target = new_words(server, HEAP, 1);
    struct buffer list = new_words(client, HEAP, 1);
    qs_remote readable = share(start_grant(target, .access = QS_ACCESS_READ), client);
    qs_remote writable = share(start_grant(target, .access = QS_ACCESS_WRITE), client);
    struct request request = {QS_EVENT_ATOMIC, list, .remote = readable, .function = QS_ATOMIC_SUM,
                              .type = QS_UINT64};

    store_bytes(list, &(uint64_t){7});
    assert_denied(request);
    request.remote = writable;
    expect(start(request), QS_OK);
    request.result = list;
    assert_denied(request);
    request.function = QS_ATOMIC_LOAD;
    assert_denied(request);
    request.remote = readable;
    fill(list, CANARY);
    expect(start(request), QS_OK);
    assert_int_equal(word_at(list, 0), 7);

    join(bystander, QS_WORKER_OPTIONS());
    expect_no_effect(start_add(bystander, .remote = lend(target)), QS_DENIED);
    assert_int_equal(word_at(target, 0), 7);
}

LOGIC_TEST(atomic_without_a_list_that_it_needs_is_refused)
{
    connect_pair();
    struct buffer list = new_words(client, HEAP, 1);
    struct buffer missing = {client, NULL, WORD_BYTES};
    qs_remote remote = lend(new_words(server, HEAP, 1));

    start_atomic(missing, .remote = remote, .function = QS_ATOMIC_SUM, .type = QS_INT8,
                 .refusal = QS_INVALID);
    start_atomic(list, .remote = remote, .function = QS_ATOMIC_STORE_BITS, .type = QS_INT8,
                 .refusal = QS_INVALID);
    start_atomic(list, .remote = remote, .function = QS_ATOMIC_LOAD, .type = QS_INT8,
                 .refusal = QS_INVALID);
    expect(
        start_atomic(nothing(client), .remote = remote, .function = QS_ATOMIC_SUM, .type = QS_INT8),
        QS_OK);
}

TEST_WHERE(variant.uses_gpu, atomic_takes_no_memory_of_a_gpu)
{
    connect_pair();
    struct buffer target = new_buffer(server, GPU, 2 * WORD_BYTES, CANARY);
    struct op add = start_add(client, .remote = lend(target));

    expect_no_effect(add, QS_INVALID);
    assert_mentions(await(add).detail, "GPU");
    assert_true(holds(target, CANARY));
    start_atomic(new_buffer(client, GPU, WORD_BYTES, PAYLOAD),
                 .remote = lend(new_words(server, HEAP, 1)), .function = QS_ATOMIC_SUM,
                 .type = QS_UINT64, .refusal = QS_INVALID);
}
