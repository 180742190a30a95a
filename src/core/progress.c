/* One round of work, and sleeping until there is more. */
#include "core/lane.h"
#include "os/clock.h"

#include <errno.h>

/* What one poll may copy for transfers, so that deadlines get their turn. */
#define COPY_BUDGET_BYTES (2 * MIB)
/* A spinning worker reads the clock about this often. */
#define TICK_NS (10 * QS_US)
#define MAX_STRIDE 256
/* How often a spinning worker asks the poller, if it has lanes that only the poller tells of. */
#define POLLER_OFTEN_NS (20 * QS_US)
#define POLLER_SELDOM_NS (250 * QS_US)
/* With more hot lanes than this, idle ones are armed and no longer polled. */
#define ALWAYS_HOT_LANES 4
#define COOLING_NS QS_MS

void worker_helpers_ready(struct watch *watch, unsigned readiness)
{
    (void)readiness;
    CONTAINER_OF(watch, qs_worker, helpers_watch)->helpers_have_results = true;
}

/* Jobs come last, because they free things that the rest of the batch may point to. */
static NOINLINE bool run_poller(qs_worker *worker, bool block)
{
    struct os_ready ready[OS_READY_MAX];
    int count = os_poller_wait(worker->host.poller, ready, block);

    if (block)
        worker->now_ns = os_now_ns();
    for (int i = 0; i < count; i++) {
        struct watch *watch = ready[i].token;
        if (watch)
            watch->ready(watch, ready[i].readiness);
        else if (ready[i].readiness & OS_ALARM)
            worker->pacing.alarm_ns = QS_FOREVER;
    }
    while (worker->helpers_have_results) {
        struct os_job *job = os_helpers_take(worker->host.helpers);
        worker->helpers_have_results = job != NULL;
        if (job) {
            worker->host.jobs--;
            job->done(job);
        }
    }
    bool all_hot = worker->stats.lanes == worker->hot_count + (worker->hot_socket != NULL);
    worker->pacing.poller_due_ns =
        count == OS_READY_MAX ? 0 : worker->now_ns + (all_hot ? POLLER_SELDOM_NS : POLLER_OFTEN_NS);
    return count != -EINTR;
}

/*
 * Serves each dirty item once. Whichever spends the last of the budget goes to the back, so that
 * one with no end of work cannot starve the others.
 */
static void serve_each(struct list *dirty, const uint64_t *budget, void (*serve)(struct link *))
{
    struct list batch;
    struct list spender;

    list_take_all(&batch, dirty);
    list_init(&spender);
    while (!list_empty(&batch)) {
        struct link *item = batch.ends.next;
        bool had_budget = *budget > 0;

        list_remove(item);
        serve(item);
        if (had_budget && *budget == 0 && list_holds(dirty, item))
            list_move_to_end(&spender, item);
    }
    if (!list_empty(&spender))
        list_move_to_end(dirty, spender.ends.next);
}

static void serve_peer(struct link *item)
{
    peer_serve(CONTAINER_OF(item, struct peer, dirty));
}

static void serve_lane(struct link *item)
{
    lane_flush(CONTAINER_OF(item, struct lane, dirty));
}

NOINLINE void worker_flush(qs_worker *worker)
{
    serve_each(&worker->dirty_lanes, &worker->stream_budget, serve_lane);
}

/* Work that one chore makes for an earlier one waits for the next call, so each call is bounded. */
static NOINLINE void do_chores(qs_worker *worker)
{
    LIST_DRAIN (lane, &worker->quiet_lanes, struct lane, dirty)
        lane_reap(lane);
    serve_each(&worker->dirty_peers, &worker->direct_budget, serve_peer);
    worker_flush(worker);
    worker->has_chores = !list_empty(&worker->quiet_lanes) || !list_empty(&worker->dirty_peers) ||
                         !list_empty(&worker->dirty_lanes);
}

/*
 * The one way that a lane stops being polled. Whatever came before it was armed raises no signal,
 * so it is polled once more, and stays hot if that finds anything.
 */
static bool arm_and_cool(struct lane *lane)
{
    lane->worked = false;
    lane->transport->arm(lane->channel, true);
    if (lane->transport->poll(lane->channel) || lane->worked) {
        lane->transport->arm(lane->channel, false);
        lane->worked = true;
        return false;
    }
    lane_cool(lane);
    return true;
}

static void cool_idle_lanes(qs_worker *worker)
{
    worker->pacing.cooling_due_ns = worker->now_ns + COOLING_NS;
    LIST_FOR_EACH (lane, &worker->hot_lanes, struct lane, hot) {
        if (lane->worked)
            lane->worked = false;
        else
            arm_and_cool(lane);
    }
}

