/* What the stores of blocks in quiesce-blocks share. */
#ifndef BENCH_BLOCKS_H
#define BENCH_BLOCKS_H

#include "driven.h"

#define KEY_BYTES 48

struct plan {
    const char *address;
    size_t count;
    size_t size;
    size_t depth; /* Blocks in each of the two batches that are under way. */
    qs_worker *worker;
    uint8_t *memory; /* The blocks, one after another. */
    char (*keys)[KEY_BYTES];
};

enum action {
    PUT,
    FETCH,
    DELETE
};

/* At most two batches are under way. They are finished in the order in which they were started. */
struct store {
    void (*connect)(const struct plan *plan);
    void (*start)(const struct plan *plan, enum action action, size_t first, size_t count);
    /* Waits for the batch, all of whose blocks must succeed. */
    void (*finish)(const struct plan *plan, enum action action, size_t first, size_t count);
};

extern const struct store cache_store;
extern const struct store redis_store;

#endif
