/* Reads and writes. Side b owns the memory, and polls only where a test says so. */
#include "side.h"

static void reads_and_writes_reach_a_target_that_never_polls(void **state)
{
    struct pair *pair = *state;
    char memory[16] = "...............";
    char got[16] = "";
    struct iovec halves[] = {{got + 8, 8}, {got, 8}};
    struct fid_mr *region = expose(&pair->b, memory, sizeof(memory), BOTH_WAYS);

    OK(fi_write(pair->a.endpoint, "abc", 3, NULL, OTHER, 9, KEY, pair));
    assert_int_equal(expect(&pair->a, 0, pair).entry.flags, FI_RMA | FI_WRITE);
    OK(fi_readv(pair->a.endpoint, halves, NULL, 2, OTHER, 0, KEY, got));
    assert_int_equal(expect(&pair->a, 0, got).entry.flags, FI_RMA | FI_READ);
    assert_memory_equal(got, ".abc...\0........", 16);
    OK(fi_close(&region->fid));
}

static void a_write_with_data_is_reported_after_its_bytes_and_takes_no_receive(void **state)
{
    struct pair *pair = *state;
    char memory[4] = "";
    char source[4] = "abc";
    struct fid_mr *region = expose(&pair->b, memory, sizeof(memory), FI_REMOTE_WRITE);

    OK(fi_recv(pair->b.endpoint, NULL, 0, NULL, FI_ADDR_UNSPEC, pair));
    OK(fi_inject_writedata(pair->a.endpoint, source, 4, 77, OTHER, 0, KEY));
    source[0] = 'x';
    struct outcome outcome = expect(&pair->b, 0, NULL);
    assert_int_equal(outcome.entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
    assert_true(outcome.entry.data == 77 && outcome.entry.len == 4);
    assert_string_equal(memory, "abc");
    OK(fi_writedata(pair->a.endpoint, NULL, 0, NULL, 78, OTHER, 0, KEY, pair));
    assert_int_equal(expect(&pair->b, 0, NULL).entry.data, 78);
    expect(&pair->a, 0, pair);
    OK(fi_close(&region->fid));
}

/* The write has yet to ask for its key when the close begins. */
static void an_injected_write_outlives_a_close_that_follows_at_once(void **state)
{
    struct pair *pair = *state;
    char memory[4] = "";
    struct fid_mr *region = expose(&pair->b, memory, sizeof(memory), FI_REMOTE_WRITE);

    OK(fi_inject_write(pair->a.endpoint, "abc", 4, OTHER, 0, KEY));
    side_close_endpoint(&pair->a);
    OK(fi_close(&region->fid));
    assert_string_equal(memory, "abc");
}

static void an_access_longer_than_its_remote_range_is_refused(void **state)
{
    struct side *side = &((struct pair *)*state)->a;
    char bytes[4] = "";
    struct fi_msg_rma message = {.msg_iov = &(struct iovec){bytes, 4},
                                 .iov_count = 1,
                                 .addr = OTHER,
                                 .rma_iov = &(struct fi_rma_iov){0, 3, KEY},
                                 .rma_iov_count = 1};

    assert_int_equal(fi_writemsg(side->endpoint, &message, 0), -FI_EINVAL);
    assert_int_equal(fi_readmsg(side->endpoint, &message, 0), -FI_EINVAL);
    expect_nothing(side);
}

static void access_beyond_a_key_fails_alone(void **state)
{
    struct pair *pair = *state;
    char memory[4] = "abc";
    char got[4] = "";
    struct fid_mr *region = expose(&pair->b, memory, sizeof(memory), FI_REMOTE_READ);
    struct fid_mr *twin = NULL;

    assert_int_equal(fi_mr_reg(pair->b.domain, got, 4, BOTH_WAYS, 0, KEY, 0, &twin, NULL),
                     -FI_ENOKEY);
    OK(fi_read(pair->a.endpoint, got, 4, NULL, OTHER, 0, KEY + 1, got));
    expect(&pair->a, FI_ENOKEY, got);
    OK(fi_read(pair->a.endpoint, got, 4, NULL, OTHER, 1, KEY, got));
    expect(&pair->a, FI_EACCES, got);
    OK(fi_write(pair->a.endpoint, got, 4, NULL, OTHER, 0, KEY, got));
    expect(&pair->a, FI_EACCES, got);
    OK(fi_read(pair->a.endpoint, got, 4, NULL, OTHER, 0, KEY, got));
    expect(&pair->a, 0, got);
    assert_string_equal(got, "abc");
    OK(fi_close(&region->fid));
}

static void a_key_that_is_registered_anew_reaches_the_new_memory(void **state)
{
    struct pair *pair = *state;
    char memories[3][8] = {""};
    const size_t sizes[] = {4, 4, 8};

    for (size_t i = 0; i < 3; i++) {
        struct fid_mr *region = expose(&pair->b, memories[i], sizes[i], BOTH_WAYS);

        OK(fi_write(pair->a.endpoint, &"abcdefghij"[i], sizes[i], NULL, OTHER, 0, KEY, pair));
        expect(&pair->a, 0, pair);
        OK(fi_close(&region->fid));
    }
    OK(fi_write(pair->a.endpoint, "x", 1, NULL, OTHER, 0, KEY, pair));
    expect(&pair->a, FI_ENOKEY, pair);
    assert_memory_equal(memories, "abcd\0\0\0\0bcde\0\0\0\0cdefghij", sizeof(memories));
}

static void a_region_is_quiet_once_closed_under_a_write(void **state)
{
    struct pair *pair = *state;
    const size_t size = 32 * MIB;
    uint8_t *source = bytes_new(size, 1);
    uint8_t *memory = bytes_new(size, 0);
    bool was_cut = false;

    while (!was_cut) {
        struct fid_mr *region = expose(&pair->b, memory, size, BOTH_WAYS);

        OK(fi_write(pair->a.endpoint, source, size, NULL, OTHER, 0, KEY, source));
        while (*(volatile uint8_t *)memory != 1)
            expect_nothing(&pair->b);
        OK(fi_close(&region->fid));
        was_cut = memory[size - 1] != 1;
        memset(memory, CANARY, size);
        int error = next_outcome(&pair->a).entry.err;
        assert_true(error == FI_ENOKEY || !was_cut);
        pass_marker(&pair->a, &pair->b);
        assert_true(bytes_all(memory, size, CANARY));
    }
    free(source);
    free(memory);
}

int run_access_tests(void)
{
    const struct CMUnitTest tests[] = {
        PAIR_TEST(reads_and_writes_reach_a_target_that_never_polls),
        PAIR_TEST(a_write_with_data_is_reported_after_its_bytes_and_takes_no_receive),
        PAIR_TEST(an_injected_write_outlives_a_close_that_follows_at_once),
        PAIR_TEST(an_access_longer_than_its_remote_range_is_refused),
        PAIR_TEST(access_beyond_a_key_fails_alone),
        PAIR_TEST(a_key_that_is_registered_anew_reaches_the_new_memory),
        PAIR_TEST(a_region_is_quiet_once_closed_under_a_write),
    };

    return cmocka_run_group_tests_name("access", tests, NULL, NULL);
}
