/* Counters, at both ends of a transfer. No successful transfer of side a has an entry. */
#include "side.h"

#include <poll.h>
#include <pthread.h>

#define COUNTED_TEST(name) cmocka_unit_test_setup_teardown(name, open_counted, close_counted)

enum {
    SENDS,
    READS,
    WRITES,
    RECEIVES,
    REMOTE_READS,
    REMOTE_WRITES,
    COUNTERS
};

static struct pair pair;
static struct fid_cntr *counters[COUNTERS];

static struct fid_cntr *counter_new(struct side *side)
{
    struct fid_cntr *counter = NULL;

    OK(fi_cntr_open(side->domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_FD}, &counter, side));
    return counter;
}

static int open_counted(void **state)
{
    const uint64_t flags[] = {FI_SEND, FI_READ, FI_WRITE, FI_RECV, FI_REMOTE_READ, FI_REMOTE_WRITE};

    side_prepare(&pair.a, hints_new(USUAL), FI_SELECTIVE_COMPLETION);
    side_prepare(&pair.b, hints_new(USUAL | FI_RMA_EVENT), FI_SELECTIVE_COMPLETION);
    for (size_t i = 0; i < COUNTERS; i++) {
        struct side *side = i < RECEIVES ? &pair.a : &pair.b;

        counters[i] = counter_new(side);
        OK(fi_ep_bind(side->endpoint, &counters[i]->fid, flags[i]));
        assert_int_equal(fi_ep_bind(side->endpoint, &counters[i]->fid, flags[i]), -FI_EINVAL);
    }
    pair_introduce(&pair);
    *state = &pair;
    return 0;
}

static int close_counted(void **state)
{
    assert_int_equal(fi_close(&counters[SENDS]->fid), -FI_EBUSY);
    side_close_endpoint(&pair.a);
    side_close_endpoint(&pair.b);
    for (size_t i = 0; i < COUNTERS; i++)
        OK(fi_close(&counters[i]->fid));
    return pair_close(state);
}

