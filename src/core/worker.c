/* Opening and closing a worker. */
#include "core/hooks.h"
#include "os/clock.h"

#include <stdlib.h>

void host_log(struct host *host, qs_log_level level, const char *format, ...)
{
    char line[QS_TEXT_BYTES];
    va_list arguments;

    if (!host->options.log)
        return;
    va_start(arguments, format);
    format_line(line, format, arguments);
    va_end(arguments);
    host->options.log(host->options.log_user, level, line);
}

static void init_state(qs_worker *worker)
{
    struct list *lists[] = {
        &worker->notices,         &worker->fresh_ops,     &worker->dirty_lanes,
        &worker->dirty_peers,     &worker->quiet_lanes,   &worker->hot_lanes,
        &worker->listeners,       &worker->strangers,     &worker->credit_holders,
        &worker->evictable_peers, &worker->starved_peers, &worker->callbacks,
        &worker->usual_ops};
    uint32_t salt = (uint32_t)secrets_random(&worker->secrets);

    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_init(lists[i]);
    table_init(&worker->ops, HANDLE_OP, sizeof(struct op), salt);
    table_init(&worker->peers, HANDLE_PEER, sizeof(struct peer), salt);
    map_init(&worker->associations, secrets_random(&worker->secrets));
    map_init(&worker->names, worker->associations.seed);
    map_init(&worker->lanes_by_name, worker->associations.seed);
    map_init(&worker->evictions, secrets_random(&worker->secrets));
    memory_init(worker, salt);
    protocol_open(worker, salt);
    worker->id = secrets_random(&worker->secrets);
    worker->round = 1;
    worker->op_limit = worker->host.options.max_operations;
    briefs_init(worker);
    worker->now_ns = os_now_ns();
    worker->pacing = (struct pacing){.polls_to_tick = 1, .stride = 1, .alarm_ns = QS_FOREVER};
    worker->helpers_watch.ready = worker_helpers_ready;
}

static qs_status open_resources(qs_worker *worker)
{
    struct host *host = &worker->host;
    int error = os_poller_open(&host->poller);

    if (!error)
        error = os_helpers_open(&host->helpers);
    if (!error)
        error = os_poller_add(host->poller, os_helpers_fd(host->helpers), OS_READABLE,
                              &worker->helpers_watch);
    return error ? fail_errno(-error, "open a worker") : pool_open(&worker->pool, host);
}

static void free_worker(qs_worker *worker)
{
    struct host *host = &worker->host;

    events_release_details(worker);
    pool_close(&worker->pool, host);
    if (host->helpers)
        os_helpers_close(host->helpers);
    if (host->poller)
        os_poller_close(host->poller);
    protocol_close(worker);
    map_destroy(&worker->associations);
    map_destroy(&worker->evictions);
    map_destroy(&worker->names);
    map_destroy(&worker->lanes_by_name);
    table_destroy(&worker->regions);
    table_destroy(&worker->peers);
    table_destroy(&worker->ops);
    recycler_destroy(&host->recycler);
    secrets_close(&worker->secrets);
    free(worker);
}

qs_status qs_worker_open(const qs_worker_options *options, qs_worker **worker)
{
    if (!worker)
        return fail_null("the place for the worker");
    qs_worker *opened = calloc(1, sizeof(*opened));
    if (!opened)
        return fail_with(QS_NO_RESOURCES);
    qs_status status = settings_read(options, &opened->host.options);
    if (status == QS_OK)
        status = secrets_open(&opened->secrets, &opened->host.options);
    init_state(opened);
    if (status == QS_OK)
        status = open_resources(opened);
    if (status == QS_OK)
        *worker = opened;
    else
        free_worker(opened);
    return status;
}

