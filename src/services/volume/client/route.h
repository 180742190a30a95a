/* The way from a client to its server: an address, and the peer handle that it has led to. */
#ifndef SERVICES_VOLUME_CLIENT_ROUTE_H
#define SERVICES_VOLUME_CLIENT_ROUTE_H

#include <quiesce/peer.h>

struct route {
    qs_worker *worker;
    char address[QS_ADDRESS_BYTES];
    /* The order of calls belongs to a peer handle, so it stays while it leads to a volume. */
    qs_peer server;
    uint64_t earlier_lane_failures; /* Of the handles before it. */
    uint64_t requests;
    uint64_t retries;
};

/* Starts connecting, as qs_connect() does. */
qs_status route_connect(struct route *route, const qs_op_options *options);

/* Makes a new peer handle, which looks the server's name up again, unless `used` is replaced. */
void route_replace(struct route *route, qs_peer used);

void route_close(struct route *route);

/* All zeroes if there is no peer. */
qs_peer_info route_query(const struct route *route);

#endif
