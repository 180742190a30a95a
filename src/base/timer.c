#include "base/timer.h"

static struct timer *meld(struct timer *a, struct timer *b)
{
    if (!a || !b)
        return a ? a : b;
    struct timer *parent = b->due_ns < a->due_ns ? b : a;
    struct timer *child = parent == a ? b : a;

    child->sibling = parent->child;
    if (child->sibling)
        child->sibling->before = child;
    child->before = parent;
    parent->child = child;
    return parent;
}

/* Melds siblings in pairs from the left, and then the pairs from the right. */
static struct timer *meld_siblings(struct timer *first)
{
    struct timer *pairs = NULL;
    struct timer *root = NULL;

    while (first) {
        struct timer *second = first->sibling;
        struct timer *rest = second ? second->sibling : NULL;
        struct timer *pair = meld(first, second);
        pair->sibling = pairs;
        pairs = pair;
        first = rest;
    }
    while (pairs) {
        struct timer *rest = pairs->sibling;
        root = meld(root, pairs);
        pairs = rest;
    }
    return root;
}

NOINLINE void timer_clear(struct timers *timers, struct timer *timer)
{
    if (!timer_is_set(timer))
        return;
    timer->fire = NULL;
    if (timer == timers->earliest) {
        timers->earliest = meld_siblings(timer->child);
        return;
    }
    if (timer->before->child == timer)
        timer->before->child = timer->sibling;
    else
        timer->before->sibling = timer->sibling;
    if (timer->sibling)
        timer->sibling->before = timer->before;
    timers->earliest = meld(timers->earliest, meld_siblings(timer->child));
}

NOINLINE void timer_set(struct timers *timers, struct timer *timer, uint64_t due_ns,
                        timer_function *fire)
{
    timer_clear(timers, timer);
    *timer = (struct timer){.fire = fire, .due_ns = due_ns};
    timers->earliest = meld(timers->earliest, timer);
}

void timers_run(struct timers *timers, uint64_t now_ns)
{
    while (timers->earliest && timers->earliest->due_ns <= now_ns) {
        struct timer *timer = timers->earliest;
        timer_function *fire = timer->fire;

        timer_clear(timers, timer);
        fire(timer);
    }
}