static void each_counts_its_own_kind_once(void **state)
{
    const uint64_t expected[] = {2, 2, 3, 2, 2, 3};
    const uint64_t one = 1;
    uint64_t memory[4] = {0};
    uint64_t got[4];
    struct fid_mr *region = expose(&pair.b, memory, sizeof(memory), BOTH_WAYS);
    struct fid_cntr *changes = counter_new(&pair.b);
    struct fid_ep *a = pair.a.endpoint;

    (void)state;
    OK(fi_mr_bind(region, &changes->fid, FI_REMOTE_WRITE));
    OK(fi_mr_enable(region));
    OK(fi_recv(pair.b.endpoint, &got[0], 8, NULL, FI_ADDR_UNSPEC, NULL));
    OK(fi_trecv(pair.b.endpoint, &got[1], 8, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
    OK(fi_send(a, &one, 8, NULL, OTHER, NULL));
    OK(fi_tinject(a, &one, 8, OTHER, 0));
    OK(fi_read(a, &got[2], 8, NULL, OTHER, 0, KEY, NULL));
    OK(fi_fetch_atomic(a, &one, 1, NULL, &got[3], NULL, OTHER, 8, KEY, FI_UINT64, FI_SUM, NULL));
    OK(fi_inject_atomic(a, &one, 1, OTHER, 8, KEY, FI_UINT64, FI_SUM));
    OK(fi_inject_write(a, &one, 8, OTHER, 16, KEY));
    OK(fi_writedata(a, &one, 8, NULL, 5, OTHER, 24, KEY, NULL));
    OK(fi_cntr_wait(changes, 4, HANG_GUARD_MS));
    assert_memory_equal(memory, ((uint64_t[]){0, 2, 1, 1}), sizeof(memory));
    for (size_t i = 0; i < COUNTERS; i++)
        OK(fi_cntr_wait(counters[i], expected[i], HANG_GUARD_MS));
    assert_int_equal(expect(&pair.b, 0, NULL).entry.data, 5);
    for (size_t i = 0; i < COUNTERS; i++)
        assert_true(fi_cntr_read(counters[i]) == expected[i] && fi_cntr_readerr(counters[i]) == 0);
    assert_int_equal(fi_cntr_read(changes), 4);
    expect_nothing(&pair.a);
    expect_nothing(&pair.b);
    assert_int_equal(fi_close(&changes->fid), -FI_EBUSY);
    OK(fi_close(&region->fid));
    OK(fi_close(&changes->fid));
}

static void a_failure_counts_as_an_error_and_has_its_entry(void **state)
{
    (void)state;
    OK(fi_write(pair.a.endpoint, "x", 1, NULL, OTHER, 0, KEY, &pair));
    expect(&pair.a, FI_ENOKEY, &pair);
    assert_true(fi_cntr_readerr(counters[WRITES]) == 1 && fi_cntr_read(counters[WRITES]) == 0);
    assert_int_equal(fi_cntr_wait(counters[WRITES], 1, 1), -FI_ETIMEDOUT);
    assert_int_equal(fi_cntr_read(counters[REMOTE_WRITES]), 0);
}

static void *await_sends(void *threshold)
{
    int *value = threshold;

    *value = fi_cntr_wait(counters[SENDS], (uint64_t)*value, HANG_GUARD_MS);
    return NULL;
}

static void each_waiter_wakes_for_its_threshold_or_for_an_error(void **state)
{
    int values[] = {1, 2, 3};
    pthread_t threads[COUNT_OF(values)];

    (void)state;
    for (size_t i = 0; i < COUNT_OF(values); i++)
        OK(pthread_create(&threads[i], NULL, await_sends, &values[i]));
    for (size_t i = 0; i < 2; i++) {
        OK(fi_inject(pair.a.endpoint, NULL, 0, OTHER));
        OK(pthread_join(threads[i], NULL));
    }
    /* Only an error that comes during its wait ends that. */
    while (pthread_tryjoin_np(threads[2], NULL) != 0)
        OK(fi_cntr_adderr(counters[SENDS], 1));
    assert_memory_equal(values, ((int[]){0, 0, -FI_EAVAIL}), sizeof(values));
}

static void a_descriptor_and_a_poll_set_show_a_change(void **state)
{
    struct fid *counter = &counters[RECEIVES]->fid;
    struct pollfd watched = {.events = POLLIN};
    struct fid_poll *set = NULL;
    void *context = NULL;

    (void)state;
    OK(fi_poll_open(pair.b.domain, &(struct fi_poll_attr){0}, &set));
    OK(fi_poll_add(set, counter, 0));
    OK(fi_poll_add(set, &pair.b.queue->fid, 0));
    OK(fi_control(counter, FI_GETWAIT, &watched.fd));
    OK(fi_recv(pair.b.endpoint, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
    assert_int_equal(fi_poll(set, &context, 1), 0);
    OK(fi_trywait(pair.b.fabric, &counter, 1));
    assert_int_equal(poll(&watched, 1, 0), 0);
    OK(fi_inject(pair.a.endpoint, NULL, 0, OTHER));
    assert_int_equal(poll(&watched, 1, HANG_GUARD_MS), 1);
    assert_int_equal(fi_trywait(pair.b.fabric, &counter, 1), -FI_EAGAIN);
    assert_true(fi_poll(set, &context, 1) == 1 && context == &pair.b);
    assert_int_equal(fi_poll(set, &context, 1), 0);
    OK(fi_poll_del(set, counter, 0));
    OK(fi_close(&set->fid));
}

int run_counter_tests(void)
{
    const struct CMUnitTest tests[] = {
        COUNTED_TEST(each_counts_its_own_kind_once),
        COUNTED_TEST(a_failure_counts_as_an_error_and_has_its_entry),
        COUNTED_TEST(each_waiter_wakes_for_its_threshold_or_for_an_error),
        COUNTED_TEST(a_descriptor_and_a_poll_set_show_a_change),
    };

    return cmocka_run_group_tests_name("counters", tests, NULL, NULL);
}
