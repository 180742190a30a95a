/*
 * The text of qs_last_error(), which says why a public call refused. Only the code that answers
 * such a call sets it. Inside the library a failure is a value: see failure.h.
 */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include "base/failure.h"

/* Sets the text of qs_last_error(), which may itself be an argument. */
COLD void set_error(const char *format, ...) PRINTF_LIKE(1);

/* Sets the text and gives the status: `return FAIL(QS_INVALID, "...")`. */
#define FAIL(status, ...) (set_error(__VA_ARGS__), (status))

/* Fails with the status's usual sentence. */
static inline qs_status fail_with(qs_status status)
{
    return FAIL(status, "%s", qs_status_text(status));
}

static inline qs_status fail_null(const char *name)
{
    return FAIL(QS_INVALID, "%s is NULL; pass one", name);
}

/* Gives a failure from inside the library to the caller. */
static inline qs_status fail_as(const struct failure *failure)
{
    return FAIL(failure->status, "%s", failure->text);
}

#define fail_errno(...) fail_as(FAILURE_OF_ERRNO(__VA_ARGS__))

#endif
