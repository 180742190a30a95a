/* Sends that need no ordinary operation: briefs, which fall through to send.c, and injections. */
#include "message/private.h"

/* A payload that crosses shared memory in one cache line, with its heads. */
#define ONE_LINE_BYTES 32

/* Says how the bytes can be copied within the call, so that the buffer needs no record. */
static enum keeping prepare_copy(struct peer *peer, uint32_t flags, const void *source, size_t size)
{
    if (!peer)
        return KEEPING_LATER;
    if (size <= ONE_LINE_BYTES)
        lane_claim_output(peer->primary);
    if (UNLIKELY(peer->refusal != QS_OK || (!source && size > 0) ||
                 !cpu_may_touch(peer->worker, source, size) ||
                 !can_go_whole_now(peer, flags, size)))
        return KEEPING_LATER;
    return keeping_for(peer, flags, size);
}

/* Returns whether all of the frame left. The caller follows with association_written(). */
static bool fill_and_send(struct peer *to, enum keeping keeping, uint32_t flags, uint8_t *frame,
                          struct iovec source)
{
    if (UNLIKELY(keeping == KEEPING_NOW)) {
        kept_write(to, flags, frame, source);
        return true;
    }
    copy_bytes(frame + head_size_of(flags), source.iov_base, source.iov_len);
    return !(flags & QS_MORE) && ((flags & QS_NOW) || !lane_has_sent_this_round(to->primary)) &&
           lane_write_at_once(to->primary, &to->association.log,
                              (struct iovec){frame, head_size_of(flags) + source.iov_len});
}

/* A long message may be better fetched, and the ordinary path refuses a buffer that was freed. */
static bool suits_brief(struct peer *to, const void *source, size_t size)
{
    struct extent *extent = NULL;

    return LIKELY(size < LEAST_KEPT_BYTES) ||
           (!is_better_fetched(to, source, size) &&
            memory_lookup(to->worker, (void *)source, size, &extent));
}

/* The entry for a send to be a brief in, or NULL if it cannot be one. */
static struct brief *find_brief(struct peer *to, uint64_t timeout_ns)
{
    struct briefs *sends = &to->worker->messages->brief_sends;

    if (UNLIKELY(briefs_running(sends) > 0) && sends->peer != to)
        ops_expand(to->worker);
    struct brief *brief = briefs_next(to->worker, sends, timeout_ns);
    return LIKELY(brief) ? brief : briefs_prepare(to->worker, sends, timeout_ns);
}

static NOINLINE qs_status send_ordinary(qs_worker *worker, qs_peer peer, uint64_t tag,
                                        const void *source, size_t size,
                                        const qs_op_options *options, qs_op *op)
{
    return send_ranges(worker, peer, tag, &(qs_range){(void *)source, size}, 1, options, op);
}

static qs_status send_brief(qs_worker *worker, qs_peer peer, uint64_t tag, const void *source,
                            size_t size, const qs_op_options *options, qs_op *op)
{
    struct briefs *sends = &worker->messages->brief_sends;
    struct peer *to = peer_lookup(worker, peer.id);
    enum keeping keeping = prepare_copy(to, 0, source, size);
    struct brief *brief = LIKELY(keeping != KEEPING_LATER && suits_brief(to, source, size))
                              ? find_brief(to, options->timeout_ns)
                              : NULL;

    if (UNLIKELY(!brief))
        return send_ordinary(worker, peer, tag, source, size, options, op);
    uint8_t *frame = log_message(to, (struct envelope){0, options->space, tag, 0}, size);
    if (UNLIKELY(!frame))
        return fail_with(QS_NO_RESOURCES);
    /* The bytes leave first, and the books are kept while they travel. */
    bool left = fill_and_send(to, keeping, 0, frame, (struct iovec){(void *)source, size});
    association_written(to);
    brief->peer_handle = to->slot.handle;
    brief->user = options->user;
    brief->tag = tag;
    brief->data = 0;
    brief->size = (uint32_t)size;
    brief->flags = 0;
    brief->space = (uint16_t)options->space;
    brief_commit(worker, sends, brief, op);
    if (LIKELY(left)) {
        peer_note_event(to);
        briefs_succeed(worker, sends, 1);
        return QS_OK;
    }
    sends->peer = to;
    brief->logged.end = to->association.log.end;
    brief->logged.frame = frame;
    brief_stamp(sends, brief);
    log_kick(to, 0);
    return QS_OK;
}

/* The same code is compiled twice, so that the shortest messages skip what only longer ones need.
 */
static HOT_PATH NOINLINE qs_status send_longer_brief(qs_worker *worker, qs_peer peer, uint64_t tag,
                                                     const void *source, size_t size,
                                                     const qs_op_options *options, qs_op *op)
{
    return send_brief(worker, peer, tag, source, size, options, op);
}

HOT_PATH qs_status qs_send(qs_worker *worker, qs_peer peer, uint64_t tag, const void *source,
                           size_t size, const qs_op_options *options, qs_op *op)
{
    if (UNLIKELY(!worker || (options && !briefs_suit(options))))
        return send_ordinary(worker, peer, tag, source, size, options, op);
    options = options ? options : &op_defaults;
    if (size > ONE_LINE_BYTES)
        return send_longer_brief(worker, peer, tag, source, size, options, op);
    return send_brief(worker, peer, tag, source, size, options, op);
}

qs_status qs_sendv(qs_worker *worker, qs_peer peer, uint64_t tag, const qs_range *ranges,
                   size_t count, const qs_op_options *options, qs_op *op)
{
    if (count == 1 && ranges)
        return qs_send(worker, peer, tag, ranges->address, ranges->size, options, op);
    return send_ranges(worker, peer, tag, ranges, count, options, op);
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
    return FAIL(QS_AGAIN, "the message is too long to go at once or is on a GPU, or the peer has "
                          "no lane or room for it; use qs_send()");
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
    struct peer *to = peer_lookup(worker, peer.id);
    enum keeping keeping = prepare_copy(to, envelope.flags, source, size);
    if (UNLIKELY(keeping == KEEPING_LATER || to->primary->output.blocked))
        return explain_injection(worker, peer, source, size);
    uint8_t *frame = log_message(to, envelope, size);
    if (UNLIKELY(!frame))
        return fail_with(QS_NO_RESOURCES);
    bool left =
        fill_and_send(to, keeping, envelope.flags, frame, (struct iovec){(void *)source, size});
    worker_touch(worker);
    log_mark_accepted(to);
    association_written(to);
    if (!left)
        log_kick(to, envelope.flags);
    return QS_OK;
}
