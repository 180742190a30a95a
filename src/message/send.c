/* Sends. Each waits its turn, and then is copied to the log, or if long is offered for fetching. */
#include "message/private.h"

#define SEND_FLAGS                                                                                 \
    (QS_CONFIRM | QS_WITH_DATA | QS_MORE | QS_UNTIL_RECEIVED | QS_IF_EXPECTED | QS_URGENT | QS_NOW)

static bool has_turn(const struct peer *peer, uint32_t flags)
{
    if (flags & QS_IF_EXPECTED)
        return list_empty(&mail_of(peer)->passing) && log_has_room(peer);
    return list_empty(&mail_of(peer)->waiting) && has_credit(peer);
}

static bool goes_eagerly(const struct peer *peer, uint32_t flags, uint64_t size)
{
    const struct association *association = &peer->association;

    return size <= peer->limits.eager_bytes && !(flags & (QS_UNTIL_RECEIVED | OP_OVERDRAWN)) &&
           ((flags & QS_IF_EXPECTED) ||
            wire_cost(size) <= association->limit.bytes - association->used.bytes);
}

bool can_go_whole_now(const struct peer *peer, uint32_t flags, uint64_t size)
{
    return peer->primary && list_empty(&mail_of(peer)->laneless) && has_turn(peer, flags) &&
           goes_eagerly(peer, flags, size);
}

bool is_better_fetched(const struct peer *peer, const void *source, size_t size)
{
    const struct pool_area *pool = pool_area(peer->worker);

    return size > peer->limits.pool_eager_bytes &&
           (uintptr_t)source - (uintptr_t)pool->address < pool->size;
}

enum keeping keeping_for(struct peer *peer, uint32_t flags, size_t size)
{
    struct lane *lane = peer->primary;

    if (size < LEAST_KEPT_BYTES || !lane ||
        (size < ALWAYS_KEPT_BYTES && lane_has_sent_this_round(lane) && !(flags & QS_NOW)))
        return KEEPING_NEVER;
    return kept_choose(peer, head_size_of(flags) + size);
}

static bool log_offer(struct op *op)
{
    size_t size = frame_head_size(FRAME_OFFER);
    uint8_t *room = association_append(op_peer(op), size);

    if (!room)
        return false;
    struct frame frame = {
        .type = FRAME_OFFER,
        .space = op->space,
        .message = {op->tag, op->data, op->size, op->slot.handle, exports_plan(op)}};
    frame.flags = (uint8_t)(count_message(op_peer(op), op->flags & ~(uint32_t)QS_CONFIRM, 0) |
                            (op->flags & QS_WITH_DATA ? FRAME_WITH_DATA : 0));
    frame_encode(&frame, room);
    association_track(op, room, size);
    list_remove(&op->completion.link); /* What it waits for is the receiver. */
    op_enter(op, STAGE_OFFERED);
    exports_push(op, &(struct token){.handle = op->slot.handle},
                 (unsigned)frame.message.keyed_lane);
    return true;
}

static void copied_to_host(struct op *op, qs_status status)
{
    peer_serve_soon(op_peer(op));
    if (status != QS_OK)
        op_fail_copy(op, status);
}

/* A short message on a GPU waits at the head of its queue until a copy of it is in host memory. */
static COLD bool awaits_copy(struct op *op)
{
    return bounce_is_running(op) ||
           (goes_eagerly(op_peer(op), op->flags, op->size) && bounce_out(op, copied_to_host));
}

static bool log_from_segments(struct op *op)
{
    struct peer *peer = op_peer(op);
    uint64_t size = op->completion.kind == QS_EVENT_SEND ? op->size : 0;

    if (UNLIKELY(op->flags & OP_ON_GPU) && size > 0)
        return !awaits_copy(op) && log_offer(op);

    if (!goes_eagerly(peer, op->flags, size) ||
        (op_bytes(op)->count == 1 &&
         is_better_fetched(peer, op_bytes(op)->segments->address, size)))
        return log_offer(op);
    enum keeping keeping =
        op_bytes(op)->count == 1 ? keeping_for(peer, op->flags, size) : KEEPING_NEVER;
    uint8_t *frame =
        keeping == KEEPING_LATER
            ? NULL
            : log_message(peer, (struct envelope){op->flags, op->space, op->tag, op->data}, size);
    if (!frame)
        return false;
    association_track(op, frame, head_size_of(op->flags) + size);
    if (keeping == KEEPING_NEVER) {
        op_copy_out(op, (struct cursor){0}, frame + head_size_of(op->flags), size);
        return true;
    }
    kept_write(peer, op->flags, frame, (struct iovec){op_bytes(op)->segments->address, size});
    association_written(peer);
    return true;
}

