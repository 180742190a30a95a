/* The operations on a peer as a whole: connect, flush and close. */
#include "core/hooks.h"

qs_status qs_connect(qs_worker *worker, const char *address, const qs_op_options *options,
                     qs_peer *peer, qs_op *handle)
{
    struct address addresses[QS_MAX_LANES];
    qs_op_options room;
    struct op *op = NULL;
    unsigned count = 0;
    qs_status status = op_read_options(worker, &options, &room, 0);

    if (status == QS_OK)
        status = peer ? address_parse_list(address, addresses, &count)
                      : fail_null("the place for the peer");
    if (status == QS_OK)
        status = op_new(worker, QS_EVENT_CONNECT, options, &op);
    if (status != QS_OK)
        return status;
    struct peer *added = peer_new(worker, true, PEER_CONNECTING);
    status = added ? dials_create(added, addresses, count) : fail_with(QS_NO_RESOURCES);
    if (status != QS_OK) {
        if (added)
            peer_free(added);
        return op_abandon(op, status);
    }
    op_commit(op, added, handle);
    op->closed.unconfirmed = op->closed.dropped = 0;
    added->connector = op;
    peer->id = added->slot.handle;
    op_start_deadline(op);
    dials_start(added);
    return QS_OK;
}

/* Any step may find the lane dead. */
void peer_say_goodbye(struct peer *peer, qs_status status)
{
    if (peer->primary)
        lane_flush(peer->primary);
    if (peer->primary)
        lane_send(peer->primary, &(struct frame){.type = FRAME_BYE,
                                                 .status = status,
                                                 .position = peer->association.received});
    if (peer->primary)
        lane_flush(peer->primary);
}

void peer_shut(struct peer *peer, qs_status cause)
{
    char why[QS_TEXT_BYTES];

    memcpy(why, qs_last_error(), sizeof(why));
    peer_say_goodbye(peer, cause);
    peer_end(peer, FAIL(cause, "%s", why));
}

static void keep_holding(struct hold *hold)
{
    (void)hold;
}

/* The operation stays out of the peer's lists, and completes after all that are in them. */
static void become_closer(struct op *op, struct peer *peer)
{
    list_remove_if_linked(&op->in_peer);
    op->peer = NULL;
    op->peer_handle = peer->slot.handle;
    hold_take(&peer->closer, op, NULL, keep_holding);
    list_remove_if_linked(&peer->down.link);
    peer->refusal = QS_STALE;
    peer->watches_ops = true;
    if (peer->state >= PEER_ENDING)
        peer_end_ops(peer); /* Those that waited for it to connect again. */
    peer_mark_dirty(peer);
}

void peer_op_ending(struct op *op)
{
    struct peer *peer = table_find(&op->worker->peers, op->peer_handle);

    if (op->notice.kind == QS_EVENT_CLOSE) {
        op->effect = QS_EFFECT_UNKNOWN;
        peer_shut(peer, fail_with(QS_CLOSED));
        return;
    }
    peer->connector = NULL;
    if (op->status == QS_OK || peer->closer.op)
        return;
    become_closer(op, peer);
    peer_end(peer, FAIL(op->status == QS_CANCELLED ? QS_CLOSED : QS_UNREACHABLE, "%s",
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
    if (status == QS_OK && closing->closer.op)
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
    LIST_FOR_EACH (other, &closing->other_ops, struct op, in_peer) {
        bool serves_a_task = other->task && other->task->peer == closing;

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
        status = peer_find(worker, peer, &flushed);
    if (status == QS_OK)
        status = peer_admit(flushed, options);
    if (status == QS_OK)
        status = op_new(worker, QS_EVENT_FLUSH, options, &op);
    if (status != QS_OK)
        return status;
    op_commit(op, flushed, handle);
    op->effect = QS_EFFECT_UNKNOWN;
    flushed->watches_ops = true;
    flushed->flush_count++;
    peer_mark_dirty(flushed);
    op_start_deadline(op);
    return QS_OK;
}

/* Everything that was started before the flush has ended. */
static void release_flush(struct op *op)
{
    struct peer *peer = op->peer;

    if (peer->lost_sends) {
        op_end_noted(op, peer->lost_sends, peer->cause_detail);
        peer->lost_sends = QS_OK;
    } else if (peer->association.acknowledged >= peer->association.messages_end) {
        op_end(op, QS_OK);
    } else {
        association_send(peer, &(struct frame){.type = FRAME_VOID, .flags = FRAME_ACK_NOW});
        op->flags |= QS_CONFIRM;
        if (!peer->doomed)
            association_track(op, NULL, FRAME_HEADER_BYTES);
    }
}

static void serve_graceful_close(struct peer *peer, struct op *op)
{
    const struct association *association = &peer->association;

    LIST_FOR_EACH (task, &peer->tasks, struct op, notice.link) {
        if (task->hold_count == 0)
            op_end(task, QS_CLOSED);
    }
    const struct op *other = LIST_FIRST(&peer->other_ops, struct op, in_peer);

    if (other && other == peer->connector)
        other = LIST_NEXT(&peer->other_ops, other, struct op, in_peer);
    if (other || !list_empty(&peer->outgoing_ops) || !list_empty(&peer->strays))
        return;
    if (association->acknowledged < association->log.end)
        association_ask_for_ack(peer);
    else
        op_end_noted(op, peer->unconfirmed_count > 0 ? peer->cause : peer->lost_sends,
                     peer->cause_detail);
}

void peer_serve_waiters(struct peer *peer)
{
    LIST_FOR_EACH (op, &peer->outgoing_ops, struct op, in_peer) {
        if (op->notice.kind != QS_EVENT_FLUSH)
            break;
        if (op->stage == STAGE_NONE && op->state == OP_RUNNING && !peer->doomed)
            release_flush(op);
    }
    if (peer->closer.op && peer->closer.op->state == OP_RUNNING)
        serve_graceful_close(peer, peer->closer.op);
    peer->watches_ops = peer->closer.op || peer->state >= PEER_ENDING || peer->flush_count > 0;
}
