/*
 * Making room for a newcomer. The listening side sends EVICT, with how much it has received. If the
 * other has sent no more than that and has nothing under way, it says goodbye and rests, and
 * nothing is lost on either side. Otherwise it answers STAY.
 */
#include "core/hooks.h"
#include "os/clock.h"

/* Pinned peers go to the back as they are passed, so the next newcomer looks further. */
#define CANDIDATES_AT_ONCE 64

void eviction_note_use(struct peer *peer)
{
    if (is_linked(&peer->evictable))
        list_move_to_end(&peer->worker->evictable_peers, &peer->evictable);
}

static bool is_pinned(const struct peer *peer)
{
    const qs_worker *worker = peer->worker;

    /* The application gets the chance to answer or keep a peer that it has just heard from. */
    if (is_linked(&peer->up.link) || peer->event_round >= worker->drained_round)
        return true;
    if (peer->closer.op || peer_has_ops(peer))
        return true;
    return (worker->host.options.flags & QS_EVICT_UNMATCHED) ? protocol_has_claims(peer)
                                                             : !list_empty(&peer->messages);
}

void eviction_call_off(struct peer *peer)
{
    if (!map_holds(&peer->making_room))
        return;
    map_remove(&peer->worker->evictions, &peer->making_room);
    timer_clear(&peer->worker->host.timers, &peer->eviction_timer);
    if (peer->refusal == QS_AGAIN)
        peer->refusal = QS_OK;
}

static void went_unanswered(struct timer *timer)
{
    struct peer *peer = CONTAINER_OF(timer, struct peer, eviction_timer);

    if (peer->state != PEER_UP)
        return;
    if (is_pinned(peer))
        eviction_call_off(peer);
    else
        peer_shut(peer, fail_with(QS_EVICTED));
}

static void evict(struct peer *peer, uint64_t newcomer)
{
    struct host *host = &peer->worker->host;

    map_add(&peer->worker->evictions, &peer->making_room, newcomer, 0);
    if (peer->state == PEER_DOWN) {
        peer_evict_remains(peer);
        return;
    }
    peer->refusal = QS_AGAIN;
    association_send(peer,
                     &(struct frame){.type = FRAME_EVICT, .position = peer->association.received});
    timer_set(&host->timers, &peer->eviction_timer, os_now_ns() + host->options.lane_timeout_ns,
              went_unanswered);
}

void eviction_make_room(qs_worker *worker, uint64_t newcomer)
{
    if (map_first(&worker->evictions, newcomer, 0))
        return;
    for (uint64_t i = min_u64(worker->unasked_count, CANDIDATES_AT_ONCE); i > 0; i--) {
        struct peer *peer = LIST_FIRST(&worker->evictable_peers, struct peer, evictable);

        eviction_note_use(peer);
        bool leaves_anyway =
            peer->state == PEER_ENDING || (peer->state == PEER_DOWN && list_empty(&peer->messages));
        if (!leaves_anyway && !map_holds(&peer->making_room) && !is_pinned(peer)) {
            evict(peer, newcomer);
            return;
        }
    }
}

/* Offers that the other side holds are part of what it has chosen to drop. */
static bool can_rest(const struct peer *peer, uint64_t received_there)
{
    const struct association *association = &peer->association;

    if (peer->closer.op || association->messages_end > received_there ||
        !list_empty(&peer->strays))
        return false;
    briefs_expand(peer->worker);
    LIST_FOR_EACH (op, &peer->outgoing_ops, struct op, in_peer) {
        if (op->stage != STAGE_OFFERED)
            return false;
    }
    LIST_FOR_EACH (op, &peer->other_ops, struct op, in_peer) {
        if (op->stage != STAGE_POSTED)
            return false;
    }
    return true;
}

void eviction_take_request(struct lane *lane, uint64_t received_there)
{
    struct peer *peer = lane->peer;

    if (!association_acknowledge(peer, received_there))
        lane_violation(lane, "an acknowledgement of what was never sent");
    else if (can_rest(peer, received_there))
        peer_rest(peer);
    else
        association_send(peer, &(struct frame){.type = FRAME_STAY});
}
