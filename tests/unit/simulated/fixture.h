/* Each test starts within a process on host 0 of a world with a fixed seed. */
#ifndef TESTS_UNIT_SIMULATED_FIXTURE_H
#define TESTS_UNIT_SIMULATED_FIXTURE_H

#include "unit.h"
#include "world/world.h"

/* Ends the world, which must have no leak in its first process, and starts another. */
uint64_t next_world(uint64_t seed);
void fail_allocations(bool failing);
size_t heap_bytes(void);
void pass_time(uint64_t duration_ns);

/* Runs the statement, and checks that the simulator fails it with that text. */
#define assert_sim_fails(statement, part)                                                          \
    do {                                                                                           \
        if (setjmp(*expect_failure()) == 0) {                                                      \
            statement;                                                                             \
            fail_msg("%s did not fail", #statement);                                               \
        }                                                                                          \
        assert_contains(take_failure(), part);                                                     \
    } while (0)

jmp_buf *expect_failure(void);
/* Goes back to the first process. */
const char *take_failure(void);

#endif
