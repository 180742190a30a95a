#include "perf/histogram.h"

#include <stddef.h>

#define BUCKETS_PER_POWER (UINT64_C(1) << HISTOGRAM_BITS)

void histogram_add(struct histogram *histogram, uint64_t value, uint64_t times)
{
    uint64_t shift = (uint64_t)(63 - HISTOGRAM_BITS - __builtin_clzll(value | BUCKETS_PER_POWER));

    histogram->counts[shift * BUCKETS_PER_POWER + (value >> shift)] += times;
    histogram->total += times;
}

uint64_t histogram_percentile(const struct histogram *histogram, unsigned percent)
{
    uint64_t rank = (histogram->total * percent + 99) / 100;
    size_t bucket = 0;

    for (uint64_t seen = histogram->counts[0]; seen < rank;) {
        seen += histogram->counts[++bucket];
    }
    uint64_t shift = bucket < BUCKETS_PER_POWER ? 0 : bucket / BUCKETS_PER_POWER - 1;
    uint64_t least = (bucket - shift * BUCKETS_PER_POWER) << shift;
    return least + (UINT64_C(1) << shift) / 2;
}
