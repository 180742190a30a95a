/* Atomic operations. Side b owns the memory. The library's own tests cover the arithmetic. */
#include "side.h"

static void each_function_does_what_libfabric_says(void **state)
{
    static const struct {
        enum fi_op function;
        int32_t compare;
        int32_t after; /* From 6, with the operand 3. */
    } cases[] = {
        {FI_MIN, 0, 3},      {FI_MAX, 0, 6},      {FI_SUM, 0, 9},         {FI_PROD, 0, 18},
        {FI_LOR, 0, 1},      {FI_LAND, 0, 1},     {FI_BOR, 0, 7},         {FI_BAND, 0, 2},
        {FI_LXOR, 0, 0},     {FI_BXOR, 0, 5},     {FI_ATOMIC_READ, 0, 6}, {FI_ATOMIC_WRITE, 0, 3},
        {FI_CSWAP, 6, 3},    {FI_CSWAP, 5, 6},    {FI_CSWAP_NE, 5, 3},    {FI_CSWAP_NE, 6, 6},
        {FI_CSWAP_LE, 6, 3}, {FI_CSWAP_LE, 7, 6}, {FI_CSWAP_LT, -1, 3},   {FI_CSWAP_LT, 6, 6},
        {FI_CSWAP_GE, 6, 3}, {FI_CSWAP_GE, 5, 6}, {FI_CSWAP_GT, 7, 3},    {FI_CSWAP_GT, 6, 6},
        {FI_MSWAP, 4, 2},
    };
    struct pair *pair = *state;
    const int32_t operand = 3;
    int32_t memory[COUNT_OF(cases)];
    struct fid_mr *region = expose(&pair->b, memory, sizeof(memory), BOTH_WAYS);

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int32_t old = 0;

        memory[i] = 6;
        OK(cases[i].function >= FI_CSWAP
               ? fi_compare_atomic(pair->a.endpoint, &operand, 1, NULL, &cases[i].compare, NULL,
                                   &old, NULL, OTHER, i * sizeof(old), KEY, FI_INT32,
                                   cases[i].function, &old)
               : fi_fetch_atomic(pair->a.endpoint, &operand, 1, NULL, &old, NULL, OTHER,
                                 i * sizeof(old), KEY, FI_INT32, cases[i].function, &old));
        assert_int_equal(expect(&pair->a, 0, &old).entry.flags, FI_ATOMIC | FI_READ);
        assert_int_equal(old, 6);
        assert_int_equal(memory[i], cases[i].after);
    }
    OK(fi_close(&region->fid));
}

static void lists_may_be_scattered_or_injected(void **state)
{
    struct pair *pair = *state;
    double memory[3] = {1, 2, 3};
    double operand[3] = {10, 20, 30};
    double old[3] = {0};
    struct fi_ioc operands[] = {{operand + 2, 1}, {operand, 2}};
    struct fi_ioc results[] = {{old + 1, 2}, {old, 1}};
    struct fid_mr *region = expose(&pair->b, memory, sizeof(memory), BOTH_WAYS);

    OK(fi_inject_atomic(pair->a.endpoint, operand, 3, OTHER, 0, KEY, FI_DOUBLE, FI_SUM));
    operand[0] = 100;
    OK(fi_fetch_atomicv(pair->a.endpoint, operands, NULL, 2, results, NULL, 2, OTHER, 0, KEY,
                        FI_DOUBLE, FI_SUM, old));
    expect(&pair->a, 0, old);
    assert_memory_equal(old, ((double[]){33, 11, 22}), sizeof(old));
    assert_memory_equal(memory, ((double[]){41, 122, 53}), sizeof(memory));
    OK(fi_close(&region->fid));
}

/* They start before the key is known, and in the second round with a grant that has ended. */
static void they_keep_their_order_while_the_key_is_asked_for(void **state)
{
    struct pair *pair = *state;
    uint64_t numbers[600];
    uint64_t old[COUNT_OF(numbers)];

    for (int round = 0; round < 2; round++) {
        uint64_t memory = 0;
        struct fid_mr *region = expose(&pair->b, &memory, sizeof(memory), BOTH_WAYS);

        for (size_t i = 0; i < COUNT_OF(numbers); i++) {
            numbers[i] = i + 1;
            OK(fi_fetch_atomic(pair->a.endpoint, &numbers[i], 1, NULL, &old[i], NULL, OTHER, 0, KEY,
                               FI_UINT64, FI_ATOMIC_WRITE, &old[i]));
        }
        for (size_t i = 0; i < COUNT_OF(numbers); i++) {
            expect(&pair->a, 0, &old[i]);
            assert_int_equal(old[i], i);
        }
        OK(fi_close(&region->fid));
    }
}

/* The second does not fit the grant that has ended, and so could get the new one first. */
static void they_keep_their_order_when_the_key_comes_back_with_more_memory(void **state)
{
    struct pair *pair = *state;
    const uint64_t ones[2] = {1, 1};
    const uint64_t twos[2] = {2, 2};
    uint64_t memory[2] = {0};

    for (size_t count = 1; count <= 2; count++) {
        struct fid_mr *region = expose(&pair->b, memory, count * sizeof(*memory), BOTH_WAYS);

        OK(fi_inject_atomic(pair->a.endpoint, ones, 1, OTHER, 0, KEY, FI_UINT64, FI_ATOMIC_WRITE));
        OK(fi_atomic(pair->a.endpoint, twos, count, NULL, OTHER, 0, KEY, FI_UINT64, FI_ATOMIC_WRITE,
                     pair));
        expect(&pair->a, 0, pair);
        OK(fi_close(&region->fid));
        assert_int_equal(memory[0], 2);
    }
    expect_nothing(&pair->a);
}

