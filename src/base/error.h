/* The sentence that goes with a failure. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include "base/basics.h"

#include <quiesce/status.h>
#include <stdarg.h>

#define STATUS_LOWEST QS_UNCONFIRMED

/* Formats one line, with each byte that is not printable ASCII replaced. */
void format_line(char line[QS_TEXT_BYTES], const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));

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

/* Fails with "cannot ACTION: cause; cure" for an errno value. Never QS_OK. */
COLD qs_status fail_errno(int error, const char *action, ...) PRINTF_LIKE(2);

/* A sentence that several events can share. Every function takes NULL. */
struct note {
    uint32_t references;
    char text[];
};

/* Keeps one line of printable ASCII. NULL if out of memory. */
struct note *note_new(const char *text);
struct note *note_share(struct note *note);
/* Releases the note in *place and stores another there. */
void note_replace(struct note **place, struct note *note);

static inline const char *note_text(const struct note *note)
{
    return note ? note->text : "";
}

#endif
