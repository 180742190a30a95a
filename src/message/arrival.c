/* Giving a message to the receive or probe that matches it. */
#include "message/private.h"

/* What the backlogs may hold of messages that need no credit. Past it, their lane starts again. */
#define MAX_OPTIONAL_BYTES (64 * MIB)

void receive_describe(struct op *op, struct peer *from, uint64_t tag, uint64_t data, uint64_t size,
                      bool with_data)
{
    peer_note_event(from);
    op->peer_handle = from->slot.handle;
    op->tag = tag;
    op->data = data;
    op->size = size;
    op->flags |= with_data ? QS_WITH_DATA : 0;
}

static void payload_landed(struct op *op, qs_status status)
{
    if (LIKELY(status == QS_OK))
        op_end(op, op->size <= op_bytes(op)->size ? QS_OK : QS_TRUNCATED);
    else
        op_fail_copy(op, status);
}

static COLD void land_on_gpu(struct op *op, const uint8_t *payload, uint64_t size)
{
    op_enter(op, STAGE_LANDING);
    if (size <= STAGE_MAX_BYTES && !op_awaits_stream(op))
        op->flags |= OP_SURE_TO_LAND;
    if (!bounce_in(op, payload, size, payload_landed))
        op_end(op, QS_NO_RESOURCES);
}

static void copy_payload(struct op *op, const uint8_t *payload)
{
    uint64_t size = min_u64(op->size, op_bytes(op)->size);

    op->effect = QS_EFFECT_CONSUMED;
    if (UNLIKELY(op->flags & OP_ON_GPU) && size > 0) {
        land_on_gpu(op, payload, size);
        return;
    }
    op_copy_in(op, (struct cursor){0}, payload, size);
    payload_landed(op, QS_OK);
}

static NOINLINE void fetch(struct op *op, struct peer *from, uint64_t handle, uint8_t keyed_lane)
{
    op->effect = QS_EFFECT_CONSUMED;
    if (!op_peer(op))
        op_bind_peer(op, from);
    struct fetch *own = OP_ROOM(op, struct fetch);
    own->transfer.target = (struct target){.token.handle = handle};
    own->entry = (struct map_entry){0};
    map_add(&op->worker->messages->matcher.fetches, &own->entry, from->slot.handle, handle);
    transfer_start(op, min_u64(op->size, op_bytes(op)->size), keyed_lane);
}

static void finish_fetch(struct op *op)
{
    uint64_t handle = transfer_of(op)->target.token.handle;
    bool taken = op->status == QS_OK || op->status == QS_TRUNCATED;

    map_remove(&op->worker->messages->matcher.fetches, &OP_ROOM(op, struct fetch)->entry);
    if ((op->flags & QS_RETURNABLE) && returnable_finish(op))
        return;
    imports_forget_offer(op_peer(op), handle);
    association_send(op_peer(op), &(struct frame){.type = FRAME_FINISH,
                                                  .status = taken ? QS_OK : QS_DISCARDED,
                                                  .handle = handle});
}

NOINLINE void receive_finish(struct op *op)
{
    if (op->stage == STAGE_MOVING)
        finish_fetch(op);
    else if ((op->flags & QS_RETURNABLE) && op->status != QS_OK && op->status != QS_TRUNCATED)
        returnable_undo_copy(op);
}

bool receive_takes_bytes(const struct op *op, bool offered, uint64_t size)
{
    return op->completion.kind == QS_EVENT_RECV &&
           (LIKELY(!(op->flags & QS_CLAIM)) || (!offered && size <= op_bytes(op)->size));
}

void receive_meet(struct op *op, struct message *message)
{
    receive_describe(op, message->peer, message->tag, message->data, message->size,
                     message->with_data);
    op->flags |= OP_MET_STORED;
    op->arrived_ns = message->arrived_ns;
    if (!receive_takes_bytes(op, message->offered, message->size)) {
        op->extra.claimed = message->slot.handle;
        if (op->flags & QS_CLAIM)
            matcher_unqueue(&op->worker->messages->matcher, message);
        op_end(op, QS_OK);
        return;
    }
    bool stays = (op->flags & QS_RETURNABLE) && message->status == QS_OK;
    op->flags &= ~(uint32_t)QS_CLAIM;
    if (stays)
        returnable_match(op, message);
    if (UNLIKELY(message->status != QS_OK)) {
        op->effect = QS_EFFECT_CONSUMED;
        op_end(op, message->status);
    } else if (message->offered) {
        fetch(op, message->peer, message->offer.key[1], message->keyed_lane);
    } else {
        copy_payload(op, message_payload(message));
    }
    if (!stays)
        message_free(message);
}

/* Messages can be empty, and can come faster than callbacks run, so room is not the only limit. */
static bool is_full(const struct op *whole)
{
    return op_bytes(whole)->size - posted_of(whole)->used < posted_of(whole)->least_room ||
           whole->fence.hold_count >= whole->worker->options.max_operations;
}

