#include "base/error.h"

static _Thread_local char last_error[QS_TEXT_BYTES];

const char *qs_last_error(void)
{
    return last_error;
}

void set_error(const char *format, ...)
{
    char line[QS_TEXT_BYTES];
    va_list arguments;

    /* "Try again" can be the usual answer, and must be cheap. */
    if (!strchr(format, '%')) {
        memcpy(last_error, format, strnlen(format, sizeof(last_error) - 2) + 1);
        return;
    }
    va_start(arguments, format);
    format_line(line, format, arguments);
    va_end(arguments);
    memcpy(last_error, line, strlen(line) + 1);
}
