/** @file Seeded random choices (SplitMix64), the same on every machine. */
#ifndef CLI_RNG_H
#define CLI_RNG_H

#include <stdbool.h>
#include <stdint.h>

static inline uint64_t rng_next(uint64_t *state)
{
    uint64_t value = *state += UINT64_C(0x9e3779b97f4a7c15);

    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}

static inline uint64_t rng_below(uint64_t *state, uint64_t limit)
{
    return rng_next(state) % limit;
}

static inline bool rng_one_in(uint64_t *state, uint64_t odds)
{
    return rng_below(state, odds) == 0;
}

/** From 1 to @p most, with its top @p octaves powers of two about equally likely. */
static inline uint64_t rng_spread(uint64_t *state, uint64_t most, unsigned octaves)
{
    uint64_t limit = most >> rng_below(state, octaves);

    return limit ? 1 + rng_below(state, limit) : 1;
}

#endif
