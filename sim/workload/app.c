/* An application: one process with one worker, which sleeps on its descriptor. */
#include "workload/rpc.h"

#define FIRST_PORT 7471
#define POLLS_BEFORE_OTHERS 4
#define LINGER_NS (4 * LANE_TIMEOUT_NS)

static void log_line(void *user, qs_log_level level, const char *line)
{
    (void)level;
    sim_trace("app %u logs: %s", ((const struct app *)user)->number, line);
}

static void choose_options(struct app *app)
{
    static const uint32_t flags[] = {
        0, 0, 0, QS_NO_WINDOWS, QS_NO_POOL_MAPPING, QS_NO_POOL_MAPPING | QS_NO_PROCESS_READ};
    qs_worker_options *options = &app->options;

    *options =
        QS_WORKER_OPTIONS(.timeout_ns = DEFAULT_TIMEOUT_NS, .lane_timeout_ns = LANE_TIMEOUT_NS,
                          .fence_grace_ns = run.grace_ns, .pool_bytes = POOL_BYTES,
                          .pool_step_bytes = 32 * KIB, .log = log_line, .log_user = app);
    options->flags = flags[sim_random_below(COUNT_OF(flags))];
    if (run.is_keyed) {
        options->key = "the simulation's shared key";
        options->key_size = strlen(options->key);
    } else {
        options->flags |= QS_NO_AUTH;
    }
    if (run.crowded) {
        options->max_peers = (uint32_t)random_between(1, 2);
        options->flags |= sim_one_in(2) ? QS_EVICT_UNMATCHED : 0;
    }
    options->peer_timeout_ns = run.impatient ? 3 * LANE_TIMEOUT_NS : 5 * QS_SECOND;
    options->linger_ns = LINGER_NS;
    options->max_operations = (uint32_t)random_between(48, 200);
    options->peer_unexpected_bytes = random_scale(KIB, 16 * KIB);
    options->unexpected_bytes = random_scale(1, 32 * KIB);
    options->peer_unexpected_count = (uint32_t)random_scale(8, 64);
    options->unexpected_count = (uint32_t)random_scale(1, 128);
    options->eager_bytes = (uint32_t)random_scale(16, MAX_BUFFER_BYTES);
    options->slice_bytes = (uint32_t)random_scale(256, 4096);
    options->replay_bytes = (uint32_t)random_scale(256, 16 * KIB);
    options->queue_depth = (uint32_t)random_between(4, 16);
}

static void name_address(struct app *app)
{
    size_t used = 0;

    for (unsigned link = 0; link < run.lanes; link++) {
        char *end = app->address + used;
        size_t room = sizeof(app->address) - used;
        const char *comma = link ? "," : "";

        if (strcmp(run.scheme, "shm://") == 0)
            used += (size_t)snprintf(end, room, "%sshm://app%u-%u", comma, app->number, link);
        else if (link == 0 && app->number == 1)
            used +=
                (size_t)snprintf(end, room, "%shost%u:%u", run.scheme, app->host, FIRST_PORT + 1);
        else
            used += (size_t)snprintf(end, room, "%s%s10.0.%u.%u:%u", comma, run.scheme, link,
                                     app->host + 1, FIRST_PORT + app->number);
    }
}

static void leave(struct app *app)
{
    sim_enter(NULL);
    sim_process_exit(app->process);
    app->process = NULL;
    app->worker = NULL;
}

/* It stays dead if it cannot start, as when its device is away. */
void app_start(struct app *app)
{
    app->process = sim_process_start(app->host);
    app->life++;
    app->asleep = app->frozen = false;
    list_init(&app->pending);
    list_init(&app->claims);
    list_init(&app->server.serving);
    app->server.next_answer_ns = QS_FOREVER;
    app->unseen_operations = 0;
    choose_options(app);
    name_address(app);
    if (run.has_gpus && !sim_one_in(4))
        sim_gpu_install(app->process,
                        (struct gpu_traits){(enum gpu_nic_path)sim_random_below(GPU_NIC_PATHS),
                                            sim_one_in(2), !sim_one_in(8),
                                            random_scale(QS_US, 300 * QS_US)});
    sim_enter(app->process);
    sim_process_set_failure_odds(app->process, app->life > 1 && sim_one_in(4) ? 8 : 0);
    qs_status status = qs_worker_open(&app->options, &app->worker);
    sim_process_set_failure_odds(app->process, 0);
    if (status == QS_OK)
        status = qs_listen(app->worker, app->address, app->name);
    sim_trace("app %u starts at %s: %s", app->number, app->address, qs_status_name(status));
    if (status != QS_OK) {
        qs_worker_close(app->worker);
        leave(app);
    } else if (run.rpc && !sim_one_in(8)) {
        server_open(app);
    }
    sim_enter(NULL);
}

qs_worker_stats stats_of(const struct app *app)
{
    qs_worker_stats stats = {.struct_size = sizeof(stats)};

    qs_worker_query(app->worker, &stats);
    return stats;
}

