/* Sending: a short message is copied into the log, and a long one is offered for fetching. */
#include "protocol/protocol.h"

#define SEND_FLAGS                                                                                 \
    (QS_CONFIRM | QS_WITH_DATA | QS_MORE | QS_UNTIL_RECEIVED | QS_IF_EXPECTED | QS_URGENT | QS_NOW)

/* Below these a copy in the log costs little; or, if others leave in the same poll, less than going
 * alone. */
#define LEAST_KEPT_BYTES 512
#define ALWAYS_KEPT_BYTES (2 * KIB)
/* A payload that crosses shared memory in one cache line, with its heads. */
#define ONE_LINE_BYTES 32

static bool log_has_room(const struct peer *peer)
{
    return peer->association.log.end - peer->association.acknowledged <
           peer->worker->host.options.replay_bytes;
}

static bool has_credit(const struct peer *peer)
{
    return peer->association.used.count < peer->association.limit.count && log_has_room(peer);
}

static bool can_go_now(const struct peer *peer, uint32_t flags)
{
    if (flags & QS_IF_EXPECTED)
        return list_empty(&peer->passing) && log_has_room(peer);
    return list_empty(&peer->waiting) && has_credit(peer);
}

static bool goes_eagerly(const struct peer *peer, uint32_t flags, uint64_t size)
{
    const struct association *association = &peer->association;

    return size <= peer->eager_bytes && !(flags & (QS_UNTIL_RECEIVED | OP_OVERDRAWN)) &&
           ((flags & QS_IF_EXPECTED) ||
            wire_cost(size) <= association->limit.bytes - association->used.bytes);
}

static bool is_better_fetched(const struct peer *peer, const void *source, size_t size)
{
    const struct host *host = &peer->worker->host;

    return size > peer->pool_eager_bytes &&
           (uintptr_t)source - (uintptr_t)host->pool < host->pool_size;
}

/* Counts the frame that was just appended, and returns its flags. */
static unsigned count_message(struct peer *peer, uint32_t flags, uint64_t payload_size)
{
    struct association *association = &peer->association;
    unsigned frame_flags = 0;

    peer->messages_sent++;
    if (flags & (QS_IF_EXPECTED | OP_OVERDRAWN)) {
        frame_flags = flags & QS_IF_EXPECTED ? FRAME_IF_EXPECTED : FRAME_URGENT;
    } else {
        association->used.count++;
        association->used.bytes += wire_cost(payload_size);
    }
    association->messages_end = association->log.end;
    /* Ask in good time, so that the log seldom fills. */
    if (LIKELY(!(flags & QS_CONFIRM) && association->log.end - association->ack_asked <
                                            peer->worker->host.options.replay_bytes / 4))
        return frame_flags;
    association->ack_asked = association->log.end;
    return frame_flags | FRAME_ACK_NOW | (flags & QS_CONFIRM ? FRAME_CONFIRM : 0);
}

static void kick(struct lane *lane, uint32_t flags)
{
    if (flags & QS_MORE)
        lane_mark_dirty(lane);
    else if (flags & QS_NOW)
        lane_flush(lane);
    else
        lane_kick(lane);
}

static size_t head_size_of(uint32_t flags)
{
    return FRAME_HEADER_BYTES + (flags & QS_WITH_DATA ? 16 : 8);
}

/* All that a message has but its bytes. */
struct envelope {
    uint32_t flags;
    unsigned space;
    uint64_t tag;
    uint64_t data;
};

/* Returns the frame, with its payload still to fill, or NULL if the association is ending. */
static uint8_t *log_message(struct peer *peer, struct envelope envelope, size_t payload_size)
{
    bool with_data = envelope.flags & QS_WITH_DATA;
    size_t size = head_size_of(envelope.flags) + payload_size;
    uint8_t *frame = association_append(peer, size);

    if (UNLIKELY(!frame))
        return NULL;
    unsigned flags = count_message(peer, envelope.flags, payload_size);
    wire_store(frame,
               frame_header(with_data ? FRAME_DATA_MESSAGE : FRAME_MESSAGE, flags, QS_OK, size) |
                   (uint64_t)envelope.space << FRAME_SPACE_SHIFT);
    wire_store(frame + FRAME_HEADER_BYTES, envelope.tag);
    if (with_data)
        wire_store(frame + FRAME_HEADER_BYTES + 8, envelope.data);
    return frame;
}

static enum keeping keeping_for(struct peer *peer, uint32_t flags, size_t size)
{
    struct lane *lane = peer->primary;

    if (size < LEAST_KEPT_BYTES || !lane ||
        (size < ALWAYS_KEPT_BYTES && lane->flushed_round == lane->worker->round &&
         !(flags & QS_NOW)))
        return KEEPING_NEVER;
    return lane_keeping(lane, head_size_of(flags) + size);
}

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

