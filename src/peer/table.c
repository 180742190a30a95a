/* All the peers of a worker. */
#include "peer/private.h"

#include <stdlib.h>

qs_status peers_open(qs_worker *worker, const struct peer_handlers *handlers, uint32_t salt)
{
    struct peers *peers = worker->peers = calloc(1, sizeof(*peers));

    if (!peers)
        return fail_with(QS_NO_RESOURCES);
    peers->handlers = handlers;
    peers->worker = worker;
    table_init(&peers->table, HANDLE_PEER, handlers->peer_size(), salt);
    map_init(&peers->associations, secrets_random(worker));
    map_init(&peers->names, peers->associations.seed);
    map_init(&peers->evictions, secrets_random(worker));
    LISTS_INIT(&peers->credit_holders, &peers->evictable_peers, &peers->starved_peers);
    return QS_OK;
}

void peers_stop(qs_worker *worker)
{
    struct peer *peer = NULL;

    worker->peers->linger.started_ns = os_now_ns();
    for (uint32_t index = 0; (peer = table_next(&worker->peers->table, &index));)
        linger_start(peer);
    linger_release_listeners(worker);
}

void peers_linger(qs_worker *worker, struct failure *loss)
{
    const struct lingering *linger = &worker->peers->linger;

    worker_progress(worker);
    while (linger->peers > 0)
        worker_sleep(worker, QS_FOREVER);
    failure_format(loss, linger->lost_sends > 0 ? QS_UNCONFIRMED : QS_OK,
                   "the worker is closed, but %llu of its sends may not have arrived: %s",
                   (unsigned long long)linger->lost_sends,
                   linger->loss ? linger->loss->text : "check their peer");
}

void peers_empty(qs_worker *worker)
{
    struct peer *peer = NULL;

    for (uint32_t index = 0; (peer = table_next(&worker->peers->table, &index));) {
        worker->peers->handlers->drop_messages(peer, DROP_ALL);
        peer_free(peer);
    }
}

void peers_close(qs_worker *worker)
{
    struct peers *peers = worker->peers;

    if (!peers)
        return;
    error_text_replace(&peers->linger.loss, NULL);
    map_destroy(&peers->associations);
    map_destroy(&peers->evictions);
    map_destroy(&peers->names);
    table_destroy(&peers->table);
    free(peers);
}

void peers_count(const qs_worker *worker, qs_worker_stats *stats)
{
    stats->peers = worker->peers->table.count;
    stats->lingering_peers = worker->peers->linger.peers;
}
