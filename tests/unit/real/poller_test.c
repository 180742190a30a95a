/* The poller, the clock and the helper threads. */
#include "fixture.h"
#include "os/clock.h"
#include "os/poller.h"
#include "os/thread_pool.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <quiesce/types.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/eventfd.h>

UNIT_TEST(poller_and_helpers_leave_nothing_open_when_descriptors_run_out)
{
    struct os_poller *poller = NULL;
    struct thread_pool *helpers = NULL;

    for (unsigned allowed = 0; allowed < 3; allowed++) {
        allow_descriptors(allowed);
        assert_int_equal(os_poller_open(&poller), -EMFILE);
    }
    allow_descriptors(0);
    assert_int_equal(thread_pool_open(&helpers), -EMFILE);
}

static void assert_reports(struct os_poller *poller, void *token, unsigned readiness)
{
    struct os_ready ready[OS_READY_MAX];

    await_readable(os_poller_fd(poller));
    assert_int_equal(os_poller_wait(poller, ready, true), 1);
    assert_ptr_equal(ready[0].token, token);
    assert_int_equal(ready[0].readiness, readiness);
}

UNIT_TEST(poller_reports_a_level_each_time_and_a_cause_once)
{
    struct os_poller *poller = NULL;
    int fd = eventfd(1, 0);

    assert_int_equal(os_poller_open(&poller), 0);
    assert_int_equal(os_poller_change(poller, fd, OS_READABLE, &fd), -ENOENT);
    assert_int_equal(os_poller_add(poller, fd, OS_READABLE, &fd), 0);
    assert_int_equal(os_poller_add(poller, fd, OS_READABLE, &fd), -EEXIST);
    assert_reports(poller, &fd, OS_READABLE);
    assert_reports(poller, &fd, OS_READABLE);
    assert_int_equal(os_poller_change(poller, fd, OS_WRITABLE, &fd), 0);
    assert_reports(poller, &fd, OS_WRITABLE);
    os_poller_remove(poller, fd);

    os_poller_wake(poller);
    os_poller_wake(poller);
    assert_reports(poller, NULL, OS_WOKEN);
    os_poller_set_alarm(poller, 0);
    assert_reports(poller, NULL, OS_ALARM);
    uint64_t due_ns = os_now_ns() + QS_MS;
    os_poller_set_alarm(poller, due_ns);
    assert_reports(poller, NULL, OS_ALARM);
    assert_true(os_now_ns() >= due_ns);
    assert_false(is_readable(os_poller_fd(poller)));
    os_poller_close(poller);

    assert_int_equal(os_set_nonblocking(fd), 0);
    os_close(fd);
    assert_int_equal(os_set_nonblocking(-1), -EBADF);
}

UNIT_TEST(coarse_clock_is_never_ahead_and_random_bytes_differ)
{
    uint64_t coarse_ns = os_coarse_ns();
    char bytes[2][32] = {{0}};

    assert_true(coarse_ns <= os_now_ns());
    assert_int_equal(os_random(bytes[0], sizeof(bytes[0])), 0);
    assert_int_equal(os_random(bytes[1], sizeof(bytes[1])), 0);
    assert_memory_not_equal(bytes[0], bytes[1], sizeof(bytes[0]));
}

struct probe {
    struct thread_job job;
    sem_t *gate;
    unsigned runs;
    bool signals_masked;
};

static void run_probe(struct thread_job *job)
{
    struct probe *probe = CONTAINER_OF(job, struct probe, job);
    sigset_t masked;

    if (probe->gate)
        sem_wait(probe->gate);
    pthread_sigmask(SIG_SETMASK, NULL, &masked);
    probe->signals_masked = sigismember(&masked, SIGINT);
    probe->runs++;
}

static struct probe *take_probe(struct thread_pool *helpers)
{
    await_readable(thread_pool_fd(helpers));
    return CONTAINER_OF(thread_pool_take(helpers), struct probe, job);
}

UNIT_TEST(a_blocked_job_delays_no_other_and_each_runs_once)
{
    struct thread_pool *helpers = NULL;
    struct probe probes[100];
    sem_t gate;

    sem_init(&gate, 0, 0);
    assert_int_equal(thread_pool_open(&helpers), 0);
    for (size_t i = 0; i < COUNT_OF(probes); i++) {
        probes[i] = (struct probe){.job.run = run_probe, .gate = i == 0 ? &gate : NULL};
        thread_pool_submit(helpers, &probes[i].job);
    }
    for (size_t i = 1; i < COUNT_OF(probes); i++)
        assert_ptr_not_equal(take_probe(helpers), &probes[0]);
    assert_false(is_readable(thread_pool_fd(helpers)));
    assert_null(thread_pool_take(helpers));
    sem_post(&gate);
    assert_ptr_equal(take_probe(helpers), &probes[0]);
    thread_pool_close(helpers);
    for (size_t i = 0; i < COUNT_OF(probes); i++)
        assert_true(probes[i].runs == 1 && probes[i].signals_masked);
}

UNIT_TEST(fixed_pool_keeps_its_order_and_runs_no_withdrawn_job)
{
    struct thread_pool *pool = NULL;
    struct failure failure;
    struct probe probes[6];
    sem_t gate;

    sem_init(&gate, 0, 0);
    assert_int_equal(thread_pool_open_fixed(&pool, 1, &failure), QS_OK);
    for (size_t i = 0; i < COUNT_OF(probes); i++)
        probes[i] = (struct probe){.job.run = run_probe, .gate = i == 0 ? &gate : NULL};
    for (size_t i = 0; i < 5; i++)
        thread_pool_submit(pool, &probes[i].job);
    assert_true(thread_pool_withdraw(pool, &probes[2].job));
    assert_true(thread_pool_withdraw(pool, &probes[4].job));
    thread_pool_submit(pool, &probes[5].job);
    sem_post(&gate);
    for (size_t i = 0; i < COUNT_OF(probes); i += i == 0 ? 1 : 2) {
        assert_ptr_equal(take_probe(pool), &probes[i]);
        assert_true(probes[i].signals_masked);
        assert_false(thread_pool_withdraw(pool, &probes[i].job));
    }
    thread_pool_stop(pool);
    probes[2].job.is_detached = true;
    thread_pool_submit(pool, &probes[2].job);
    thread_pool_close(pool);
    assert_true(probes[2].runs == 0 && probes[4].runs == 0);
}

static sem_t last_job_ran;

static void run_last_job(struct thread_job *job)
{
    (void)job;
    sem_post(&last_job_ran);
}

UNIT_TEST(closing_after_a_blocked_job_returns_and_the_last_job_still_runs)
{
    static sem_t gate;
    static struct probe blocked = {.job = {.run = run_probe, .is_detached = true}, .gate = &gate};
    static struct thread_job last = {.run = run_last_job};
    struct thread_pool *pool = NULL;
    struct failure failure;

    sem_init(&gate, 0, 0);
    sem_init(&last_job_ran, 0, 0);
    assert_int_equal(thread_pool_open_fixed(&pool, 1, &failure), QS_OK);
    int fd = thread_pool_fd(pool);
    thread_pool_submit(pool, &blocked.job);
    thread_pool_close_after(pool, &last, QS_MS);
    assert_int_not_equal(sem_trywait(&last_job_ran), 0);
    sem_post(&gate);
    sem_wait(&last_job_ran);
    assert_int_equal(blocked.runs, 1);
    while (fcntl(fd, F_GETFD) >= 0) /* The thread frees the pool. */
        sched_yield();
}
