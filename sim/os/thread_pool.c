/* A job is two tasks: one runs it within its process, and a later one hands it back. */
#include "os/thread_pool.h"

#include "world/kernel.h"

#include <errno.h>

/* In a timed world: waking a thread, in either direction. */
#define WAKE_NS (5 * SIM_US)

struct thread_pool {
    struct sim_file file;
    struct list unfinished;
    struct list finished;
    unsigned submitted;
    unsigned running;
};

struct sim_job {
    struct link link;
    struct timer task;
    struct thread_pool *pool;
    struct thread_job *job;
    unsigned number;
    bool has_run;
    bool parked; /* Its task came due while the process was frozen. */
    uint64_t blocked_ns;
};

static struct sim_job *running;

static void discard(struct list *entries)
{
    LIST_FOR_EACH (entry, entries, struct sim_job, link) {
        if (running == entry)
            running = NULL; /* A failure jumped out of it. */
        sim_unschedule(&entry->task);
        sim_free(entry);
    }
}

static void close_pool(struct sim_file *file)
{
    struct thread_pool *pool = CONTAINER_OF(file, struct thread_pool, file);

    discard(&pool->unfinished);
    discard(&pool->finished);
    sim_free(pool);
}

static const struct sim_file_kind pool_kind = {"a set of helper threads", close_pool};

int thread_pool_open(struct thread_pool **pool)
{
    if (sim_call_fails("fault: opening the helpers fails"))
        return -EMFILE;
    *pool = sim_alloc(sizeof(**pool));
    list_init(&(*pool)->unfinished);
    list_init(&(*pool)->finished);
    sim_file_install(&(*pool)->file, &pool_kind);
    return 0;
}

void thread_pool_close(struct thread_pool *pool)
{
    if (!list_empty(&pool->unfinished) || !list_empty(&pool->finished))
        sim_fail("the helpers are closed while a job is out");
    os_close(pool->file.fd);
}

int thread_pool_fd(const struct thread_pool *pool)
{
    return pool->file.fd;
}

static uint64_t scheduling_delay_ns(void)
{
    if (sim_traits.helper_cores > 0)
        return WAKE_NS;
    if (!sim_one_in(sim_traits.slow_job_odds))
        return sim_random_below(30 * SIM_US);
    sim_count("fault: a helper thread is slow");
    return sim_random_below(SIM_MS);
}

static void run(struct sim_job *entry)
{
    struct sim_process *last = sim_enter(entry->pool->file.owner);
    struct sim_job *outer = running;
    bool time_stood = sim_stop_time(true);

    sim_trace("job %u runs", entry->number);
    running = entry;
    entry->pool->running++;
    entry->job->run(entry->job);
    entry->has_run = true;
    running = outer;
    sim_stop_time(time_stood);
    sim_enter(last);
}

static void hand_back(struct sim_job *entry)
{
    struct thread_pool *pool = entry->pool;

    if (entry != LIST_FIRST(&pool->unfinished, struct sim_job, link))
        sim_count("reached: a helper job overtakes another");
    pool->running--;
    list_move_to_end(&pool->finished, &entry->link);
    sim_file_set_readiness(&pool->file, OS_READABLE);
}

static void advance(struct timer *task)
{
    struct sim_job *entry = CONTAINER_OF(task, struct sim_job, task);

    entry->parked = entry->pool->file.owner->frozen;
    if (entry->parked) {
        sim_count("reached: a freeze holds up a helper job");
    } else if (entry->has_run) {
        hand_back(entry);
    } else if (sim_traits.helper_cores > 0 && entry->pool->running >= sim_traits.helper_cores) {
        sim_schedule(task, SIM_US, advance);
    } else {
        run(entry);
        sim_schedule(task, add_saturating(entry->blocked_ns, scheduling_delay_ns()), advance);
    }
}

void sim_job_takes(uint64_t time_ns)
{
    if (running)
        running->blocked_ns = add_saturating(running->blocked_ns, time_ns);
}

void sim_jobs_resume(struct sim_process *process)
{
    LIST_FOR_EACH (file, &process->files, struct sim_file, in_owner) {
        if (file->kind != &pool_kind)
            continue;
        struct thread_pool *pool = CONTAINER_OF(file, struct thread_pool, file);
        LIST_FOR_EACH (entry, &pool->unfinished, struct sim_job, link) {
            if (entry->parked)
                sim_schedule(&entry->task, scheduling_delay_ns(), advance);
            entry->parked = false;
        }
    }
}

void thread_pool_submit(struct thread_pool *pool, struct thread_job *job)
{
    struct sim_job *entry = sim_alloc(sizeof(*entry));

    *entry = (struct sim_job){.pool = pool, .job = job, .number = ++pool->submitted};
    list_append(&pool->unfinished, &entry->link);
    sim_trace("submits job %u", entry->number);
    if (sim_call_fails("fault: no helper thread can start")) {
        run(entry);
        hand_back(entry);
    } else {
        uint64_t busy_ns = sim_process_free_ns(pool->file.owner) - sim_now_ns();
        sim_schedule(&entry->task, busy_ns + scheduling_delay_ns(), advance);
    }
    sim_preempt();
}

struct thread_job *thread_pool_take(struct thread_pool *pool)
{
    sim_preempt();
    struct sim_job *entry = LIST_FIRST(&pool->finished, struct sim_job, link);
    if (!entry)
        return NULL;
    struct thread_job *job = entry->job;
    sim_trace("takes back job %u", entry->number);
    list_remove(&entry->link);
    sim_free(entry);
    sim_file_set_readiness(&pool->file, list_empty(&pool->finished) ? 0 : OS_READABLE);
    return job;
}
