/* Sends that wait their turn, and long ones, which are offered for fetching. */
#include "protocol/outgoing.h"

static bool log_offer(struct op *op)
{
    size_t size = frame_head_size(FRAME_OFFER);
    uint8_t *room = association_append(op->peer, size);

    if (!room)
        return false;
    struct frame frame = {.type = FRAME_OFFER,
                          .space = op->space,
                          .message = {op->tag, op->data, op->size, op->slot.handle}};
    frame.flags = (uint8_t)(count_message(op->peer, op->flags & ~(uint32_t)QS_CONFIRM, 0) |
                            (op->flags & QS_WITH_DATA ? FRAME_WITH_DATA : 0));
    frame_encode(&frame, room);
    association_track(op, room, size);
    list_remove(&op->notice.link); /* What it waits for is the receiver. */
    op->stage = STAGE_OFFERED;
    bindings_push(op, &(struct token){.handle = op->slot.handle});
    return true;
}

static bool log_from_segments(struct op *op)
{
    struct peer *peer = op->peer;
    uint64_t size = op->notice.kind == QS_EVENT_SEND ? op->size : 0;

    if (!goes_eagerly(peer, op->flags, size) ||
        (op->segment_count == 1 && is_better_fetched(peer, op->segments->address, size)))
        return log_offer(op);
    enum keeping keeping =
        op->segment_count == 1 ? keeping_for(peer, op->flags, size) : KEEPING_NEVER;
    uint8_t *frame =
        keeping == KEEPING_LATER
            ? NULL
            : log_message(peer, (struct envelope){op->flags, op->space, op->tag, op->data}, size);
    if (!frame)
        return false;
    association_track(op, frame, head_size_of(op->flags) + size);
    if (keeping == KEEPING_NEVER) {
        op_copy_out(op, 0, frame + head_size_of(op->flags), size);
        return true;
    }
    lane_write_kept(peer->primary, frame, head_size_of(op->flags),
                    (struct iovec){op->segments->address, size});
    association_written(peer);
    return true;
}

/* Returns false, with the operation in its place again, if it cannot be logged now. */
static bool send_first_of(struct list *queue, struct op *op)
{
    struct peer *peer = op->peer;

    list_remove(&op->notice.link);
    if (!log_from_segments(op)) {
        list_prepend(queue, &op->notice.link);
        return false;
    }
    if (peer->primary)
        lane_mark_dirty(peer->primary);
    return true;
}

/* An offer is answered, so its sender knows how many the receiver holds with no word of credit. */
static NOINLINE void send_urgent(struct peer *peer)
{
    LIST_DRAIN (op, &peer->urgent, struct op, notice.link) {
        if (peer->urgent_sent == WIRE_MAX_URGENT || !send_first_of(&peer->urgent, op))
            return;
        peer->urgent_sent++;
    }
}

static void send_queued(struct peer *peer)
{
    if (UNLIKELY(!list_empty(&peer->urgent)))
        send_urgent(peer);
    LIST_DRAIN (op, &peer->passing, struct op, notice.link) {
        if (!log_has_room(peer) || !send_first_of(&peer->passing, op))
            return;
    }
    LIST_DRAIN (op, &peer->waiting, struct op, notice.link) {
        if (!has_credit(peer) || !send_first_of(&peer->waiting, op))
            return;
    }
}

static struct list *queue_for(struct op *op)
{
    struct peer *peer = op->peer;

    if (op->flags & QS_IF_EXPECTED)
        return &peer->passing;
    if (LIKELY(!(op->flags & QS_URGENT)) || has_turn(peer, op->flags))
        return &peer->waiting;
    op->flags |= OP_OVERDRAWN;
    return &peer->urgent;
}

/*
 * What is not in the log yet belongs to no association, and can wait for the next. Messages that
 * waited for a lane take their turns one by one, so that none passes another that has room.
 */
void send_waiting(struct peer *peer)
{
    while (LIKELY(peer->primary)) {
        send_queued(peer);
        struct op *op = LIST_FIRST(&peer->laneless, struct op, notice.link);
        if (!op)
            return;
        list_move_to_end(queue_for(op), &op->notice.link);
    }
}

void send_in_turn(struct op *op)
{
    op->stage = STAGE_WAITING;
    list_append(&op->peer->laneless, &op->notice.link);
    send_waiting(op->peer);
}

static void offer_ends(const struct op *op)
{
    if (UNLIKELY(op->flags & OP_OVERDRAWN)) {
        op->peer->urgent_sent--;
        peer_mark_dirty(op->peer);
    }
}

NOINLINE qs_status send_ranges(qs_worker *worker, qs_peer peer, uint64_t tag,
                               const qs_range *ranges, size_t count, const qs_op_options *options,
                               qs_op *handle)
{
    qs_op_options room;
    struct peer *to = NULL;
    struct op *op = NULL;
    qs_status status = op_read_options(worker, &options, &room, SEND_FLAGS);

    if (status == QS_OK)
        status = peer_find(worker, peer, &to);
    /* A graceful close waits for the operations that urgent news would help to end. */
    if (status == QS_OK && !((options->flags & QS_URGENT) && to->closer.op && to->state == PEER_UP))
        status = peer_admit(to, options);
    if (status == QS_OK)
        status = op_new(worker, QS_EVENT_SEND, options, &op);
    if (status != QS_OK)
        return status;
    status = op_set_ranges(op, ranges, count);
    if (status != QS_OK)
        return op_abandon(op, status);
    op->tag = tag;
    op->data = options->flags & QS_WITH_DATA ? options->data : 0;
    op->size = op->capacity;
    op_commit(op, to, handle);
    send_in_turn(op);
    if (to->primary)
        kick(to->primary, op->flags);
    op_start_deadline(op);
    return QS_OK;
}

qs_status qs_sendv(qs_worker *worker, qs_peer peer, uint64_t tag, const qs_range *ranges,
                   size_t count, const qs_op_options *options, qs_op *op)
{
    if (count == 1 && ranges)
        return qs_send(worker, peer, tag, ranges->address, ranges->size, options, op);
    return send_ranges(worker, peer, tag, ranges, count, options, op);
}

void send_withdraw(struct op *op)
{
    offer_ends(op);
    association_recall(op);
    if (op->effect == QS_EFFECT_NONE)
        op->flags |= OP_HOLDER_LET_GO; /* It will never hear of the offer. */
    else
        association_send(op->peer,
                         &(struct frame){.type = FRAME_WITHDRAW, .handle = op->slot.handle});
}

void take_finish(struct peer *peer, const struct frame *frame)
{
    struct op *op = NULL;

    if (grant_find(peer, &(struct token){.handle = frame->handle}, &op) != QS_OK)
        return;
    offer_ends(op);
    op->stage = STAGE_NONE;
    op->flags |= OP_HOLDER_LET_GO;
    op->effect = QS_EFFECT_UNKNOWN;
    op_end(op, frame->status == QS_OK ? QS_OK : QS_DISCARDED);
}
