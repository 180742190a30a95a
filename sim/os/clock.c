#include "os/clock.h"

#include "world/kernel.h"

#include <errno.h>

int __wrap_getentropy(void *bytes, size_t size);

uint64_t os_now_ns(void)
{
    sim_preempt();
    return sim_now_ns();
}

uint64_t os_coarse_ns(void)
{
    uint64_t now_ns = os_now_ns();

    return now_ns - now_ns % sim_traits.tick_ns;
}

int os_stamp(enum os_clock clock, struct timespec *stamp)
{
    *stamp = stamp_at(clock == OS_CLOCK_COARSE ? os_coarse_ns() : os_now_ns());
    return 0;
}

static void fill_randomly(void *bytes, size_t size)
{
    for (size_t done = 0; done < size; done += sizeof(uint64_t)) {
        uint64_t value = sim_random();
        memcpy((char *)bytes + done, &value, min_u64(sizeof(value), size - done));
    }
}

int os_random(void *bytes, size_t size)
{
    if (sim_call_fails("fault: getrandom fails"))
        return -ENOMEM;
    fill_randomly(bytes, size);
    return 0;
}

/* The services' random choices follow the seed too. */
int __wrap_getentropy(void *bytes, size_t size)
{
    fill_randomly(bytes, size);
    return 0;
}
