/** @file Percentiles of any number of times, in fixed memory and to within 0.2%. */
#ifndef CLI_PERF_HISTOGRAM_H
#define CLI_PERF_HISTOGRAM_H

#include <stdint.h>

/** Each power of two is cut into 2^HISTOGRAM_BITS buckets. */
#define HISTOGRAM_BITS 8

struct histogram {
    uint64_t total;
    uint64_t counts[(65 - HISTOGRAM_BITS) << HISTOGRAM_BITS];
};

void histogram_add(struct histogram *histogram, uint64_t value, uint64_t times);

/** The least value that at least @p percent of the values do not exceed. */
uint64_t histogram_percentile(const struct histogram *histogram, unsigned percent);

#endif
