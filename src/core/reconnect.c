/*
 * Tasks with QS_RECONNECT. One that starts while its peer has no lane has sent nothing, and so owes
 * nothing to the present association. If that turns out to be over, the task and its parts stay as
 * they are, and the peer connects again for them.
 */
#include "core/peer.h"
#include "os/clock.h"

/* On TCP the first round may read the last bytes, and only the second the end of the stream. */
#define CATCH_UP_ROUNDS 2

/* A program that only blocks does not poll between its calls. */
void reconnect_catch_up(qs_worker *worker)
{
    if (LIKELY(os_coarse_ns() == worker->pacing.coarse_ns))
        return;
    for (int i = 0; i < CATCH_UP_ROUNDS; i++)
        worker_progress_thoroughly(worker);
    worker_disarm(worker); /* Those rounds took any wake-up that the caller's own loop is owed. */
}

static bool may_reconnect(const struct peer *peer)
{
    return peer->places[0].dial && !peer->closer.op && peer->worker->op_limit > 0;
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
        return op->notice.kind != QS_EVENT_RECV;
    if (op->stage == STAGE_NONE)
        return op->notice.kind == QS_EVENT_FLUSH;
    return op->stage == STAGE_TASK || op->stage == STAGE_WAITING || op->stage == STAGE_POSTED ||
           op->stage == STAGE_GRANTED;
}

bool reconnect_awaited_by(const struct op *op, const struct peer *peer)
{
    for (; op && has_only_waited(op); op = op->task) {
        if (op->stage == STAGE_TASK && op->peer == peer &&
            op->whole.reconnect == peer->reconnects + 1)
            return may_reconnect(peer);
    }
    return false;
}

bool reconnect_admits(const struct peer *peer, const qs_op_options *options)
{
    if (options->flags & QS_RECONNECT)
        return may_reconnect(peer);
    return reconnect_awaited_by(table_find(&peer->worker->ops, options->task.id), peer);
}
