/* Declares tests, and checks the texts of errors. */
#ifndef TESTS_UNIT_H
#define TESTS_UNIT_H

#include "base/basics.h"

#include <quiesce/quiesce.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

void unit_register(const char *name, CMUnitTestFunction run);
/* Each program supplies what goes before and after each of its tests. */
int unit_set_up(void **state);
int unit_tear_down(void **state);

#define UNIT_TEST(name)                                                                            \
    static void name(void **state __attribute__((unused)));                                        \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        unit_register(#name, name);                                                                \
    }                                                                                              \
    static void name(void **state __attribute__((unused)))

void assert_contains(const char *text, const char *part);

#define assert_fails(call, status, part)                                                           \
    do {                                                                                           \
        assert_int_equal(call, status);                                                            \
        assert_contains(qs_last_error(), part);                                                    \
    } while (0)

#endif
