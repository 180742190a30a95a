/* The operations on a peer as a whole: connect, flush and close. */
#include "peer/private.h"

static qs_status start_connecting(qs_worker *worker, const char *address, uint64_t choice,
                                  const qs_op_options *options, qs_peer *peer, qs_op *handle)
{
    struct address addresses[QS_MAX_LANES];
    qs_op_options room;
    struct op *op = NULL;
    unsigned count = 0;
    qs_status status = op_read_options(worker, &options, &room, 0);

    if (status == QS_OK)
        status = peer ? address_parse_list(address, addresses, &count)
                      : fail_null("the slot for the peer");
    if (status == QS_OK)
        status = op_new(worker, QS_EVENT_CONNECT, options, &op);
    if (status != QS_OK)
        return status;
    struct peer *added = peer_new(worker, true, PEER_CONNECTING);
    status = added ? dials_create(&added->lanes, addresses, count) : fail_with(QS_NO_RESOURCES);
    if (status != QS_OK) {
        if (added)
            peer_free(added);
        return op_abandon(op, status);
    }
    op_commit(op, added, handle);
    op->extra.closed.unconfirmed = op->extra.closed.dropped = 0;
    added->ops.connector = op;
    peer->id = added->slot.handle;
    op_start_deadline(op);
    added->lanes.choice = choice;
    peer_dial(added);
    return QS_OK;
}

/*
 * The choice comes from the worker's random id. So all of its handles to one address lead to one
 * worker there, which can then keep a stray write through one from landing over a later write.
 */
qs_status qs_connect(qs_worker *worker, const char *address, const qs_op_options *options,
                     qs_peer *peer, qs_op *handle)
{
    uint64_t choice = WIRE_ANY_WORKER | (worker ? (uint32_t)worker->id : 0);

    return start_connecting(worker, address, choice, options, peer, handle);
}

qs_status qs_connect_worker(qs_worker *worker, const char *address, uint32_t number,
                            const qs_op_options *options, qs_peer *peer, qs_op *handle)
{
    return start_connecting(worker, address, number, options, peer, handle);
}

/* The operation stays out of the peer's lists, and completes after all that are in them. */
static void become_closer(struct op *op, struct peer *peer)
{
    peer_step(peer, PEER_STEP_CLOSE);
    list_remove_if_linked(&peer_op_of(op)->in_peer);
    peer_op_of(op)->peer = NULL;
    op->peer_handle = peer->slot.handle;
    hold_take(&peer->ops.closer, op, NULL, hold_keep);
    list_remove_if_linked(&peer->events.down.completion.link);
    peer->refusal = QS_STALE;
    peer->ops.is_watched = true;
    if (peer_has_ended(peer))
        peer_end_ops(peer); /* Those that waited for it to connect again. */
    peer_serve_soon(peer);
}

void peer_op_ending(struct op *op)
{
    struct peer *peer = table_find(&op->worker->peers->table, op->peer_handle);

    if (op->completion.kind == QS_EVENT_CLOSE) {
        op->effect = QS_EFFECT_UNKNOWN;
        peer_shut(peer, FAILURE_OF_STATUS(QS_CLOSED));
        return;
    }
    peer->ops.connector = NULL;
    if (op->status == QS_OK || peer_is_closing(peer))
        return;
    become_closer(op, peer);
    peer_end(peer, FAILURE(op->status == QS_CANCELLED ? QS_CLOSED : QS_UNREACHABLE, "%s",
                           op->detail ? op->detail->text : qs_status_text(op->status)));
}

