/*
 * A worker with a thread of its own. Whoever holds the gate (has "entered") owns the worker. The
 * thread holds it for each poll, and releases it to sleep on the worker's descriptor. Any call that
 * makes work disarms the worker, which wakes the thread.
 */
#include "services/runner/runner.h"

#include "base/list.h"
#include "base/service.h"
#include "base/sized.h"
#include "base/thread.h"
#include "services/runner/gate.h"
#include "services/runner/numa.h"

#include <errno.h>
#include <poll.h>
#include <quiesce/quiesce.h>
#include <semaphore.h>

#include <stdio.h>
#include <stdlib.h>

#define DEFAULT_SPIN_NS (20 * QS_US)
#define STUCK_RETRY_MS 100
#define STUCK_REPORT_AFTER_NS QS_SECOND

struct qs_runner {
    qs_worker *worker;
    qs_runner_options options;
    uint64_t spin_ns;
    uint64_t spin_until_ns;
    uint64_t completions; /* When the spin began. */
    pthread_t thread;
    struct gate gate;
    /* The rest is under the gate. */
    struct list postponed; /* Events that came while the thread itself was in an await. */
    struct list waiters;
    unsigned closers; /* Threads that wait in a close. */
    bool saw_stuck;
    bool is_closing;
    bool is_stuck;
    bool is_closed;
    bool frees_itself;
    struct failure outcome; /* Of the worker's close. */
};

/* An event with its own copy of the detail, since the next poll frees the original. */
struct saved_event {
    struct link link;
    qs_event event;
    char detail[QS_TEXT_BYTES];
};

/* The runner whose thread this is, if any. */
static _Thread_local qs_runner *own_runner;

static void save_detail(struct saved_event *saved)
{
    if (!saved->event.detail)
        return;
    (void)snprintf(saved->detail, sizeof(saved->detail), "%s", saved->event.detail);
    saved->event.detail = saved->detail;
}

static qs_worker_stats stats_of(const qs_runner *runner)
{
    qs_worker_stats stats = QS_INIT(qs_worker_stats);

    qs_worker_query(runner->worker, &stats);
    return stats;
}

/* The thread sleeps only after a whole spin in which nothing completed. */
static bool keeps_spinning(qs_runner *runner)
{
    uint64_t now_ns = qs_now_ns();

    if (now_ns < runner->spin_until_ns)
        return true;
    uint64_t completions = stats_of(runner).completions;
    if (runner->spin_until_ns != 0 && completions == runner->completions)
        return false;
    runner->completions = completions;
    runner->spin_until_ns = now_ns + runner->spin_ns;
    return runner->spin_ns > 0;
}

static void spin_or_sleep(qs_runner *runner, int timeout_ms)
{
    if (keeps_spinning(runner) || qs_arm(runner->worker) != QS_OK) {
        gate_yield(&runner->gate);
        return;
    }
    struct pollfd work = {.fd = qs_worker_fd(runner->worker), .events = POLLIN};
    unsigned depth = gate_suspend(&runner->gate);
    poll(&work, 1, timeout_ms);
    gate_resume(&runner->gate, depth);
    runner->spin_until_ns = 0;
}

static bool take_event(qs_runner *runner, struct saved_event *saved)
{
    if (qs_poll(runner->worker, &saved->event, 1) != 1)
        return false;
    runner->spin_until_ns = 0;
    runner->saw_stuck |= saved->event.kind == QS_EVENT_STUCK;
    save_detail(saved);
    return true;
}

static void call_on_event(qs_runner *runner, const qs_event *event)
{
    if (runner->options.on_event) {
        unsigned depth = gate_suspend(&runner->gate);
        runner->options.on_event(runner, event, runner->options.user);
        gate_resume(&runner->gate, depth);
    }
    gate_yield(&runner->gate);
}

/* Polls once, and returns whether that brought any event. */
static bool deliver_events(qs_runner *runner)
{
    struct saved_event latest;
    bool has_latest = take_event(runner, &latest);
    bool has_any = has_latest || !list_empty(&runner->postponed);

    if (has_latest) {
        latest.link.next = NULL;
        list_append(&runner->postponed, &latest.link);
    }
    LIST_DRAIN (saved, &runner->postponed, struct saved_event, link) {
        list_remove(&saved->link);
        call_on_event(runner, &saved->event);
        if (saved != &latest)
            free(saved);
    }
    return has_any;
}

/* Closes the worker once it is idle, and once every thread that awaited has left it. */
static bool try_closing(qs_runner *runner)
{
    qs_worker_stats stats = stats_of(runner);

    if (stats.operations > 0 || stats.lingering_peers > 0)
        return false;
    while (!list_empty(&runner->waiters))
        gate_wait(&runner->gate);
    qs_status status = keep_refusal(&runner->outcome, qs_worker_close(runner->worker));
    runner->outcome.status = status;
    runner->saw_stuck |= status == QS_STUCK;
    return status != QS_STUCK;
}