void qs_worker_stop(qs_worker *worker)
{
    struct peer *peer = NULL;
    struct op *op = NULL;

    if (!worker || worker->op_limit == 0)
        return;
    worker_touch(worker);
    worker->op_limit = 0;
    worker->linger.started_ns = os_now_ns();
    briefs_expand(worker);
    for (uint32_t index = 0; (peer = table_next(&worker->peers, &index));)
        linger_start(peer);
    linger_release_listeners(worker);
    /* A close that is still running belongs to a peer that lingers, and ends with it. */
    for (uint32_t index = 0; (op = table_next(&worker->ops, &index));) {
        if (!(op->flags & QS_SERVICE) && op->notice.kind != QS_EVENT_CLOSE)
            op_end(op, QS_CLOSED);
    }
}

static void await_lingering_peers(qs_worker *worker)
{
    worker_progress(worker);
    while (worker->linger.peers > 0)
        worker_sleep(worker, QS_FOREVER);
}

static qs_status report_losses(const struct lingering *linger)
{
    if (linger->lost_sends == 0)
        return QS_OK;
    return FAIL(QS_UNCONFIRMED,
                "the worker is closed, but %llu of its sends may not have arrived: %s",
                (unsigned long long)linger->lost_sends,
                linger->loss ? linger->loss->text : "check their peer");
}

/* Returns false if the lanes and the helpers' jobs have not all ended in time. */
static bool await_stillness(qs_worker *worker)
{
    const qs_worker_options *options = &worker->host.options;
    uint64_t patience_ns = 2 * options->fence_grace_ns + 10 * options->lane_timeout_ns;
    uint64_t until_ns = os_now_ns() + patience_ns;
    uint64_t least = UINT64_MAX;

    worker_progress(worker);
    for (;;) {
        /* A lane's end takes more than one job, so it counts for more. */
        uint64_t left = 4 * worker->stats.lanes + worker->host.jobs;

        if (left == 0 && !worker->has_chores)
            return true;
        if (left < least)
            until_ns = os_now_ns() + patience_ns;
        else if (worker->now_ns >= until_ns)
            return false;
        least = min_u64(least, left);
        worker_sleep(worker, until_ns);
    }
}

static void discard_the_rest(qs_worker *worker)
{
    struct peer *peer = NULL;
    qs_event event;

    while (events_deliver(worker, &event, 1) > 0)
        continue;
    for (uint32_t index = 0; (peer = table_next(&worker->peers, &index));) {
        protocol_drop_messages(peer, DROP_ALL);
        peer_free(peer);
    }
    for (qs_transport kind = QS_TRANSPORT_SHM; kind <= QS_TRANSPORT_TCP; kind++) {
        if (transport_of(kind)->shut_down)
            transport_of(kind)->shut_down(&worker->host);
    }
    memory_close(worker);
}

static void run_all_callbacks(qs_worker *worker)
{
    while (!list_empty(&worker->callbacks) || worker->has_chores) {
        callbacks_run(worker);
        worker_progress(worker);
    }
}

void worker_finish_closing(qs_worker *worker)
{
    struct op *service = NULL;

    run_all_callbacks(worker);
    for (uint32_t index = 0; (service = table_next(&worker->ops, &index));)
        op_end(service, QS_CLOSED);
    run_all_callbacks(worker);
    discard_the_rest(worker);
    /* All memory is quiet now. What is left cannot be handed back half done, so wait it out. */
    while (!await_stillness(worker))
        continue;
    free_worker(worker);
}

qs_status qs_worker_close(qs_worker *worker)
{
    if (!worker || worker->closing)
        return QS_OK;
    qs_worker_stop(worker);
    await_lingering_peers(worker);
    if (!await_stillness(worker))
        return fail_with(QS_STUCK);
    struct lingering linger = worker->linger;
    worker->linger.loss = NULL;
    worker->closing = true;
    if (worker->callback_depth == 0)
        worker_finish_closing(worker);
    qs_status status = report_losses(&linger);
    note_replace(&linger.loss, NULL);
    return status;
}
