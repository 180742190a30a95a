/* Time and entropy. */
#ifndef OS_CLOCK_H
#define OS_CLOCK_H

#include "base/basics.h"

/* How far the coarse clock may be behind: two ticks of the slowest kernel. */
#define OS_COARSE_LAG_NS UINT64_C(20000000)

uint64_t os_now_ns(void);
/* The same clock as of the last kernel tick, at a fifth of the cost. */
uint64_t os_coarse_ns(void);
/* Fills at most 256 bytes from the kernel's generator. Returns 0 or -errno. */
int os_random(void *bytes, size_t size);

#endif
