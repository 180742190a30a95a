#include "services/runner/gate.h"

#include <sched.h>

/* Its address names the thread. */
static _Thread_local char this_thread;

void gate_init(struct gate *gate)
{
    *gate = (struct gate){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
}

void gate_destroy(struct gate *gate)
{
    pthread_cond_destroy(&gate->changed);
    pthread_mutex_destroy(&gate->lock);
}

bool gate_is_held(const struct gate *gate)
{
    return atomic_load_explicit(&gate->holder, memory_order_relaxed) == &this_thread;
}

static void set_depth(struct gate *gate, unsigned depth)
{
    gate->depth = depth;
    atomic_store_explicit(&gate->holder, depth > 0 ? &this_thread : NULL, memory_order_relaxed);
}

void gate_resume(struct gate *gate, unsigned depth)
{
    if (pthread_mutex_trylock(&gate->lock) != 0) {
        atomic_fetch_add(&gate->contenders, 1);
        pthread_mutex_lock(&gate->lock);
        atomic_fetch_sub(&gate->contenders, 1);
        atomic_fetch_add(&gate->turns, 1);
    }
    set_depth(gate, depth);
}

unsigned gate_suspend(struct gate *gate)
{
    unsigned depth = gate->depth;

    set_depth(gate, 0);
    pthread_mutex_unlock(&gate->lock);
    return depth;
}

void gate_enter(struct gate *gate)
{
    if (gate_is_held(gate))
        gate->depth++;
    else
        gate_resume(gate, 1);
}

void gate_leave(struct gate *gate)
{
    if (--gate->depth == 0)
        gate_suspend(gate);
}

/* A mutex is not fair, and a thread that spins would take it back every time. */
void gate_yield(struct gate *gate)
{
    if (atomic_load(&gate->contenders) == 0)
        return;
    unsigned turns = atomic_load(&gate->turns);
    unsigned depth = gate_suspend(gate);
    while (atomic_load(&gate->contenders) > 0 && atomic_load(&gate->turns) == turns)
        sched_yield();
    gate_resume(gate, depth);
}

void gate_wait(struct gate *gate)
{
    unsigned depth = gate->depth;

    set_depth(gate, 0);
    pthread_cond_wait(&gate->changed, &gate->lock);
    set_depth(gate, depth);
}

void gate_broadcast(struct gate *gate)
{
    pthread_cond_broadcast(&gate->changed);
}
