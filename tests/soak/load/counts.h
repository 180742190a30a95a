/** @file The load's counts. A finding is a broken promise, such as corrupt data. */
#ifndef SOAK_LOAD_COUNTS_H
#define SOAK_LOAD_COUNTS_H

#include <stdbool.h>
#include <stdint.h>

enum count {
    /* Findings, each of which fails the run. */
    COUNT_CORRUPT,
    COUNT_STRAY_WRITES,
    /* Blocks. */
    COUNT_READS,
    COUNT_PINNED_READS,
    COUNT_READ_KIB,
    COUNT_NOT_FOUND,
    COUNT_TORN_MISSES,
    COUNT_STORED,
    COUNT_COPIED,
    COUNT_DELETED,
    /* How operations ended. */
    COUNT_OK,
    COUNT_EXPIRED,
    COUNT_AGAIN,
    COUNT_TIMED_OUT,
    COUNT_CANCELLED,
    COUNT_FAILED,
    COUNT_CANARIES_AFTER_FAILURE,
    COUNTS
};

extern uint64_t counts[COUNTS];

/** The first few findings are printed at once, so that a kill loses none. */
void count_finding(enum count kind, const char *key, const char *what);

/** Prints the totals so far as one line on standard error. */
void counts_say_progress(void);

/** Prints the totals as JSON. Returns false after recording a failure, as it does for a finding. */
bool counts_report(void);

#endif
