/* What a peer does when its lanes come and go. */
#include "peer/private.h"

static void choose_eager_limits(struct peer *peer, const struct transport *transport)
{
    const qs_worker *worker = peer->worker;
    uint32_t chosen = worker->options.eager_bytes;

    peer->limits.eager_bytes = peer->limits.pool_eager_bytes =
        chosen ? chosen : transport->eager_bytes;
    if (!chosen && transport->pool_eager_bytes && !(worker->options.flags & QS_NO_POOL_MAPPING))
        peer->limits.pool_eager_bytes = transport->pool_eager_bytes;
}

static void use_as_primary(struct peer *peer, struct lane *lane)
{
    struct association *association = &peer->association;

    peer->primary = lane;
    peer_lane_of(lane)->has_carried_log = true;
    peer->transport = lane->transport->kind;
    choose_eager_limits(peer, lane->transport);
    peer->limits.batch_bytes = lane->transport->batch_bytes;
    peer->worker->stats.replayed_bytes += association->written - association->acknowledged;
    spool_seek(&association->log, association->acknowledged);
    association->ack_due = true;
    peer->absence.reconnects++;
    refusal_clear(peer);
    timer_clear(&peer->worker->timers, &peer->absence.timeout);
    lane_send(lane, &(struct frame){.type = FRAME_RESUME, .position = association->acknowledged});
}

/* The receiver drops what it gets twice, so the old lane's last frames may still be on their way.
 */
void peer_choose_primary(struct peer *peer)
{
    struct lane *best = peer->primary;

    for (size_t i = 0; i < QS_MAX_LANES; i++) {
        struct lane *lane = slot_best_lane(&peer->lanes.slots[i]);
        if (lane && (!best || lane_rank(lane) > lane_rank(best)))
            best = lane;
    }
    peer->outranked =
        best != peer->primary && peer->primary && peer->primary->output.unfinished == WRITER_LOG;
    if (best != peer->primary && !peer->outranked)
        use_as_primary(peer, best);
}

void peer_lanes_changed(struct peer *peer)
{
    if (peer->primary && peer->primary->state != LANE_READY)
        peer->primary = NULL;
    if (!peer_is_up(peer))
        return;
    peer->worker->peers->handlers->lanes_changed(peer);
    peer_choose_primary(peer);
    if (peer->primary)
        return;
    peer_start_timeout(peer);
    if (peer->association.has_died)
        peer_doom(peer,
                  FAILURE(QS_UNREACHABLE, "the peer's process has exited; see its log for why"));
    else if (!peer->lanes.dials)
        refusal_expect(peer);
}

void peer_lane_stopping(struct lane *lane)
{
    struct peer *peer = lane_peer(lane);

    if (lane == peer->primary && lane->transport->read_kept && !peer_lane_of(lane)->retired)
        kept_recover(lane);
    peer_lanes_changed(peer);
}

void peer_lane_stuck(struct lane *lane)
{
    worker_post(lane->worker, &lane_peer(lane)->events.stuck.completion, false);
}

/* While another lane works, a handshake's news is about some other worker, or will be heard again.
 */
void peer_lane_unusable(struct lane *lane, const struct failure *failure)
{
    if (lane->set &&
        (lane->state == LANE_READY || (lane->role == ROLE_MAIN && !lane_peer(lane)->primary)))
        peer_end(lane_peer(lane), failure);
    else
        lane_fail(lane, failure);
}

enum lane_activity peer_lane_activity(struct lane *lane)
{
    const struct peer *peer = lane_peer(lane);

    if (lane == peer->primary && peer->association.acknowledged < peer->association.log.end)
        return LANE_AWAITS_ACK;
    return peer_has_ops(peer) ? LANE_AWAITS_PEER : LANE_IDLE;
}

bool peer_lane_is_spare(const struct lane *lane)
{
    const struct peer *peer = lane_peer(lane);

    return lane != peer->primary || peer->association.acknowledged == peer->association.log.end;
}

bool peer_is_established(const struct lane_set *set)
{
    return peer_is_up(CONTAINER_OF(set, struct peer, lanes));
}

void peer_dial_failed(struct lane_set *set, const struct failure *failure,
                      enum dial_verdict verdict)
{
    struct peer *peer = CONTAINER_OF(set, struct peer, lanes);

    if (verdict == DIAL_HOPELESS && peer->ops.connector)
        peer_end(peer, failure);
    else if (verdict == DIAL_ALL_REFUSED && !peer->primary)
        refusal_found(peer);
    else if (verdict != DIAL_SOME_REFUSED)
        peer->absence.is_refusing = false;
}

void peer_take_lost(struct channel *channel, const struct failure *failure)
{
    struct lane *lane = channel->owner;

    if (failure->status == QS_BROKEN && lane->state == LANE_READY)
        peer_doom(lane_peer(lane), failure);
    if (failure->status == QS_INCOMPATIBLE && lane->state == LANE_GREETING)
        peer_lane_unusable(lane, failure);
    else
        lane_fail(lane, failure);
}

void peer_take_died(struct channel *channel)
{
    const struct lane *lane = channel->owner;

    if (lane->state == LANE_READY)
        lane_peer(lane)->association.has_died = true;
}