NOINLINE struct op *receive_carve(struct op *whole, uint64_t size)
{
    const qs_op_options options = QS_OP_OPTIONS(.user = whole->user, .callback = whole->callback);

    struct op *part = op_new_part(whole, QS_EVENT_RECV, &options);
    if (!part)
        return NULL;
    part->flags = OP_ONE_OF_MANY;
    part->extra.offset = posted_of(whole)->used;

    size = min_u64(size, op_bytes(whole)->size - part->extra.offset);
    if (size > 0 && !op_share_range(part, whole, part->extra.offset, size)) {
        op_free(whole->worker, part);
        return NULL;
    }
    op_commit(part, NULL, NULL);
    whole->size = posted_of(whole)->used += size;
    whole->effect = QS_EFFECT_CONSUMED;
    if (is_full(whole)) {
        if (whole->stage == STAGE_POSTED)
            receive_unpost(whole);
        op_end(whole, QS_OK);
    }
    return part;
}

/* The operation that takes a message which a posted one has matched. NULL if out of memory. */
static struct op *taker_for(struct op *op, uint64_t size)
{
    if (UNLIKELY(op->flags & OP_MANY))
        return receive_carve(op, size);
    receive_unpost(op);
    return op;
}

void receive_meet_posted(struct op *op, struct message *message)
{
    struct op *taker = taker_for(op, message->size);

    if (LIKELY(taker))
        receive_meet(taker, message);
    else
        op_end(op, QS_NO_RESOURCES);
}

/* Gives the three kinds of frame the fields of an OFFER. */
static void normalise(struct frame *frame)
{
    if (frame->type != FRAME_OFFER) {
        frame->message.size = frame->payload_size;
        frame->flags = (frame->flags & FRAME_IF_EXPECTED) |
                       (frame->type == FRAME_DATA_MESSAGE ? FRAME_WITH_DATA : 0);
    }
    if (!(frame->flags & FRAME_WITH_DATA))
        frame->message.data = 0;
}

static bool is_unwanted(const struct peer *peer, const struct frame *frame)
{
    /* Claims can keep urgent offers here after their sender has withdrawn them. */
    return (frame->flags & FRAME_IF_EXPECTED) ||
           ((frame->flags & FRAME_URGENT) && peer->credit.urgent_held >= 2 * WIRE_MAX_URGENT);
}

static NOINLINE void drop_unwanted(struct peer *peer, const struct frame *frame)
{
    peer->worker->stats.unwanted++;
    if (frame->type == FRAME_OFFER)
        decline_offer(peer, frame->message.handle);
}

/* For a message that cannot go straight into a receive's buffer. False if there is no room. */
static NOINLINE bool store_or_drop(struct peer *peer, const struct frame *frame,
                                   const uint8_t *payload, struct match match)
{
    struct matcher *matcher = &peer->worker->messages->matcher;
    bool is_optional = is_unwanted(peer, frame);

    if (is_optional && match.is_settled &&
        !(match.op &&
          receive_takes_bytes(match.op, frame->type == FRAME_OFFER, frame->message.size))) {
        drop_unwanted(peer, frame);
        return true;
    }
    if (UNLIKELY(is_optional && !match.is_settled && matcher->optional_bytes > MAX_OPTIONAL_BYTES))
        return false;
    struct message *message = message_store(peer, frame, payload, is_optional);
    if (UNLIKELY(!message))
        return false;
    if (match.is_settled && !match.op)
        matcher_queue(matcher, message);
    else
        backlog_add(message);
    return true;
}

HOT_PATH NOINLINE void take_message(struct lane *lane, struct frame *frame, const uint8_t *payload)
{
    struct peer *peer = lane_peer(lane);
    struct matcher *matcher = &peer->worker->messages->matcher;
    struct credit cost = {1, wire_cost(frame->payload_size)};

    normalise(frame);
    if (frame->flags & FRAME_CREDITLESS)
        cost = (struct credit){0};
    if (UNLIKELY(frame->message.size > QS_MAX_SIZE || !credit_take(peer, cost))) {
        lane_violation(lane, "a message beyond its limits");
        return;
    }
    eviction_expect_stay(peer);
    struct match match = matcher_find_receive(matcher, peer, frame->space, frame->message.tag);
    if (!match.op && UNLIKELY(peer->worker->ops.some_are_compact)) { /* It may be for a brief. */
        ops_expand(peer->worker);
        match = matcher_find_receive(matcher, peer, frame->space, frame->message.tag);
    }
    struct op *op = match.op;
    if (LIKELY(op && !(op->flags & QS_RETURNABLE) &&
               receive_takes_bytes(op, frame->type == FRAME_OFFER, frame->message.size))) {
        op = taker_for(op, frame->message.size);
        if (UNLIKELY(!op)) {
            peer_untake_message(lane, frame, cost);
            return;
        }
        op->flags &= ~(uint32_t)QS_CLAIM;
        receive_describe(op, peer, frame->message.tag, frame->message.data, frame->message.size,
                         frame->flags & FRAME_WITH_DATA);
        if (frame->type == FRAME_OFFER)
            fetch(op, peer, frame->message.handle, (uint8_t)frame->message.keyed_lane);
        else
            copy_payload(op, payload);
    } else if (!store_or_drop(peer, frame, payload, match)) {
        peer_untake_message(lane, frame, cost);
        return;
    }
    peer_count_message(peer);
}
