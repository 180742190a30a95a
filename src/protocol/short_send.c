/* Sends whose bytes are copied within the call. Any that cannot be go to send.c. */
#include "protocol/outgoing.h"

/* A payload that crosses shared memory in one cache line, with its heads. */
#define ONE_LINE_BYTES 32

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

/* Returns whether all of the frame left. The caller follows with association_written(). */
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
    struct peer *to = worker && op_can_start(worker, &options, SEND_FLAGS, &task)
                          ? peer_recall(worker, peer)
                          : NULL;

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

    if (UNLIKELY(!prepare_copy(to, 0, source, size) || keeping_for(to, 0, size) != KEEPING_NEVER))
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
    sends->peer = to;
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
    if (UNLIKELY(!worker || size >= ALWAYS_KEPT_BYTES || (options && !briefs_suit(options))))
        return send_with_options(worker, peer, tag, source, size, options, op);
    return send_brief(worker, peer, tag, source, size, options, op);
}

static COLD qs_status explain_injection(qs_worker *worker, qs_peer peer, const void *source,
                                        size_t size)
{
    struct peer *to = NULL;
    qs_status status = source || size == 0 ? peer_find(worker, peer, &to) : fail_null("a buffer");

    if (status == QS_OK)
        status = peer_admit(to, &op_defaults);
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
