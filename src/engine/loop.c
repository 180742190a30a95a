/* One round of work, and sleeping until there is more. */
#include "engine/op.h"

#include <errno.h>

/* What one poll may copy for transfers, so that deadlines get their turn. */
#define COPY_BUDGET_BYTES (2 * MIB)
/* A spinning worker reads the clock about this often. */
#define TICK_NS (10 * QS_US)
#define MAX_STRIDE 256
/* The packets of a fast stream come a few spins apart at most. */
#define STREAM_SPINS 4
/* How often a spinning worker asks the poller, if it has sources that only the poller tells of. */
#define POLLER_OFTEN_NS (20 * QS_US)
#define POLLER_SELDOM_NS (250 * QS_US)
/* With more hot sources than this, idle ones are armed and no longer polled. */
#define ALWAYS_HOT_SOURCES 4
#define COOLING_NS QS_MS
/* How long the poller is asked in every poll, once it is the only one who can tell of work. */
#define POLLER_BUSY_NS (2 * QS_MS)

static void threads_are_ready(struct watch *watch, unsigned readiness)
{
    (void)readiness;
    CONTAINER_OF(watch, struct loop, threads_watch)->threads_have_results = true;
}

qs_status engine_open(qs_worker *worker, const struct engine_handlers *handlers, uint32_t salt)
{
    struct loop *loop = &worker->loop;

    worker->handlers = handlers;
    worker->round = 1;
    worker->now_ns = os_now_ns();
    worker->ops.limit = worker->options.max_operations;
    table_init(&worker->ops.table, HANDLE_OP, handlers->op_size, salt);
    LISTS_INIT(&worker->completions.events, &worker->completions.callbacks,
               &worker->deadlines.fresh, &worker->deadlines.usual, &loop->hot_sources,
               &loop->chores[CHORE_CLEAN_UP], &loop->chores[CHORE_SERVE],
               &loop->chores[CHORE_OUTPUT]);
    loop->pacing = (struct pacing){.polls_to_tick = 1, .stride = 1, .alarm_ns = QS_FOREVER};
    loop->threads_watch.ready = threads_are_ready;
    int error = os_poller_open(&worker->poller);
    if (!error)
        error = thread_pool_open(&loop->threads);
    if (!error)
        error = os_poller_add(worker->poller, thread_pool_fd(loop->threads), OS_READABLE,
                              &loop->threads_watch);
    return error ? fail_errno(-error, "open a worker") : QS_OK;
}

void engine_close(qs_worker *worker)
{
    events_release_details(worker);
    if (worker->loop.threads)
        thread_pool_close(worker->loop.threads);
    if (worker->poller)
        os_poller_close(worker->poller);
    table_destroy(&worker->ops.table);
    recycler_destroy(&worker->recycler);
}

void worker_offload(qs_worker *worker, struct thread_job *job, thread_job_function *run,
                    thread_job_function *done, bool is_urgent)
{
    *job = (struct thread_job){.run = run, .done = done, .can_wait = !is_urgent};
    worker->loop.jobs++;
    thread_pool_submit(worker->loop.threads, job);
}

/* Jobs come last, because they free things that the rest of the batch may point to. */
static NOINLINE bool run_poller(qs_worker *worker, bool block)
{
    struct os_ready ready[OS_READY_MAX];
    int count = os_poller_wait(worker->poller, ready, block);

    if (block)
        worker->now_ns = os_now_ns();
    for (int i = 0; i < count; i++) {
        struct watch *watch = ready[i].token;
        if (watch)
            watch->ready(watch, ready[i].readiness);
        else if (ready[i].readiness & OS_ALARM)
            worker->loop.pacing.alarm_ns = QS_FOREVER;
    }
    while (worker->loop.threads_have_results) {
        struct thread_job *job = thread_pool_take(worker->loop.threads);
        worker->loop.threads_have_results = job != NULL;
        if (job) {
            worker->loop.jobs--;
            job->done(job);
        }
    }
    bool all_hot =
        worker->stats.lanes == worker->loop.hot_count + (worker->loop.hot_socket != NULL);
    worker->loop.pacing.poller_due_ns =
        count == OS_READY_MAX ? 0 : worker->now_ns + (all_hot ? POLLER_SELDOM_NS : POLLER_OFTEN_NS);
    return count != -EINTR;
}

/*
 * Runs each waiting chore of a kind once. Whichever spends the last of the budget goes to the back,
 * so that one with no end of work cannot starve the others.
 */
