/*
 * The end of a run. The faults heal, and then everything must finish, with nothing lost or leaked.
 */
#include "workload/rpc.h"

#define PATIENCE_NS (20 * QS_SECOND)
#define ROUND_TRIPS 3
/* Far above a trip's time, and below that of any timer that could hide a lost wake-up. */
#define PROMPT_NS (600 * QS_US)
#define DRAIN_TAG 0xff

static const struct call *awaited;
static struct call *drains[MAX_APPS];
static unsigned unsettled;

static bool faults_are_over(void)
{
    return faults_heal(sim_now_ns()) == QS_FOREVER;
}

static void for_each_app(void (*act)(struct app *app))
{
    for (struct app *app = run.apps; app < run.apps + run.app_count; app++) {
        sim_enter(app->process);
        act(app);
        sim_enter(NULL);
    }
}

static void for_each_connection(void (*act)(struct connection *connection))
{
    for (struct connection *it = run.connections; it < run.connections + run.connection_count;
         it++) {
        if (!it->open || it->closing)
            continue;
        sim_enter(it->app->process);
        act(it);
        sim_enter(NULL);
    }
}

static void cancel_passive(struct app *app)
{
    LIST_FOR_EACH (call, &app->pending, struct call, link) {
        if (call->kind == QS_EVENT_GRANT || call->kind == QS_EVENT_RECV ||
            call->kind == QS_EVENT_PROBE)
            act_cancel(call);
    }
}

/*
 * A server drops calls in silence when it closes, or when more replies time out than it has room to
 * tell of. And some handlers wait for the end of their call.
 */
static bool may_never_end(const struct call *call)
{
    const struct server *server = &call->connection->remote->server;

    return call->latest_deadline_ns == QS_FOREVER &&
           (server->closed_ns >= call->started_ns || server->options.transfer_timeout_ns > 0 ||
            call->rpc->incoming);
}

static void cancel_endless_calls(struct app *app)
{
    LIST_FOR_EACH (call, &app->pending, struct call, link) {
        if (call->rpc && may_never_end(call))
            act_cancel(call);
    }
}

static bool is_full(const struct app *app)
{
    return app->pending_count + (app->server.handle != NULL) >= app->options.max_operations;
}

/* Keeps one receive posted that takes anything. */
static void drain(struct app *app)
{
    struct call **last = &drains[app->number];

    if (is_full(app)) {
        if (!*last || (*last)->done)
            cancel_passive(app);
        return;
    }
    if (run.rpc)
        server_open(app);
    while (act_on_claim(app)) {
        if (is_full(app))
            return;
    }
    if (!*last || (*last)->done)
        *last = act_receive(app, NULL, DRAIN_TAG, UINT64_MAX, MAX_BUFFER_BYTES, QS_FOREVER);
}

static bool is_active(const struct call *call)
{
    return call->kind != QS_EVENT_GRANT && call->kind != QS_EVENT_PROBE &&
           (call->kind != QS_EVENT_RECV || call->claimed);
}

static const struct call *first_pending(bool (*counts)(const struct call *))
{
    for (const struct app *app = run.apps; app < run.apps + run.app_count; app++) {
        LIST_FOR_EACH (call, &app->pending, struct call, link) {
            if (!counts || counts(call))
                return call;
        }
    }
    return NULL;
}

static bool is_serving(const struct app *app)
{
    return !list_empty(&app->server.serving) ||
           (app->server.handle && server_stats_of(app).calls > 0);
}

static bool is_drained(void)
{
    unsigned calls = run.call_count;

    for_each_app(drain);
    for (const struct app *app = run.apps; app < run.apps + run.app_count; app++) {
        if (stats_of(app).unexpected_count > 0 || is_serving(app))
            return false;
    }
    return calls == run.call_count && !first_pending(is_active);
}

static bool drains_on(void)
{
    is_drained();
    return false;
}

static bool nothing_is_pending(void)
{
    return !first_pending(NULL);
}

static void await(bool (*done)(void), bool (*counts)(const struct call *))
{
    if (run_until(sim_now_ns() + PATIENCE_NS, done))
        return;
    const struct call *call = first_pending(counts);
    if (!call)
        broken(PROMISE_ALONE, "with every fault healed, messages or requests are left over");
    broken(PROMISE_ALONE, "with every fault healed, %s %u never finishes", kind_name(call->kind),
           call_number(call));
}

/* A peer that refuses may have losses that it has yet to report. */
static void flush(struct connection *connection)
{
    if (connection->settled)
        return;
    connection->settled =
        act_flush(connection, QS_FOREVER) || (!connection->dials && connection->association > 0);
    unsettled += !connection->settled;
}