/* Returns false, with the operation in its place again, if it cannot be logged now. */
static bool send_first_of(struct list *queue, struct op *op)
{
    struct peer *peer = op_peer(op);

    list_remove(&op->completion.link);
    if (!log_from_segments(op)) {
        list_prepend(queue, &op->completion.link);
        return false;
    }
    if (peer->primary)
        lane_flush_soon(peer->primary);
    return true;
}

/* An offer is answered, so its sender knows how many the receiver holds with no word of credit. */
static NOINLINE void send_urgent(struct peer *peer)
{
    LIST_DRAIN (op, &mail_of(peer)->urgent, struct op, completion.link) {
        if (mail_of(peer)->urgent_sent == WIRE_MAX_URGENT ||
            !send_first_of(&mail_of(peer)->urgent, op))
            return;
        mail_of(peer)->urgent_sent++;
    }
}

static void send_queued(struct peer *peer)
{
    if (UNLIKELY(!list_empty(&mail_of(peer)->urgent)))
        send_urgent(peer);
    LIST_DRAIN (op, &mail_of(peer)->passing, struct op, completion.link) {
        if (!log_has_room(peer) || !send_first_of(&mail_of(peer)->passing, op))
            return;
    }
    LIST_DRAIN (op, &mail_of(peer)->waiting, struct op, completion.link) {
        if (!has_credit(peer) || !send_first_of(&mail_of(peer)->waiting, op))
            return;
    }
}

static struct list *queue_for(struct op *op)
{
    struct peer *peer = op_peer(op);

    if (op->flags & QS_IF_EXPECTED)
        return &mail_of(peer)->passing;
    if (LIKELY(!(op->flags & QS_URGENT)) || has_turn(peer, op->flags))
        return &mail_of(peer)->waiting;
    op->flags |= OP_OVERDRAWN;
    return &mail_of(peer)->urgent;
}

/*
 * What is not in the log yet belongs to no association, and can wait for the next. Messages that
 * waited for a lane take their turns one by one, so that none passes another that has room.
 */
void send_waiting(struct peer *peer)
{
    while (LIKELY(peer->primary)) {
        send_queued(peer);
        struct op *op = LIST_FIRST(&mail_of(peer)->laneless, struct op, completion.link);
        if (!op)
            return;
        list_move_to_end(queue_for(op), &op->completion.link);
    }
}

void send_in_turn(struct op *op)
{
    op_enter(op, STAGE_WAITING);
    list_append(&mail_of(op_peer(op))->laneless, &op->completion.link);
    send_waiting(op_peer(op));
}

static void offer_ends(const struct op *op)
{
    if (UNLIKELY(op->flags & OP_OVERDRAWN)) {
        mail_of(op_peer(op))->urgent_sent--;
        peer_serve_soon(op_peer(op));
    }
}

HOT_PATH NOINLINE qs_status send_ranges(qs_worker *worker, qs_peer peer, uint64_t tag,
                                        const qs_range *ranges, size_t count,
                                        const qs_op_options *options, qs_op *handle)
{
    qs_op_options room;
    struct peer *to = NULL;
    struct op *op = NULL;
    qs_status status = op_read_options(worker, &options, &room, SEND_FLAGS);

    if (status == QS_OK)
        status = op_new_on_peer(worker, QS_EVENT_SEND, peer, options, &to, &op);
    if (status != QS_OK)
        return status;
    status = op_take_ranges(op, ranges, count, options);
    if (status != QS_OK)
        return op_abandon(op, status);
    op->tag = tag;
    op->data = options->flags & QS_WITH_DATA ? options->data : 0;
    op->size = op_bytes(op)->size;
    op_commit(op, to, handle);
    send_in_turn(op);
    log_kick(to, op->flags);
    op_start_deadline(op);
    return QS_OK;
}

void send_withdraw(struct op *op)
{
    offer_ends(op);
    association_recall(op);
    if (op->effect == QS_EFFECT_NONE)
        op->flags |= OP_HOLDER_LET_GO; /* It will never hear of the offer. */
    else
        association_send(op_peer(op),
                         &(struct frame){.type = FRAME_WITHDRAW, .handle = op->slot.handle});
}

void take_finish(struct peer *peer, const struct frame *frame)
{
    struct op *op = NULL;

    if (grant_find(peer, &(struct token){.handle = frame->handle}, &op) != QS_OK)
        return;
    offer_ends(op);
    op_enter(op, STAGE_NONE);
    op->flags |= OP_HOLDER_LET_GO;
    op->effect = QS_EFFECT_UNKNOWN;
    op_end(op, frame->status == QS_OK ? QS_OK : QS_DISCARDED);
}