static void count_branches(const struct app *app)
{
    qs_worker_stats stats = stats_of(app);
    for (uint64_t i = 0; i < stats.forced_fences; i++)
        sim_count("reached: a fence destroyed a lane");
    for (uint64_t i = 0; i < stats.lane_failures; i++)
        sim_count("reached: a working lane was lost");
    for (uint64_t i = 0; i < stats.evictions; i++)
        sim_count("reached: a peer was evicted");
    if (stats.replayed_bytes > 0)
        sim_count("reached: a worker replayed messages");
}

static void forget_life(struct app *app)
{
    LIST_DRAIN (call, &app->pending, struct call, link) {
        call_forget(call);
        if (call->kind == QS_EVENT_WRITE)
            call->grant->cells[call->cell] = (struct cell){.is_unsettled = true};
        call->status = QS_CLOSED;
        call->effect = QS_EFFECT_UNKNOWN;
        buffer_discard(&call->buffer);
        if (call->rpc) {
            buffer_discard(&call->rpc->response);
            buffer_discard(&call->rpc->reply_room);
        }
    }
    server_forget(app);
    for (size_t i = 0; i < QUARANTINE_BUFFERS; i++) {
        if (app->quarantine[i])
            buffer_discard(app->quarantine[i]);
        app->quarantine[i] = NULL;
    }
    for (unsigned i = 0; i < run.connection_count; i++)
        run.connections[i].open &= run.connections[i].app != app;
    app->died_ns = sim_now_ns();
}

static void disturb_edges(const struct app *app)
{
    run.edges[app->number].disturbed = true;
    run.edges[(app->number + run.app_count - 1) % run.app_count].disturbed = true;
}

void app_kill(struct app *app)
{
    disturb_edges(app);
    sim_process_kill(app->process);
    app->process = NULL;
    app->worker = NULL;
    forget_life(app);
}

/* Only that close's completion counts what it loses, and the worker's own close does not. */
static bool is_being_forced_shut(const struct app *app, const struct connection *connection)
{
    LIST_FOR_EACH (call, &app->pending, struct call, link) {
        if (call->kind == QS_EVENT_CLOSE && (call->flags & QS_FORCE) &&
            call->connection == connection)
            return true;
    }
    return false;
}

/* Its buffers are freed as soon as the close returns, so a sanitizer sees any later access. */
void app_close(struct app *app)
{
    qs_worker *worker = app->worker;

    disturb_edges(app);
    sim_enter(app->process);
    sim_process_set_failure_odds(app->process, 0);
    count_branches(app);
    buffers_release_all(app);
    app->worker = NULL;
    app->server.closed_ns = sim_now_ns();
    qs_status status = qs_worker_close(worker);
    sim_trace("app %u has closed its worker: %s", app->number, qs_status_name(status));
    if (status == QS_UNCONFIRMED)
        sim_count("outcome: a worker's close reported a loss");
    else if (status != QS_OK)
        broken(PROMISE_ON_TIME, "app %u could not close its worker: %s", app->number,
               qs_status_name(status));
    for (struct call *call = run.calls; call < run.calls + run.call_count; call++) {
        if (call->app == app && call->life == app->life)
            call->outlived_sender = status == QS_OK && !is_being_forced_shut(app, call->connection);
    }
    check_callbacks_ran(app);
    leave(app);
    forget_life(app);
}

bool app_runs(const struct app *app)
{
    return app->worker && !app->frozen;
}

bool app_may_be_full(const struct app *app)
{
    return app->pending_count + app->unseen_operations >= app->options.max_operations;
}

bool app_is_awake(const struct app *app)
{
    return app_runs(app) && (!app->asleep || sim_fd_is_readable(qs_worker_fd(app->worker)));
}

void app_serve(struct app *app)
{
    qs_event events[8];

    if (!app_is_awake(app))
        return;
    sim_enter(app->process);
    app->asleep = false;
    for (int polls = 0; polls < POLLS_BEFORE_OTHERS && !app->asleep; polls++) {
        int count = qs_poll(app->worker, events, (int)random_between(1, COUNT_OF(events)));

        for (int i = 0; i < count; i++)
            check_event(app, &events[i]);
        app->asleep = count == 0 && qs_arm(app->worker) == QS_OK;
    }
    sim_enter(NULL);
}

struct connection *connection_add(struct app *app, qs_peer peer, struct app *remote, bool is_first)
{
    if (run.connection_count == MAX_CONNECTIONS)
        broken(PROMISE_BOUNDED, "app %u gets peers without end", app->number);
    struct connection *connection = &run.connections[run.connection_count++];
    *connection = (struct connection){.app = app,
                                      .remote = remote,
                                      .edge = is_first ? app->number : remote->number,
                                      .is_first = is_first,
                                      .peer = peer,
                                      .open = true};
    return connection;
}

struct connection *connection_find(const struct app *app, qs_peer peer)
{
    for (unsigned i = run.connection_count; i-- > 0;) {
        if (run.connections[i].app == app && run.connections[i].peer.id == peer.id)
            return &run.connections[i];
    }
    return NULL;
}
