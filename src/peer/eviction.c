/*
 * Making room for a newcomer. The listening side sends EVICT, with how much it has received. If the
 * other has sent no more than that and has nothing under way, it says goodbye and rests, and
 * nothing is lost on either side. Otherwise it answers STAY.
 *
 * A peer that has departed stays until the application has taken its messages and its event. It has
 * no lane and cannot send more, so it gives up its place.
 */
#include "peer/private.h"

/* Pinned peers go to the back as they are passed, so the next newcomer looks further. */
#define CANDIDATES_AT_ONCE 64

/* Each still has the few messages that any peer may, so the limit on those bounds their number. */
static uint32_t most_departed(const qs_worker *worker)
{
    return worker->options.unexpected_count / CREDIT_FLOOR_COUNT;
}

void eviction_set_departed(struct peer *peer, bool has_departed)
{
    qs_worker *worker = peer->worker;

    /* With that flag a newcomer evicts what is left of a peer instead. */
    if (has_departed == peer->eviction.has_departed || (worker->options.flags & QS_EVICT_UNMATCHED))
        return;
    peer->eviction.has_departed = has_departed;
    if (has_departed) {
        eviction_call_off(peer);
        list_remove(&peer->eviction.candidate);
        worker->peers->departed_count++;
    } else {
        list_append(&worker->peers->evictable_peers, &peer->eviction.candidate);
        worker->peers->departed_count--;
    }
}

static bool is_pinned(const struct peer *peer)
{
    const qs_worker *worker = peer->worker;

    /* The application gets the chance to answer or keep a peer that it has just heard from. */
    if (is_linked(&peer->events.up.completion.link) ||
        peer->ops.event_round >= worker->completions.drained_round)
        return true;
    if (peer_is_closing(peer) || peer_has_ops(peer))
        return true;
    if (worker->options.flags & QS_EVICT_UNMATCHED)
        return peer_holds(peer, HOLDS_CLAIMS);
    /* One that seems to be gone departs sooner by an eviction, and its messages stay. */
    return peer_holds(peer, HOLDS_MESSAGES) &&
           !(peer->absence.is_refusing && worker->peers->departed_count < most_departed(worker));
}

void eviction_expect_stay(struct peer *peer)
{
    if (UNLIKELY(peer->refusal == QS_AGAIN))
        peer->refusal = QS_OK;
}

void eviction_call_off(struct peer *peer)
{
    if (!map_holds(&peer->eviction.making_room))
        return;
    map_remove(&peer->worker->peers->evictions, &peer->eviction.making_room);
    timer_clear(&peer->worker->timers, &peer->eviction.timer);
    if (peer->state == PEER_EVICTING)
        peer_step(peer, PEER_STEP_SPARED);
    eviction_expect_stay(peer);
}

static void went_unanswered(struct timer *timer)
{
    struct peer *peer = CONTAINER_OF(timer, struct peer, eviction.timer);

    if (!peer_is_up(peer))
        return;
    if (is_pinned(peer))
        eviction_call_off(peer);
    else
        peer_shut(peer, FAILURE_OF_STATUS(QS_EVICTED));
}

static void end_unless_it_returned(struct timer *timer)
{
    struct peer *peer = CONTAINER_OF(timer, struct peer, eviction.timer);

    if (peer->absence.is_refusing)
        went_unanswered(timer);
    else
        eviction_call_off(peer);
}

static void evict(struct peer *peer, uint64_t newcomer)
{
    qs_worker *worker = peer->worker;
    uint64_t due_ns = os_now_ns() + worker->options.lane_timeout_ns;

    map_add(&peer->worker->peers->evictions, &peer->eviction.making_room, newcomer, 0);
    if (peer->state == PEER_DOWN) {
        peer_evict_remains(peer);
        return;
    }
    peer_step(peer, PEER_STEP_CHOSEN);
    /* Only seeming gone unpins this one. If it returned to an EVICT, it would drop its offers. */
    if (peer_holds(peer, HOLDS_MESSAGES) && !(worker->options.flags & QS_EVICT_UNMATCHED)) {
        timer_set(&worker->timers, &peer->eviction.timer, due_ns, end_unless_it_returned);
        return;
    }
    peer->refusal = QS_AGAIN;
    association_send(peer,
                     &(struct frame){.type = FRAME_EVICT, .position = peer->association.received});
    timer_set(&worker->timers, &peer->eviction.timer, due_ns, went_unanswered);
}

static void make_room(qs_worker *worker, uint64_t newcomer)
{
    if (map_first(&worker->peers->evictions, newcomer, 0))
        return;
    for (uint64_t i = min_u64(worker->peers->unasked_count - worker->peers->departed_count,
                              CANDIDATES_AT_ONCE);
         i > 0; i--) {
        struct peer *peer =
            LIST_FIRST(&worker->peers->evictable_peers, struct peer, eviction.candidate);

        peer_note_use(peer);
        bool leaves_anyway = peer->state == PEER_ENDING ||
                             (peer->state == PEER_DOWN && !peer_holds(peer, HOLDS_MESSAGES));
        if (!leaves_anyway && !map_holds(&peer->eviction.making_room) && !is_pinned(peer)) {
            evict(peer, newcomer);
            return;
        }
    }
}

qs_status eviction_find_room(qs_worker *worker, uint64_t newcomer, const struct peer *returning,
                             struct failure *failure)
{
    uint32_t others = worker->peers->unasked_count - (returning != NULL);
    uint32_t departed = worker->peers->departed_count - (returning != NULL);

    if (others - min_u64(departed, most_departed(worker)) < worker->options.max_peers)
        return QS_OK;
    make_room(worker, newcomer);
    if (departed > most_departed(worker))
        return FAIL_INTO(failure, QS_AGAIN,
                         "%u peers have gone and left messages or events; take those, or raise "
                         "unexpected_count",
                         departed);
    return FAIL_INTO(failure, QS_AGAIN, "there are %u peers already; raise max_peers",
                     others - departed);
}

/* Offers that the other side holds are part of what it has chosen to drop. */
static bool can_rest(const struct peer *peer, uint64_t received_there)
{
    const struct association *association = &peer->association;

    if (peer_is_closing(peer) || association->messages_end > received_there ||
        peer_holds(peer, HOLDS_STRAYS))
        return false;
    ops_expand(peer->worker);
    OP_FOR_EACH (op, &peer->ops.outgoing) {
        if (op->stage != STAGE_OFFERED)
            return false;
    }
    OP_FOR_EACH (op, &peer->ops.others) {
        if (op->stage != STAGE_POSTED)
            return false;
    }
    return true;
}

void eviction_take_request(struct lane *lane, uint64_t received_there)
{
    struct peer *peer = lane_peer(lane);

    if (!association_acknowledge(peer, received_there))
        lane_violation(lane, "an acknowledgement of what was never sent");
    else if (can_rest(peer, received_there))
        peer_rest(peer);
    else
        association_send(peer, &(struct frame){.type = FRAME_STAY});
}
