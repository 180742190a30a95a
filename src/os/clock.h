/* Time and entropy. */
#ifndef OS_CLOCK_H
#define OS_CLOCK_H

#include "base/basics.h"

#include <time.h>

/* How far the coarse clock may be behind: two ticks of the slowest kernel. */
#define OS_COARSE_LAG_NS UINT64_C(20000000)

enum os_clock {
    OS_CLOCK_FINE = CLOCK_MONOTONIC,
    OS_CLOCK_COARSE = CLOCK_MONOTONIC_COARSE
};

static inline uint64_t stamp_ns(const struct timespec *stamp)
{
    return (uint64_t)stamp->tv_sec * 1000000000 + (uint64_t)stamp->tv_nsec;
}

static inline struct timespec stamp_at(uint64_t time_ns)
{
    return (struct timespec){(time_t)(time_ns / 1000000000), (long)(time_ns % 1000000000)};
}

uint64_t os_now_ns(void);
/* The same clock as of the last kernel tick, at a fifth of the cost. */
uint64_t os_coarse_ns(void);
/*
 * Notes the time by one of the two, and leaves the sums to whoever needs it after all. Returns 0,
 * so that a call which ends with this needs no frame.
 */
int os_stamp(enum os_clock clock, struct timespec *stamp);
/* Fills at most 256 bytes from the kernel's generator. Returns 0 or -errno. */
int os_random(void *bytes, size_t size);

#endif
