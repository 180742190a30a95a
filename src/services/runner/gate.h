/*
 * A gate is a recursive mutex with a condition variable. Its holder can also release it fully for a
 * while, or yield it to a waiting thread.
 */
#ifndef SERVICES_RUNNER_GATE_H
#define SERVICES_RUNNER_GATE_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

struct gate {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    atomic_uint contenders; /* Threads that wait for the lock. */
    atomic_uint turns;      /* Counts the times that they got it. */
    _Atomic(const void *) holder;
    unsigned depth;
};

void gate_init(struct gate *gate);
void gate_destroy(struct gate *gate);
bool gate_is_held(const struct gate *gate);
void gate_enter(struct gate *gate);
/* The rest are for the holder. */
void gate_leave(struct gate *gate);
/* Lets go however deeply it is held, and returns the depth for gate_resume(). */
unsigned gate_suspend(struct gate *gate);
void gate_resume(struct gate *gate, unsigned depth);
/* Lets a thread that waits have a turn. */
void gate_yield(struct gate *gate);
void gate_wait(struct gate *gate);
void gate_broadcast(struct gate *gate);

#endif
