/* Copies a block to or from a bounce buffer, piece by piece, and sums the bytes as they pass. */
#ifndef SERVICES_CACHE_DISK_CURSOR_H
#define SERVICES_CACHE_DISK_CURSOR_H

#include "services/cache/disk/format.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

/* Starts as zeros. */
struct block_cursor {
    XXH3_state_t sum;
    const struct run *run;
    uint64_t run_offset;
};

enum copy_direction {
    INTO_BLOCK,
    OUT_OF_BLOCK,
};

static inline void block_cursor_start(struct block_cursor *cursor, const struct disk_item *item,
                                      uint64_t salt)
{
    XXH3_64bits_reset_withSeed(&cursor->sum, format_block_seed(salt, &item->key));
    cursor->run = item->runs;
    cursor->run_offset = 0;
}

/* Only on x86, and only if the processor has AVX2. */
void block_cursor_sum_avx2(struct block_cursor *cursor, const uint8_t *bytes, uint64_t size);

static inline void block_cursor_sum(struct block_cursor *cursor, const uint8_t *bytes,
                                    uint64_t size)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        block_cursor_sum_avx2(cursor, bytes, size);
        return;
    }
#endif
    XXH3_64bits_update(&cursor->sum, bytes, size);
}

/* The sum is of the bounce buffer, so it is of exactly what the disk gave or gets. */
static inline void block_cursor_copy(struct block_cursor *cursor, enum copy_direction direction,
                                     uint8_t *bounce, uint64_t size)
{
    for (uint64_t done = 0; done < size;) {
        if (cursor->run_offset == cursor->run->size) {
            cursor->run = cursor->run->next;
            cursor->run_offset = 0;
        }
        char *memory = cursor->run->address + cursor->run_offset;
        uint64_t piece = min_u64(size - done, cursor->run->size - cursor->run_offset);

        if (direction == INTO_BLOCK)
            memcpy(memory, bounce + done, piece);
        else
            memcpy(bounce + done, memory, piece);
        cursor->run_offset += piece;
        done += piece;
    }
    block_cursor_sum(cursor, bounce, size);
}

static inline uint64_t block_cursor_checksum(const struct block_cursor *cursor)
{
    return XXH3_64bits_digest(&cursor->sum);
}

#endif
