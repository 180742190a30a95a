/*
 * Peers that are most likely gone. A refused connection proves nothing, since a proxy or a firewall
 * can refuse for a live peer. So operations wait for it, unless their caller chose to fail fast.
 */
#include "peer/private.h"

static struct failure refusing(const struct peer *peer)
{
    return *FAILURE(QS_UNREACHABLE, "the peer seems to be gone: %s",
                    peer->lanes.last_failure ? peer->lanes.last_failure->text
                                             : "check it and the network");
}

static void give_up(struct timer *timer)
{
    struct op *op = CONTAINER_OF(timer, struct op, timing.timer);
    const struct peer *peer = table_find(&op->worker->peers->table, op->peer_handle);
    const struct failure failure = refusing(peer);

    op_fail(op, &failure);
}

/* Ending one operation can end others in the same list, so each is left to a timer. */
static void give_up_soon(struct op *op)
{
    if (op->state == OP_RUNNING && (op->flags & QS_FAIL_FAST) && op->stage != STAGE_LANDING)
        op_fire_soon(op, give_up);
}

void refusal_found(struct peer *peer)
{
    peer->absence.is_refusing = true;
    peer_serve_soon(peer);
    if (peer->worker->options.flags & QS_ALWAYS_FAIL_FAST) {
        const struct failure failure = refusing(peer);
        peer_doom(peer, &failure);
    } else if (peer->absence.has_impatient_ops) {
        peer->absence.has_impatient_ops = false;
        worker_tick_soon(peer->worker);
        OP_FOR_EACH (op, &peer->ops.outgoing)
            give_up_soon(op);
        OP_FOR_EACH (op, &peer->ops.others)
            give_up_soon(op);
        if (peer_is_closing(peer))
            give_up_soon(peer->ops.closer.op);
    }
}

static void stayed_away(struct timer *timer)
{
    refusal_found(CONTAINER_OF(timer, struct peer, absence.refusal_timer));
}

void refusal_expect(struct peer *peer)
{
    qs_worker *worker = peer->worker;

    if (!peer->absence.is_refusing && !timer_is_set(&peer->absence.refusal_timer))
        timer_set(&worker->timers, &peer->absence.refusal_timer,
                  os_now_ns() + worker->options.lane_timeout_ns, stayed_away);
}

void refusal_clear(struct peer *peer)
{
    peer->absence.is_refusing = false;
    timer_clear(&peer->worker->timers, &peer->absence.refusal_timer);
}

NOINLINE void refusal_watch(struct peer *peer)
{
    peer->absence.has_impatient_ops = true;
    if (!peer->absence.is_refusing || peer_has_ended(peer))
        return;
    if (peer->lanes.dials)
        dials_hurry(&peer->lanes);
    else
        timer_set(&peer->worker->timers, &peer->absence.refusal_timer, 0, stayed_away);
}
