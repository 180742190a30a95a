/* The list of transports. A new one is added here. */
#include "transport/context.h"

#include <stdlib.h>

const struct transport *transport_of(qs_transport kind)
{
    if (kind == QS_TRANSPORT_SHM)
        return &shm_transport;
    return kind == QS_TRANSPORT_RDMA ? &verbs_transport : &tcp_transport;
}

qs_status transports_open(qs_worker *worker, const struct channel_handlers *handlers)
{
    worker->transports = malloc(sizeof(*worker->transports));
    if (!worker->transports)
        return fail_with(QS_NO_RESOURCES);
    *worker->transports = (struct transport_context){*handlers, .pin_budget = PIN_BUDGET_BYTES};
    list_init(&worker->transports->pool_sharers);
    return QS_OK;
}

void transports_shut_down(qs_worker *worker)
{
    for (qs_transport kind = QS_TRANSPORT_SHM; kind <= LAST_TRANSPORT; kind++) {
        if (transport_of(kind)->shut_down)
            transport_of(kind)->shut_down(worker);
    }
}

void transports_close(qs_worker *worker)
{
    free(worker->transports);
}

void transports_set_dispatcher(qs_worker *worker, struct dispatcher *dispatcher)
{
    worker->transports->dispatcher = dispatcher;
}

struct dispatcher *transports_dispatcher(const qs_worker *worker)
{
    return worker->transports->dispatcher;
}

void transports_attach(qs_worker *worker, struct region *region)
{
    verbs_attach(worker, region);
}

void transports_detach(qs_worker *worker, struct region *region)
{
    shm_detach(worker, region);
    verbs_detach(region);
}

void transports_renew_pin_budget(qs_worker *worker)
{
    worker->transports->pin_budget = PIN_BUDGET_BYTES;
}

qs_status qs_transport_check(qs_transport transport)
{
    struct failure failure;

    if (transport < QS_TRANSPORT_SHM || transport > LAST_TRANSPORT)
        return FAIL(QS_INVALID, "%d is not a transport; pass a qs_transport", (int)transport);
    return !transport_of(transport)->check || transport_of(transport)->check(&failure) == QS_OK
               ? QS_OK
               : fail_as(&failure);
}
