/* The log of sequenced frames, and acknowledgements in both directions. */
#include "peer/private.h"

/* An acknowledgement that nobody waits for is put off, so that one can speak for many frames. */
#define ACK_DELAY_NS (5 * QS_MS)
/* Replies that a peer earns and never acknowledges. Honest ones stay far below this. */
#define MAX_LOG_EXCESS_BYTES (256 * MIB)

/* What an operation has in its room while its frame is in the log. */
struct logged {
    uint64_t start, end; /* The frame's place there. */
    uint8_t *frame;
};

static struct logged *logged_of(const struct op *op)
{
    return OP_ROOM(op, struct logged);
}

uint8_t *association_append(struct peer *peer, size_t size)
{
    if (UNLIKELY(!peer_is_up(peer) || peer->ending.doomed))
        return NULL;
    uint8_t *room = spool_append(&peer->association.log, &peer->worker->recycler, size);
    if (UNLIKELY(!room))
        peer_doom(peer, OUT_OF_MEMORY);
    return room;
}

uint8_t *association_log(struct peer *peer, uint64_t header)
{
    struct association *association = &peer->association;

    if (UNLIKELY(association->log.end - association->acknowledged >
                 peer->worker->options.replay_bytes + MAX_LOG_EXCESS_BYTES))
        peer_doom(peer, FAILURE(QS_BROKEN, "a peer never acknowledges what it gets; report this"));
    uint8_t *frame = association_append(peer, header >> 32);
    if (UNLIKELY(!frame))
        return NULL;
    if (UNLIKELY(log_is_filling(peer))) {
        association->ack_asked = association->log.end;
        header |= FRAME_ACK_NOW << 8;
    }
    wire_store(frame, header);
    return frame + FRAME_HEADER_BYTES;
}

void association_send(struct peer *peer, const struct frame *frame)
{
    uint8_t *fields = association_log(
        peer, frame_header(frame->type, frame->flags, frame->status, frame_head_size(frame->type)));

    assert(frame->space == 0 && frame->payload_size == 0);
    for (size_t i = 0; fields && i < frame_shapes[frame->type].field_count; i++)
        wire_store(fields + 8 * i, frame->fields[i]);
    if (fields && peer->primary)
        lane_flush_soon(peer->primary);
}

void association_track_at(struct op *op, uint8_t *frame, uint64_t end, size_t size)
{
    op_enter(op, STAGE_UNSENT);
    logged_of(op)->frame = frame;
    logged_of(op)->end = end;
    logged_of(op)->start = end - size;
    list_append(&op_peer(op)->ops.unsent, &op->completion.link);
}

void association_track(struct op *op, uint8_t *frame, size_t size)
{
    /* The list is in the log's order, and a flush is logged long after it started. */
    ops_expand(op->worker);
    association_track_at(op, frame, op_peer(op)->association.log.end, size);
}

/* A message that no lane has touched leaves a tombstone in its place, and gets its credit back. */
void association_recall(struct op *op)
{
    struct peer *peer = op_peer(op);
    struct association *association = &peer->association;
    struct frame frame = {0};

    if (op->completion.kind == QS_EVENT_FLUSH)
        return;
    if (logged_of(op)->start < association->written) {
        op->effect = QS_EFFECT_UNKNOWN;
        return;
    }
    frame_decode_header(logged_of(op)->frame, &frame);
    frame_void(logged_of(op)->frame, frame.flags & FRAME_ACK_NOW);
    if (!(frame.flags & FRAME_CREDITLESS)) {
        association->used.count--;
        association->used.bytes -= wire_cost(frame.payload_size);
    }
    peer->messages_sent--;
    peer_serve_soon(peer);
}

static HOT_PATH NOINLINE void settle_unsent(struct peer *peer)
{
    const struct association *association = &peer->association;

    LIST_DRAIN (op, &peer->ops.unsent, struct op, completion.link) {
        if (logged_of(op)->end > association->written)
            break;
        if (LIKELY(!(op->flags & QS_CONFIRM))) {
            op_succeed(op);
            continue;
        }
        op_enter(op, STAGE_UNCONFIRMED);
        op->effect = QS_EFFECT_UNKNOWN;
        list_move_to_end(&peer->ops.unconfirmed, &op->completion.link);
    }
}

void association_written(struct peer *peer)
{
    struct association *association = &peer->association;

    if (association->log.sent <= association->written)
        return;
    association->written = association->log.sent;
    if (!list_empty(&peer->ops.unsent))
        settle_unsent(peer);
    if (peer->worker->ops.some_are_compact)
        peer->worker->peers->handlers->written(peer);
}

bool association_has_output(const struct lane *lane)
{
    const struct peer *peer = lane_peer(lane);

    return peer->primary == lane && spool_unsent(&peer->association.log) > 0 && !peer->outranked;
}

void association_write(struct lane *lane)
{
    lane_write_spool(lane, &lane_peer(lane)->association.log, WRITER_LOG);
    association_written(lane_peer(lane));
    if (UNLIKELY(lane_peer(lane)->outranked))
        peer_serve_soon(lane_peer(lane));
}

