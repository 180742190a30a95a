/** @file Buffers in a side's memory, views of them, and the patterns that they hold. */
#ifndef CONTRACT_BUFFER_H
#define CONTRACT_BUFFER_H

#include "side.h"

/** In a variant that uses a GPU, the first two are its memory as well, and HOST_POOL is not. */
enum memory {
    POOL,
    REGISTERED,
    HEAP,
    MEMORY_KINDS,
    GPU,
    HOST_POOL
};

/** A seed is a place in one long pattern: byte N of a buffer filled from S starts seed S + N. */
enum seed {
    PAYLOAD = 1000,
    OTHER_PAYLOAD = 21000,
    CANARY = 43000
};

struct buffer {
    struct side *side;
    uint8_t *address;
    size_t size;
    size_t pieces;  /**< See scattered(). */
    size_t repeats; /**< See repeated(). */
};

void make_pattern(void);

/** A filled buffer, which is not aligned and has guard bytes at both ends. */
struct buffer new_buffer(struct side *side, enum memory memory, size_t size, size_t seed);

/** Frees or deregisters a buffer from new_buffer(), unless the library refuses. */
qs_status release(struct buffer buffer);

/** Releases this side's buffers. With no worker, the pool's have gone already. */
void release_all(void);

/** A view of no bytes, for requests that move none. */
struct buffer nothing(struct side *side);

struct buffer part(struct buffer buffer, size_t offset, size_t size);

/** A view as a list of ranges that lie in memory in reverse order. */
struct buffer scattered(struct buffer buffer, size_t pieces);

/** A view as a list that names the whole buffer many times. */
struct buffer repeated(struct buffer buffer, size_t repeats);

/** A view so long that a transfer of it is still under way whenever a test interrupts it. */
struct buffer endless(struct buffer buffer);

size_t range_count(struct buffer buffer);
qs_range range_at(struct buffer buffer, size_t index);

/** All of a view's ranges, for the caller to free. */
qs_range *list_ranges(struct buffer buffer);

void fill(struct buffer buffer, size_t seed);
bool holds(struct buffer buffer, size_t seed);

/** Waits until a transfer has begun to overwrite the canary in @p buffer. */
void await_first_bytes(struct buffer buffer);

#endif
