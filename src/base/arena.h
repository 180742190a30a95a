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
};

struct arena {
    struct list runs;
    struct list bins[ARENA_BINS]; /* By the logarithm of the size. */
    uint64_t size;
    uint64_t long_free_bytes; /* In runs of at least a page. */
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
 * Takes whole units: one run if it soon finds one, and otherwise several of at least a page each.
 * So room is a matter of free bytes. QS_AGAIN if there is none.
 */
qs_status arena_take(struct arena *arena, uint64_t size, struct run **runs);
void arena_give(struct arena *arena, struct run *runs);

#endif
