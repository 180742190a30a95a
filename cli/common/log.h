/**
 * @file
 * A server's log, on standard error. Any thread may write to it, and none waits for its reader: a
 * line for which there is no room is dropped, and counted in a later one.
 */
#ifndef CLI_LOG_H
#define CLI_LOG_H

#include "common/output.h"

#include <quiesce/worker.h>

/** In the order of --log-format's words. */
enum log_format {
    LOG_TEXT,
    LOG_JSON
};

/** Call it while no other thread logs. @p most is the last qs_log_level that is shown, or 0 for
 * none. */
void log_configure(enum log_format format, unsigned most);

/** Lines are held back until now, so that those which scripts wait for come first. */
void log_start(void);

__attribute__((format(printf, 2, 3))) void log_line(qs_log_level level, const char *format, ...);

/** Writes a line that is no part of the log. It is bare in text, and has this level in JSON. */
void log_write_bare(const char *level, const char *line);

#endif