bool association_acknowledge(struct peer *peer, uint64_t position)
{
    struct association *association = &peer->association;

    if (position > association->written)
        return false;
    if (position > association->acknowledged)
        peer_note_use(peer);
    association->acknowledged = max_u64(association->acknowledged, position);
    spool_trim(&association->log, &peer->worker->recycler, association->acknowledged);
    LIST_DRAIN (op, &peer->ops.unconfirmed, struct op, completion.link) {
        if (logged_of(op)->end > position)
            break;
        op_end(op, QS_OK);
    }
    peer_serve_soon(peer);
    return true;
}

void association_ask_for_ack(struct peer *peer)
{
    struct association *association = &peer->association;

    if (association->ack_asked == association->log.end)
        return;
    association_send(peer, &(struct frame){.type = FRAME_VOID, .flags = FRAME_ACK_NOW});
    association->ack_asked = association->log.end;
}

void association_ack_now(struct peer *peer)
{
    peer->association.ack_due = true;
    peer_serve_soon(peer);
}

static void ack_delay_is_over(struct timer *timer)
{
    association_ack_now(CONTAINER_OF(timer, struct peer, ack_timer));
}

NOINLINE void association_ack_soon(struct peer *peer)
{
    qs_worker *worker = peer->worker;

    if (!timer_is_set(&peer->ack_timer))
        timer_set(&worker->timers, &peer->ack_timer, worker->now_ns + ACK_DELAY_NS,
                  ack_delay_is_over);
}

void association_serve(struct peer *peer)
{
    struct association *association = &peer->association;
    bool sent_something = association->arrived.count != association->arrived_at_refresh;

    if (!peer->primary || !(association->ack_due || credit_is_low(association)))
        return;
    if (credit_refresh(peer, sent_something ? CREDIT_ACTIVE : CREDIT_SAME))
        association->ack_due = true;
    /* While output is stuck, one acknowledgement later does the work of many now. */
    if (!association->ack_due ||
        (peer->primary->output.blocked && spool_unsent(&peer->primary->output.control))) {
        if (association->ack_due || association->granted.count != association->told.count ||
            association->granted.bytes != association->told.bytes)
            association_ack_soon(peer);
        return;
    }
    struct frame frame = {.type = FRAME_ACK,
                          .flags = association->reclaim_due ? FRAME_RECLAIM : 0,
                          .ack = {association->received, association->granted, os_now_ns()}};
    association->ack_due = association->reclaim_due = false;
    if (association->ack_sent < association->received)
        peer_note_use(peer);
    association->ack_sent = association->received;
    association->told = association->granted;
    timer_clear(&peer->worker->timers, &peer->ack_timer);
    lane_send(peer->primary, &frame);
}

bool association_walk(const struct peer *peer, struct log_walk *walk)
{
    if (!walk->block) {
        walk->block = peer->association.log.head;
        walk->end = walk->block ? walk->block->position : 0;
    }
    while (walk->block && walk->end == walk->block->position + walk->block->used)
        walk->block = walk->block->next;
    if (!walk->block)
        return false;
    walk->bytes = walk->block->bytes + (walk->end - walk->block->position);
    if (!frame_decode_header(walk->bytes, &walk->frame))
        return false;
    walk->end += frame_head_size(walk->frame.type) + walk->frame.payload_size;
    return true;
}

static bool needs_no_confirmation(const struct frame *frame, unsigned spaces)
{
    return (frame->type == FRAME_MESSAGE || frame->type == FRAME_DATA_MESSAGE) &&
           !(frame->flags & FRAME_CONFIRM) && frame->space < spaces;
}

/*
 * Sends that were logged before an injected message have not succeeded, and speak for themselves.
 */
static uint32_t count_unsent_before_injected(const struct peer *peer, unsigned spaces)
{
    uint32_t count = 0;
    struct frame frame;

    LIST_FOR_EACH (op, &peer->ops.unsent, struct op, completion.link)
        count += logged_of(op)->end <= peer->association.injected &&
                 logged_of(op)->end > peer->association.written && logged_of(op)->frame &&
                 frame_decode_header(logged_of(op)->frame, &frame) &&
                 needs_no_confirmation(&frame, spaces);
    return count;
}

uint32_t association_count_unconfirmed(const struct peer *peer, unsigned spaces)
{
    const struct association *association = &peer->association;
    uint32_t count = 0;

    for (struct log_walk walk = {0}; association_walk(peer, &walk);)
        count += needs_no_confirmation(&walk.frame, spaces) &&
                 walk.end > association->acknowledged &&
                 walk.end <= max_u64(association->written, association->injected);
    return count - count_unsent_before_injected(peer, spaces);
}

void association_clear(struct peer *peer)
{
    peer->worker->peers->handlers->association_ended(peer);
    timer_clear(&peer->worker->timers, &peer->ack_timer);
    spool_clear(&peer->association.log, &peer->worker->recycler);
    peer->association = (struct association){0};
    credit_refresh(peer, CREDIT_IDLE);
}
