/* What a node knows of one block. */
#ifndef SERVICES_CACHE_NODE_BLOCK_H
#define SERVICES_CACHE_NODE_BLOCK_H

#include "services/cache/disk.h"

/* A block's copy on the disk. */
struct disk_copy {
    struct link link; /* In the store's copies, oldest first. */
    struct block *block;
    struct disk_place place;
};

/* A block that is visible is in memory, on the disk, or both. */
struct block {
    struct block *next_in_bucket;
    uint64_t digest;
    struct link link; /* Among the warm blocks or the cold ones, if in memory and not pinned. */
    struct run *runs; /* NULL if it has no memory. */
    struct disk_copy *copy; /* NULL if the disk lacks it. */
    uint64_t used_ns;
    uint32_t size;
    uint32_t run_count;
    uint32_t pins;
    bool is_visible : 1;
    bool is_cold : 1;        /* It has not been used since it was readied for eviction. */
    bool may_be_on_disk : 1; /* Even with no copy, since a write that failed may have landed. */
    bool is_loading : 1;     /* It is on its way back, so its memory does not have its bytes yet. */
    bool is_indexed : 1;     /* The directory is to name this node for it. */
    uint8_t space_size;
    uint8_t name_size;
    uint8_t names[];
};

static inline struct key block_key(const struct block *block)
{
    return (struct key){{block->names, block->space_size},
                        {block->names + block->space_size, block->name_size},
                        block->digest};
}

static inline bool block_can_be_read(const struct block *block)
{
    return block->runs && !block->is_loading;
}

#endif
