/* What each atomic function makes of each type, against the same in plain C. */
#include "contract.h"
#include "harness/words.h"

#include <float.h>
#include <math.h>

/* Each of a type's samples meets each as the operand, and each as the value to compare. */
#define SAMPLES 7
#define ELEMENTS ((size_t)SAMPLES * SAMPLES)

struct lists {
    uint8_t old[ELEMENTS * WORD_BYTES];
    uint8_t operand[ELEMENTS * WORD_BYTES];
    uint8_t compare[ELEMENTS * WORD_BYTES];
    uint8_t next[ELEMENTS * WORD_BYTES];
};

/* Integers are widened and unsigned here, so that they wrap. */
static uint64_t combine_integers(qs_atomic_function function, uint64_t old, uint64_t operand,
                                 uint64_t compare)
{
    const uint64_t results[] = {
        [QS_ATOMIC_SUM] = old + operand, [QS_ATOMIC_PRODUCT] = old * operand,
        [QS_ATOMIC_AND] = old & operand, [QS_ATOMIC_OR] = old | operand,
        [QS_ATOMIC_XOR] = old ^ operand, [QS_ATOMIC_STORE_BITS] = old ^ ((old ^ operand) & compare),
    };

    return results[function];
}

#define INTEGERS combine_integers(function, (uint64_t)old, (uint64_t)operand, (uint64_t)compare)
#define REALS (function == QS_ATOMIC_SUM ? old + operand : old * operand)

