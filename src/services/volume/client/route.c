#include "services/volume/client/route.h"

#include "base/service.h"

qs_status route_connect(struct route *route, const qs_op_options *options)
{
    return qs_connect(route->worker, route->address, options, &route->server, NULL);
}

qs_peer_info route_query(const struct route *route)
{
    qs_peer_info info = QS_INIT(qs_peer_info);

    qs_peer_query(route->worker, route->server, &info);
    return info;
}

static void close_peer(qs_worker *worker, qs_peer peer)
{
    qs_close(worker, peer, &QS_OP_OPTIONS(.flags = QS_FORCE, .callback = ignore_completion), NULL);
}

void route_replace(struct route *route, qs_peer used)
{
    const qs_op_options patient =
        QS_OP_OPTIONS(.timeout_ns = QS_FOREVER, .callback = ignore_completion);
    uint64_t lane_failures = route_query(route).lane_failures;
    qs_peer fresh;

    if (route->server.id != used.id ||
        qs_connect(route->worker, route->address, &patient, &fresh, NULL) != QS_OK)
        return;
    close_peer(route->worker, used);
    route->earlier_lane_failures += lane_failures;
    route->server = fresh;
}

void route_close(struct route *route)
{
    if (route->server.id != 0)
        close_peer(route->worker, route->server);
    route->server.id = 0;
}
