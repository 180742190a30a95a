/* One seed: a world, its applications, and a stream of actions and faults. */
#include "workload/rpc.h"

#define LEAST_CALLS 260

struct run run;

static void serve_apps(void)
{
    for (struct app *app = run.apps; app < run.apps + run.app_count; app++) {
        answer_held(app);
        app_serve(app);
    }
    check_world();
}

/* When the applications or the checkers next need the thread. */
static uint64_t next_turn_ns(void)
{
    uint64_t next_ns = run.next_check_ns;

    for (const struct app *app = run.apps; app < run.apps + run.app_count; app++) {
        if (app_is_awake(app))
            return sim_now_ns() + 100;
        if (app_runs(app))
            next_ns = min_u64(next_ns, app->server.next_answer_ns);
    }
    return max_u64(next_ns, sim_now_ns() + 1);
}

static uint64_t serve_others(struct sim_process *blocked)
{
    (void)blocked; /* It has no worker any more, as far as the others can tell. */
    serve_apps();
    return next_turn_ns();
}

bool run_until(uint64_t time_ns, bool (*done)(void))
{
    for (;;) {
        uint64_t next_ns = faults_heal(sim_now_ns());

        serve_apps();
        if (done && done())
            return true;
        if (sim_now_ns() >= time_ns)
            return false;
        next_ns = min_u64(min_u64(next_ns, time_ns), min_u64(next_turn_ns(), sim_next_task_ns()));
        sim_run_until(max_u64(next_ns, sim_now_ns()));
    }
}

/* Each seed has only some of the faults, so that the rest of its checks stay strict. */
static unsigned choose_faults(void)
{
    unsigned allowed = 1U << FAULT_FREEZE;

    for (unsigned kind = FAULT_DELAY; kind < FAULT_KINDS; kind++)
        allowed |= (unsigned)(kind < FAULT_ACCESS_ERROR ? !sim_one_in(4) : sim_one_in(4)) << kind;
    return allowed;
}

static void set_up(void)
{
    static const char *const schemes[] = {"rdma://", "rdma://", "rdma://", "rdma://", "rdma://",
                                          "tcp://",  "tcp://",  "",        "shm://"};

    memset(&run, 0, offsetof(struct run, calls));
    run.scheme = schemes[sim_random_below(COUNT_OF(schemes))];
    bool best = run.scheme[0] == '\0';
    bool one_host = run.scheme[0] == 's' || (best && sim_one_in(4));
    run.has_devices = run.scheme[0] == 'r' || (best && !one_host);
    run.app_count = (unsigned)random_between(2, MAX_APPS);
    run.lanes = (unsigned)random_between(1, SIM_LINKS);
    run.grace_ns = random_scale(5 * QS_US, QS_MS);
    run.is_keyed = sim_one_in(run.scheme[0] == 't' ? 4 : 16);
    run.impatient = sim_one_in(4);
    run.closes = sim_one_in(2);
    run.one_sided = sim_one_in(3);
    run.rpc = !run.one_sided && sim_one_in(2);
    run.crowded = sim_one_in(4);
    run.named = !run.crowded && sim_one_in(3);
    run.has_gpus = sim_one_in(3);
    run.allowed_faults = choose_faults();
    run.next_check_ns = QS_FOREVER;
    sim_nics_open(128U << sim_random_below(5));
    sim_while_blocked(serve_others);
    sim_while_copied(act_while_copied);
    sim_trace("%u applications, %u lanes, addresses %sHOST:PORT", run.app_count, run.lanes,
              run.scheme);
    for (unsigned i = 0; i < run.app_count; i++) {
        run.apps[i] = (struct app){.number = i, .host = one_host ? 0 : i};
        if (run.has_devices)
            sim_nics_install(i, (enum sim_profile)random_between(1, SIM_PROFILES - 1));
        if (run.has_devices && sim_one_in(2))
            sim_nics_delay_placement(i, random_scale(QS_US, QS_MS));
        app_start(&run.apps[i]);
        if (!run.apps[i].worker)
            sim_fail("app %u cannot start: %s", i, qs_last_error());
    }
}

/* With one link far slower than the rest, what is given up there is overtaken on the others. */
static void set_slow_link(uint64_t delay_ns)
{
    for (unsigned from = 0; from < run.app_count; from++) {
        for (unsigned to = 0; to < run.app_count; to++)
            sim_path(from, to, run.slow_link)->delay_ns = from == to ? USUAL_DELAY_NS : delay_ns;
    }
}

static void close_in_reaction(struct app *app)
{
    run_until(sim_now_ns() + random_scale(0, 50 * QS_US), NULL);
    struct connection *connection = app_runs(app) ? random_connection(app, NULL) : NULL;
    if (!connection || !run.closes || sim_one_in(2))
        return;
    sim_enter(app->process);
    act_close(connection, QS_FORCE, 0);
    sim_enter(NULL);
}

static void cancel_in_flight(struct app *app)
{
    run_until(sim_now_ns() + random_between(0, 60 * QS_US), NULL);
    if (!app_runs(app))
        return;
    sim_enter(app->process);
    LIST_FOR_EACH (call, &app->pending, struct call, link) {
        if (call->kind != QS_EVENT_RECV && call->buffer.size > KIB && sim_one_in(3))
            act_cancel(call);
    }
    sim_enter(NULL);
}

/* Actions come in bursts with no poll between them, and faults come on their heels. */
static void act_for_a_while(void)
{
    for (unsigned actions = 0; actions < MAX_ACTIONS && run.call_count < LEAST_CALLS;) {
        struct app *app = &run.apps[sim_random_below(run.app_count)];

        if (app_runs(app)) {
            sim_enter(app->process);
            for (uint64_t burst = random_scale(1, 24); burst > 0; burst--, actions++)
                act_at_random(app);
            sim_enter(NULL);
            if (sim_one_in(8)) {
                run_until(sim_now_ns() + random_scale(0, 30 * QS_US), NULL);
                fault_inject(app);
                close_in_reaction(app);
            } else if (sim_one_in(3)) {
                cancel_in_flight(app);
            }
        }
        run_until(sim_now_ns() + random_scale(0, QS_MS), NULL);
    }
}

struct run_result run_seed(uint64_t seed, FILE *trace)
{
    sim_open(seed, trace);
    set_up();
    run.slow_link = (unsigned)sim_random_below(run.lanes);
    run.longest_delay_ns = sim_one_in(3) ? random_between(50 * QS_US, 600 * QS_US) : USUAL_DELAY_NS;
    set_slow_link(run.longest_delay_ns);
    if (run.named && sim_one_in(2))
        connect_all_at_once();
    act_for_a_while();
    set_slow_link(USUAL_DELAY_NS);
    struct run_result result = {.calls = run.call_count, .faults_that_hit = run.faults_that_hit};
    finish_run();
    result.hash = sim_close();
    sim_nics_close();
    return result;
}