static void close_gracefully(struct connection *connection)
{
    act_close(connection, 0, 0);
}

/* Goes on until a pause passes in which no message arrives. */
static void receive_everything(void)
{
    unsigned calls = 0;

    while (calls != run.call_count) {
        await(is_drained, is_active);
        calls = run.call_count;
        run_until(sim_now_ns() + 2 * QS_MS, drains_on);
    }
}

static bool awaited_is_done(void)
{
    return awaited->done;
}

static uint64_t time_a_message(struct connection *connection)
{
    size_t size = sim_random_below(17);

    sim_enter(connection->remote->process);
    awaited = act_receive(connection->remote, NULL, 0, 0, size, 0);
    sim_enter(NULL);
    run_until(sim_now_ns() + random_scale(0, 100 * QS_US), NULL);
    sim_enter(connection->app->process);
    const struct call *send = act_send(connection, 0, size, 0, 0);
    sim_enter(NULL);
    await(awaited_is_done, NULL);
    if (awaited->claimed != send)
        broken(PROMISE_ALONE, "with every fault healed, send %u fails", call_number(send));
    return sim_now_ns() - send->started_ns;
}

static void check_calm_call(struct connection *connection)
{
    run.calm = true;
    sim_enter(connection->app->process);
    awaited = act_call(connection, METHOD_LAZY, 0);
    sim_enter(NULL);
    await(awaited_is_done, NULL);
    if (awaited->status != QS_OK)
        broken(PROMISE_ALONE, "with every fault healed, call %u fails", call_number(awaited));
}

/* A new peer must work, and between two sleeping workers no message waits for a timer. */
static void check_calm_messages(void)
{
    run.timing = true;
    sim_enter(run.apps[0].process);
    struct connection *connection = act_connect(&run.apps[0], 0);
    sim_enter(NULL);
    time_a_message(connection);
    for (int i = 0; i < ROUND_TRIPS; i++) {
        uint64_t took_ns = time_a_message(connection);
        if (took_ns > PROMPT_NS)
            broken(PROMISE_AWAKE, "a message between idle workers took %llu us",
                   (unsigned long long)(took_ns / QS_US));
    }
    if (run.rpc)
        check_calm_call(connection);
}

static bool servers_are_idle(void)
{
    for (const struct app *app = run.apps; app < run.apps + run.app_count; app++) {
        if (is_serving(app))
            return false;
    }
    return true;
}

static void close_empty_server(struct app *app)
{
    if (app->server.handle && server_stats_of(app).bytes > 0)
        broken(PROMISE_BOUNDED, "app %u's server counts bytes, and has no calls", app->number);
    server_close(app);
}

static void check_empty(struct app *app)
{
    buffers_release_all(app);
    qs_worker_stats stats = stats_of(app);
    if (stats.operations || stats.pool_used_bytes || stats.unexpected_count ||
        stats.unexpected_bytes)
        broken(PROMISE_ONCE, "app %u's worker has operations, buffers or messages left over",
               app->number);
}

static void unsettle(struct connection *connection)
{
    connection->settled = false;
}

static void flush_everything(void)
{
    do {
        unsettled = 0;
        for_each_connection(flush);
        receive_everything();
    } while (unsettled > 0);
}

void finish_run(void)
{
    memset(drains, 0, sizeof(drains));
    run.finishing = true;
    if (!run_until(sim_now_ns() + PATIENCE_NS, faults_are_over))
        sim_fail("an application cannot start again: %s", qs_last_error());
    sim_trace("every fault has healed");
    for_each_app(cancel_endless_calls);
    if (run.crowded) /* They pin peers, for which newcomers would wait without end. */
        for_each_app(cancel_passive);
    receive_everything();
    for_each_app(cancel_passive);
    await(nothing_is_pending, NULL);
    /* The first flush may only report an earlier association's loss, and wait for nothing. */
    flush_everything();
    for_each_connection(unsettle);
    flush_everything();
    for_each_app(cancel_passive);
    await(nothing_is_pending, NULL);
    check_losses();
    check_calm_messages();
    for_each_connection(close_gracefully);
    await(nothing_is_pending, NULL);
    await(servers_are_idle, NULL);
    for_each_app(close_empty_server);
    run_until(sim_now_ns() + QS_MS, NULL);
    for_each_app(check_empty);
    for (struct app *app = run.apps; app < run.apps + run.app_count; app++)
        app_close(app);
    check_tallies();
}
