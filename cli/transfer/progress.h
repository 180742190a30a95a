/** @file A progress bar on standard error, drawn only if that is a terminal. */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

#define SIZE_UNKNOWN UINT64_MAX

struct progress {
    bool wanted;
    bool visible;
    uint64_t total_bytes; /**< Or SIZE_UNKNOWN. */
    uint64_t started_ns;
    uint64_t drawn_ns;
};

void progress_start(struct progress *progress, uint64_t total_bytes, bool wanted);

/** Redraws the bar, at most ten times a second. */
void progress_update(struct progress *progress, uint64_t done_bytes, uint64_t now_ns);

void progress_erase(struct progress *progress);

#endif
