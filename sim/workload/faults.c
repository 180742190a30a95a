/* Faults, each for a while. */
#include "workload/model.h"

static const char *const names[FAULT_KINDS] = {
    [FAULT_DELAY] = "fault: a path is delayed",
    [FAULT_CUT_ONE_WAY] = "fault: a link is cut one way",
    [FAULT_CUT_BOTH_WAYS] = "fault: a link is cut both ways",
    [FAULT_CUT_ALL_LINKS] = "fault: all links are cut",
    [FAULT_FREEZE] = "fault: a process is frozen",
    [FAULT_RESET] = "fault: connections are reset",
    [FAULT_QUEUE_PAIR] = "fault: a queue pair fails mid-batch",
    [FAULT_ACCESS_ERROR] = "fault: a request draws an access error",
    [FAULT_REMOVE_DEVICE] = "fault: a device is removed",
    [FAULT_NEVER_FLUSH] = "fault: a driver never flushes",
    [FAULT_STUCK_DRIVER] = "fault: a driver will not stop",
    [FAULT_FAILING_CALLS] = "fault: allocations and set-up calls fail",
    [FAULT_KILL] = "fault: a process is killed and restarted",
    [FAULT_CLOSE_WORKER] = "fault: a worker is closed and reopened",
};

static bool is_in_flight(const struct call *call)
{
    return call->kind == QS_EVENT_SEND || call->kind == QS_EVENT_READ ||
           call->kind == QS_EVENT_WRITE || call->kind == QS_EVENT_CALL ||
           call->kind == QS_EVENT_ATOMIC;
}

static bool has_work_in_flight(const struct app *app)
{
    LIST_FOR_EACH (call, &app->pending, struct call, link) {
        if (is_in_flight(call))
            return true;
    }
    return false;
}

static void set_cut(const struct fault *fault, unsigned link, bool cut)
{
    sim_path(fault->app->host, fault->other_host, link)->cut = cut;
    if (fault->kind != FAULT_CUT_ONE_WAY)
        sim_path(fault->other_host, fault->app->host, link)->cut = cut;
}

static void set_network(const struct fault *fault, bool on)
{
    if (fault->kind == FAULT_DELAY) {
        uint64_t delay_ns = on ? random_scale(20 * QS_US, LANE_TIMEOUT_NS / 2) : USUAL_DELAY_NS;

        sim_path(fault->other_host, fault->app->host, fault->link)->delay_ns = delay_ns;
        run.longest_delay_ns = max_u64(run.longest_delay_ns, delay_ns);
        return;
    }
    for (unsigned link = 0; link < SIM_LINKS; link++) {
        if (link == fault->link || fault->kind == FAULT_CUT_ALL_LINKS)
            set_cut(fault, link, on);
    }
}

static void set_driver(const struct fault *fault, bool on)
{
    enum sim_driver_fault bad =
        fault->kind == FAULT_STUCK_DRIVER ? SIM_DRIVER_STUCK : SIM_DRIVER_NEVER_FLUSHES;

    sim_nic_set_driver(fault->app->host, fault->link, on ? bad : SIM_DRIVER_SOUND);
    if (bad != SIM_DRIVER_STUCK)
        return;
    fault->app->driver_is_stuck = on;
    fault->app->stuck_since_ns = sim_now_ns();
    /* The library asks a stuck driver again once in each lane timeout. */
    if (!on)
        fault->app->excused_until_ns = sim_now_ns() + LANE_TIMEOUT_NS;
}

static void set_frozen(struct app *app, bool frozen)
{
    sim_process_freeze(app->process, frozen);
    app->frozen = frozen;
    /* If a stuck driver healed during the freeze, the library may only now start to wait for it. */
    app->excused_until_ns = max_u64(app->excused_until_ns,
                                    sim_now_ns() + (app->driver_has_failed ? LANE_TIMEOUT_NS : 0));
}

static void set_failing(struct app *app, bool failing)
{
    run.calls_have_failed = true;
    for (unsigned i = 0; i < run.app_count; i++)
        run.edges[i].disturbed = true;
    sim_process_set_failure_odds(app->process, failing ? random_between(3, 40) : 0);
}

/* A last message cannot leave the host, so the close must say that it may be lost. */
static void close_behind_a_cut(struct app *app, struct connection *connection)
{
    bool was_cut[SIM_LINKS];

    for (unsigned link = 0; link < SIM_LINKS; link++) {
        was_cut[link] = sim_path(app->host, connection->remote->host, link)->cut;
        sim_path(app->host, connection->remote->host, link)->cut = true;
    }
    sim_enter(app->process);
    const struct call *last = act_inject(connection, TAG_NUMBERED, sizeof(uint64_t), 0);
    app_close(app);
    for (unsigned link = 0; link < SIM_LINKS; link++)
        sim_path(app->host, connection->remote->host, link)->cut = was_cut[link];
    if (last->status == QS_OK && last->outlived_sender)
        broken(PROMISE_TRUE, "send %u never left its host, and the close reported no loss",
               call_number(last));
}