NOINLINE void worker_run_chores(qs_worker *worker, enum chore_kind kind)
{
    struct list *waiting = &worker->loop.chores[kind];
    const uint64_t *budget = &worker->loop.budgets[kind];
    struct list batch;
    struct list spender;

    list_take_all(&batch, waiting);
    list_init(&spender);
    LIST_DRAIN (chore, &batch, struct chore, link) {
        bool had_budget = *budget > 0;

        list_remove(&chore->link);
        chore->run(chore);
        if (had_budget && *budget == 0 && list_holds(waiting, &chore->link))
            list_move_to_end(&spender, &chore->link);
    }
    if (!list_empty(&spender))
        list_move_to_end(waiting, spender.ends.next);
}

/* Work that one chore makes for an earlier one waits for the next call, so each call is bounded. */
static NOINLINE void do_chores(qs_worker *worker)
{
    const struct list *chores = worker->loop.chores;

    while (!list_empty(&chores[CHORE_CLEAN_UP]))
        worker_run_chores(worker, CHORE_CLEAN_UP);
    if (!list_empty(&chores[CHORE_SERVE]))
        worker_run_chores(worker, CHORE_SERVE);
    worker_run_chores(worker, CHORE_OUTPUT);
    worker->loop.has_chores = !list_empty(&chores[CHORE_CLEAN_UP]) ||
                              !list_empty(&chores[CHORE_SERVE]) ||
                              !list_empty(&chores[CHORE_OUTPUT]);
}

void source_warm(qs_worker *worker, struct source *source)
{
    source->worked = true;
    if (is_linked(&source->hot) || !source->arm)
        return;
    list_append(&worker->loop.hot_sources, &source->hot);
    worker->loop.hot_count++;
    source->arm(source->channel, false);
}

void source_cool(qs_worker *worker, struct source *source)
{
    if (worker->loop.hot_socket == source)
        worker->loop.hot_socket = NULL;
    worker->loop.hot_count -= is_linked(&source->hot);
    list_remove_if_linked(&source->hot);
}

void worker_rely_on_poller(qs_worker *worker)
{
    worker->loop.pacing.poller_busy_until_ns = worker->now_ns + POLLER_BUSY_NS;
}

/* One busy socket is cheapest to ask directly; several are cheapest through the poller. */
void source_take_signal(qs_worker *worker, struct source *socket, bool may_stay)
{
    if (worker->loop.hot_socket != socket)
        worker_rely_on_poller(worker);
    if (may_stay)
        worker->loop.hot_socket = socket;
    socket->poll(socket->channel);
}

/*
 * The one way that a live source stops being polled. Whatever came before it was armed raises no
 * signal, so it is polled once more, and stays hot if that finds anything.
 */
static bool arm_and_cool(qs_worker *worker, struct source *source)
{
    source->worked = false;
    source->arm(source->channel, true);
    if (source->poll(source->channel) || source->worked) {
        source->arm(source->channel, false);
        source->worked = true;
        return false;
    }
    source_cool(worker, source);
    return true;
}

static void cool_idle_sources(qs_worker *worker)
{
    worker->loop.pacing.cooling_due_ns = worker->now_ns + COOLING_NS;
    LIST_FOR_EACH (source, &worker->loop.hot_sources, struct source, hot) {
        if (source->worked)
            source->worked = false;
        else
            arm_and_cool(worker, source);
    }
}

NOINLINE void worker_read_clock(qs_worker *worker)
{
    struct pacing *pacing = &worker->loop.pacing;
    uint64_t before_ns = worker->now_ns;

    worker->now_ns = os_now_ns();
    if (worker->now_ns - before_ns > 4 * TICK_NS)
        pacing->stride = 1;
    else if (worker->now_ns - before_ns < TICK_NS && pacing->stride < MAX_STRIDE)
        pacing->stride *= 2;
    pacing->polls_to_tick = pacing->stride;
    ops_time_fresh(worker);
}

static bool poller_is_due(const qs_worker *worker)
{
    return worker->now_ns >= worker->loop.pacing.poller_due_ns ||
           worker->now_ns < worker->loop.pacing.poller_busy_until_ns || worker->loop.jobs > 0 ||
           (worker->loop.hot_count == 0 && !worker->loop.hot_socket);
}

/* Input comes before timers, so that what has arrived in time counts as in time. */
static NOINLINE void run_timers(qs_worker *worker)
{
    timers_run(&worker->timers, worker->now_ns);
    if (worker->loop.hot_count > ALWAYS_HOT_SOURCES &&
        worker->now_ns >= worker->loop.pacing.cooling_due_ns)
        cool_idle_sources(worker);
    if (worker->loop.has_chores)
        do_chores(worker);
}

