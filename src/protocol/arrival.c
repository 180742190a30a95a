/* Giving a message to the receive or probe that matches it. */
#include "protocol/protocol.h"

/* What the backlogs may hold of messages that need no credit. Past it, their lane starts again. */
#define MAX_OPTIONAL_BYTES (64 * MIB)

void receive_describe(struct op *op, struct peer *from, uint64_t tag, uint64_t data, uint64_t size,
                      bool with_data)
{
    from->event_round = op->worker->round;
    op->peer_handle = from->slot.handle;
    op->tag = tag;
    op->data = data;
    op->size = size;
    op->flags |= with_data ? QS_WITH_DATA : 0;
}

static void copy_payload(struct op *op, const uint8_t *payload)
{
    op->effect = QS_EFFECT_CONSUMED;
    op_copy_in(op, 0, payload, min_u64(op->size, op->capacity));
    op_end(op, op->size <= op->capacity ? QS_OK : QS_TRUNCATED);
}

static NOINLINE void fetch(struct op *op, struct peer *from, uint64_t handle)
{
    op->effect = QS_EFFECT_CONSUMED;
    if (!op->peer)
        op_bind_peer(op, from);
    if (UNLIKELY(op->flags & QS_FAIL_FAST))
        refusal_watch(from);
    op->moving.target = (struct target){.token.handle = handle};
    op->moving.fetch = (struct map_entry){0};
    map_add(&op->worker->matcher.fetches, &op->moving.fetch, from->slot.handle, handle);
    transfer_start(op, min_u64(op->size, op->capacity));
}

/* No slice is left, so the sender may have its memory back without asking. */
void receive_finish(struct op *op)
{
    uint64_t handle = op->moving.target.token.handle;
    bool taken = op->status == QS_OK || op->status == QS_TRUNCATED;

    map_remove(&op->worker->matcher.fetches, &op->moving.fetch);
    if ((op->flags & QS_RETURNABLE) && returnable_finish(op))
        return;
    views_forget_offer(op->peer, handle);
    association_send(op->peer, &(struct frame){.type = FRAME_FINISH,
                                               .status = taken ? QS_OK : QS_DISCARDED,
                                               .handle = handle});
}

bool receive_takes_bytes(const struct op *op, bool offered, uint64_t size)
{
    return op->notice.kind == QS_EVENT_RECV &&
           (LIKELY(!(op->flags & QS_CLAIM)) || (!offered && size <= op->capacity));
}

void receive_meet(struct op *op, struct message *message)
{
    receive_describe(op, message->peer, message->tag, message->data, message->size,
                     message->with_data);
    if (!receive_takes_bytes(op, message->offered, message->size)) {
        op->claimed = message->slot.handle;
        if (op->flags & QS_CLAIM)
            matcher_unqueue(&op->worker->matcher, message);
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
        fetch(op, message->peer, message->offer.key[1]);
    } else {
        copy_payload(op, message_payload(message));
    }
    if (!stays)
        message_free(message);
}

/* Messages can be empty, and can come faster than callbacks run, so room is not the only limit. */
static bool is_full(const struct op *whole)
{
    return whole->capacity - whole->posted.used < whole->posted.least_room ||
           whole->hold_count >= whole->worker->host.options.max_operations;
}

NOINLINE struct op *receive_carve(struct op *whole, uint64_t size)
{
    qs_worker *worker = whole->worker;
    const struct segment *buffer = whole->segments;
    const qs_op_options options = QS_OP_OPTIONS(.user = whole->user, .callback = whole->callback);

    if (!worker->ops.free && !table_grow(&worker->ops))
        return NULL;
    struct op *part = op_take(worker, QS_EVENT_RECV, &options, whole);
    part->flags = OP_ONE_OF_MANY;
    part->offset = whole->posted.used;
    part->capacity = 0;
    size = min_u64(size, whole->capacity - part->offset);
    if (size > 0)
        op_set_range(part, buffer->address + part->offset, size, buffer->extent);
    op_commit(part, NULL, NULL);
    whole->size = whole->posted.used += size;
    whole->effect = QS_EFFECT_CONSUMED;
    if (is_full(whole)) {
        if (whole->stage == STAGE_POSTED)
            matcher_unpost(&worker->matcher, whole);
        op_end(whole, QS_OK);
    }
    return part;
}

/* The operation that takes a message which a posted one has matched. NULL if out of memory. */
static struct op *taker_for(struct op *op, uint64_t size)
{
    if (UNLIKELY(op->flags & OP_MANY))
        return receive_carve(op, size);
    matcher_unpost(&op->worker->matcher, op);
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

void decline_offer(struct peer *peer, uint64_t handle)
{
    views_forget_offer(peer, handle);
    association_send(
        peer, &(struct frame){.type = FRAME_FINISH, .status = QS_DISCARDED, .handle = handle});
}

static bool is_unwanted(const struct peer *peer, const struct frame *frame)
{
    /* Claims can keep urgent offers here after their sender has withdrawn them. */
    return (frame->flags & FRAME_IF_EXPECTED) ||
           ((frame->flags & FRAME_URGENT) && peer->urgent_held >= 2 * WIRE_MAX_URGENT);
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
    struct matcher *matcher = &peer->worker->matcher;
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

NOINLINE void take_message(struct lane *lane, struct frame *frame, const uint8_t *payload)
{
    struct peer *peer = lane->peer;
    struct matcher *matcher = &peer->worker->matcher;
    struct credit cost = {1, wire_cost(frame->payload_size)};

    normalise(frame);
    if (frame->flags & FRAME_CREDITLESS)
        cost = (struct credit){0};
    if (UNLIKELY(frame->message.size > QS_MAX_SIZE || !credit_take(peer, cost))) {
        lane_violation(lane, "a message beyond its limits");
        return;
    }
    /* Its sender will not agree to be evicted now, so it may be answered. */
    if (UNLIKELY(peer->refusal == QS_AGAIN))
        peer->refusal = QS_OK;
    briefs_expand(peer->worker);
    struct match match = matcher_find_receive(matcher, peer, frame->space, frame->message.tag);
    struct op *op = match.op;
    if (LIKELY(op && !(op->flags & QS_RETURNABLE) &&
               receive_takes_bytes(op, frame->type == FRAME_OFFER, frame->message.size))) {
        op = taker_for(op, frame->message.size);
        if (UNLIKELY(!op)) {
            lane_untake(lane, frame, cost);
            return;
        }
        op->flags &= ~(uint32_t)QS_CLAIM;
        receive_describe(op, peer, frame->message.tag, frame->message.data, frame->message.size,
                         frame->flags & FRAME_WITH_DATA);
        if (frame->type == FRAME_OFFER)
            fetch(op, peer, frame->message.handle);
        else
            copy_payload(op, payload);
    } else if (!store_or_drop(peer, frame, payload, match)) {
        lane_untake(lane, frame, cost);
        return;
    }
    peer->messages_received++;
}
