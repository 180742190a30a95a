/* The version, the clock and a worker's statistics. */
#include "worker/worker.h"

#define QUOTE(number) #number
#define DOTTED(major, minor, patch) QUOTE(major) "." QUOTE(minor) "." QUOTE(patch)

const char *qs_version(void)
{
    return DOTTED(QS_VERSION_MAJOR, QS_VERSION_MINOR, QS_VERSION_PATCH);
}

uint64_t qs_now_ns(void)
{
    return os_now_ns();
}

qs_status qs_worker_query(const qs_worker *worker, qs_worker_stats *stats)
{
    if (!worker)
        return fail_null("the worker");
    qs_worker_stats full = worker->stats;
    full.operations = worker->ops.table.count - worker->ops.service_count;
    full.unexpected_count = messages_stored(worker);
    full.pool_used_bytes = pool_used_bytes(worker);
    peers_count(worker, &full);
    return sized_write(stats, &full, sizeof(full), "qs_worker_stats");
}
