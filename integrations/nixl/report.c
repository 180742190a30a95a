#include "report.h"

#include <stdarg.h>
#include <stdio.h>

void report_line(const char *format, ...)
{
    char line[4 * QS_TEXT_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    for (char *byte = line; *byte; byte++) {
        if (*byte < ' ' || *byte > '~')
            *byte = '?';
    }
    fprintf(stderr, "quiesce-nixl: %s\n", line);
}
