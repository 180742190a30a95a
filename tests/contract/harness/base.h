/** @file Headers, units and assertions that the whole suite uses. */
#ifndef CONTRACT_BASE_H
#define CONTRACT_BASE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <quiesce/quiesce.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/** How long a condition may take to come true. It is below the library's default timeouts. */
#define HANG_GUARD_NS (20 * QS_SECOND)
/** A deadline for an operation that cannot finish. */
#define SHORT_NS (50 * QS_MS)

/** Marks a variable that each side has its own of. In the simulator sides are threads. */
#if defined(SIMULATED) && SIMULATED
#define PER_SIDE _Thread_local
#else
#define PER_SIDE
#endif

/** As fail_msg(), which does not return, though cmocka does not tell the compiler so. */
#define FAIL(...)                                                                                  \
    do {                                                                                           \
        fail_msg(__VA_ARGS__);                                                                     \
        abort();                                                                                   \
    } while (0)

#define assert_status(actual, expected)                                                            \
    assert_string_equal(qs_status_name(actual), qs_status_name(expected))

static inline void assert_mentions(const char *text, const char *words)
{
    if (text == NULL || strstr(text, words) == NULL) {
        FAIL("'%s' does not mention '%s'.", text != NULL ? text : "", words);
    }
}

/** A repeatable pseudo-random number below @p limit. */
static inline uint64_t random_below(uint64_t *state, uint64_t limit)
{
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (*state >> 33) % limit;
}

#endif