qs_status qs_close(qs_worker *worker, qs_peer peer, const qs_op_options *options, qs_op *handle)
{
    qs_op_options room;
    struct peer *closing = NULL;
    struct op *op = NULL;
    qs_status status = op_read_options(worker, &options, &room, QS_FORCE);

    if (status == QS_OK)
        status = peer_find(worker, peer, &closing);
    if (status == QS_OK && peer_is_closing(closing))
        status = FAIL(QS_STALE, "that peer is closing already; cancel that close to hurry it");
    if (status == QS_OK)
        status = op_new(worker, QS_EVENT_CLOSE, options, &op);
    if (status != QS_OK)
        return status;
    op_commit(op, NULL, handle);
    become_closer(op, closing);
    if (options->flags & QS_FORCE) {
        op_end(op, QS_OK);
        return QS_OK;
    }
    if (options->flags & QS_FAIL_FAST)
        refusal_watch(closing);
    OP_FOR_EACH (other, &closing->ops.others) {
        bool serves_a_task = other->task && op_peer(other->task) == closing;

        if (!serves_a_task && (other->stage == STAGE_POSTED || other->stage == STAGE_GRANTED))
            op_end(other, QS_CLOSED);
    }
    op_start_deadline(op);
    return QS_OK;
}

qs_status qs_flush(qs_worker *worker, qs_peer peer, const qs_op_options *options, qs_op *handle)
{
    qs_op_options room;
    struct peer *flushed = NULL;
    struct op *op = NULL;
    qs_status status = op_read_options(worker, &options, &room, 0);

    if (status == QS_OK)
        status = op_new_on_peer(worker, QS_EVENT_FLUSH, peer, options, &flushed, &op);
    if (status != QS_OK)
        return status;
    op_commit(op, flushed, handle);
    op->effect = QS_EFFECT_UNKNOWN;
    flushed->ops.is_watched = true;
    flushed->ops.flush_count++;
    peer_serve_soon(flushed);
    op_start_deadline(op);
    return QS_OK;
}

/* Everything that was started before the flush has ended. */
static void release_flush(struct op *op)
{
    struct peer *peer = op_peer(op);

    if (peer->ending.lost_sends) {
        op_end_with_text(op, peer->ending.lost_sends, peer->ending.cause_detail);
        peer->ending.lost_sends = QS_OK;
    } else if (peer->association.acknowledged >= peer->association.messages_end) {
        op_end(op, QS_OK);
    } else {
        association_send(peer, &(struct frame){.type = FRAME_VOID, .flags = FRAME_ACK_NOW});
        op->flags |= QS_CONFIRM;
        if (!peer->ending.doomed)
            association_track(op, NULL, FRAME_HEADER_BYTES);
    }
}

static void serve_graceful_close(struct peer *peer, struct op *op)
{
    const struct association *association = &peer->association;

    LIST_FOR_EACH (task, &peer->ops.tasks, struct op, completion.link) {
        if (task->fence.hold_count == 0)
            op_end(task, QS_CLOSED);
    }
    const struct op *other = op_after(&peer->ops.others, &peer->ops.others.ends);

    if (other && other == peer->ops.connector)
        other = op_after(&peer->ops.others, &peer_op_of(other)->in_peer);
    if (other || !list_empty(&peer->ops.outgoing) || peer_holds(peer, HOLDS_STRAYS))
        return;
    if (association->acknowledged < association->log.end)
        association_ask_for_ack(peer);
    else
        op_end_with_text(
            op, peer->ending.unconfirmed_count > 0 ? peer->ending.cause : peer->ending.lost_sends,
            peer->ending.cause_detail);
}

void peer_serve_waiters(struct peer *peer)
{
    OP_FOR_EACH (op, &peer->ops.outgoing) {
        if (op->completion.kind != QS_EVENT_FLUSH)
            break;
        if (op->stage == STAGE_NONE && op->state == OP_RUNNING && !peer->ending.doomed)
            release_flush(op);
    }
    if (peer_is_closing(peer) && peer->ops.closer.op->state == OP_RUNNING)
        serve_graceful_close(peer, peer->ops.closer.op);
    peer->ops.is_watched =
        peer_is_closing(peer) || peer_has_ended(peer) || peer->ops.flush_count > 0;
}
