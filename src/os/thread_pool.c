#include "os/thread_pool.h"

#include "base/private_fd.h"
#include "base/thread.h"

#include <errno.h>
#include <pthread.h>
#include <quiesce/types.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <time.h>

/* Less than a huge page. A program with vast thread-local data gets the usual stack instead. */
#define STACK_BYTES MIB
#define MAX_THREADS 16
#define MAX_PATIENT_JOBS 6

struct job_queue {
    struct thread_job *first;
    struct thread_job *last;
    unsigned count;
};

struct thread_pool {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct job_queue waiting;
    struct job_queue deferred; /* Jobs that can wait, past the most that may be under way. */
    struct job_queue finished;
    unsigned max_threads;
    unsigned thread_count;
    unsigned running;
    unsigned patient; /* Jobs that can wait, and are waiting or running. */
    bool closing;
    struct thread_job *last_job; /* From thread_pool_close_after(). */
    bool frees_itself;           /* That call has timed out. */
    int fd;
    pthread_t threads[];
};

static void push(struct job_queue *queue, struct thread_job *job)
{
    job->next = NULL;
    *(queue->count++ ? &queue->last->next : &queue->first) = job;
    queue->last = job;
}

static struct thread_job *pop(struct job_queue *queue)
{
    struct thread_job *job = queue->first;

    if (job) {
        queue->first = job->next;
        queue->count--;
    }
    return job;
}

/* The lock is held before and after. */
static void run_job(struct thread_pool *pool, struct thread_job *job)
{
    bool can_wait = job->can_wait;
    bool is_detached = job->is_detached;

    pool->running++;
    pthread_mutex_unlock(&pool->lock);
    job->run(job);
    pthread_mutex_lock(&pool->lock);
    pool->running--;
    if (can_wait && pool->deferred.count > 0)
        push(&pool->waiting, pop(&pool->deferred));
    else
        pool->patient -= can_wait;
    if (is_detached)
        return;
    push(&pool->finished, job);
    if (pool->finished.count == 1)
        eventfd_write(pool->fd, 1);
}

static void destroy(struct thread_pool *pool)
{
    private_fd_close(pool->fd);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

static void *serve(void *argument)
{
    struct thread_pool *pool = argument;

    pthread_mutex_lock(&pool->lock);
    while (!pool->closing) {
        struct thread_job *job = pop(&pool->waiting);

        if (!job) {
            pthread_cond_wait(&pool->changed, &pool->lock);
            continue;
        }
        bool is_last = job == pool->last_job;
        run_job(pool, job);
        pool->closing |= is_last;
    }
    bool frees_itself = pool->frees_itself;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    if (frees_itself)
        destroy(pool);
    return NULL;
}

static void add_thread(struct thread_pool *pool)
{
    pthread_t *thread = &pool->threads[pool->thread_count];
    pthread_attr_t attributes;
    struct failure ignored;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    if (thread_start(thread, &attributes, serve, pool, &ignored) == QS_OK ||
        thread_start(thread, NULL, serve, pool, &ignored) == QS_OK)
        pool->thread_count++;
    pthread_attr_destroy(&attributes);
}

static int open_pool(struct thread_pool **pool, unsigned max_threads)
{
    int fd = PRIVATE_FD(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));

    if (fd < 0)
        return -errno;
    *pool = malloc(sizeof(**pool) + max_threads * sizeof(pthread_t));
    if (!*pool) {
        private_fd_close(fd);
        return -ENOMEM;
    }
    **pool = (struct thread_pool){.lock = PTHREAD_MUTEX_INITIALIZER,
                                  .changed = PTHREAD_COND_INITIALIZER,
                                  .max_threads = max_threads,
                                  .fd = fd};
    return 0;
}

int thread_pool_open(struct thread_pool **pool)
{
    return open_pool(pool, MAX_THREADS);
}

qs_status thread_pool_open_fixed(struct thread_pool **pool, unsigned thread_count,
                                 struct failure *failure)
{
    struct thread_pool *opened = NULL;

    if (open_pool(&opened, thread_count) != 0 || !opened)
        return out_of_memory(failure);
    for (; opened->thread_count < thread_count; opened->thread_count++) {
        if (thread_start(&opened->threads[opened->thread_count], NULL, serve, opened, failure) !=
            QS_OK) {
            thread_pool_close(opened);
            return QS_NO_RESOURCES;
        }
    }
    *pool = opened;
    return QS_OK;
}

void thread_pool_stop(struct thread_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    unsigned thread_count = pool->thread_count;
    pool->thread_count = 0;
    pool->closing = true;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    for (unsigned i = 0; i < thread_count; i++)
        pthread_join(pool->threads[i], NULL);
}

void thread_pool_close(struct thread_pool *pool)
{
    thread_pool_stop(pool);
    destroy(pool);
}

void thread_pool_close_after(struct thread_pool *pool, struct thread_job *last, uint64_t timeout_ns)
{
    struct timespec until;

    assert(pool->thread_count == 1);
    clock_gettime(CLOCK_REALTIME, &until);
    uint64_t nanoseconds = (uint64_t)until.tv_nsec + timeout_ns;
    until.tv_sec += (time_t)(nanoseconds / QS_SECOND);
    until.tv_nsec = (long)(nanoseconds % QS_SECOND);
    last->is_detached = true;
    pthread_mutex_lock(&pool->lock);
    pool->last_job = last;
    push(&pool->waiting, last);
    pthread_cond_broadcast(&pool->changed);
    while (!pool->closing && pthread_cond_timedwait(&pool->changed, &pool->lock, &until) == 0)
        continue;
    bool has_ended = pool->closing;
    pthread_t thread = pool->threads[0];
    pool->frees_itself = !has_ended;
    pthread_mutex_unlock(&pool->lock);
    if (has_ended)
        thread_pool_close(pool);
    else
        pthread_detach(thread);
}

int thread_pool_fd(const struct thread_pool *pool)
{
    return pool->fd;
}

static void start_job(struct thread_pool *pool, struct thread_job *job)
{
    pool->patient += job->can_wait;
    if (!pool->closing && pool->running + pool->waiting.count >= pool->thread_count &&
        pool->thread_count < pool->max_threads)
        add_thread(pool);
    if (!pool->closing && pool->thread_count == 0)
        run_job(pool, job);
    else
        push(&pool->waiting, job);
}

void thread_pool_submit(struct thread_pool *pool, struct thread_job *job)
{
    pthread_mutex_lock(&pool->lock);
    if (job->can_wait && pool->patient == MAX_PATIENT_JOBS)
        push(&pool->deferred, job);
    else
        start_job(pool, job);
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_signal(&pool->changed);
}

bool thread_pool_withdraw(struct thread_pool *pool, struct thread_job *job)
{
    struct job_queue *queue = &pool->waiting;
    struct thread_job *previous = NULL;

    assert(!job->can_wait);
    pthread_mutex_lock(&pool->lock);
    struct thread_job *found = queue->first;
    for (; found && found != job; found = found->next)
        previous = found;
    if (found) {
        *(previous ? &previous->next : &queue->first) = job->next;
        if (queue->last == job)
            queue->last = previous;
        queue->count--;
    }
    pthread_mutex_unlock(&pool->lock);
    return found != NULL;
}

struct thread_job *thread_pool_take(struct thread_pool *pool)
{
    eventfd_t count = 0;

    pthread_mutex_lock(&pool->lock);
    struct thread_job *job = pop(&pool->finished);
    if (job && pool->finished.count == 0)
        eventfd_read(pool->fd, &count);
    pthread_mutex_unlock(&pool->lock);
    return job;
}
