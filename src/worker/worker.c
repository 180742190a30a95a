/* Opening and closing a worker. */
#include "worker/worker.h"

#include <stdlib.h>

static void free_worker(qs_worker *worker)
{
    log_close(worker);
    messages_close(worker);
    accesses_close(worker);
    peers_close(worker);
    memory_close(worker);
    engine_close(worker);
    transports_close(worker);
    links_close(worker);
    free(worker);
}

/* The links come first, since they hold the secrets that every table and map is seeded from. */
static qs_status open_parts(qs_worker *worker)
{
    qs_status status = links_open(worker, &link_handlers);

    if (status != QS_OK)
        return status;
    uint32_t salt = (uint32_t)secrets_random(worker);
    worker->id = secrets_random(worker);
    status = engine_open(worker, &engine_handlers, salt);
    if (status == QS_OK)
        status = transports_open(worker, &channel_handlers);
    if (status == QS_OK)
        status = memory_open(worker, &memory_handlers, salt);
    if (status == QS_OK)
        status = peers_open(worker, &peer_handlers, salt);
    if (status == QS_OK)
        status = accesses_open(worker, &access_handlers, salt);
    return status == QS_OK ? messages_open(worker, salt) : status;
}

qs_status qs_worker_open(const qs_worker_options *options, qs_worker **worker)
{
    if (!worker)
        return fail_null("the place for the worker");
    qs_worker *opened = calloc(1, sizeof(*opened));
    if (!opened)
        return fail_with(QS_NO_RESOURCES);
    qs_status status = settings_read(options, &opened->options);
    if (status == QS_OK)
        status = open_parts(opened);
    if (status == QS_OK)
        *worker = opened;
    else
        free_worker(opened);
    return status;
}

void qs_worker_stop(qs_worker *worker)
{
    if (!worker || worker_is_stopped(worker))
        return;
    ops_stop(worker);
    peers_stop(worker);
    ops_end_all(worker, true);
}

/* Returns false if the lanes and the helpers' jobs have not all ended in time. */
static bool await_stillness(qs_worker *worker)
{
    const qs_worker_options *options = &worker->options;
    uint64_t patience_ns = 2 * options->fence_grace_ns + 10 * options->lane_timeout_ns;
    uint64_t until_ns = os_now_ns() + patience_ns;
    uint64_t least = UINT64_MAX;

    worker_progress(worker);
    for (;;) {
        /* A lane's end takes more than one job, so it counts for more. */
        uint64_t left = 4 * worker->stats.lanes + worker->loop.jobs + copies_running(worker);

        if (left == 0 && !worker->loop.has_chores)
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
    qs_event event;

    while (events_deliver(worker, &event, 1) > 0)
        continue;
    peers_empty(worker);
    transports_shut_down(worker);
    memory_empty(worker);
}

static void run_all_callbacks(qs_worker *worker)
{
    while (!list_empty(&worker->completions.callbacks) || worker->loop.has_chores) {
        callbacks_run(worker);
        worker_progress(worker);
    }
}

void worker_finish_closing(qs_worker *worker)
{

    run_all_callbacks(worker);
    ops_end_all(worker, false);
    run_all_callbacks(worker);
    discard_the_rest(worker);
    /* All memory is quiet now. What is left cannot be handed back half done, so wait it out. */
    while (!await_stillness(worker))
        continue;
    free_worker(worker);
}

qs_status qs_worker_close(qs_worker *worker)
{
    struct failure loss;

    if (!worker || worker->closing)
        return QS_OK;
    qs_worker_stop(worker);
    peers_linger(worker, &loss);
    if (!await_stillness(worker))
        return fail_with(QS_STUCK);
    worker->closing = true;
    if (worker->completions.callback_depth == 0)
        worker_finish_closing(worker);
    return loss.status == QS_OK ? QS_OK : fail_as(&loss);
}
