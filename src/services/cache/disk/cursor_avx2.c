/*
 * xxHash compiled a second time, for x86 processors that have AVX2. The sums are the same and cost
 * under half as much, which matters because they are a large part of a read's processor time.
 */
#include "services/cache/disk/format.h"

#ifdef __x86_64__

#include <immintrin.h>
#include <stdlib.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2"))), apply_to = function)
#else
#pragma GCC target("avx2")
#endif

#define XXH_VECTOR XXH_AVX2
#include "services/cache/disk/cursor.h"

void block_cursor_sum_avx2(struct block_cursor *cursor, const uint8_t *bytes, uint64_t size)
{
    XXH3_64bits_update(&cursor->sum, bytes, size);
}

#ifdef __clang__
#pragma clang attribute pop
#endif

#endif