static void close_worker(struct app *app)
{
    struct connection *connection = sim_one_in(3) ? random_connection(app, NULL) : NULL;

    if (connection && connection->remote->host != app->host)
        close_behind_a_cut(app, connection);
    else
        app_close(app);
}

/* Starts or heals it. Returns false if there was nothing for it to hit. */
static bool apply(const struct fault *fault, bool on)
{
    struct app *app = fault->app;

    switch (fault->kind) {
    case FAULT_FREEZE:
        set_frozen(app, on);
        return true;
    case FAULT_RESET:
        return on && sim_reset_connections(app->process) > 0;
    case FAULT_QUEUE_PAIR:
    case FAULT_ACCESS_ERROR:
        run.access_errors += fault->kind == FAULT_ACCESS_ERROR;
        return on && sim_nic_fail_request(app->process, fault->kind == FAULT_ACCESS_ERROR);
    case FAULT_REMOVE_DEVICE:
        app->driver_has_failed = true;
        (on ? sim_nic_remove : sim_nic_restore)(app->host, fault->link);
        return true;
    case FAULT_NEVER_FLUSH:
    case FAULT_STUCK_DRIVER:
        app->driver_has_failed = true;
        set_driver(fault, on);
        return true;
    case FAULT_FAILING_CALLS:
        set_failing(app, on);
        return true;
    case FAULT_KILL:
    case FAULT_CLOSE_WORKER:
        if (on)
            (fault->kind == FAULT_KILL ? app_kill : close_worker)(app);
        else
            app_start(app);
        return true;
    default:
        set_network(fault, on);
        return app->host != fault->other_host;
    }
}

static bool is_of_network(enum fault_kind kind)
{
    return kind >= FAULT_DELAY && kind <= FAULT_CUT_ALL_LINKS;
}

/* An application has one fault at a time, apart from those of the network. */
static bool is_possible(const struct app *app, enum fault_kind kind)
{
    bool needs_devices = kind >= FAULT_QUEUE_PAIR && kind <= FAULT_STUCK_DRIVER;

    if (!(run.allowed_faults >> kind & 1) || (needs_devices && !run.has_devices))
        return false;
    for (const struct fault *other = run.faults; other < run.faults + MAX_FAULTS; other++) {
        if (other->kind && other->app == app && !is_of_network(kind) && !is_of_network(other->kind))
            return false;
    }
    return true;
}

void fault_inject(struct app *app)
{
    struct fault *fault = run.faults;
    enum fault_kind kind = (enum fault_kind)random_between(1, FAULT_KINDS - 1);
    bool hits = has_work_in_flight(app);

    while (fault < run.faults + MAX_FAULTS && fault->kind)
        fault++;
    if (fault == run.faults + MAX_FAULTS || !is_possible(app, kind))
        return;
    *fault = (struct fault){.kind = kind, .app = app};
    fault->other_host =
        run.apps[(app->number + random_between(1, run.app_count - 1)) % run.app_count].host;
    fault->link = (unsigned)sim_random_below(run.lanes);
    uint64_t lasts_ns = random_scale(50 * QS_US, 6 * LANE_TIMEOUT_NS);
    sim_trace("%s: app %u, link %u, for %llu us", names[kind], app->number, fault->link,
              (unsigned long long)(lasts_ns / QS_US));
    run.faults_injected++;
    fault->until_ns = QS_FOREVER; /* Closing a worker takes time, in which faults heal. */
    if (apply(fault, true)) {
        sim_count(names[kind]);
        run.faults_that_hit += hits;
    }
    fault->until_ns = sim_now_ns() + lasts_ns;
}

uint64_t faults_heal(uint64_t now_ns)
{
    uint64_t next_ns = QS_FOREVER;

    for (struct fault *fault = run.faults; fault < run.faults + MAX_FAULTS; fault++) {
        if (fault->kind && fault->until_ns <= now_ns) {
            sim_trace("healed %s: app %u", names[fault->kind], fault->app->number);
            apply(fault, false);
            if (fault->kind >= FAULT_KILL && !fault->app->worker)
                fault->until_ns = sim_now_ns() + QS_MS;
            else
                fault->kind = FAULT_NONE;
        }
        if (fault->kind)
            next_ns = min_u64(next_ns, fault->until_ns);
    }
    return next_ns;
}
