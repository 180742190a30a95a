/*
 * Delivering the last sends of a worker that has stopped. A short send succeeds while its bytes may
 * still be on this host, and closing the lane then could lose them. So an association whose log is
 * not all acknowledged goes on, with no operations, and replays over new lanes as usual.
 *
 * A peer that has taken its messages may not poll again for long, and so not acknowledge them. It
 * is enough that they are in its host's memory, where it can read them after this side has gone.
 */
#include "peer/private.h"

/* The lane is asked again after this fraction of the time that has passed. */
#define PAUSE_DIVISOR 4

static uint64_t lingered_ns(const qs_worker *worker)
{
    return os_now_ns() - worker->peers->linger.started_ns;
}

static bool is_acknowledged(const struct peer *peer)
{
    return peer->association.acknowledged == peer->association.log.end;
}

/* A proxy acknowledges bytes that it may yet drop, so behind one only the peer's word counts. */
static bool is_with_peers_host(const struct peer *peer)
{
    struct lane *lane = peer->primary;

    return lane && lane->is_direct && spool_unsent(&peer->association.log) == 0 &&
           lane_has_delivered(lane);
}

/* A peer that connects to this side may only be busy, unless it closed the lane itself. */
static bool seems_gone(const struct peer *peer)
{
    return peer->absence.is_refusing && (peer->lanes.dials || peer->lanes.has_hung_up);
}

/* The rest of the log is for operations of the peer's, which fail and say so if it is lost. */
static uint64_t patience_ns(const struct peer *peer)
{
    const qs_worker_options *options = &peer->worker->options;

    return seems_gone(peer) || association_count_unconfirmed(peer, QS_USER_SPACES) == 0
               ? min_u64(options->linger_ns, options->lane_timeout_ns)
               : options->linger_ns;
}

static void close_peer(struct peer *peer, const struct failure *cause)
{
    struct op *graceful_close = peer->ops.closer.op;

    peer_shut(peer, cause);
    if (graceful_close)
        op_end(graceful_close, QS_CLOSED);
}

static void give_up(struct peer *peer)
{
    if (seems_gone(peer))
        close_peer(peer, FAILURE(QS_CLOSED, "the peer is gone: %s",
                                 error_text_of(peer->lanes.last_failure)));
    else
        close_peer(peer,
                   FAILURE(QS_CLOSED,
                           "the peer did not take them within %.3g s; check that it polls, or "
                           "raise linger_ns",
                           (double)lingered_ns(peer->worker) / 1e9));
}

static void check(struct timer *timer);

/* The first check leaves a peer that polls the time to acknowledge. */
static void check_later(struct peer *peer, uint64_t left_ns)
{
    qs_worker *worker = peer->worker;
    uint64_t pause_ns =
        max_u64(worker->options.fence_grace_ns, min_u64(lingered_ns(peer->worker) / PAUSE_DIVISOR,
                                                        worker->options.lane_timeout_ns));

    timer_set(&worker->timers, &peer->ending.linger_timer, os_now_ns() + min_u64(pause_ns, left_ns),
              check);
}

static void check(struct timer *timer)
{
    struct peer *peer = CONTAINER_OF(timer, struct peer, ending.linger_timer);
    uint64_t waited_ns = lingered_ns(peer->worker);
    uint64_t most_ns = patience_ns(peer);

    if (is_with_peers_host(peer))
        association_acknowledge(peer, peer->association.written);
    if (is_acknowledged(peer))
        close_peer(peer, FAILURE_OF_STATUS(QS_CLOSED));
    else if (waited_ns >= most_ns)
        give_up(peer);
    else
        check_later(peer, most_ns - waited_ns);
}

static void count_losses(struct peer *peer)
{
    struct lingering *linger = &peer->worker->peers->linger;

    if (peer->ending.unreported_sends > 0 && !linger->loss)
        linger->loss = error_text_share(peer->ending.cause_detail);
    linger->lost_sends += peer->ending.unreported_sends;
    peer->ending.unreported_sends = 0;
}

void linger_start(struct peer *peer)
{
    qs_worker *worker = peer->worker;

    if (peer->primary)
        lane_flush(peer->primary);
    /* Nothing here will receive what this worker has sent to itself. */
    if (peer_is_up(peer) && peer->association.remote_worker == worker->id)
        association_acknowledge(peer, peer->association.written);
    if (!peer_is_up(peer) || is_acknowledged(peer)) {
        close_peer(peer, FAILURE_OF_STATUS(QS_CLOSED));
        count_losses(peer);
        return;
    }
    eviction_call_off(peer);
    peer->refusal = QS_CLOSED;
    peer->ending.lingers = true;
    worker->peers->linger.peers++;
    worker->peers->linger.listened_peers += !peer->lanes.dials;
    association_ask_for_ack(peer);
    check_later(peer, patience_ns(peer));
}

void linger_serve(struct peer *peer)
{
    if (is_acknowledged(peer))
        close_peer(peer, FAILURE_OF_STATUS(QS_CLOSED));
}

void linger_end(struct peer *peer)
{
    qs_worker *worker = peer->worker;

    count_losses(peer);
    if (!peer->ending.lingers)
        return;
    peer->ending.lingers = false;
    timer_clear(&worker->timers, &peer->ending.linger_timer);
    worker->peers->linger.peers--;
    worker->peers->linger.listened_peers -= !peer->lanes.dials;
}

/* A peer that the program was closing already has had operations ended that the others have not. */
uint8_t linger_farewell(const struct peer *peer)
{
    if (!worker_is_stopped(peer->worker) || !peer_is_up(peer) || peer_is_closing(peer) ||
        !is_acknowledged(peer))
        return 0;
    return peer->association.has_own_farewell ? peer->association.farewell
                                              : peer->worker->peers->linger.farewell;
}

qs_status qs_worker_set_farewell(qs_worker *worker, qs_peer peer, uint8_t farewell)
{
    struct peer *found = NULL;

    if (worker && peer.id == QS_ANY_PEER.id) {
        worker->peers->linger.farewell = farewell;
        return QS_OK;
    }
    qs_status status = peer_find(worker, peer, &found);
    if (status == QS_OK && peer_is_up(found)) {
        found->association.has_own_farewell = true;
        found->association.farewell = farewell;
    }
    return status;
}

void linger_release_listeners(qs_worker *worker)
{
    if (worker->peers->linger.listened_peers == 0)
        listening_stop(worker);
}