NOINLINE void worker_read_clock(qs_worker *worker)
{
    struct pacing *pacing = &worker->pacing;
    uint64_t before_ns = worker->now_ns;

    worker->now_ns = os_now_ns();
    if (worker->now_ns - before_ns > 4 * TICK_NS)
        pacing->stride = 1;
    else if (worker->now_ns - before_ns < TICK_NS && pacing->stride < MAX_STRIDE)
        pacing->stride *= 2;
    pacing->polls_to_tick = pacing->stride;
    ops_time_fresh(worker);
}

static void poll_lanes(qs_worker *worker)
{
    LIST_FOR_EACH (lane, &worker->hot_lanes, struct lane, hot)
        lane->worked |= lane->transport->poll(lane->channel);
}

static bool poller_is_due(const qs_worker *worker)
{
    return worker->now_ns >= worker->pacing.poller_due_ns ||
           worker->now_ns < worker->pacing.poller_busy_until_ns || worker->host.jobs > 0 ||
           (worker->hot_count == 0 && !worker->hot_socket);
}

/* Input comes before timers, so that what has arrived in time counts as in time. */
static NOINLINE void run_timers(qs_worker *worker)
{
    timers_run(&worker->host.timers, worker->now_ns);
    if (worker->hot_count > ALWAYS_HOT_LANES && worker->now_ns >= worker->pacing.cooling_due_ns)
        cool_idle_lanes(worker);
    if (worker->has_chores)
        do_chores(worker);
}

static void take_input(qs_worker *worker, bool poller_has_run)
{
    if (UNLIKELY(poller_is_due(worker)) && !poller_has_run)
        run_poller(worker, false);
    else if (worker->hot_socket && !poller_has_run)
        worker->hot_socket->transport->poll(worker->hot_socket->channel);
    poll_lanes(worker);
}

static void progress(qs_worker *worker, bool poller_has_run)
{
    uint64_t coarse_ns = os_coarse_ns();
    bool tick = --worker->pacing.polls_to_tick == 0 || coarse_ns != worker->pacing.coarse_ns;

    bool has_backlog = worker->has_backlog;

    worker->has_backlog = false;
    worker->round++;
    worker->direct_budget = worker->stream_budget = COPY_BUDGET_BYTES;
    worker->host.pin_budget = PIN_BUDGET_BYTES;
    if (worker->has_chores)
        do_chores(worker);
    if (UNLIKELY(tick)) {
        worker->pacing.coarse_ns = coarse_ns;
        worker_read_clock(worker);
    }
    /* More input would only wait behind the events that the application has yet to take. */
    if (LIKELY(!has_backlog) || tick || poller_has_run)
        take_input(worker, poller_has_run);
    if (worker->has_chores)
        do_chores(worker);
    if (UNLIKELY(tick))
        run_timers(worker);
}

static void expect_work(qs_worker *worker)
{
    worker->armed = false;
    worker->pacing.polls_to_tick = 1;
    worker->pacing.poller_due_ns = 0;
}

void worker_progress(qs_worker *worker)
{
    if (UNLIKELY(worker->armed))
        expect_work(worker);
    progress(worker, false);
}

void worker_progress_thoroughly(qs_worker *worker)
{
    expect_work(worker);
    progress(worker, false);
}

COLD void worker_disarm(qs_worker *worker)
{
    expect_work(worker);
    os_poller_wake(worker->host.poller);
}

/* Arms every source, and returns true only if none had anything when polled again. */
bool worker_arm(qs_worker *worker, uint64_t until_ns)
{
    if (worker->has_chores)
        return false;
    LIST_DRAIN (lane, &worker->hot_lanes, struct lane, hot) {
        if (!arm_and_cool(lane))
            return false;
    }
    worker_read_clock(worker);
    worker->pacing.polls_to_tick = 1;
    until_ns = min_u64(until_ns, timers_next_ns(&worker->host.timers));
    if (worker->has_chores || until_ns <= worker->now_ns)
        return false;
    /* An alarm that is too early costs one needless wake-up, which is cheaper than moving it. */
    if (until_ns < worker->pacing.alarm_ns) {
        worker->pacing.alarm_ns = until_ns;
        os_poller_set_alarm(worker->host.poller, until_ns);
    }
    worker->stats.sleeps++;
    return true;
}

bool worker_sleep(qs_worker *worker, uint64_t until_ns)
{
    const struct link *last_notice = worker->notices.ends.previous;
    const struct link *last_callback = worker->callbacks.ends.previous;
    /* The last look at the lanes can itself complete something. */
    bool armed = worker_arm(worker, until_ns) && worker->notices.ends.previous == last_notice &&
                 worker->callbacks.ends.previous == last_callback;
    bool undisturbed = !armed || run_poller(worker, true);

    progress(worker, armed);
    return undisturbed;
}
