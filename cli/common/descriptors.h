/** @file The limit on open files, of which each client of a server takes at least one. */
#ifndef CLI_DESCRIPTORS_H
#define CLI_DESCRIPTORS_H

#include <stdbool.h>

/** Raises the soft limit to the hard one. */
void descriptors_raise_limit(void);

/** Whether a line of the worker's log is about that limit. If so, logs the cure, once a minute. */
bool descriptors_explain(const char *line);

#endif