static void take_input(qs_worker *worker, bool poller_has_run)
{
    if (UNLIKELY(poller_is_due(worker)) && !poller_has_run)
        run_poller(worker, false);
    else if (worker->loop.hot_socket && !poller_has_run)
        worker->loop.hot_socket->poll(worker->loop.hot_socket->channel);
    LIST_FOR_EACH (source, &worker->loop.hot_sources, struct source, hot)
        source->worked |= source->poll(source->channel);
}

static void progress(qs_worker *worker, bool poller_has_run)
{
    uint64_t coarse_ns = os_coarse_ns();
    bool tick =
        --worker->loop.pacing.polls_to_tick == 0 || coarse_ns != worker->loop.pacing.coarse_ns;

    bool has_backlog = worker->completions.has_backlog;

    worker->completions.has_backlog = false;
    worker->round++;
    worker->loop.budgets[CHORE_SERVE] = worker->loop.budgets[CHORE_OUTPUT] = COPY_BUDGET_BYTES;
    /* After a long absence input comes first, since it may tell of keys that have died. */
    if (worker->loop.has_chores && coarse_ns == worker->loop.pacing.coarse_ns)
        do_chores(worker);
    if (UNLIKELY(tick)) {
        worker->loop.pacing.coarse_ns = coarse_ns;
        worker_read_clock(worker);
    }
    /* More input would only wait behind the events that the application has yet to take. */
    if (LIKELY(!has_backlog) || tick || poller_has_run)
        take_input(worker, poller_has_run);
    if (worker->loop.has_chores)
        do_chores(worker);
    if (UNLIKELY(tick))
        run_timers(worker);
}

static void expect_work(qs_worker *worker)
{
    worker->loop.armed = false;
    worker->loop.pacing.polls_to_tick = 1;
    worker->loop.pacing.poller_due_ns = 0;
}

void worker_progress(qs_worker *worker)
{
    if (UNLIKELY(worker->loop.armed))
        expect_work(worker);
    progress(worker, false);
}

/* On TCP the first round may read the last bytes, and only the second the end of the stream. */
void worker_catch_up(qs_worker *worker)
{
    if (LIKELY(os_coarse_ns() == worker->loop.pacing.coarse_ns))
        return;
    for (int i = 0; i < 2; i++) {
        expect_work(worker);
        progress(worker, false);
    }
    worker_disarm(worker); /* Those rounds took any wake-up that the caller's own loop is owed. */
}

COLD void worker_disarm(qs_worker *worker)
{
    expect_work(worker);
    os_poller_wake(worker->poller);
}

void worker_expect_input(qs_worker *worker)
{
    worker->loop.pacing.expects_input = worker->options.spin_ns > 1;
}

static bool stays_awake(qs_worker *worker)
{
    struct pacing *pacing = &worker->loop.pacing;

    if (LIKELY(!pacing->expects_input && pacing->awake_until_ns == 0))
        return false;
    uint64_t now_ns = os_now_ns();
    if (pacing->expects_input)
        pacing->awake_until_ns = now_ns + STREAM_SPINS * min_u64(worker->options.spin_ns, QS_MS);
    else if (now_ns >= pacing->awake_until_ns)
        pacing->awake_until_ns = 0;
    pacing->expects_input = false;
    return pacing->awake_until_ns != 0;
}

/* Arms every source, and returns true only if none had anything when polled again. */
bool worker_arm(qs_worker *worker, uint64_t until_ns)
{
    if (worker->loop.has_chores || stays_awake(worker))
        return false;
    LIST_DRAIN (source, &worker->loop.hot_sources, struct source, hot) {
        if (!arm_and_cool(worker, source))
            return false;
    }
    worker_read_clock(worker);
    worker->loop.pacing.polls_to_tick = 1;
    until_ns = min_u64(until_ns, timers_next_ns(&worker->timers));
    if (worker->loop.has_chores || until_ns <= worker->now_ns)
        return false;
    /* An alarm that is too early costs one needless wake-up, which is cheaper than moving it. */
    if (until_ns < worker->loop.pacing.alarm_ns) {
        worker->loop.pacing.alarm_ns = until_ns;
        os_poller_set_alarm(worker->poller, until_ns);
    }
    worker->stats.sleeps++;
    return true;
}

bool worker_sleep(qs_worker *worker, uint64_t until_ns)
{
    const struct link *last_event = worker->completions.events.ends.previous;
    const struct link *last_callback = worker->completions.callbacks.ends.previous;
    /* The last look at the sources can itself complete something. */
    bool armed = worker_arm(worker, until_ns) &&
                 worker->completions.events.ends.previous == last_event &&
                 worker->completions.callbacks.ends.previous == last_callback;
    bool undisturbed = !armed || run_poller(worker, true);

    progress(worker, armed);
    return undisturbed;
}
