/*
 * Where a block belongs. Each node has a *cost* for each digest, drawn so that every process gets
 * the same one, and the block's *home* is the node with the lowest (rendezvous hashing). A node is
 * home to a part of the digests that matches its part of all memory. When one joins or leaves, only
 * its own blocks change their home.
 */
#ifndef SERVICES_CACHE_PLACEMENT_H
#define SERVICES_CACHE_PLACEMENT_H

#include "services/cache/directory.h"

#include <math.h>

/* The member's cost, or INFINITY if that is plainly not under `to_beat`, which saves time. */
static inline double placement_cost(const struct member *member, uint64_t digest, double to_beat)
{
    uint64_t mixed = (digest ^ member->id) * UINT64_C(0x9e3779b97f4a7c15);

    mixed = (mixed ^ mixed >> 32) * UINT64_C(0xd6e8feb86659fd93);
    double draw = (double)(int64_t)(mixed >> 11) * 0x1p-53;
    double weight = (double)(int64_t)member->memory_bytes;

    /* -log(1 - x) is never less than x, so most members are ruled out with no logarithm. */
    return draw >= to_beat * weight ? INFINITY : -log1p(-draw) / weight;
}

/* Which of a node's workers has the block. */
static inline unsigned placement_worker(uint64_t digest, unsigned worker_count)
{
    return (unsigned)((digest >> 32) * worker_count >> 32);
}

#endif
