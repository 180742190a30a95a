#include "transport/shm/copy.h"

#ifdef __SSE2__
#include "os/clock.h"
#include "transport/shm/shm.h"

#include <immintrin.h>

#define COPIES_FOR_EACH_TRIAL 64
/* So one trial that an interrupt has spoilt changes nothing. */
#define MOST_LEAD 3

/* Stores whole lines past the cache, so that none has to be fetched first. */
static inline void store_past_cache(uint8_t *to, const uint8_t *from, size_t size, const char *next)
{
    size_t head = min_u64(size, -(uintptr_t)to % SHM_LINE_BYTES);
    size_t end = size - (size - head) % SHM_LINE_BYTES;

    for (size_t line = head; line < end; line += SHM_LINE_BYTES) {
        if (next)
            __builtin_prefetch(next + line);
#pragma GCC unroll 4
        for (size_t at = 0; at < SHM_LINE_BYTES; at += sizeof(__m128i))
            _mm_stream_si128((__m128i *)(void *)(to + line + at),
                             _mm_loadu_si128((const __m128i *)(const void *)(from + line + at)));
    }
    copy_bytes(to + end, from + end, size - end);
    copy_bytes(to, from, head);
}

/* Stores twice as wide are a tenth faster. Returns how much it copied, which is whole lines. */
__attribute__((target("avx2"))) static size_t store_wide(uint8_t *to, const uint8_t *from,
                                                         size_t size)
{
    size_t end = (uintptr_t)to % SHM_LINE_BYTES == 0 ? size - size % SHM_LINE_BYTES : 0;

#pragma GCC unroll 2
    for (size_t at = 0; at < end; at += sizeof(__m256i))
        _mm256_stream_si256((__m256i *)(void *)(to + at),
                            _mm256_loadu_si256((const __m256i *)(const void *)(from + at)));
    return end;
}

void copy_cold(void *to, const void *from, size_t size, const void *next_from)
{
    size_t done = !next_from && __builtin_cpu_supports("avx2") ? store_wide(to, from, size) : 0;

    store_past_cache((uint8_t *)to + done, (const uint8_t *)from + done, size - done, next_from);
}

void finish_cold_copies(void)
{
    _mm_sfence();
}

static void copy(bool past_cache, void *to, const void *from, size_t size)
{
    if (past_cache) {
        store_past_cache(to, from, size, NULL);
        _mm_sfence(); /* A release store does not order those stores. */
    } else {
        memcpy(to, from, size);
    }
}

static uint32_t time_copy_ns(bool past_cache, void *to, const void *from, size_t size)
{
    uint64_t start_ns = os_now_ns();

    copy(past_cache, to, from, size);
    _mm_mfence();
    return (uint32_t)min_u64(os_now_ns() - start_ns, UINT32_MAX);
}

void copier_copy(struct copier *copier, void *to, const void *from, size_t size)
{
    unsigned turn = copier->copies++ % COPIES_FOR_EACH_TRIAL;

    if (LIKELY(turn > 1)) {
        copy(copier->lead > MOST_LEAD / 2, to, from, size);
    } else if (turn == 0) {
        copier->plain_ns = time_copy_ns(false, to, from, size);
        copier->plain_bytes = (uint32_t)size;
    } else if ((uint64_t)time_copy_ns(true, to, from, size) * copier->plain_bytes <
               (uint64_t)copier->plain_ns * size) {
        copier->lead = (uint8_t)min_u64(copier->lead + 1U, MOST_LEAD);
    } else if (copier->lead > 0) {
        copier->lead--;
    }
}
#else
void copy_cold(void *to, const void *from, size_t size, const void *next_from)
{
    __builtin_prefetch(next_from);
    memcpy(to, from, size);
}

void finish_cold_copies(void)
{
}

void copier_copy(struct copier *copier, void *to, const void *from, size_t size)
{
    (void)copier;
    memcpy(to, from, size);
}
#endif
