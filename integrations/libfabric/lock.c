#include "lock.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Ending a bias costs as much as this many turns with the mutex, or a little less. */
#define STREAK_FOR_BIAS 1024

static bool order_memory(int command)
{
    return syscall(SYS_membarrier, command, 0, 0) == 0;
}

/* The favoured thread may have been preempted by this one, so the wait gives up the core. */
static void end_bias(struct lock *lock)
{
    if (!atomic_load(&lock->is_biased))
        return;
    atomic_store(&lock->is_biased, false);
    lock->streak = 0;
    if (lock_is_favouring(lock))
        return;
    while (!order_memory(MEMBARRIER_CMD_PRIVATE_EXPEDITED) || atomic_load(&lock->is_held_by_bias))
        nanosleep(&(struct timespec){.tv_nsec = 1000}, NULL);
}

bool lock_try_mutex(struct lock *lock)
{
    if (pthread_mutex_trylock(&lock->mutex) != 0)
        return false;
    end_bias(lock);
    return true;
}

void lock_take_mutex(struct lock *lock)
{
    pthread_mutex_lock(&lock->mutex);
    end_bias(lock);
}

void lock_await(struct lock *lock, pthread_cond_t *condition, const struct timespec *deadline)
{
    pthread_cond_clockwait(condition, &lock->mutex, CLOCK_MONOTONIC, deadline);
    end_bias(lock);
}

/* Where the kernel refuses membarrier(), no thread is ever favoured. */
static void offer_bias(struct lock *lock, void *thread)
{
    if (!atomic_load(&lock->favoured) && order_memory(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED))
        atomic_store(&lock->favoured, thread);
    atomic_store(&lock->is_biased, lock_is_favouring(lock));
}

__attribute__((noinline)) void lock_release_mutex(struct lock *lock)
{
    void *thread = __builtin_thread_pointer();

    lock->streak = thread == lock->last_holder ? lock->streak + 1 : 0;
    lock->last_holder = thread;
    if (lock->streak == STREAK_FOR_BIAS)
        offer_bias(lock, thread);
    pthread_mutex_unlock(&lock->mutex);
}

void lock_release_in_background(struct lock *lock)
{
    lock->last_holder = NULL;
    pthread_mutex_unlock(&lock->mutex);
}
