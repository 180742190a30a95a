#include "os/clock.h"

#include <errno.h>
#include <sys/random.h>

int os_stamp(enum os_clock clock, struct timespec *stamp)
{
    return clock_gettime((clockid_t)clock, stamp);
}

static uint64_t read_clock(enum os_clock clock)
{
    struct timespec stamp;

    os_stamp(clock, &stamp);
    return stamp_ns(&stamp);
}

uint64_t os_now_ns(void)
{
    return read_clock(OS_CLOCK_FINE);
}

uint64_t os_coarse_ns(void)
{
    return read_clock(OS_CLOCK_COARSE);
}

int os_random(void *bytes, size_t size)
{
    while (getrandom(bytes, size, 0) < 0) {
        if (errno != EINTR)
            return -errno;
    }
    return 0;
}
