/*
 * Peers that are most likely gone. A refused connection proves nothing, since a proxy or a firewall
 * can refuse for a live peer. So operations wait for it, unless their caller chose to fail fast.
 */
#include "core/peer.h"
#include "os/clock.h"

static qs_status fail_refusing(const struct peer *peer)
{
    return FAIL(QS_UNREACHABLE, "the peer seems to be gone: %s",
                peer->last_failure ? peer->last_failure->text : "check it and the network");
}

static void give_up(struct timer *timer)
{
    struct op *op = CONTAINER_OF(timer, struct op, timer);
    const struct peer *peer = table_find(&op->worker->peers, op->peer_handle);
    qs_status status = fail_refusing(peer);

    if (op->state == OP_RUNNING) /* It may have ended since the timer was set. */
        op->detail = note_new(qs_last_error());
    op_end(op, status);
}

/* Ending one operation can end others in the same list, so each is left to a timer. */
static void give_up_soon(struct op *op)
{
    if (op->state != OP_RUNNING || !(op->flags & QS_FAIL_FAST))
        return;
    list_remove_if_linked(&op->in_deadlines);
    op->is_timed = true;
    timer_set(&op->worker->host.timers, &op->timer, 0, give_up);
}

void refusal_found(struct peer *peer)
{
    peer->is_refusing = true;
    peer_mark_dirty(peer);
    if (peer->worker->host.options.flags & QS_ALWAYS_FAIL_FAST) {
        peer_doom(peer, fail_refusing(peer));
    } else if (peer->has_impatient_ops) {
        peer->has_impatient_ops = false;
        peer->worker->pacing.polls_to_tick = 1;
        LIST_FOR_EACH (op, &peer->outgoing_ops, struct op, in_peer)
            give_up_soon(op);
        LIST_FOR_EACH (op, &peer->other_ops, struct op, in_peer)
            give_up_soon(op);
        if (peer->closer.op)
            give_up_soon(peer->closer.op);
    }
}

static void stayed_away(struct timer *timer)
{
    refusal_found(CONTAINER_OF(timer, struct peer, refusal_timer));
}

void refusal_expect(struct peer *peer)
{
    struct host *host = &peer->worker->host;

    if (!peer->is_refusing && !timer_is_set(&peer->refusal_timer))
        timer_set(&host->timers, &peer->refusal_timer, os_now_ns() + host->options.lane_timeout_ns,
                  stayed_away);
}

void refusal_clear(struct peer *peer)
{
    peer->is_refusing = false;
    timer_clear(&peer->worker->host.timers, &peer->refusal_timer);
}

NOINLINE void refusal_watch(struct peer *peer)
{
    peer->has_impatient_ops = true;
    if (!peer->is_refusing || peer->state >= PEER_ENDING)
        return;
    if (peer->dials)
        dials_hurry(peer);
    else
        timer_set(&peer->worker->host.timers, &peer->refusal_timer, 0, stayed_away);
}
