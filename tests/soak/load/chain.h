/**
 * @file
 * A run of blocks, scattered over one buffer. A block's size and bytes follow from its namespace
 * and key alone, so any client can check what any other has put. Every other byte is a canary.
 */
#ifndef SOAK_LOAD_CHAIN_H
#define SOAK_LOAD_CHAIN_H

#include "common/units.h"

#include <quiesce/quiesce.h>

#define CHAIN_BUFFER_BYTES (2 * MIB)
#define CHAIN_BLOCKS 24
#define BLOCK_RANGES 3

struct chain {
    uint8_t *buffer;
    size_t used_bytes;
    const char *name_space;
    size_t count;
    qs_block blocks[CHAIN_BLOCKS];
    qs_range ranges[CHAIN_BLOCKS][BLOCK_RANGES];
    char keys[CHAIN_BLOCKS][16];
    uint64_t seeds[CHAIN_BLOCKS];
};

void chain_open(struct chain *chain, void *buffer);

/** Picks new blocks. Those of a put get their bytes, and the others sometimes room to spare. */
void chain_choose(struct chain *chain, uint64_t *rng, bool is_put);

/** Checks the size of each block that was found. */
void chain_check_sizes(const struct chain *chain);

/**
 * Checks a fetch's bytes, and puts canaries back wherever it was allowed to write. With a directory
 * that includes a miss, whose node may have died in mid-read. Returns whether one was so torn.
 */
bool chain_check_fetch(struct chain *chain, bool has_directory);

/** Puts canaries over the blocks. A node that still reads them would then store those. */
void chain_wipe(struct chain *chain);

/** Checks that there are only canaries, in and around the latest blocks. */
void chain_check_canaries(struct chain *chain);

#endif
