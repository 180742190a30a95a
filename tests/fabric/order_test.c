/* The orders between kinds of transfer. A long one goes first, which a short one could overtake. */
#include "side.h"

#define LONG_BYTES (4 * MIB)
#define ROUNDS 8
#define ORDERED_TEST(name) cmocka_unit_test_setup_teardown(name, open_ordered, pair_close)

static int open_ordered(void **state)
{
    static struct pair pair;
    struct fi_info *hints = hints_new(USUAL);

    hints->tx_attr->msg_order = FI_ORDER_STRICT;
    side_prepare(&pair.a, hints, 0);
    side_prepare(&pair.b, hints_new(USUAL), 0);
    pair_introduce(&pair);
    *state = &pair;
    return 0;
}

/* The key is registered anew in each round, so each write fails once and is started again. */
static void by_default_a_send_follows_a_write(void **state)
{
    struct pair *pair = *state;
    uint8_t *memory = bytes_new(LONG_BYTES, 0);

    for (int round = 1; round <= ROUNDS; round++) {
        uint8_t *source = bytes_new(LONG_BYTES, round);
        struct fid_mr *region = expose(&pair->b, memory, LONG_BYTES, BOTH_WAYS);

        OK(fi_write(pair->a.endpoint, source, LONG_BYTES, NULL, OTHER, 0, KEY, source));
        pass_marker(&pair->a, &pair->b);
        assert_true(memory[LONG_BYTES - 1] == round && bytes_all(memory, LONG_BYTES, round));
        expect(&pair->a, 0, source);
        OK(fi_close(&region->fid));
        free(source);
    }
    free(memory);
}

static void reads_writes_and_atomics_see_what_came_before_them(void **state)
{
    struct pair *pair = *state;
    struct fid_ep *a = pair->a.endpoint;
    uint8_t *memory = bytes_new(LONG_BYTES, 0);
    uint8_t *source = bytes_new(LONG_BYTES, 1);
    uint8_t *copy = bytes_new(LONG_BYTES, 0);
    struct fid_mr *region = expose(&pair->b, memory, LONG_BYTES, BOTH_WAYS);
    const uint64_t last = LONG_BYTES - 1;

    for (int round = 0; round < ROUNDS; round++) {
        uint8_t seen = 0;

        OK(fi_write(a, source, LONG_BYTES, NULL, OTHER, 0, KEY, source));
        OK(fi_inject_write(a, "\2", 1, OTHER, last, KEY));
        OK(fi_inject_atomic(a, "\3", 1, OTHER, last, KEY, FI_UINT8, FI_PROD));
        OK(fi_read(a, copy, LONG_BYTES, NULL, OTHER, 0, KEY, copy));
        OK(fi_inject_write(a, "\7", 1, OTHER, last, KEY));
        OK(fi_read(a, &seen, 1, NULL, OTHER, last, KEY, &seen));
        expect(&pair->a, 0, source);
        expect(&pair->a, 0, copy);
        expect(&pair->a, 0, &seen);
        assert_true(bytes_all(copy, last, 1) && copy[last] == 6 && seen == 7);
    }
    OK(fi_close(&region->fid));
    free(memory);
    free(source);
    free(copy);
}

/* The receive is for memory in the region, so a read shows whether the send had arrived. */
static void a_read_follows_a_send(void **state)
{
    struct pair *pair = *state;
    int memory = 0;
    struct fid_mr *region = expose(&pair->b, &memory, sizeof(memory), BOTH_WAYS);

    for (int round = 1; round <= ROUNDS; round++) {
        int seen = 0;

        OK(fi_recv(pair->b.endpoint, &memory, sizeof(memory), NULL, FI_ADDR_UNSPEC, &memory));
        OK(fi_inject(pair->a.endpoint, &round, sizeof(round), OTHER));
        OK(fi_read(pair->a.endpoint, &seen, sizeof(seen), NULL, OTHER, 0, KEY, &seen));
        expect(&pair->a, 0, &seen);
        assert_int_equal(seen, round);
        expect(&pair->b, 0, &memory);
    }
    OK(fi_close(&region->fid));
}

/* The peer has gone, so the first write waits for it. */
static void held_transfers_can_be_cancelled_and_fail_with_their_peer(void **state)
{
    struct pair pair;
    char contexts[4];

    (void)state;
    OK(setenv("FI_QUIESCE_PEER_TIMEOUT", "300", 1));
    side_prepare(&pair.a, hints_new(USUAL), 0);
    OK(unsetenv("FI_QUIESCE_PEER_TIMEOUT"));
    side_prepare(&pair.b, hints_new(USUAL), 0);
    pair_introduce(&pair);
    side_close_endpoint(&pair.b);
    OK(fi_write(pair.a.endpoint, "x", 1, NULL, OTHER, 0, KEY, &contexts[0]));
    for (size_t i = 1; i < COUNT_OF(contexts); i++)
        OK(fi_send(pair.a.endpoint, "x", 1, NULL, OTHER, &contexts[i]));
    OK(fi_cancel(&pair.a.endpoint->fid, &contexts[2]));
    expect(&pair.a, FI_ECANCELED, &contexts[2]);
    expect(&pair.a, FI_EHOSTUNREACH, &contexts[0]);
    expect(&pair.a, FI_EHOSTUNREACH, &contexts[1]);
    expect(&pair.a, FI_EHOSTUNREACH, &contexts[3]);
    pair_close(&(void *){&pair});
}

static void a_held_injection_outlives_a_close(void **state)
{
    struct pair *pair = *state;
    char memory = 0;
    char got[4] = "";
    struct fid_mr *region = expose(&pair->b, &memory, 1, BOTH_WAYS);

    OK(fi_recv(pair->b.endpoint, got, sizeof(got), NULL, FI_ADDR_UNSPEC, got));
    OK(fi_inject_write(pair->a.endpoint, "x", 1, OTHER, 0, KEY));
    OK(fi_inject(pair->a.endpoint, "abc", 4, OTHER));
    side_close_endpoint(&pair->a);
    expect(&pair->b, 0, got);
    assert_true(memory == 'x' && strcmp(got, "abc") == 0);
    OK(fi_close(&region->fid));
}

int run_order_tests(void)
{
    const struct CMUnitTest tests[] = {
        PAIR_TEST(by_default_a_send_follows_a_write),
        ORDERED_TEST(reads_writes_and_atomics_see_what_came_before_them),
        ORDERED_TEST(a_read_follows_a_send),
        cmocka_unit_test(held_transfers_can_be_cancelled_and_fail_with_their_peer),
        PAIR_TEST(a_held_injection_outlives_a_close),
    };

    return cmocka_run_group_tests_name("orders", tests, NULL, NULL);
}
