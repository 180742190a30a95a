/* A volume's client. Its counts and its account change only while its runner is entered. */
#ifndef SERVICES_VOLUME_CLIENT_H
#define SERVICES_VOLUME_CLIENT_H

#include "services/volume/durability.h"

#include <quiesce/rpc.h>

struct qs_volume {
    qs_runner *runner;
    char *address;
    /* The order of calls belongs to a peer handle, so it stays while it leads to a volume. */
    qs_peer server;
    uint64_t earlier_lane_failures; /* Of the handles before it. */
    uint64_t timeout_ns;
    struct volume_description description; /* As at the open. Before it, only the id asked for. */
    bool is_open;
    struct durability account;
    uint64_t requests;
    uint64_t retries;
};

/* Makes one request of this volume, within the limit on size, and retries it until the deadline. */
qs_status request_run(qs_volume *volume, const struct volume_request *request, void *data,
                      uint64_t deadline_ns);

#endif
