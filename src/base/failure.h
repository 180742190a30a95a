/*
 * A failure as a value: its status, and a sentence that names the cause and the cure. It lives on
 * the stack of whoever handles it, so it needs no memory of its own and nothing frees it.
 */
#ifndef BASE_FAILURE_H
#define BASE_FAILURE_H

#include "base/basics.h"

#include <quiesce/status.h>
#include <stdarg.h>

#define STATUS_LOWEST QS_FENCED

/* Formats one line, with each byte that is not printable ASCII replaced. */
void format_line(char line[QS_TEXT_BYTES], const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));

struct failure {
    qs_status status;
    char text[QS_TEXT_BYTES];
};

/* These fill in a failure and return it. Its old text may be one of the arguments. */
COLD struct failure *failure_format(struct failure *failure, qs_status status, const char *format,
                                    ...) PRINTF_LIKE(3);
/* The text is "cannot ACTION: cause; cure", and the status follows from the errno value. */
COLD struct failure *failure_format_errno(struct failure *failure, int error, const char *action,
                                          ...) PRINTF_LIKE(3);

/* A failure to pass on, which lasts to the end of the block: `lane_fail(lane, FAILURE(...))`. */
#define FAILURE(...) failure_format((struct failure[1]){0}, __VA_ARGS__)
#define FAILURE_OF_ERRNO(...) failure_format_errno((struct failure[1]){0}, __VA_ARGS__)
#define FAILURE_OF_STATUS(status) FAILURE(status, "%s", qs_status_text(status))
#define OUT_OF_MEMORY FAILURE_OF_STATUS(QS_NO_RESOURCES)

/* For a function that reports to its caller: `return FAIL_INTO(failure, QS_NO_DEVICE, "...")`. */
#define FAIL_INTO(failure, status, ...) (failure_format(failure, status, __VA_ARGS__), (status))

#define FAIL_ERRNO_INTO(failure, ...) (failure_format_errno(failure, __VA_ARGS__)->status)

static inline qs_status out_of_memory(struct failure *failure)
{
    return FAIL_INTO(failure, QS_NO_RESOURCES, "%s", qs_status_text(QS_NO_RESOURCES));
}

/* A sentence that several events can share. Every function takes NULL. */
struct error_text {
    uint32_t references;
    char text[];
};

/* Keeps one line of printable ASCII. NULL if out of memory. */
struct error_text *error_text_new(const char *text);
struct error_text *error_text_share(struct error_text *error);
/* Releases the text in *place and stores another there. */
void error_text_replace(struct error_text **place, struct error_text *error);

static inline const char *error_text_of(const struct error_text *error)
{
    return error ? error->text : "";
}

#endif
