/** @file The names and meanings of a node's figures, for `cache stat` and for the metrics. */
#ifndef CLI_CACHE_FIGURES_H
#define CLI_CACHE_FIGURES_H

#include "common/units.h"

#include <quiesce/quiesce.h>

/** One field of a struct of statistics. A list ends with an empty figure. */
struct figure {
    const char *name;
    size_t offset;
    bool is_total; /**< It only grows. */
    enum quantity quantity;
    const char *help;
};

/** Of qs_cache_stats. */
extern const struct figure cache_figures[];
/** Of qs_worker_stats. */
extern const struct figure transport_figures[];

uint64_t figure_value(const struct figure *figure, const void *stats);

/** Adds each figure of the list in @p stats to that in @p sums. */
void figures_add(const struct figure *figure, void *sums, const void *stats);

/** Prints @p stats on standard output, as a table or as JSON. */
bool print_cache_stats(const qs_cache_stats *stats, bool as_json);

#endif