static void a_long_one_counts_once_on_a_key_that_is_registered_anew(void **state)
{
    struct pair *pair = *state;
    uint8_t *ones = bytes_new(MIB / 8, 1);
    uint8_t *memory = bytes_new(MIB / 8, 0);

    for (int round = 1; round <= 2; round++) {
        struct fid_mr *region = expose(&pair->b, memory, MIB / 8, BOTH_WAYS);

        OK(fi_atomic(pair->a.endpoint, ones, MIB / 8, NULL, OTHER, 0, KEY, FI_UINT8, FI_SUM, pair));
        expect(&pair->a, 0, pair);
        OK(fi_close(&region->fid));
        assert_true(bytes_all(memory, MIB / 8, round));
    }
    free(ones);
    free(memory);
}

static void a_bad_target_fails_alone_and_changes_nothing(void **state)
{
    struct pair *pair = *state;
    const uint64_t one = 1;
    uint64_t memory[2] = {0};
    uint64_t old = 0;
    struct fid_mr *region = expose(&pair->b, memory, sizeof(memory), FI_REMOTE_WRITE);

    OK(fi_atomic(pair->a.endpoint, &one, 1, NULL, OTHER, 4, KEY, FI_UINT64, FI_SUM, pair));
    assert_non_null(strstr(expect(&pair->a, FI_EINVAL, pair).error_data, "not aligned"));
    OK(fi_atomic(pair->a.endpoint, &one, 1, NULL, OTHER, 16, KEY, FI_UINT64, FI_SUM, pair));
    expect(&pair->a, FI_EACCES, pair);
    OK(fi_fetch_atomic(pair->a.endpoint, &one, 1, NULL, &old, NULL, OTHER, 0, KEY, FI_UINT64,
                       FI_SUM, pair));
    expect(&pair->a, FI_EACCES, pair);
    OK(fi_atomic(pair->a.endpoint, &one, 1, NULL, OTHER, 8, KEY, FI_UINT64, FI_SUM, pair));
    assert_int_equal(expect(&pair->a, 0, pair).entry.flags, FI_ATOMIC | FI_WRITE);
    assert_true(memory[0] == 0 && memory[1] == 1);
    OK(fi_close(&region->fid));
}

static void what_it_cannot_do_is_refused_by_the_query_and_the_call(void **state)
{
    struct side *side = &((struct pair *)*state)->a;
    struct fi_atomic_attr attributes;
    uint64_t words[2] = {0};
    size_t count = 0;

    OK(fi_query_atomic(side->domain, FI_INT16, FI_CSWAP, &attributes, FI_COMPARE_ATOMIC));
    assert_true(attributes.size == 2 && attributes.count == 1 << 29);
    assert_int_equal(fi_query_atomic(side->domain, FI_INT16, FI_CSWAP, &attributes, 0),
                     -FI_EOPNOTSUPP);
    assert_int_equal(fi_atomicvalid(side->endpoint, FI_LONG_DOUBLE, FI_SUM, &count),
                     -FI_EOPNOTSUPP);
    assert_int_equal(fi_atomicvalid(side->endpoint, FI_INT8, FI_ATOMIC_READ, &count),
                     -FI_EOPNOTSUPP);
    assert_int_equal(
        fi_atomic(side->endpoint, words, 1, NULL, OTHER, 0, KEY, FI_FLOAT, FI_BOR, NULL),
        -FI_EOPNOTSUPP);
    assert_int_equal(
        fi_atomic(side->endpoint, words, SIZE_MAX, NULL, OTHER, 0, KEY, FI_INT64, FI_SUM, NULL),
        -FI_EMSGSIZE);
    assert_int_equal(fi_fetch_atomicv(side->endpoint, &(struct fi_ioc){words, 2}, NULL, 1,
                                      &(struct fi_ioc){words, 1}, NULL, 1, OTHER, 0, KEY, FI_INT64,
                                      FI_SUM, NULL),
                     -FI_EINVAL);
    expect_nothing(side);
}

int run_atomic_tests(void)
{
    const struct CMUnitTest tests[] = {
        PAIR_TEST(each_function_does_what_libfabric_says),
        PAIR_TEST(lists_may_be_scattered_or_injected),
        PAIR_TEST(they_keep_their_order_while_the_key_is_asked_for),
        PAIR_TEST(they_keep_their_order_when_the_key_comes_back_with_more_memory),
        PAIR_TEST(a_long_one_counts_once_on_a_key_that_is_registered_anew),
        PAIR_TEST(a_bad_target_fails_alone_and_changes_nothing),
        PAIR_TEST(what_it_cannot_do_is_refused_by_the_query_and_the_call),
    };

    return cmocka_run_group_tests_name("atomics", tests, NULL, NULL);
}
