/* Says why something failed. NIXL has no way to pass a backend's text to the program. */
#ifndef NIXL_REPORT_H
#define NIXL_REPORT_H

#include <quiesce/status.h>

QS_BEGIN_DECLS

/* Writes one line to standard error, with '?' for each byte that is not printable ASCII. */
__attribute__((format(printf, 1, 2))) void report_line(const char *format, ...);

/* Reports a failure, and gives its status. */
#define REPORT(status, ...) (report_line(__VA_ARGS__), (status))

static inline qs_status report_no_memory(void)
{
    return REPORT(QS_NO_RESOURCES, "the process is out of memory");
}

QS_END_DECLS

#endif
