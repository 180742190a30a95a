/* The calls that receive and probe. */
#include "message/private.h"

/* Sets *peer to NULL for any. A peer that is down may still have messages here. */
static qs_status find_source(qs_worker *worker, qs_peer handle, struct peer **peer)
{
    *peer = NULL;
    if (handle.id == QS_ANY_PEER.id)
        return QS_OK;
    qs_status status = peer_find(worker, handle, peer);
    return status == QS_OK && UNLIKELY(peer_is_closing(*peer)) ? peer_admit(*peer, &op_defaults)
                                                               : status;
}

/* Whether a receive may wait for a message from this peer. */
static qs_status admit(struct peer *peer, const qs_op_options *options)
{
    return UNLIKELY(peer->ending.awaits_backlog) && !peer_is_closing(peer)
               ? QS_OK
               : peer_admit(peer, options);
}

HOT_PATH NOINLINE qs_status receive_ranges(qs_worker *worker, qs_event_kind kind, qs_peer source,
                                           uint64_t tag, const qs_range *ranges, size_t count,
                                           const qs_op_options *options, qs_op *handle)
{
    qs_op_options room;
    struct peer *peer = NULL;
    struct op *op = NULL;
    qs_status status = op_read_options(worker, &options, &room,
                                       kind == QS_EVENT_RECV ? QS_CLAIM | QS_RETURNABLE : QS_CLAIM);

    if (LIKELY(status == QS_OK))
        status = find_source(worker, source, &peer);
    if (LIKELY(status == QS_OK))
        status = op_new(worker, kind, options, &op);
    if (UNLIKELY(status != QS_OK))
        return status;
    struct message *message = LIKELY(messages_stored(worker) == 0)
                                  ? NULL
                                  : matcher_find_message(&worker->messages->matcher, peer,
                                                         op->space, tag, options->tag_ignore);
    status = op_take_ranges(op, ranges, count, options);
    if (LIKELY(status == QS_OK) && peer && !message)
        status = admit(peer, options);
    if (UNLIKELY(status != QS_OK))
        return op_abandon(op, status);
    op_commit(op, peer, handle);
    if (message)
        receive_meet(op, message);
    else
        matcher_post(&worker->messages->matcher, op, tag, options->tag_ignore);
    op_start_deadline(op);
    return QS_OK;
}

static void take_queued(struct op *whole, struct peer *peer, uint64_t tag, uint64_t tag_ignore)
{
    struct message *message = NULL;

    while (whole->state == OP_RUNNING &&
           (message = matcher_find_message(&whole->worker->messages->matcher, peer, whole->space,
                                           tag, tag_ignore))) {
        struct op *part = receive_carve(whole, message->size);

        if (part)
            receive_meet(part, message);
        else
            op_end(whole, QS_NO_RESOURCES);
    }
}

/* A peer that takes no operation has its say once its messages have been taken. */
static void wait_for_more(struct op *whole, uint64_t tag, uint64_t tag_ignore)
{
    struct peer *from = op_peer(whole);
    qs_status status = from && !peer_is_up(from) ? admit(from, &op_defaults) : QS_OK;

    if (status == QS_OK)
        matcher_post(&whole->worker->messages->matcher, whole, tag, tag_ignore);
    else
        op_end_with_text(whole, status, from->ending.cause_detail);
}

qs_status qs_recv_many(qs_worker *worker, qs_peer peer, uint64_t tag, void *destination,
                       size_t size, size_t least_room, const qs_op_options *options, qs_op *op)
{
    qs_op_options room;
    struct peer *from = NULL;
    struct op *whole = NULL;
    qs_status status = op_read_options(worker, &options, &room, 0);

    if (status == QS_OK && (!options->callback || size == 0))
        status =
            FAIL(QS_INVALID, "receiving many messages takes a callback and some room; give both");
    if (status == QS_OK)
        status = find_source(worker, peer, &from);
    if (status == QS_OK)
        status = op_new(worker, QS_EVENT_RECV, options, &whole);
    if (status != QS_OK)
        return status;
    status = op_take_ranges(whole, &(qs_range){destination, size}, 1, options);
    if (status == QS_OK && from &&
        !matcher_find_message(&worker->messages->matcher, from, whole->space, tag,
                              options->tag_ignore))
        status = admit(from, options);
    if (status != QS_OK)
        return op_abandon(whole, status);
    whole->flags |= OP_MANY;
    posted_of(whole)->used = 0;
    posted_of(whole)->least_room = max_u64(least_room, 1);
    op_commit(whole, from, op);
    op_start_deadline(whole); /* Queued long messages can fill it, and then fail to arrive. */
    take_queued(whole, from, tag, options->tag_ignore);
    if (whole->state == OP_RUNNING)
        wait_for_more(whole, tag, options->tag_ignore);
    return QS_OK;
}

qs_status qs_probe(qs_worker *worker, qs_peer peer, uint64_t tag, const qs_op_options *options,
                   qs_op *op)
{
    return receive_ranges(worker, QS_EVENT_PROBE, peer, tag, NULL, 0, options, op);
}

qs_status qs_peek(qs_worker *worker, qs_peer peer, uint64_t tag, const qs_op_options *options,
                  qs_event *found)
{
    qs_op_options room;
    struct peer *source = NULL;
    qs_status status = op_read_options(worker, &options, &room, QS_CLAIM);

    if (status == QS_OK)
        status = found ? find_source(worker, peer, &source) : fail_null("the place for the answer");
    if (status == QS_OK)
        status = op_check_space(options);
    if (status != QS_OK)
        return status;
    struct message *message = matcher_find_message(&worker->messages->matcher, source,
                                                   options->space, tag, options->tag_ignore);
    if (!message)
        return FAIL(QS_AGAIN, "no such message is here; poll, then try again");
    *found = (qs_event){.kind = QS_EVENT_PROBE,
                        .flags = message->with_data ? QS_WITH_DATA : 0,
                        .peer.id = message->peer->slot.handle,
                        .user = options->user,
                        .tag = message->tag,
                        .data = message->data,
                        .size = message->size,
                        .arrived_ns = message->arrived_ns};
    if (options->flags & QS_CLAIM) {
        matcher_unqueue(&worker->messages->matcher, message);
        found->message.id = message->slot.handle;
    }
    return QS_OK;
}

qs_status qs_recv_claimed(qs_worker *worker, qs_message message, const qs_range *ranges,
                          size_t count, const qs_op_options *options, qs_op *op)
{
    qs_op_options room;
    struct message *claimed = NULL;
    struct op *receive = NULL;
    qs_status status = op_read_options(worker, &options, &room, QS_RETURNABLE);

    if (status == QS_OK)
        status = message_find_claimed(worker, message, &claimed);
    if (status == QS_OK && claimed->delivery != DELIVERY_NONE)
        status = FAIL(QS_STALE, "that message is received already; discard it, or put it back");
    if (status == QS_OK)
        status = op_new(worker, QS_EVENT_RECV, options, &receive);
    if (status != QS_OK)
        return status;
    status = op_take_ranges(receive, ranges, count, options);
    if (status != QS_OK)
        return op_abandon(receive, status);
    op_commit(receive, NULL, op);
    receive_meet(receive, claimed);
    op_start_deadline(receive);
    return QS_OK;
}

qs_status qs_discard(qs_worker *worker, qs_message message)
{
    struct message *claimed = NULL;
    qs_status status =
        worker ? message_find_claimed(worker, message, &claimed) : fail_null("the worker");

    if (status != QS_OK)
        return status;
    worker_touch(worker);
    message_discard(claimed);
    return QS_OK;
}
