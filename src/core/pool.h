/*
 * The pool: one reserved run of addresses, carved into chunks as it grows. A chunk is what devices
 * register, and a buffer is whole pages of one chunk. No record is kept inside the pool itself,
 * where a peer could write.
 */
#ifndef CORE_POOL_H
#define CORE_POOL_H

#include "os/memory.h"
#include "transport/transport.h"

#define POOL_BINS 33

struct pool {
    struct extent **pages;       /* The live buffer that each page is part of, or NULL. */
    struct list chunks;          /* By address. */
    struct list bins[POOL_BINS]; /* Free runs, by the logarithm of their pages. */
    uint64_t chunk_bytes;
    uint64_t used_bytes;
};

qs_status pool_open(struct pool *pool, struct host *host);
/* Frees every buffer, and has the transports let go. The addresses stay until pool_close(). */
void pool_empty(struct pool *pool);
void pool_close(struct pool *pool, struct host *host);

void region_open(struct region *region, struct host *host, void *address, uint64_t size);
void region_close(struct region *region);

#endif
