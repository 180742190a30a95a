/* Adding figures to a page of metrics. Running out of memory is remembered, and reported once. */
#ifndef BASE_METRICS_H
#define BASE_METRICS_H

#include "base/error.h"

#include <quiesce/metrics.h>

#define STATUS_COUNT (1 - STATUS_LOWEST)

/* In a table of qs_figure. */
#define FIGURE_TOTAL(type, field, help)                                                            \
    {                                                                                              \
#field, help, offsetof(type, field), 1                                                     \
    }
#define FIGURE_AMOUNT(type, field, help)                                                           \
    {                                                                                              \
#field, help, offsetof(type, field), 0                                                     \
    }

/* The buckets end at 1 us times each power of two up to 34 s, and the last one has the rest. */
#define TIME_BUCKETS 27

struct time_histogram {
    uint64_t counts[TIME_BUCKETS];
    uint64_t sum_ns;
};

static inline void time_histogram_add(struct time_histogram *histogram, uint64_t time_ns)
{
    uint64_t bucket = time_ns <= QS_US ? 0 : 1 + log2_floor((time_ns - 1) / QS_US);

    histogram->counts[min_u64(bucket, TIME_BUCKETS - 1)]++;
    histogram->sum_ns += time_ns;
}

/* Each is named quiesce_GROUP_NAME. The table ends with an empty figure. */
void metrics_add_figures(qs_metrics *metrics, const char *group, const qs_figure *figures,
                         const void *stats);
/* The counts are by the negated status. `method` is a label, which may be NULL. */
void metrics_add_failures(qs_metrics *metrics, const char *name, const char *help,
                          const char *method, const uint64_t counts[STATUS_COUNT]);
void metrics_add_times(qs_metrics *metrics, const char *name, const char *help, const char *method,
                       const struct time_histogram *histogram);
/* The result for a public call that has added something. */
qs_status metrics_status(const qs_metrics *metrics);

#endif
