/* Describing a peer and its lanes. */
#include "peer/private.h"

#include <stdio.h>

static qs_peer_state public_state(const struct peer *peer)
{
    if (peer_has_ended(peer))
        return QS_PEER_STATE_DOWN;
    return peer_is_up(peer) || (!peer_is_connecting(peer) && peer->eviction.has_rested)
               ? QS_PEER_STATE_UP
               : QS_PEER_STATE_CONNECTING;
}

qs_status qs_peer_query(const qs_worker *worker, qs_peer peer, qs_peer_info *info)
{
    struct peer *found = NULL;
    qs_status status = peer_find(worker, peer, &found);

    if (status != QS_OK)
        return status;
    qs_peer_info full = {.state = public_state(found),
                         .transport = found->transport,
                         .user = found->user,
                         .refusing = found->absence.is_refusing,
                         .messages_sent = found->messages_sent,
                         .messages_received = found->messages_received,
                         .unexpected_count = found->credit.held.count,
                         .unexpected_bytes = found->credit.held.bytes};
    for (size_t i = 0; i < QS_MAX_LANES; i++) {
        full.lanes += slot_best_lane(&found->lanes.slots[i]) != NULL;
        full.lane_failures += found->lanes.slots[i].failures;
    }
    LIST_FOR_EACH (lane, &found->lanes.all, struct lane, link) {
        if (lane->state == LANE_READY && lane->privacy > full.privacy)
            full.privacy = lane->privacy;
    }

    (void)snprintf(full.name, sizeof(full.name), "%s", error_text_of(found->identity.name));
    bool has_address = found->primary && found->primary->slot->dial;
    dial_choice(has_address ? found->primary->slot : found->lanes.slots, found->transport,
                full.choice);
    (void)snprintf(full.last_failure, sizeof(full.last_failure), "%s",
                   error_text_of(found->lanes.last_failure));
    return sized_write(info, &full, sizeof(full), "qs_peer_info");
}

uint32_t qs_peer_unconfirmed(qs_worker *worker, qs_peer peer)
{
    const struct peer *found = worker ? table_find(&worker->peers->table, peer.id) : NULL;

    if (!found)
        return 0;
    ops_expand(worker);
    return association_count_unconfirmed(found, QS_USER_SPACES);
}

qs_status qs_lane_query(const qs_worker *worker, qs_peer peer, unsigned index, qs_lane_info *info)
{
    struct peer *found = NULL;
    qs_status status = peer_find(worker, peer, &found);

    if (status != QS_OK)
        return status;
    if (index >= QS_MAX_LANES)
        return FAIL(QS_INVALID, "there is no lane %u; count from 0 to %d", index, QS_MAX_LANES - 1);
    const struct lane_slot *slot = &found->lanes.slots[index];
    qs_lane_info full = {.bytes_sent = slot->bytes_sent,
                         .bytes_received = slot->bytes_received,
                         .failures = slot->failures};
    const struct lane *lane = slot_best_lane(slot);
    if (lane) {
        full.transport = lane->transport->kind;
        full.privacy = lane->privacy;
        endpoint_format(&lane->channel->remote, full.address);
    }
    return sized_write(info, &full, sizeof(full), "qs_lane_info");
}
