/* Tying operations to a peer, so that they end with its association. */
#include "memory/gpu.h"
#include "peer/private.h"

void op_bind_peer(struct op *op, struct peer *peer)
{
    qs_event_kind kind = op->completion.kind;
    bool outgoing = kind == QS_EVENT_SEND || kind == QS_EVENT_WRITE || kind == QS_EVENT_ATOMIC ||
                    kind == QS_EVENT_FLUSH;

    peer_op_of(op)->peer = peer;
    op->peer_handle = peer->slot.handle;
    list_append(outgoing ? &peer->ops.outgoing : &peer->ops.others, &peer_op_of(op)->in_peer);
    if (UNLIKELY(op->flags & QS_FAIL_FAST))
        refusal_watch(peer);
}

qs_status op_new_on_peer(qs_worker *worker, qs_event_kind kind, qs_peer handle,
                         const qs_op_options *options, struct peer **peer, struct op **op)
{
    bool takes_any = kind == QS_EVENT_GRANT || kind == QS_EVENT_TASK;
    qs_status status =
        takes_any && handle.id == QS_ANY_PEER.id ? QS_OK : peer_find(worker, handle, peer);
    /* A graceful close waits for the operations that urgent news would help to end. */
    if (status == QS_OK && *peer &&
        !((options->flags & QS_URGENT) && (*peer)->state == PEER_CLOSING))
        status = peer_admit(*peer, options);
    return status == QS_OK ? op_new(worker, kind, options, op) : status;
}

void op_commit(struct op *op, struct peer *peer, qs_op *handle)
{
    op_start(op, handle);
    if (peer)
        op_bind_peer(op, peer);
}

void peer_op_quiet(struct op *op)
{
    struct peer *peer = op_peer(op);

    if (!peer)
        return;
    list_remove(&peer_op_of(op)->in_peer);
    peer_op_of(op)->peer = NULL;
    peer_note_event(peer);
    if (UNLIKELY(peer->ops.is_watched)) {
        peer->ops.flush_count -= op->completion.kind == QS_EVENT_FLUSH;
        peer_serve_soon(peer);
    }
}

void peer_part_returned(struct op *task)
{
    if (op_peer(task) && UNLIKELY(op_peer(task)->ops.is_watched))
        peer_serve_soon(op_peer(task));
}

/* With no lane, why there is none says more than the status does. */
struct error_text *peer_timeout_cause(const struct op *op)
{
    const struct peer *peer = op_peer(op);

    return peer && !peer->primary ? peer->lanes.last_failure : NULL;
}

HOT_PATH qs_status qs_task(qs_worker *worker, qs_peer peer, qs_finish_function finish, void *state,
                           const qs_op_options *options, qs_op *task)
{
    qs_op_options room;
    struct peer *tied = NULL;
    struct op *op = NULL;
    qs_status status =
        op_read_options(worker, &options, &room, QS_UNIQUE | QS_SERVICE | QS_RECONNECT);

    if (LIKELY(status == QS_OK) && (options->flags & QS_RECONNECT))
        worker_catch_up(worker);
    if (LIKELY(status == QS_OK) && UNLIKELY(options->flags & QS_UNIQUE))
        status = task_check_unique(worker, finish);
    if (LIKELY(status == QS_OK) && options->deadline_ns != 0 &&
        UNLIKELY(qs_has_passed(options->deadline_ns)))
        status = fail_with(QS_TIMED_OUT);
    if (LIKELY(status == QS_OK))
        status = op_new_on_peer(worker, QS_EVENT_TASK, peer, options, &tied, &op);
    if (UNLIKELY(status != QS_OK))
        return status;
    if (UNLIKELY((status = op_follow_stream(op, options)) != QS_OK))
        return op_abandon(op, status);
    op_commit(op, tied, task);
    peer_op_of(op)->reconnect = tied && UNLIKELY(!tied->primary) && (op->flags & QS_RECONNECT)
                                    ? tied->absence.reconnects + 1
                                    : 0;
    if (tied)
        list_append(&tied->ops.tasks, &op->completion.link);
    task_begin(op, finish, state);
    return QS_OK;
}
