#include "chain.h"

#include "common/rng.h"
#include "counts.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#define CANARY 0xA5
#define GAP_BYTES 64
#define MAX_BLOCK_BYTES MIB
#define SIZE_OCTAVES 16
/** With their sizes, these come to several times the memory of the nodes. */
#define KEYS 1024
#define KEY_OCTAVES 5

static const char *const name_spaces[] = {"left", "right"};

static uint64_t size_of(uint64_t seed)
{
    return rng_spread(&seed, MAX_BLOCK_BYTES, SIZE_OCTAVES);
}

/** The result lasts until the next call. */
static const uint8_t *bytes_of(uint64_t seed)
{
    static uint64_t words[MAX_BLOCK_BYTES / sizeof(uint64_t)];
    uint64_t size = size_of(seed);
    uint64_t state = rng_next(&seed);

    for (size_t index = 0; index * sizeof *words < size; index++) {
        words[index] = rng_next(&state);
    }
    return (const uint8_t *)words;
}

void chain_open(struct chain *chain, void *buffer)
{
    chain->buffer = memset(buffer, CANARY, CHAIN_BUFFER_BYTES);
}

static void place(struct chain *chain, uint64_t *rng, uint64_t room)
{
    qs_block *block = &chain->blocks[chain->count];
    qs_range *ranges = chain->ranges[chain->count];
    const char *key = chain->keys[chain->count++];

    *block = (qs_block){key, strlen(key), ranges};
    while (room > 0) {
        bool is_last = block->range_count == BLOCK_RANGES - 1 || rng_one_in(rng, 2);
        uint64_t size = is_last ? room : 1 + rng_below(rng, room);

        ranges[block->range_count++] = (qs_range){chain->buffer + chain->used_bytes, size};
        chain->used_bytes += size + rng_below(rng, 2) * GAP_BYTES;
        room -= size;
    }
}

static void fill(const qs_block *block, const uint8_t *bytes)
{
    for (size_t index = 0; index < block->range_count; index++) {
        memcpy(block->ranges[index].address, bytes, block->ranges[index].size);
        bytes += block->ranges[index].size;
    }
}

void chain_choose(struct chain *chain, uint64_t *rng, bool is_put)
{
    uint64_t space = rng_below(rng, 2);
    uint64_t first = rng_spread(rng, KEYS, KEY_OCTAVES) - 1;
    uint64_t wanted = 1 + rng_below(rng, CHAIN_BLOCKS);

    chain->name_space = name_spaces[space];
    chain->used_bytes = GAP_BYTES;
    for (chain->count = 0; chain->count < wanted;) {
        size_t index = chain->count;
        uint64_t seed = chain->seeds[index] = (first + index) * 2 + space;
        uint64_t room = size_of(seed) + (is_put ? 0 : rng_below(rng, 2) * GAP_BYTES);

        if (chain->used_bytes + room + (BLOCK_RANGES + 1) * GAP_BYTES > CHAIN_BUFFER_BYTES) {
            break;
        }
        (void)snprintf(chain->keys[index], sizeof chain->keys[index], "block-%u",
                       (unsigned)(first + index));
        place(chain, rng, room);
        if (is_put) {
            fill(&chain->blocks[index], bytes_of(seed));
        }
    }
    chain->used_bytes += GAP_BYTES;
}

static bool has_wrong_size(const struct chain *chain, size_t index)
{
    const qs_block *block = &chain->blocks[index];

    return block->status == QS_TRUNCATED ||
           ((block->status == QS_OK || block->status == QS_EXISTS) &&
            block->size != size_of(chain->seeds[index]));
}

void chain_check_sizes(const struct chain *chain)
{
    for (size_t index = 0; index < chain->count; index++) {
        if (has_wrong_size(chain, index)) {
            count_finding(COUNT_CORRUPT, chain->keys[index], "its size is wrong");
        }
    }
}

/** Puts canaries over the block's first @p size bytes. Tells whether those were @p expected. */
static bool take(const qs_block *block, uint64_t size, const uint8_t *expected)
{
    bool is_same = true;
    uint64_t offset = 0;

    for (size_t index = 0; index < block->range_count; index++) {
        size_t part = MIN(size - offset, block->ranges[index].size);

        is_same &= expected && memcmp(block->ranges[index].address, expected + offset, part) == 0;
        memset(block->ranges[index].address, CANARY, part);
        offset += part;
    }
    return is_same;
}

static bool is_canaries(const uint8_t *bytes, size_t size)
{
    return size == 0 || (bytes[0] == CANARY && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static bool is_untouched(const qs_block *block)
{
    for (size_t index = 0; index < block->range_count; index++) {
        if (!is_canaries(block->ranges[index].address, block->ranges[index].size)) {
            return false;
        }
    }
    return true;
}

bool chain_check_fetch(struct chain *chain, bool has_directory)
{
    static uint64_t read_bytes;
    bool is_torn = false;

    for (size_t index = 0; index < chain->count; index++) {
        const qs_block *block = &chain->blocks[index];
        uint64_t size = size_of(chain->seeds[index]);

        if (block->status == QS_NOT_FOUND) {
            counts[COUNT_NOT_FOUND]++;
            if (has_directory && !is_untouched(block)) {
                counts[COUNT_TORN_MISSES]++;
                is_torn = true;
                take(block, size, NULL);
            }
        } else if (block->status != QS_OK) {
            take(block, size, NULL);
        } else if (take(block, size, bytes_of(chain->seeds[index]))) {
            counts[COUNT_READS]++;
            read_bytes += size;
        } else {
            count_finding(COUNT_CORRUPT, chain->keys[index], "its bytes are wrong");
        }
    }
    counts[COUNT_READ_KIB] = read_bytes / KIB;
    return is_torn;
}

void chain_wipe(struct chain *chain)
{
    for (size_t index = 0; index < chain->count; index++) {
        take(&chain->blocks[index], UINT64_MAX, NULL);
    }
}

void chain_check_canaries(struct chain *chain)
{
    if (!is_canaries(chain->buffer, chain->used_bytes)) {
        count_finding(COUNT_STRAY_WRITES, chain->keys[0],
                      "its chain's buffer was written too late, or outside the blocks that came");
        memset(chain->buffer, CANARY, chain->used_bytes);
    }
}
