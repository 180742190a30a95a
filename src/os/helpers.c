#include "os/helpers.h"

#include "base/private_fd.h"
#include "base/thread.h"

#include <errno.h>
#include <pthread.h>

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Less than a huge page. A program with vast thread-local data gets the usual stack instead. */
#define STACK_BYTES MIB
#define MAX_THREADS 16
#define MAX_PATIENT_JOBS 6

struct job_queue {
    struct os_job *first;
    struct os_job *last;
    unsigned count;
};

struct os_helpers {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct job_queue waiting;
    struct job_queue deferred; /* Jobs that can wait, past the most that may be under way. */
    struct job_queue finished;
    pthread_t threads[MAX_THREADS];
    unsigned thread_count;
    unsigned running;
    unsigned patient; /* Jobs that can wait, and are waiting or running. */
    bool closing;
    int fd;
};

static void push(struct job_queue *queue, struct os_job *job)
{
    job->next = NULL;
    *(queue->count++ ? &queue->last->next : &queue->first) = job;
    queue->last = job;
}

static struct os_job *pop(struct job_queue *queue)
{
    struct os_job *job = queue->first;

    if (job) {
        queue->first = job->next;
        queue->count--;
    }
    return job;
}

/* The lock is held before and after. */
static void run_job(struct os_helpers *helpers, struct os_job *job)
{
    helpers->running++;
    pthread_mutex_unlock(&helpers->lock);
    job->run(job);
    pthread_mutex_lock(&helpers->lock);
    helpers->running--;
    if (job->can_wait && helpers->deferred.count > 0)
        push(&helpers->waiting, pop(&helpers->deferred));
    else
        helpers->patient -= job->can_wait;
    push(&helpers->finished, job);
    if (helpers->finished.count == 1)
        eventfd_write(helpers->fd, 1);
}

static void *serve(void *argument)
{
    struct os_helpers *helpers = argument;

    pthread_mutex_lock(&helpers->lock);
    while (!helpers->closing) {
        struct os_job *job = pop(&helpers->waiting);
        if (job)
            run_job(helpers, job);
        else
            pthread_cond_wait(&helpers->changed, &helpers->lock);
    }
    pthread_mutex_unlock(&helpers->lock);
    return NULL;
}

static void add_thread(struct os_helpers *helpers)
{
    pthread_t *thread = &helpers->threads[helpers->thread_count];
    pthread_attr_t attributes;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    if (thread_start(thread, &attributes, serve, helpers) == QS_OK ||
        thread_start(thread, NULL, serve, helpers) == QS_OK)
        helpers->thread_count++;
    pthread_attr_destroy(&attributes);
}

int os_helpers_open(struct os_helpers **helpers)
{
    int fd = PRIVATE_FD(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));

    if (fd < 0)
        return -errno;
    *helpers = malloc(sizeof(**helpers));
    if (!*helpers) {
        private_fd_close(fd);
        return -ENOMEM;
    }
    **helpers = (struct os_helpers){
        .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .fd = fd};
    return 0;
}

void os_helpers_close(struct os_helpers *helpers)
{
    pthread_mutex_lock(&helpers->lock);
    helpers->closing = true;
    pthread_cond_broadcast(&helpers->changed);
    pthread_mutex_unlock(&helpers->lock);
    for (unsigned i = 0; i < helpers->thread_count; i++)
        pthread_join(helpers->threads[i], NULL);
    private_fd_close(helpers->fd);
    free(helpers);
}

int os_helpers_fd(const struct os_helpers *helpers)
{
    return helpers->fd;
}

static void start_job(struct os_helpers *helpers, struct os_job *job)
{
    helpers->patient += job->can_wait;
    if (helpers->running + helpers->waiting.count >= helpers->thread_count &&
        helpers->thread_count < MAX_THREADS)
        add_thread(helpers);
    if (helpers->thread_count == 0)
        run_job(helpers, job);
    else
        push(&helpers->waiting, job);
}

void os_helpers_submit(struct os_helpers *helpers, struct os_job *job)
{
    pthread_mutex_lock(&helpers->lock);
    if (job->can_wait && helpers->patient == MAX_PATIENT_JOBS)
        push(&helpers->deferred, job);
    else
        start_job(helpers, job);
    pthread_mutex_unlock(&helpers->lock);
    pthread_cond_signal(&helpers->changed);
}

struct os_job *os_helpers_take(struct os_helpers *helpers)
{
    eventfd_t count = 0;

    pthread_mutex_lock(&helpers->lock);
    struct os_job *job = pop(&helpers->finished);
    if (job && helpers->finished.count == 0)
        eventfd_read(helpers->fd, &count);
    pthread_mutex_unlock(&helpers->lock);
    return job;
}
