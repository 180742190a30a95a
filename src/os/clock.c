#include "os/clock.h"

#include <errno.h>
#include <sys/random.h>
#include <time.h>

static uint64_t read_clock(clockid_t clock)
{
    struct timespec time;

    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

uint64_t os_now_ns(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

uint64_t os_coarse_ns(void)
{
    return read_clock(CLOCK_MONOTONIC_COARSE);
}

int os_random(void *bytes, size_t size)
{
    while (getrandom(bytes, size, 0) < 0) {
        if (errno != EINTR)
            return -errno;
    }
    return 0;
}