/* NOLINTBEGIN(bugprone-macro-parentheses,bugprone-signed-char-misuse,cert-str34-c) */
#define DEFINE_REFERENCE(name, type, combined, ...)                                                \
    static type name##_next(qs_atomic_function function, type old, type operand, type compare)     \
    {                                                                                              \
        const bool is_equal = compare <= old && compare >= old;                                    \
        const bool has_old = !(old <= 0 && old >= 0);                                              \
        const bool has_operand = !(operand <= 0 && operand >= 0);                                  \
        const bool stores[] = {                                                                    \
            [QS_ATOMIC_STORE] = true,                                                              \
            [QS_ATOMIC_MIN] = operand<old, [QS_ATOMIC_MAX] = operand> old,                         \
            [QS_ATOMIC_STORE_IF_EQUAL] = is_equal,                                                 \
            [QS_ATOMIC_STORE_IF_UNEQUAL] = !is_equal,                                              \
            [QS_ATOMIC_STORE_IF_LESS] =                                                            \
                compare<old, [QS_ATOMIC_STORE_IF_LESS_OR_EQUAL] = compare <= old,                  \
                        [QS_ATOMIC_STORE_IF_GREATER] = compare>                                    \
                    old,                                                                           \
            [QS_ATOMIC_STORE_IF_GREATER_OR_EQUAL] = compare >= old,                                \
        };                                                                                         \
                                                                                                   \
        switch (function) {                                                                        \
        case QS_ATOMIC_SUM:                                                                        \
        case QS_ATOMIC_PRODUCT:                                                                    \
        case QS_ATOMIC_AND:                                                                        \
        case QS_ATOMIC_OR:                                                                         \
        case QS_ATOMIC_XOR:                                                                        \
        case QS_ATOMIC_STORE_BITS:                                                                 \
            return (type)combined;                                                                 \
        case QS_ATOMIC_LOGICAL_AND:                                                                \
            return (type)(has_old && has_operand);                                                 \
        case QS_ATOMIC_LOGICAL_OR:                                                                 \
            return (type)(has_old || has_operand);                                                 \
        case QS_ATOMIC_LOGICAL_XOR:                                                                \
            return (type)(has_old != has_operand);                                                 \
        default:                                                                                   \
            return stores[function] ? operand : old;                                               \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    static void name(qs_atomic_function function, struct lists *lists)                             \
    {                                                                                              \
        const type samples[SAMPLES] = {__VA_ARGS__};                                               \
                                                                                                   \
        for (size_t i = 0; i < ELEMENTS; i++) {                                                    \
            type old = samples[i / SAMPLES];                                                       \
            type operand = samples[i % SAMPLES];                                                   \
            type compare = samples[(i + 3) % SAMPLES];                                             \
            type next = name##_next(function, old, operand, compare);                              \
                                                                                                   \
            memcpy(lists->old + i * sizeof(type), &old, sizeof(type));                             \
            memcpy(lists->operand + i * sizeof(type), &operand, sizeof(type));                     \
            memcpy(lists->compare + i * sizeof(type), &compare, sizeof(type));                     \
            memcpy(lists->next + i * sizeof(type), &next, sizeof(type));                           \
        }                                                                                          \
    }

#pragma GCC diagnostic ignored "-Wtype-limits"
DEFINE_REFERENCE(for_int8, int8_t, INTEGERS, 0, 1, -1, 77, -100, INT8_MIN, INT8_MAX)
DEFINE_REFERENCE(for_uint8, uint8_t, INTEGERS, 0, 1, 2, 77, 128, 200, UINT8_MAX)
DEFINE_REFERENCE(for_int16, int16_t, INTEGERS, 0, 1, -1, 256, -12345, INT16_MIN, INT16_MAX)
DEFINE_REFERENCE(for_uint16, uint16_t, INTEGERS, 0, 1, 255, 256, 32768, 54321, UINT16_MAX)
DEFINE_REFERENCE(for_int32, int32_t, INTEGERS, 0, 1, -1, 65536, -123456789, INT32_MIN, INT32_MAX)
DEFINE_REFERENCE(for_uint32, uint32_t, INTEGERS, 0, 1, 65535, 65536, 1U << 31, 3456789012,
                 UINT32_MAX)
DEFINE_REFERENCE(for_int64, int64_t, INTEGERS, 0, 1, -1, INT64_C(1) << 32, -1234567890123,
                 INT64_MIN, INT64_MAX)
DEFINE_REFERENCE(for_uint64, uint64_t, INTEGERS, 0, 1, UINT32_MAX, UINT64_C(1) << 32,
                 UINT64_C(1) << 63, 1234567890123, UINT64_MAX)
DEFINE_REFERENCE(for_float, float, REALS, 0.0F, -0.0F, 0.1F, -3.5F, FLT_MIN, FLT_MAX, NAN)
DEFINE_REFERENCE(for_double, double, REALS, 0.0, -0.0, 0.1, -3.5, DBL_MIN, DBL_MAX, (double)NAN)
/* NOLINTEND(bugprone-macro-parentheses,bugprone-signed-char-misuse,cert-str34-c) */

static const struct reference {
    qs_atomic_type type;
    size_t element_bytes;
    void (*fill)(qs_atomic_function function, struct lists *lists);
} references[] = {
    {QS_INT8, 1, for_int8},     {QS_UINT8, 1, for_uint8},   {QS_INT16, 2, for_int16},
    {QS_UINT16, 2, for_uint16}, {QS_INT32, 4, for_int32},   {QS_UINT32, 4, for_uint32},
    {QS_INT64, 8, for_int64},   {QS_UINT64, 8, for_uint64}, {QS_FLOAT, 4, for_float},
    {QS_DOUBLE, 8, for_double},
};

struct trial {
    qs_remote remote;
    qs_atomic_function function;
    qs_atomic_type type;
    size_t size;
    struct lists lists;
};

/* The place for the result is not aligned. */
static void try_step(void *argument)
{
    struct trial *trial = argument;
    uint8_t result[1 + sizeof trial->lists.old];
    struct op op =
        start_atomic(((struct buffer){self, trial->lists.operand, trial->size}),
                     .remote = trial->remote, .function = trial->function, .type = trial->type,
                     .compare.address = trial->lists.compare, .result.address = result + 1);

    assert_int_equal(expect(op, QS_OK).size, trial->size);
    assert_memory_equal(result + 1, trial->lists.old, trial->size);
}

static void try_function(const struct reference *reference, qs_atomic_function function,
                         struct buffer target, qs_remote remote)
{
    struct trial trial = {remote, function, reference->type, ELEMENTS * reference->element_bytes};
    uint8_t found[sizeof trial.lists.next];

    assert_int_equal(qs_atomic_size(function, reference->type), reference->element_bytes);
    reference->fill(function, &trial.lists);
    store_bytes(target, trial.lists.old);
    RUN(client, try_step, &trial);
    load_bytes(target, found);
    if (memcmp(found, trial.lists.next, sizeof found) != 0) {
        FAIL("The function %d is wrong for the type %d.", function, reference->type);
    }
}

BASIC_TEST(atomic_functions_agree_with_plain_c_for_every_type)
{
    connect_pair();
    struct buffer target = new_words(server, HOST_POOL, ELEMENTS);
    qs_remote remote = lend(target);

    for (size_t i = 0; i < COUNT_OF(references); i++) {
        for (qs_atomic_function function = QS_ATOMIC_LOAD;
             function <= QS_ATOMIC_STORE_IF_GREATER_OR_EQUAL; function++) {
            if (references[i].type >= QS_FLOAT && function >= QS_ATOMIC_AND &&
                function <= QS_ATOMIC_STORE_BITS) {
                start_atomic(new_words(client, HEAP, 1), .remote = remote, .function = function,
                             .type = references[i].type, .refusal = QS_INVALID);
            } else {
                try_function(&references[i], function, target, remote);
            }
        }
    }
}

BASIC_TEST(atomics_on_a_word_give_its_old_value_in_the_order_that_they_started)
{
    connect_pair();
    struct buffer target = new_words(server, HEAP, 3);
    struct request request = {QS_EVENT_ATOMIC, nothing(client), .remote = lend(target),
                              .offset = WORD_BYTES};
    const struct {
        qs_atomic_function function;
        uint64_t value, expected, old;
    } steps[] = {
        {QS_ATOMIC_SUM, 5, 0, 0},
        {QS_ATOMIC_STORE, UINT64_MAX, 0, 5},
        {QS_ATOMIC_SUM, 8, 0, UINT64_MAX},
        {QS_ATOMIC_STORE_IF_EQUAL, 1, 6, 7},
        {QS_ATOMIC_STORE_IF_EQUAL, 9, 7, 7},
    };
    struct op ops[COUNT_OF(steps)];

    set_polling(server, false);
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        request.function = steps[i].function;
        request.data = steps[i].value;
        request.expected = steps[i].expected;
        ops[i] = start(request);
    }
    struct op flush = start_flush(nothing(client));
    assert_true(is_pending(flush));
    set_polling(server, true);
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        assert_int_equal(expect(ops[i], QS_OK).data, steps[i].old);
        assert_true(await(ops[i]).rank < await(flush).rank);
    }
    assert_int_equal(word_at(target, 1), 9);
    assert_int_equal(word_at(target, 0) | word_at(target, 2), 0);
}

/* It is longer than all that may be unanswered, and its result takes the place of its operand. */
BASIC_TEST(atomic_on_a_long_run_reaches_each_range_of_its_grant)
{
    const size_t count = 5 * scaled(20000, 14000);

    connect_pair();
    struct buffer target = scattered(new_words(server, HOST_POOL, count), 5);
    struct buffer operand = new_buffer(client, HOST_POOL, target.size, PAYLOAD);

    fill(target, OTHER_PAYLOAD);
    struct op op = start_atomic(operand, .remote = lend(target), .function = QS_ATOMIC_STORE,
                                .type = QS_UINT32, .result = operand);
    expect(op, QS_OK);
    assert_true(holds(target, PAYLOAD) && holds(operand, OTHER_PAYLOAD));
}
