/*
 * Tasks with QS_RECONNECT. One that starts while its peer has no lane has sent nothing, and so owes
 * nothing to the present association. If that turns out to be over, the task and its parts stay as
 * they are, and the peer connects again for them.
 */
#include "peer/private.h"

static bool may_reconnect(const struct peer *peer)
{
    return peer->lanes.slots[0].dial && !peer_is_closing(peer) && !worker_is_stopped(peer->worker);
}

/*
 * Given that there has been no lane since it started. Otherwise it has to do with a message of the
 * present association, as a receive that is fetching does.
 */
static bool has_only_waited(const struct op *op)
{
    if (op->state != OP_RUNNING)
        return false;
    if (op->stage == STAGE_MOVING)
        return op->completion.kind != QS_EVENT_RECV;
    if (op->stage == STAGE_NONE)
        return op->completion.kind == QS_EVENT_FLUSH;
    return op->stage == STAGE_TASK || op->stage == STAGE_WAITING || op->stage == STAGE_POSTED ||
           op->stage == STAGE_GRANTED || op->stage == STAGE_ATOMIC;
}

bool reconnect_awaited_by(const struct op *op, const struct peer *peer)
{
    for (; op && has_only_waited(op); op = op->task) {
        if (op->stage == STAGE_TASK && op_peer(op) == peer &&
            peer_op_of(op)->reconnect == peer->absence.reconnects + 1)
            return may_reconnect(peer);
    }
    return false;
}

bool reconnect_admits(const struct peer *peer, const qs_op_options *options)
{
    if (options->flags & QS_RECONNECT)
        return may_reconnect(peer);
    return reconnect_awaited_by(table_find(&peer->worker->ops.table, options->task.id), peer);
}
