#include "common/output.h"

#include "common/log.h"

#include <errno.h>
#include <pthread.h>
#include <quiesce/quiesce.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    STATUS_FAILED = 1,
    STATUS_USAGE = 2
};

static pthread_mutex_t failure_lock = PTHREAD_MUTEX_INITIALIZER;
static char failure_line[LINE_BYTES];
static int failure_status;

void format_line(char line[LINE_BYTES], const char *format, va_list values)
{
    (void)vsnprintf(line, LINE_BYTES, format, values);
    for (unsigned char *byte = (unsigned char *)line; *byte; byte++) {
        if (byte[0] == 0xC2 && byte[1] >= 0x80 && byte[1] < 0xA0) { /* A C1 control in UTF-8. */
            byte[0] = byte[1] = '?';
        } else if (*byte < ' ' || *byte == 0x7F) {
            *byte = '?';
        }
    }
}

__attribute__((format(printf, 2, 0))) static void record(int status, const char *format,
                                                         va_list values)
{
    pthread_mutex_lock(&failure_lock);
    if (!failure_status) {
        failure_status = status;
        format_line(failure_line, format, values);
    }
    pthread_mutex_unlock(&failure_lock);
}

void say(const char *format, ...)
{
    char line[LINE_BYTES];
    va_list values;

    va_start(values, format);
    format_line(line, format, values);
    va_end(values);
    log_write_bare("info", line);
}

bool fail(const char *format, ...)
{
    va_list values;

    va_start(values, format);
    record(STATUS_FAILED, format, values);
    va_end(values);
    return false;
}

bool fail_usage(const char *format, ...)
{
    va_list values;

    va_start(values, format);
    record(STATUS_USAGE, format, values);
    va_end(values);
    return false;
}

static const char *cure_for(int error)
{
    switch (error) {
    case ENOSPC:
    case EDQUOT:
        return "free some space or choose another disk";
    case EFBIG:
        return "raise the file size limit (ulimit -f) or choose another file system";
    case EACCES:
    case EPERM:
    case EROFS:
        return "check its permissions and its folder's, or choose another path";
    case EISDIR:
        return "name a file, or pipe a folder through tar";
    case EEXIST:
        return "remove it first or choose another name";
    case EPIPE:
        return "see why the program that reads it ended early";
    case EMFILE:
    case ENFILE:
        return "raise the limit on open files (ulimit -n)";
    case ENOMEM:
    case EAGAIN:
        return "free some memory or raise the process's limits (ulimit -a)";
    case EBADF:
        return "redirect it to a file or a pipe";
    case EIO:
        return "check the device and the kernel's log";
    default:
        return "check the path";
    }
}

bool fail_system(int error, const char *action, const char *object)
{
    char cause[128];

    return fail("cannot %s %s: %s; %s", action, object, strerror_r(error, cause, sizeof cause),
                cure_for(error));
}

bool fail_refused(void)
{
    return fail("%s", qs_last_error());
}

bool is_accepted(qs_status status)
{
    if (status == QS_BAD_ADDRESS) {
        return fail_usage("%s", qs_last_error());
    }
    return status == QS_OK || fail_refused();
}

const char *failure_text(void)
{
    return failure_line;
}

void failure_forget(void)
{
    pthread_mutex_lock(&failure_lock);
    failure_status = 0;
    failure_line[0] = '\0';
    pthread_mutex_unlock(&failure_lock);
}

int failure_report(void)
{
    char line[sizeof "quiesce: " + LINE_BYTES];

    (void)snprintf(line, sizeof line, "quiesce: %s", failure_line);
    log_write_bare("error", line);
    return failure_status == STATUS_USAGE ? STATUS_USAGE : STATUS_FAILED;
}

void format_hex(char *text, const unsigned char *bytes, size_t size)
{
    for (size_t index = 0; index < size; index++) {
        (void)snprintf(text + 2 * index, 3, "%02x", bytes[index]);
    }
}

bool print_json(cJSON *object)
{
    char *text = cJSON_PrintUnformatted(object);

    cJSON_Delete(object);
    if (!text) {
        return fail_system(ENOMEM, "write", "the report");
    }
    puts(text);
    cJSON_free(text);
    return true;
}
