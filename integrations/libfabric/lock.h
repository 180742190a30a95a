/*
 * A mutex that favours one thread. A program that polls takes its domain's lock millions of times a
 * second, nearly always from one thread, and the two atomic instructions of a mutex are then a
 * fifth of a poll.
 *
 * While the lock is *biased*, the favoured thread only sets a flag to take it. Any other thread
 * takes the mutex, ends the bias, and waits for that flag to clear. A membarrier() in between
 * stands in for the fence that the favoured thread leaves out.
 */
#ifndef LOCK_H
#define LOCK_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

struct lock {
    _Atomic(void *) favoured; /* Set once, so that only one thread ever writes the flag. */
    atomic_bool is_biased;
    atomic_bool is_held_by_bias;
    pthread_mutex_t mutex;
    /* The mutex covers these. */
    void *last_holder;
    unsigned streak;
};

#define LOCK_INITIALIZER                                                                           \
    {                                                                                              \
        .mutex = PTHREAD_MUTEX_INITIALIZER                                                         \
    }

static inline bool lock_is_favouring(const struct lock *lock)
{
    return atomic_load_explicit(&lock->favoured, memory_order_relaxed) ==
           __builtin_thread_pointer();
}

static inline bool lock_take_by_bias(struct lock *lock)
{
    if (!lock_is_favouring(lock))
        return false;
    atomic_store_explicit(&lock->is_held_by_bias, true, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    if (atomic_load_explicit(&lock->is_biased, memory_order_acquire))
        return true;
    atomic_store_explicit(&lock->is_held_by_bias, false, memory_order_release);
    return false;
}

/* These two take the mutex. The first returns false if another thread has that. */
bool lock_try_mutex(struct lock *lock);
void lock_take_mutex(struct lock *lock);
void lock_release_mutex(struct lock *lock);
/* The same, for a thread that should never be favoured. */
void lock_release_in_background(struct lock *lock);
/* Waits on a condition variable. The caller has the mutex, and has it again afterwards. */
void lock_await(struct lock *lock, pthread_cond_t *condition, const struct timespec *deadline);

static inline void lock_release(struct lock *lock)
{
    if (lock_is_favouring(lock) &&
        atomic_load_explicit(&lock->is_held_by_bias, memory_order_relaxed))
        atomic_store_explicit(&lock->is_held_by_bias, false, memory_order_release);
    else
        lock_release_mutex(lock);
}

#endif
