/* Where the pool is, for a program that must map it itself. */
#include "base/sized.h"
#include "core/worker.h"

qs_status qs_pool_query(const qs_worker *worker, qs_pool_info *info)
{
    if (!worker)
        return fail_null("the worker");
    const struct host *host = &worker->host;
    qs_pool_info full = {.fd = host->pool_fd, .address = host->pool, .size = host->pool_size};

    return sized_write(info, &full, sizeof(full), "qs_pool_info");
}
