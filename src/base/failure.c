#include "base/failure.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

static void make_printable(char *line)
{
    for (char *at = line; *at; at++) {
        if (*at < ' ' || *at > '~')
            *at = '?';
    }
}

void format_line(char line[QS_TEXT_BYTES], const char *format, va_list arguments)
{
    (void)vsnprintf(line, QS_TEXT_BYTES, format, arguments);
    make_printable(line);
}

struct failure *failure_format(struct failure *failure, qs_status status, const char *format, ...)
{
    char line[QS_TEXT_BYTES];
    va_list arguments;

    va_start(arguments, format);
    format_line(line, format, arguments);
    va_end(arguments);
    memcpy(failure->text, line, strlen(line) + 1);
    failure->status = status;
    return failure;
}

static const struct errno_meaning {
    int error;
    qs_status status;
    const char *cure;
} errno_meanings[] = {
    {EMFILE, QS_NO_RESOURCES, "raise the limit on open files (ulimit -n)"},
    {ENFILE, QS_NO_RESOURCES, "raise fs.file-max or close other files"},
    {ENOMEM, QS_NO_RESOURCES, "free memory, or raise the limits on it (ulimit -l and -v)"},
    {ENOBUFS, QS_NO_RESOURCES, "free memory"},
    {ENOSPC, QS_NO_RESOURCES, "free memory, or raise the system's limit"},
    {EFBIG, QS_NO_RESOURCES, "raise the limit on file size (ulimit -f) or use a smaller pool"},
    {EADDRINUSE, QS_ADDRESS_IN_USE, "stop what listens there, or choose another port or name"},
    {EADDRNOTAVAIL, QS_NO_ADDRESS, "use an address that this machine has"},
    {EAFNOSUPPORT, QS_NO_ADDRESS, "use an address family that this machine has"},
    {EACCES, QS_NO_ADDRESS, "use a port above 1023, or check the permissions"},
    {ENODEV, QS_NO_DEVICE, "use the address of an RDMA device (see quiesce info), or tcp://"},
    {ECONNREFUSED, QS_PEER_CLOSED, "check the address and that the other side is listening"},
    {ECONNRESET, QS_PEER_CLOSED, "check the other side and the network"},
    {EPIPE, QS_PEER_CLOSED, "check the other side and the network"},
    {0, QS_UNREACHABLE, "check the other side and the network"},
};

struct failure *failure_format_errno(struct failure *failure, int error, const char *action, ...)
{
    const struct errno_meaning *meaning = errno_meanings;
    char line[QS_TEXT_BYTES];
    char cause[128];
    va_list arguments;

    while (meaning->error != 0 && meaning->error != error)
        meaning++;
    va_start(arguments, action);
    format_line(line, action, arguments);
    va_end(arguments);
    return failure_format(failure, meaning->status, "cannot %s: %s; %s", line,
                          strerror_r(error, cause, sizeof(cause)), meaning->cure);
}

struct error_text *error_text_new(const char *text)
{
    size_t length = min_u64(strlen(text), QS_TEXT_BYTES - 1);
    struct error_text *error = malloc(sizeof(*error) + length + 1);

    if (error) {
        error->references = 1;
        memcpy(error->text, text, length);
        error->text[length] = '\0';
        make_printable(error->text);
    }
    return error;
}

struct error_text *error_text_share(struct error_text *error)
{
    if (error)
        error->references++;
    return error;
}

void error_text_replace(struct error_text **place, struct error_text *error)
{
    if (*place && --(*place)->references == 0)
        free(*place);
    *place = error;
}