static void close_worker(qs_runner *runner)
{
    uint64_t report_at_ns = qs_now_ns() + STUCK_REPORT_AFTER_NS;

    while (true) {
        if (deliver_events(runner))
            continue;
        if (try_closing(runner))
            break;
        runner->is_stuck = runner->saw_stuck && qs_now_ns() >= report_at_ns;
        if (runner->is_stuck)
            gate_broadcast(&runner->gate);
        spin_or_sleep(runner, STUCK_RETRY_MS);
    }
    runner->worker = NULL;
    runner->is_closed = true;
    gate_broadcast(&runner->gate);
}

static void destroy(qs_runner *runner)
{
    gate_destroy(&runner->gate);
    free(runner);
}

static void *run(void *argument)
{
    qs_runner *runner = own_runner = argument;

    gate_resume(&runner->gate, 1);
    while (!runner->is_closing) {
        if (!deliver_events(runner) && !runner->is_closing)
            spin_or_sleep(runner, -1);
    }
    close_worker(runner);
    while (runner->closers > 0)
        gate_wait(&runner->gate);
    bool frees_itself = runner->frees_itself;
    gate_suspend(&runner->gate);
    if (frees_itself) {
        pthread_detach(pthread_self());
        destroy(runner);
    }
    return NULL;
}

qs_status runner_read_options(const qs_runner_options *given, qs_runner_options *options,
                              qs_worker_options *worker)
{
    qs_status status = sized_read(options, sizeof(*options), given, "qs_runner_options");

    if (status == QS_OK && options->reserved)
        status = fail_reserved("qs_runner_options");
    if (status == QS_OK)
        status = sized_read(worker, sizeof(*worker), options->worker, "qs_worker_options");
    options->struct_size = sizeof(*options);
    options->worker = worker;
    worker->struct_size = sizeof(*worker);
    return status;
}

static qs_status start_thread(qs_runner *runner, uint64_t numa_node)
{
    pthread_attr_t attributes;
    struct failure failure;
    cpu_set_t cpus;

    pthread_attr_init(&attributes);
    if (numa_node && numa_cpus_of((unsigned)(numa_node - QS_NUMA_NODE(0)), &cpus))
        pthread_attr_setaffinity_np(&attributes, sizeof(cpus), &cpus);
    qs_status status = thread_start(&runner->thread, &attributes, run, runner, &failure);
    pthread_attr_destroy(&attributes);
    return status == QS_OK ? QS_OK : fail_as(&failure);
}

static qs_status start(qs_runner *runner, const qs_runner_options *options)
{
    qs_worker_options worker;
    qs_status status = runner_read_options(options, &runner->options, &worker);

    runner->options.worker = NULL; /* It would outlive what it points to. */
    if (status != QS_OK)
        return status;
    runner->spin_ns =
        worker.spin_ns == 0 ? DEFAULT_SPIN_NS : min_u64(worker.spin_ns - 1, INT64_MAX);
    status = qs_worker_open(&worker, &runner->worker);
    return status == QS_OK ? start_thread(runner, worker.numa_node) : status;
}

qs_status qs_runner_open(const qs_runner_options *options, qs_runner **runner)
{
    if (!runner)
        return fail_null("the place for the runner");
    qs_runner *opened = calloc(1, sizeof(*opened));
    if (!opened)
        return fail_with(QS_NO_RESOURCES);
    gate_init(&opened->gate);
    list_init(&opened->postponed);
    list_init(&opened->waiters);
    qs_status status = start(opened, options);
    if (status == QS_OK) {
        *runner = opened;
        return QS_OK;
    }
    qs_worker_close(opened->worker);
    destroy(opened);
    return status;
}

static qs_status fail_closing(void)
{
    return FAIL(QS_CLOSED, "the runner is closing or closed; open another");
}

qs_status qs_runner_enter(qs_runner *runner, qs_worker **worker)
{
    if (!runner || !worker)
        return fail_null("the runner, or the place for its worker,");
    gate_enter(&runner->gate);
    if (runner->is_closing) {
        gate_leave(&runner->gate);
        return fail_closing();
    }
    *worker = runner->worker;
    return QS_OK;
}

void qs_runner_leave(qs_runner *runner)
{
    if (runner && gate_is_held(&runner->gate))
        gate_leave(&runner->gate);
}

bool runner_is_this_thread(const qs_runner *runner)
{
    return own_runner == runner;
}

