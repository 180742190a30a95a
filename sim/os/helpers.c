/* A job is two tasks: one runs it within its process, and a later one hands it back. */
#include "os/helpers.h"

#include "world/kernel.h"

#include <errno.h>

struct os_helpers {
    struct sim_file file;
    struct list unfinished;
    struct list finished;
    unsigned submitted;
};

struct errand {
    struct link link;
    struct timer task;
    struct os_helpers *helpers;
    struct os_job *job;
    unsigned number;
    bool has_run;
    bool parked; /* Its task came due while the process was frozen. */
    uint64_t blocked_ns;
};

static struct errand *running;

static void discard(struct list *errands)
{
    LIST_FOR_EACH (errand, errands, struct errand, link) {
        if (running == errand)
            running = NULL; /* A failure jumped out of it. */
        sim_unschedule(&errand->task);
        sim_free(errand);
    }
}

static void close_helpers(struct sim_file *file)
{
    struct os_helpers *helpers = CONTAINER_OF(file, struct os_helpers, file);

    discard(&helpers->unfinished);
    discard(&helpers->finished);
    sim_free(helpers);
}

static const struct sim_file_kind helpers_kind = {"a set of helper threads", close_helpers};

int os_helpers_open(struct os_helpers **helpers)
{
    if (sim_call_fails("fault: opening the helpers fails"))
        return -EMFILE;
    *helpers = sim_alloc(sizeof(**helpers));
    list_init(&(*helpers)->unfinished);
    list_init(&(*helpers)->finished);
    sim_file_install(&(*helpers)->file, &helpers_kind);
    return 0;
}

void os_helpers_close(struct os_helpers *helpers)
{
    if (!list_empty(&helpers->unfinished) || !list_empty(&helpers->finished))
        sim_fail("the helpers are closed while a job is out");
    os_close(helpers->file.fd);
}

int os_helpers_fd(const struct os_helpers *helpers)
{
    return helpers->file.fd;
}

static uint64_t scheduling_delay_ns(void)
{
    if (!sim_one_in(sim_traits.slow_job_odds))
        return sim_random_below(30 * SIM_US);
    sim_count("fault: a helper thread is slow");
    return sim_random_below(SIM_MS);
}

static void run(struct errand *errand)
{
    struct sim_process *last = sim_enter(errand->helpers->file.owner);
    struct errand *outer = running;
    bool time_stood = sim_stop_time(true);

    sim_trace("job %u runs", errand->number);
    running = errand;
    errand->job->run(errand->job);
    errand->has_run = true;
    running = outer;
    sim_stop_time(time_stood);
    sim_enter(last);
}

static void hand_back(struct errand *errand)
{
    struct os_helpers *helpers = errand->helpers;

    if (errand != LIST_FIRST(&helpers->unfinished, struct errand, link))
        sim_count("reached: a helper job overtakes another");
    list_move_to_end(&helpers->finished, &errand->link);
    sim_file_set_readiness(&helpers->file, OS_READABLE);
}

static void advance(struct timer *task)
{
    struct errand *errand = CONTAINER_OF(task, struct errand, task);

    errand->parked = errand->helpers->file.owner->frozen;
    if (errand->parked) {
        sim_count("reached: a freeze holds up a helper job");
    } else if (errand->has_run) {
        hand_back(errand);
    } else {
        run(errand);
        sim_schedule(task, add_saturating(errand->blocked_ns, scheduling_delay_ns()), advance);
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
        if (file->kind != &helpers_kind)
            continue;
        struct os_helpers *helpers = CONTAINER_OF(file, struct os_helpers, file);
        LIST_FOR_EACH (errand, &helpers->unfinished, struct errand, link) {
            if (errand->parked)
                sim_schedule(&errand->task, scheduling_delay_ns(), advance);
            errand->parked = false;
        }
    }
}

void os_helpers_submit(struct os_helpers *helpers, struct os_job *job)
{
    struct errand *errand = sim_alloc(sizeof(*errand));

    *errand = (struct errand){.helpers = helpers, .job = job, .number = ++helpers->submitted};
    list_append(&helpers->unfinished, &errand->link);
    sim_trace("submits job %u", errand->number);
    if (sim_call_fails("fault: no helper thread can start")) {
        run(errand);
        hand_back(errand);
    } else {
        sim_schedule(&errand->task, scheduling_delay_ns(), advance);
    }
    sim_preempt();
}

struct os_job *os_helpers_take(struct os_helpers *helpers)
{
    sim_preempt();
    struct errand *errand = LIST_FIRST(&helpers->finished, struct errand, link);
    if (!errand)
        return NULL;
    struct os_job *job = errand->job;
    sim_trace("takes back job %u", errand->number);
    list_remove(&errand->link);
    sim_free(errand);
    sim_file_set_readiness(&helpers->file, list_empty(&helpers->finished) ? 0 : OS_READABLE);
    return job;
}
