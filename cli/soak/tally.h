/** @file This process's counts in a soak. A finding is a broken promise, such as corrupt data. */
#ifndef CLI_SOAK_TALLY_H
#define CLI_SOAK_TALLY_H

#include <quiesce/quiesce.h>
#include <stdbool.h>

enum count {
    /* Findings, each of which fails the soak. */
    COUNT_CORRUPT,
    COUNT_LATE_WRITES,
    COUNT_DUPLICATES,
    /* How sends, receives, reads and writes ended. */
    COUNT_OK,
    COUNT_TIMED_OUT,
    COUNT_CANCELLED,
    COUNT_FAILED,
    /* What the soak reached. */
    COUNT_LANE_FAILURES,
    COUNT_MESSAGES,
    COUNT_READS,
    COUNT_WRITES,
    COUNT_REVOKED,
    COUNT_EXPIRED,
    COUNT_CONNECTIONS,
    COUNT_GRACEFUL_CLOSES,
    COUNT_FORCED_CLOSES,
    COUNT_FOUND_BY_SERVER,
    COUNTS
};

#define FINDING_KINDS (COUNT_DUPLICATES + 1)

extern uint64_t tally[COUNTS];

void tally_outcome(qs_status status);

/** Counts @p number findings. The first few are also printed at once, so that a kill loses none. */
__attribute__((format(printf, 3, 4))) void tally_find(enum count kind, uint64_t number,
                                                      const char *format, ...);

/** Brings in the counts that the worker keeps. */
void tally_update(const qs_worker *worker);

/** Prints the totals so far as one line on standard error. */
void tally_say_progress(void);

/** Prints the totals. Returns false after recording a failure, as it does for any finding. */
bool tally_report(bool as_json);

#endif