bool runner_is_entered(const qs_runner *runner)
{
    return gate_is_held(&runner->gate);
}

unsigned runner_suspend(qs_runner *runner)
{
    return gate_is_held(&runner->gate) ? gate_suspend(&runner->gate) : 0;
}

void runner_resume(qs_runner *runner, unsigned entries)
{
    if (entries > 0)
        gate_resume(&runner->gate, entries);
}

struct waiter {
    struct saved_event saved;
    qs_op op;
    sem_t done;
};

static void wake_waiter(qs_worker *worker, const qs_event *event)
{
    struct waiter *waiter = event->user;

    (void)worker;
    waiter->saved.event = *event;
    save_detail(&waiter->saved);
    sem_post(&waiter->done);
}

/* Events are put off, so that `on_event` never runs inside itself. */
static void poll_until_done(qs_runner *runner, struct waiter *waiter)
{
    while (waiter->saved.event.op.id == 0) {
        struct saved_event *saved = calloc(1, sizeof(*saved));

        if (saved && take_event(runner, saved)) {
            list_append(&runner->postponed, &saved->link);
            continue;
        }
        if (!saved)
            qs_poll(runner->worker, NULL, 0);
        free(saved);
        if (waiter->saved.event.op.id == 0)
            spin_or_sleep(runner, -1);
    }
}

static void block_until_done(qs_runner *runner, struct waiter *waiter)
{
    unsigned depth = gate_suspend(&runner->gate);
    while (sem_wait(&waiter->done) != 0 && errno == EINTR)
        continue;
    gate_resume(&runner->gate, depth);
}

static qs_status wait_in_turn(qs_runner *runner, struct waiter *waiter)
{
    LIST_FOR_EACH (other, &runner->waiters, struct waiter, saved.link) {
        if (other->op.id == waiter->op.id && other->saved.event.op.id == 0)
            return FAIL(QS_INVALID, "that operation is awaited already; wait for it once");
    }
    qs_status status = runner->worker ? qs_redirect(runner->worker, waiter->op, wake_waiter, waiter)
                                      : fail_closing();
    if (status != QS_OK)
        return status;
    list_append(&runner->waiters, &waiter->saved.link);
    if (own_runner == runner)
        poll_until_done(runner, waiter);
    else
        block_until_done(runner, waiter);
    list_remove(&waiter->saved.link);
    if (runner->is_closing)
        gate_broadcast(&runner->gate);
    return waiter->saved.event.status;
}

qs_status qs_runner_await(qs_runner *runner, qs_op op, qs_event *event)
{
    struct waiter waiter = {.saved.event.effect = QS_EFFECT_UNKNOWN, .op = op};
    qs_event *result = &waiter.saved.event;

    if (!runner)
        return fail_null("the runner");
    sem_init(&waiter.done, 0, 0);
    gate_enter(&runner->gate);
    result->status = wait_in_turn(runner, &waiter);
    gate_leave(&runner->gate);
    sem_destroy(&waiter.done);
    if (result->detail)
        set_error("%s", result->detail);
    result->user = NULL;
    result->detail = result->status == QS_OK ? NULL : qs_last_error();
    if (event)
        *event = *result;
    return result->status;
}

void runner_start_closing(qs_runner *runner)
{
    gate_enter(&runner->gate);
    if (!runner->is_closing) {
        runner->is_closing = true;
        qs_worker_stop(runner->worker);
        qs_wake(runner->worker);
    }
    gate_leave(&runner->gate);
}

/* The thread has entered. */
static qs_status close_entered(qs_runner *runner)
{
    runner_start_closing(runner);
    if (own_runner == runner)
        return QS_OK;
    runner->closers++;
    while (!runner->is_closed && !runner->is_stuck)
        gate_wait(&runner->gate);
    runner->closers--;
    gate_broadcast(&runner->gate);
    if (!runner->is_closed)
        return fail_with(QS_STUCK);
    return runner->outcome.status == QS_OK ? QS_OK : fail_as(&runner->outcome);
}

qs_status qs_runner_close(qs_runner *runner)
{
    if (!runner)
        return QS_OK;
    gate_enter(&runner->gate);
    qs_status status = close_entered(runner);
    gate_leave(&runner->gate);
    return status;
}

void qs_runner_free(qs_runner *runner)
{
    if (!runner)
        return;
    gate_enter(&runner->gate);
    bool is_closed = close_entered(runner) != QS_STUCK && own_runner != runner;
    runner->frees_itself = !is_closed;
    if (own_runner == runner) {
        gate_leave(&runner->gate);
        return;
    }
    gate_suspend(&runner->gate);
    if (is_closed) {
        pthread_join(runner->thread, NULL);
        destroy(runner);
    }
}
