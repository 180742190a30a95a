/*
 * Threads for calls that can block, so that they hold up no deadline. Jobs start in the order in
 * which they were submitted, on threads that have every signal masked.
 *
 * A worker's pool starts threads on demand, so a job that never returns keeps one thread and delays
 * no other job. A service's pool has a fixed number of threads.
 */
#ifndef OS_THREAD_POOL_H
#define OS_THREAD_POOL_H

#include "base/failure.h"

struct thread_job;
typedef void thread_job_function(struct thread_job *job);

struct thread_job {
    thread_job_function *run;  /* On one of the pool's threads. */
    thread_job_function *done; /* Afterwards, on the owner's thread. It may free the job. */
    struct thread_job *next;
    bool can_wait;    /* No fence waits for it, so it may take only some of the threads. */
    bool is_detached; /* It is never handed back, so `run` may free it or submit it again. */
};

struct thread_pool;

/* Opens a pool that starts threads on demand. Returns 0 or -errno. */
int thread_pool_open(struct thread_pool **pool);
/* Stops the pool and frees it. Every job that is not detached must have been taken back. */
void thread_pool_close(struct thread_pool *pool);
/* Readable while thread_pool_take() has a job. */
int thread_pool_fd(const struct thread_pool *pool);
/* Never fails: if no thread can start, the job runs in this call. */
void thread_pool_submit(struct thread_pool *pool, struct thread_job *job);
/* A job that has run, or NULL. */
struct thread_job *thread_pool_take(struct thread_pool *pool);

/* The rest serve the cache's directory and the services' disks. The simulator has none. */

/* Opens a pool of exactly `thread_count` threads, which all start now. */
qs_status thread_pool_open_fixed(struct thread_pool **pool, unsigned thread_count,
                                 struct failure *failure);
/* Takes back a job that no thread has started. Returns false if one has. */
bool thread_pool_withdraw(struct thread_pool *pool, struct thread_job *job);
/* Waits for the jobs that are running. No other job ever runs, though more may be submitted. */
void thread_pool_stop(struct thread_pool *pool);
/*
 * Closes a pool of one thread after its queued jobs and then `last` have run. If they take longer
 * than `timeout_ns`, this returns and the thread frees the pool. `last` runs as a detached job, and
 * must take back the jobs that the owner has not.
 */
void thread_pool_close_after(struct thread_pool *pool, struct thread_job *last,
                             uint64_t timeout_ns);

#endif
