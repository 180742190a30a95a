/** @file The cache's figures, as `cache stat` and `cache serve` print them. */
#ifndef CLI_CACHE_REPORT_H
#define CLI_CACHE_REPORT_H

#include <quiesce/quiesce.h>
#include <stdbool.h>

void add_cache_stats(qs_cache_stats *sums, const qs_cache_stats *stats);

bool print_cache_stats(const qs_cache_stats *stats, bool as_json);

#endif
