/* The clock and the tasks. */
#include "world/kernel.h"

/* Far from zero, so that a duration that is taken for a time shows. */
#define START_NS (1000 * SIM_SECOND)

static struct timers tasks;
static uint64_t now_ns;
static bool time_stands;
static uint64_t (*run_others)(struct sim_process *blocked);
static void (*wait_elsewhere)(int fd);

void sim_schedule_open(void)
{
    now_ns = START_NS;
    time_stands = false;
    run_others = NULL;
    wait_elsewhere = NULL;
}

void sim_schedule_close(void)
{
    while (tasks.earliest)
        timer_clear(&tasks, tasks.earliest);
}

uint64_t sim_now_ns(void)
{
    return now_ns;
}

void sim_schedule(struct timer *task, uint64_t delay_ns, timer_function *run)
{
    timer_set(&tasks, task, add_saturating(now_ns, delay_ns), run);
}

void sim_unschedule(struct timer *task)
{
    timer_clear(&tasks, task);
}

uint64_t sim_next_task_ns(void)
{
    return timers_next_ns(&tasks);
}

bool sim_stop_time(bool stopped)
{
    bool before = time_stands;

    time_stands = stopped;
    return before;
}

void sim_run_until(uint64_t time_ns)
{
    if (time_stands)
        sim_fail("a task tried to wait; only a process or the main loop can");
    struct sim_process *process = sim_enter(NULL);

    time_stands = true;
    while (tasks.earliest && tasks.earliest->due_ns <= time_ns) {
        now_ns = tasks.earliest->due_ns;
        timers_run(&tasks, now_ns);
    }
    time_stands = false;
    now_ns = max_u64(now_ns, time_ns);
    sim_enter(process);
}

void sim_set_timed(unsigned helper_cores)
{
    sim_traits.helper_cores = helper_cores;
}

uint64_t sim_process_free_ns(const struct sim_process *process)
{
    return max_u64(process->free_ns, now_ns);
}

void sim_spend(uint64_t time_ns)
{
    if (sim_traits.helper_cores == 0)
        return;
    if (time_stands)
        sim_job_takes(time_ns);
    else
        sim_caller()->free_ns = sim_process_free_ns(sim_caller()) + time_ns;
}

void sim_preempt(void)
{
    if (time_stands || sim_traits.helper_cores > 0)
        return;
    uint64_t draw = sim_random();
    uint64_t until_ns = now_ns + 10 + (draw % 8 == 0 ? (draw >> 32) % 1991 : draw >> 56);

    if (LIKELY(until_ns < timers_next_ns(&tasks))) {
        now_ns = until_ns;
        return;
    }
    struct sim_process *process = sim_current();
    if (process)
        process->calls_under_way++;
    sim_run_until(until_ns);
    if (process)
        process->calls_under_way--;
}

void sim_while_blocked(uint64_t (*others)(struct sim_process *blocked))
{
    run_others = others;
}

void sim_block_by(void (*wait_until_readable)(int fd))
{
    wait_elsewhere = wait_until_readable;
}

void sim_block_on(int fd)
{
    struct sim_process *process = sim_caller();

    if (wait_elsewhere) {
        wait_elsewhere(fd);
        return;
    }
    process->calls_under_way++;
    while (!sim_fd_is_readable(fd)) {
        sim_enter(NULL);
        uint64_t due_ns = run_others ? run_others(process) : UINT64_MAX;
        if (sim_fd_is_readable(fd))
            break;
        due_ns = min_u64(due_ns, sim_next_task_ns());
        if (due_ns == UINT64_MAX)
            sim_fail("process %u sleeps, and nothing will ever wake it", process->number);
        sim_run_until(max_u64(due_ns, now_ns + 1));
    }
    process->calls_under_way--;
    sim_enter(process);
}
