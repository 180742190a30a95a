/** @file One side's memory for a test, and the pattern by which its data is checked. */
#ifndef CLI_PERF_BUFFERS_H
#define CLI_PERF_BUFFERS_H

#include "perf/plan.h"

enum side {
    SIDE_CLIENT,
    SIDE_SERVER
};

struct buffers {
    uint8_t *source;      /**< Holds the pattern. NULL if this side only takes data. */
    uint8_t *destination; /**< NULL if this side only gives data. */
    size_t size;          /**< Of one message. */
    size_t span;          /**< Of each buffer. */
    bool on_heap;
};

/** The memory that buffers_open() would take. */
uint64_t buffers_cost(const struct plan *plan, enum side side);

/** Returns NULL, or the cause and cure of a failure. Call buffers_close() either way. */
const char *buffers_open(struct buffers *buffers, qs_worker *worker, const struct plan *plan,
                         enum side side);

/** Wipes the destination, so that an earlier round's data cannot pass the check. */
void buffers_wipe(struct buffers *buffers);

/** Whether the destination holds the pattern wherever @p count messages should have put it. */
bool buffers_check(const struct buffers *buffers, uint64_t count);

/** Whether the words of the destination have had @p count additions of one, each in turn. */
bool buffers_check_counters(const struct buffers *buffers, uint64_t count);

/** Frees buffers that no operation uses. @p worker is NULL if it has closed and freed its pool. */
void buffers_close(struct buffers *buffers, qs_worker *worker);

#endif
