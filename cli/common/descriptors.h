/** @file The limit on open files, of which each client of a server takes at least one. */
#ifndef CLI_DESCRIPTORS_H
#define CLI_DESCRIPTORS_H

#include <quiesce/worker.h>

/** Raises the soft limit to the hard one. */
void descriptors_raise_limit(void);

/** From now on, reports running out of descriptors: at once, and then at most once a minute. */
void descriptors_watch(void);

/** The worker's log function. It looks for lines that say descriptors have run out. */
void descriptors_take_log_line(void *user, qs_log_level level, const char *line);

#endif
