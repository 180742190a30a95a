/*
 * The pool is one reserved run of addresses, carved into chunks as it grows. A chunk is what
 * devices register, what peers map and what the pool gives back. A buffer is whole pages of one
 * chunk. No record is kept inside the pool itself, where a peer could write.
 */
#ifndef MEMORY_PRIVATE_H
#define MEMORY_PRIVATE_H

#include "base/arena.h"
#include "memory/memory.h"
#include "os/memory.h"

struct pool {
    struct pool_area area;
    struct extent **pages; /* The live buffer that each page is part of, or NULL. */
    struct list chunks;    /* By address. */
    struct list buffers;
    struct arena arena;
    uint64_t used_bytes;
    uint64_t idle_bytes; /* In chunks that have no buffer. */
};

/* The caller's regions, sorted by address. */
struct region_index {
    struct region_entry *entries;
    uint32_t count;
    uint32_t capacity;
};

struct memory {
    struct region_index region_index;
    struct pool pool;
    struct table regions;
    struct list retired; /* Regions. */
    struct timer sweep_timer;
    qs_worker *worker;
    const struct memory_handlers *handlers;
};

qs_status pool_open(qs_worker *worker);
void pool_empty(qs_worker *worker);
void pool_close(struct pool *pool);

/* All its other fields are set. */
static inline void region_open(struct region *region, qs_worker *worker)
{
    list_init(&region->pins);
    worker->memory->handlers->region_opened(worker, region);
}

#endif
