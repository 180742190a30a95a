/**
 * @file
 * The soak's buffers: a fixed number, of pool, registered and heap memory, that outlive every peer.
 * A buffer at rest holds only canary bytes, which are checked when its turn comes again.
 */
#ifndef CLI_SOAK_ARENA_H
#define CLI_SOAK_ARENA_H

#include "common/units.h"

#include <quiesce/quiesce.h>

#define MAX_PAYLOAD_BYTES (512 * KIB)
/** More than verbs describes in one request. */
#define MAX_LOAN_RANGES 12

/** One buffer, lent as a list of ranges with canaries between them. */
struct loan {
    struct buffer *buffer; /**< NULL if nothing is lent. */
    size_t count;
    qs_range ranges[MAX_LOAN_RANGES];
};

/** The two ends need different canaries, or one's would pass unseen into the other's buffers. */
bool arena_open(qs_worker *worker, uint8_t canary);

/** Frees the buffers. The worker must be closed. */
void arena_close(void);

/** Checks every buffer that is at rest. */
void arena_sweep(void);

bool arena_can_lend(void);

/** Lends @p size bytes of the buffer that has rested longest, after checking its canaries. */
void arena_lend(struct loan *loan, size_t size, uint64_t *rng);

/** Takes back a loan, if any. Only its first @p used_bytes may have changed. */
void arena_take_back(struct loan *loan, size_t used_bytes);

/** The MAX_PAYLOAD_BYTES bytes that @p key stands for, on any machine. */
const uint8_t *pattern_of(uint64_t key);

void loan_fill(const struct loan *loan, const uint8_t *pattern);

/** Whether each of the first @p size bytes is that of @p pattern or that of @p alternative. */
bool loan_holds(const struct loan *loan, size_t size, const uint8_t *pattern,
                const uint8_t *alternative);

#endif
