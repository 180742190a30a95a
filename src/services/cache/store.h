/* A node's blocks. A pinned block's memory is never reused. The others are evicted in LRU order. */
#ifndef SERVICES_CACHE_STORE_H
#define SERVICES_CACHE_STORE_H

#include "base/arena.h"
#include "base/map.h"
#include "services/cache/wire.h"

struct block {
    struct map_entry entry; /* In the map while it is visible. */
    struct link link;       /* Among the idle blocks or the pinned ones. */
    struct run *runs;
    uint32_t size;
    uint32_t run_count;
    uint32_t pins;
    uint8_t space_size;
    uint8_t name_size;
    uint8_t names[];
};

struct store {
    struct arena arena;
    struct map visible;
    struct list idle; /* Least recently used first. */
    struct list pinned;
    uint32_t count; /* In any state. */
    uint32_t pinned_count;
    uint32_t max_blocks;
    qs_cache_stats stats;
    /* Hears of each block that becomes visible or stops being so. */
    void (*changed)(struct store *store, uint64_t digest, bool is_visible);
};

/* The memory that a block of this size takes. */
static inline uint64_t store_room(uint64_t size)
{
    return round_up(size, ARENA_UNIT_BYTES);
}

void store_init(struct store *store, uint64_t seed);
void store_destroy(struct store *store);
struct block *store_find(const struct store *store, const struct key *key);
/* Makes a block that is pinned once and not visible, and evicts for it. */
qs_status store_reserve(struct store *store, const struct key *key, uint64_t size,
                        struct block **block);
/* Makes a reserved block visible, or returns the one that took its key first. */
struct block *store_publish(struct store *store, struct block *block);
void store_remove(struct store *store, struct block *block);
void store_pin(struct store *store, struct block *block);
/* It counts as a use. A block that is not visible goes with its last pin. */
void store_unpin(struct store *store, struct block *block);
/* Stores the digest of each visible block, of which there are `stats.blocks`. */
void store_list(const struct store *store, uint64_t *digests);

#endif
