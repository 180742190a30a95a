/* An allocator for memory that holds no record of its own: a worker's pool, or a cache node's. */
#ifndef BASE_ARENA_H
#define BASE_ARENA_H

#include "base/list.h"

#include <quiesce/status.h>

#define ARENA_UNIT_BYTES 64
#define ARENA_BINS 64

struct run {
    char *address;
    uint64_t size;
    struct link in_arena; /* By address. */
    struct link in_bin;   /* Linked while free. */
    struct run *next;     /* Of the same allocation. */
    void *owner;          /* Whatever its taker sets. */
};

struct arena {
    struct list runs;
    struct list bins[ARENA_BINS]; /* By the logarithm of the size. */
    uint64_t bin_bytes[ARENA_BINS];
    uint64_t size;
    uint64_t free_bytes;
};

void arena_init(struct arena *arena);
/* Adds memory, in whole units. If `border` is given, it parts this from what was added before. */
qs_status arena_add(struct arena *arena, void *address, uint64_t size, struct run *border);
/* Takes out what was added behind the border, if all of that is free. */
bool arena_remove(struct arena *arena, struct run *border);
/* Frees the records of an arena that has no border. */
void arena_close(struct arena *arena);
/* Takes one run. QS_AGAIN if none is long enough. */
qs_status arena_take_whole(struct arena *arena, uint64_t size, struct run **run);
/*
 * Takes whole units: one run if it soon finds one, and otherwise the longest that there are.
 * QS_AGAIN if any but the last would be under `least_run_bytes`, which is a power of two.
 */
qs_status arena_take(struct arena *arena, uint64_t size, uint64_t least_run_bytes,
                     struct run **runs);
/* Returns the free run that the last of them has become a part of. */
struct run *arena_give(struct arena *arena, struct run *runs);
/* The free bytes in runs of at least this size, which is a power of two. */
uint64_t arena_free_bytes(const struct arena *arena, uint64_t least_run_bytes);
/* The run just after this one in memory, or just before it. NULL at the arena's edge. */
struct run *arena_neighbour(const struct arena *arena, const struct run *run, bool is_after);

#endif
