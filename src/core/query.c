/* Counters and descriptions. */
#include "base/sized.h"
#include "core/lane.h"
#include "os/clock.h"

#include <stdio.h>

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

qs_status qs_transport_check(qs_transport transport)
{
    if (transport < QS_TRANSPORT_SHM || transport > QS_TRANSPORT_TCP)
        return FAIL(QS_INVALID, "%d is not a transport; pass a qs_transport", (int)transport);
    return transport_of(transport)->check ? transport_of(transport)->check() : QS_OK;
}

qs_status qs_worker_query(const qs_worker *worker, qs_worker_stats *stats)
{
    if (!worker)
        return fail_null("the worker");
    qs_worker_stats full = worker->stats;
    full.operations = worker->ops.count - worker->service_count;
    full.peers = worker->peers.count;
    full.unexpected_count = worker->messages.count;
    full.lingering_peers = worker->linger.peers;
    full.pool_used_bytes = worker->pool.used_bytes;
    return sized_write(stats, &full, sizeof(full), "qs_worker_stats");
}

static bool has_ready_lane(const struct place *place)
{
    return place->lane && place->lane->state == LANE_READY;
}

qs_status qs_peer_query(const qs_worker *worker, qs_peer peer, qs_peer_info *info)
{
    static const qs_peer_state states[PEER_STATES] = {QS_PEER_STATE_CONNECTING, QS_PEER_STATE_UP,
                                                      QS_PEER_STATE_UP, QS_PEER_STATE_DOWN,
                                                      QS_PEER_STATE_DOWN};
    struct peer *found = NULL;
    qs_status status = worker ? peer_find(worker, peer, &found) : fail_null("the worker");

    if (status != QS_OK)
        return status;
    qs_peer_info full = {.state = states[found->state],
                         .transport = found->transport,
                         .user = found->user,
                         .refusing = found->is_refusing,
                         .messages_sent = found->messages_sent,
                         .messages_received = found->messages_received,
                         .unexpected_count = found->held.count,
                         .unexpected_bytes = found->held.bytes};
    for (size_t i = 0; i < QS_MAX_LANES; i++) {
        full.lanes += has_ready_lane(&found->places[i]);
        full.lane_failures += found->places[i].failures;
    }
    if (found->state == PEER_RESTING && !found->has_rested)
        full.state = QS_PEER_STATE_CONNECTING;
    (void)snprintf(full.name, sizeof(full.name), "%s", note_text(found->name));
    const struct place *main = found->primary ? found->primary->place : found->places;
    (void)snprintf(full.choice, sizeof(full.choice), "%s", dial_choice(main->dial));
    (void)snprintf(full.last_failure, sizeof(full.last_failure), "%s",
                   note_text(found->last_failure));
    return sized_write(info, &full, sizeof(full), "qs_peer_info");
}

uint32_t qs_peer_unconfirmed(qs_worker *worker, qs_peer peer)
{
    const struct peer *found = worker ? table_find(&worker->peers, peer.id) : NULL;

    if (!found)
        return 0;
    briefs_expand(worker);
    return association_count_unconfirmed(found, QS_USER_SPACES);
}

qs_status qs_lane_query(const qs_worker *worker, qs_peer peer, unsigned index, qs_lane_info *info)
{
    struct peer *found = NULL;
    qs_status status = worker ? peer_find(worker, peer, &found) : fail_null("the worker");

    if (status != QS_OK)
        return status;
    if (index >= QS_MAX_LANES)
        return FAIL(QS_INVALID, "there is no lane %u; count from 0 to %d", index, QS_MAX_LANES - 1);
    const struct place *place = &found->places[index];
    qs_lane_info full = {.bytes_sent = place->bytes_sent,
                         .bytes_received = place->bytes_received,
                         .failures = place->failures};
    if (has_ready_lane(place)) {
        full.transport = place->lane->transport->kind;
        endpoint_format(&place->lane->channel->remote, full.address);
    }
    return sized_write(info, &full, sizeof(full), "qs_lane_info");
}
