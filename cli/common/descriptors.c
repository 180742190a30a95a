#include "common/descriptors.h"

#include "common/log.h"

#include <errno.h>
#include <quiesce/system.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/resource.h>

#define REMINDER_NS (60 * QS_SECOND)

static _Atomic uint64_t quiet_until_ns;

void descriptors_raise_limit(void)
{
    struct rlimit files;

    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        (void)setrlimit(RLIMIT_NOFILE, &files);
    }
}

static bool names_error(const char *line, int error)
{
    char cause[128];

    return strstr(line, strerror_r(error, cause, sizeof cause)) != NULL;
}

bool descriptors_explain(const char *line)
{
    struct rlimit files = {0};
    bool is_machine = names_error(line, ENFILE);

    if (!is_machine && (!names_error(line, EMFILE) || getrlimit(RLIMIT_NOFILE, &files) != 0)) {
        return false;
    }
    if (qs_now_ns() < quiet_until_ns) {
        return true;
    }
    quiet_until_ns = qs_now_ns() + REMINDER_NS;
    if (is_machine) {
        log_line(QS_LOG_WARNING,
                 "clients are kept out: this machine has reached its limit on open files; raise "
                 "fs.file-max");
    } else {
        log_line(
            QS_LOG_WARNING,
            "clients are kept out: this process has reached its limit of %llu open files; raise "
            "the hard limit (ulimit -Hn, or LimitNOFILE for a service)",
            (unsigned long long)files.rlim_cur);
    }
    return true;
}
