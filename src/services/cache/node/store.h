/*
 * A node's blocks and their memory. A pinned block's memory is never reused. The other blocks in
 * memory are *warm*, in the order of their last use, or *cold*: the disk has them already, or never
 * will. Cold ones are evicted first.
 */
#ifndef SERVICES_CACHE_NODE_STORE_H
#define SERVICES_CACHE_NODE_STORE_H

#include "services/cache/node/catalog.h"

/* Runs of memory that may be taken or freed before the worker's other work gets a turn. */
#define STORE_STEPS 1024

/* An amount of the store. */
struct amount {
    uint64_t bytes;
    uint64_t blocks;
};

struct store {
    struct arena arena;
    struct catalog catalog;
    struct list warm; /* Each list starts with the block that is to go first. */
    struct list cold;
    struct list copies;
    struct amount cold_amount;
    uint32_t count; /* Blocks that have memory. */
    uint32_t max_blocks;
    uint32_t pinned_count;
    uint64_t pinned_runs;
    uint32_t steps_left; /* The owner sets it to STORE_STEPS again after a pause. */
    bool has_disk;
    qs_cache_stats stats;
    /* Hears of each indexed block that stops being visible. */
    void (*indexed_block_left)(struct store *store, struct block *block);
};

/* The memory that a block of this size takes. */
static inline uint64_t store_room(uint64_t size)
{
    return round_up(size, ARENA_UNIT_BYTES);
}

static inline void amount_add(struct amount *amount, uint64_t size)
{
    amount->bytes += store_room(size);
    amount->blocks++;
}

static inline void amount_remove(struct amount *amount, uint64_t size)
{
    amount->bytes -= store_room(size);
    amount->blocks--;
}

static inline struct block *store_find(const struct store *store, const struct key *key)
{
    return catalog_find(&store->catalog, key);
}

/* store.c */
/* Whatever the result, store_close() may follow. */
qs_status store_open(struct store *store, uint64_t seed);
void store_close(struct store *store);
/* Makes a block that has no memory and is not visible. NULL if out of memory. */
struct block *block_new(const struct key *key, uint64_t size);
/* Makes a block visible, or returns the one that took its key first. */
struct block *store_publish(struct store *store, struct block *block);
/* The block stops being visible. It is freed now, or with its last pin. */
void store_remove(struct store *store, struct block *block);
/* Frees an unpinned block's memory, and the block too unless it has a copy. Returns the hole. */
struct run *store_unload(struct store *store, struct block *block);
/* The block must have memory. A pin counts as a use. */
void store_pin(struct store *store, struct block *block);
void store_unpin(struct store *store, struct block *block);
/* Makes a warm block cold. With `pins` it is pinned too, and stays cold unless it is used. */
void store_cool(struct store *store, struct block *block, bool pins);
/* Makes a cold block warm again, and the first of those to go. */
void store_thaw(struct store *store, struct block *block);
/* Puts an unpinned block in memory just ahead of a warm one in the order of eviction, or last. */
void store_place(struct store *store, struct block *block, struct block *ahead_of);
/* Notes the block's newest copy. Returns false if out of memory. */
bool store_set_copy(struct store *store, struct block *block, const struct disk_place *place);
/* The copy is lost. So is the block, unless it can be read from memory. */
void store_lose_copy(struct store *store, struct block *block);

/* eviction.c */
/*
 * Gives a block memory and pins it. It evicts warm blocks only with `takes_warm`.
 *
 * QS_AGAIN: pins hold what it needs, and nothing was evicted.
 * QS_BUSY: it needs more steps, or more cold blocks. What was evicted so far stays free.
 */
qs_status store_give_memory(struct store *store, struct block *block, bool takes_warm);
/* As `horizon_ns` in a node's state. */
uint64_t store_horizon_ns(const struct store *store);

#endif
