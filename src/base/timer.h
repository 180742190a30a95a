/* Timers in an intrusive pairing heap: setting one never allocates. A zeroed timer is not set. */
#ifndef BASE_TIMER_H
#define BASE_TIMER_H

#include "base/basics.h"

struct timer;
typedef void timer_function(struct timer *timer);

struct timer {
    timer_function *fire; /* NULL while not set. */
    uint64_t due_ns;
    struct timer *child;
    struct timer *sibling;
    struct timer *before; /* The elder sibling, or else the parent. */
};

struct timers {
    struct timer *earliest;
};

static inline bool timer_is_set(const struct timer *timer)
{
    return timer->fire != NULL;
}

static inline uint64_t timers_next_ns(const struct timers *timers)
{
    return timers->earliest ? timers->earliest->due_ns : UINT64_MAX;
}

/* Sets or moves a timer. */
void timer_set(struct timers *timers, struct timer *timer, uint64_t due_ns, timer_function *fire);
void timer_clear(struct timers *timers, struct timer *timer);
/* Clears and fires each timer that is due. */
void timers_run(struct timers *timers, uint64_t now_ns);

#endif
