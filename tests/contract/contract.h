/**
 * @file
 * The contract suite: the library's promises, tested through the public API on every transport.
 *
 * A test runs in a conductor, which has no worker. It directs up to three forked processes, the
 * sides, which have one each and can be frozen or killed. After each test, every operation must
 * have completed once, no buffer may be overrun, and nothing may have leaked.
 */
#ifndef CONTRACT_H
#define CONTRACT_H

#include "harness/buffer.h"
#include "harness/fault.h"
#include "harness/ledger.h"
#include "harness/operation.h"
#include "harness/pair.h"
#include "harness/proxy.h"
#include "harness/service.h"
#include "harness/side.h"
#include "harness/stream.h"
#include "harness/variant.h"

struct test {
    const char *name;
    void (*body)(void);
    bool (*applies)(void);
};

void test_register(struct test *test);

/** Defines a test for the variants where @p condition holds. Elsewhere its hazard cannot arise. */
#define TEST_WHERE(condition, name)                                                                \
    static void name(void);                                                                        \
    static bool name##_applies(void)                                                               \
    {                                                                                              \
        return condition;                                                                          \
    }                                                                                              \
    __attribute__((constructor)) static void name##_register(void)                                 \
    {                                                                                              \
        static struct test test = {#name, name, name##_applies};                                   \
        test_register(&test);                                                                      \
    }                                                                                              \
    static void name(void)

#define TEST(name) TEST_WHERE(true, name)

/** Defines a test that opens no memory to a peer, and so has nothing to show about windows. */
#define BASIC_TEST(name) TEST_WHERE(!variant.hides_vendor, name)

/**
 * Defines a basic test of logic that lies above the transports, which the slow guest leaves out.
 */
#define LOGIC_TEST(name) TEST_WHERE(!variant.hides_vendor && (SIMULATED || !in_guest()), name)

#endif