/* Returns false, with the operation in its place again, if it must wait on or the association is
 * ending. */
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

void send_waiting(struct peer *peer)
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

void send_in_turn(struct op *op)
{
    struct peer *peer = op->peer;
    struct list *queue = &peer->waiting;

    if (op->flags & QS_IF_EXPECTED) {
        queue = &peer->passing;
    } else if (UNLIKELY(op->flags & QS_URGENT) && !can_go_now(peer, op->flags)) {
        op->flags |= OP_OVERDRAWN;
        queue = &peer->urgent;
    }
    op->stage = STAGE_WAITING;
    list_append(queue, &op->notice.link);
    send_waiting(peer);
}

static void offer_ends(const struct op *op)
{
    if (UNLIKELY(op->flags & OP_OVERDRAWN)) {
        op->peer->urgent_sent--;
        peer_mark_dirty(op->peer);
    }
}

static NOINLINE qs_status send_ranges(qs_worker *worker, qs_peer peer, uint64_t tag,
                                      const qs_range *ranges, size_t count,
                                      const qs_op_options *options, qs_op *handle)
{
    qs_op_options room;
    struct peer *to = NULL;
    struct op *op = NULL;
    qs_status status = op_read_options(worker, &options, &room, SEND_FLAGS);

    if (status == QS_OK)
        status = peer_find(worker, peer, &to);
    /* A graceful close waits for the operations that urgent news would help to end. */
    if (status == QS_OK && !((options->flags & QS_URGENT) && to->closer.op && to->state == PEER_UP))
        status = peer_admit(to);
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

/* Whether the bytes can be copied within the call, so that the buffer needs no record. */
static bool prepare_copy(const struct peer *peer, uint32_t flags, const void *source, size_t size)
{
    if (!peer)
        return false;
    if (size <= ONE_LINE_BYTES)
        lane_claim_output(peer->primary);
    return peer->refusal == QS_OK && peer->primary && (source || size == 0) &&
           can_go_now(peer, flags) && goes_eagerly(peer, flags, size);
}

/* Fills a logged frame, and returns whether all of it left. The caller follows with
 * association_written(). */
static bool fill_and_send(struct lane *lane, uint32_t flags, uint8_t *frame, qs_range source,
                          enum keeping keeping)
{
    size_t size = head_size_of(flags) + source.size;

    if (keeping == KEEPING_NOW) {
        lane_write_kept(lane, frame, head_size_of(flags),
                        (struct iovec){source.address, source.size});
        return true;
    }
    copy_bytes(frame + head_size_of(flags), source.address, source.size);
    return !(flags & QS_MORE) && ((flags & QS_NOW) || lane->flushed_round != lane->worker->round) &&
           lane_send_at_once(lane, frame, size);
}

static qs_status send_copy(struct peer *to, struct envelope envelope, qs_range source,
                           enum keeping keeping, const qs_op_options *options, struct op *task,
                           qs_op *handle)
{
    size_t size = head_size_of(envelope.flags) + source.size;
    uint8_t *frame = log_message(to, envelope, source.size);

    if (UNLIKELY(!frame))
        return fail_with(QS_NO_RESOURCES);
    /* The bytes leave first, and the books are kept while they travel. */
    bool left = fill_and_send(to->primary, envelope.flags, frame, source, keeping);
    struct op *op = op_take(to->worker, QS_EVENT_SEND, options, task);
    op->tag = envelope.tag;
    op->data = envelope.flags & QS_WITH_DATA ? envelope.data : 0;
    op->size = source.size;
    op_commit(op, to, handle);
    if (left && !(envelope.flags & QS_CONFIRM)) {
        association_written(to);
        op_succeed(op);
        return QS_OK;
    }
    association_track(op, frame, size);
    op_start_deadline(op);
    association_written(to);
    if (LIKELY(to->primary))
        kick(to->primary, envelope.flags);
    return QS_OK;
}

static HOT_PATH NOINLINE qs_status send_with_options(qs_worker *worker, qs_peer peer, uint64_t tag,
                                                     const void *source, size_t size,
                                                     const qs_op_options *options, qs_op *op)
{
    struct op *task = NULL;
    struct peer *to =
        op_can_start(worker, &options, SEND_FLAGS, &task) ? peer_recall(worker, peer) : NULL;

    enum keeping keeping =
        to && prepare_copy(to, options->flags, source, size) && !is_better_fetched(to, source, size)
            ? keeping_for(to, options->flags, size)
            : KEEPING_LATER;
    if (keeping == KEEPING_LATER)
        return send_ranges(worker, peer, tag, &(qs_range){(void *)source, size}, 1, options, op);
    return send_copy(to, (struct envelope){options->flags, options->space, tag, options->data},
                     (qs_range){(void *)source, size}, keeping, options, task, op);
}

static void start_brief(struct peer *to, struct brief *brief, uint64_t tag, size_t size,
                        const qs_op_options *options, qs_op *handle)
{
    brief->peer_handle = to->slot.handle;
    brief->user = options->user;
    brief->tag = tag;
    brief->data = 0;
    brief->size = (uint32_t)size;
    brief->flags = 0;
    brief->space = (uint16_t)options->space;
    brief_commit(to->worker, &to->worker->brief_sends, brief, handle);
}

static HOT_PATH NOINLINE qs_status send_brief(qs_worker *worker, qs_peer peer, uint64_t tag,
                                              const void *source, size_t size,
                                              const qs_op_options *given, qs_op *op)
{
    const qs_op_options *options = given ? given : &op_defaults;
    struct briefs *sends = &worker->brief_sends;
    struct peer *to = peer_recall(worker, peer);

    if (UNLIKELY(!prepare_copy(to, 0, source, size)))
        return send_with_options(worker, peer, tag, source, size, given, op);
    if (UNLIKELY(briefs_running(sends) > 0) && sends->peer != to)
        briefs_expand_slowly(worker);
    struct brief *brief = briefs_next(worker, sends, options->timeout_ns);
    if (UNLIKELY(!brief) && briefs_prepare(worker, sends, options->timeout_ns))
        brief = briefs_next(worker, sends, options->timeout_ns);
    if (UNLIKELY(!brief))
        return send_with_options(worker, peer, tag, source, size, given, op);
    uint8_t *frame = log_message(to, (struct envelope){0, options->space, tag, 0}, size);
    if (UNLIKELY(!frame))
        return fail_with(QS_NO_RESOURCES);
    /* The bytes leave first, and the books are kept while they travel. */
    bool left =
        fill_and_send(to->primary, 0, frame, (qs_range){(void *)source, size}, KEEPING_NEVER);
    if (LIKELY(left)) {
        association_written(to);
        start_brief(to, brief, tag, size, options, op);
        to->event_round = worker->round;
        briefs_succeed(worker, sends, 1);
        return QS_OK;
    }
    start_brief(to, brief, tag, size, options, op);
    worker->brief_sends.peer = to;
    brief->logged.end = to->association.log.end;
    brief->logged.frame = frame;
    brief_stamp(sends, brief);
    association_written(to);
    if (LIKELY(to->primary))
        lane_kick(to->primary);
    return QS_OK;
}

HOT_PATH qs_status qs_send(qs_worker *worker, qs_peer peer, uint64_t tag, const void *source,
                           size_t size, const qs_op_options *options, qs_op *op)
{
    if (UNLIKELY(!worker || size >= LEAST_KEPT_BYTES || (options && !briefs_suit(options))))
        return send_with_options(worker, peer, tag, source, size, options, op);
    return send_brief(worker, peer, tag, source, size, options, op);
}

static COLD qs_status explain_injection(qs_worker *worker, qs_peer peer, const void *source,
                                        size_t size)
{
    struct peer *to = NULL;
    qs_status status = source || size == 0 ? peer_find(worker, peer, &to) : fail_null("a buffer");

    if (status == QS_OK)
        status = peer_admit(to);
    if (status != QS_OK)
        return status;
    return FAIL(QS_AGAIN, "the message is too long to go at once, or the peer has no lane or room "
                          "for it; use qs_send()");
}

HOT_PATH qs_status qs_inject(qs_worker *worker, qs_peer peer, uint64_t tag, const void *source,
                             size_t size, const qs_op_options *options)
{
    qs_op_options room;
    qs_status status =
        op_read_options(worker, &options, &room, QS_WITH_DATA | QS_MORE | QS_IF_EXPECTED | QS_NOW);

    if (LIKELY(status == QS_OK))
        status = op_check_space(options);
    if (UNLIKELY(status != QS_OK))
        return status;
    const struct envelope envelope = {options->flags, options->space, tag, options->data};
    struct peer *to = peer_recall(worker, peer);
    enum keeping keeping = prepare_copy(to, envelope.flags, source, size) && !to->primary->blocked
                               ? keeping_for(to, envelope.flags, size)
                               : KEEPING_LATER;
    if (UNLIKELY(keeping == KEEPING_LATER))
        return explain_injection(worker, peer, source, size);
    uint8_t *frame = log_message(to, envelope, size);
    if (UNLIKELY(!frame))
        return fail_with(QS_NO_RESOURCES);
    bool left = fill_and_send(to->primary, envelope.flags, frame, (qs_range){(void *)source, size},
                              keeping);
    worker_touch(worker);
    to->association.injected = to->association.log.end;
    association_written(to);
    if (!left && to->primary)
        kick(to->primary, envelope.flags);
    return QS_OK;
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
