/* The fast case of posting a receive: as a brief. It falls through to receive.c. */
#include "message/private.h"

/* Whether nothing about the peer or the memory refuses it. Sets *peer to NULL for any. */
static bool can_post(qs_worker *worker, qs_peer source, qs_range range, struct peer **peer,
                     struct extent **extent)
{
    *peer = source.id == QS_ANY_PEER.id ? NULL : peer_lookup(worker, source.id);
    return (*peer ? (*peer)->refusal == QS_OK : source.id == QS_ANY_PEER.id) && range.address &&
           range.size - 1 < QS_MAX_SIZE && cpu_may_touch(worker, range.address, range.size) &&
           memory_lookup(worker, range.address, range.size, extent);
}

/* Whether a message that is here may be for this receive. */
static bool has_message(qs_worker *worker, const struct peer *peer, uint64_t tag,
                        const qs_op_options *options)
{
    return UNLIKELY(worker->messages->stored.count > 0) &&
           (worker->messages->matcher.spaces[options->space].backlog_count > 0 ||
            matcher_find_message(&worker->messages->matcher, peer, options->space, tag,
                                 options->tag_ignore));
}

/* Returns NULL, with nothing done, if the receive cannot be a brief just now. */
static struct brief *post_brief(qs_worker *worker, qs_peer source, uint64_t tag, qs_range range,
                                const qs_op_options *options, bool may_have_messages, qs_op *handle)
{
    struct brief *brief =
        briefs_next(worker, &worker->messages->brief_receives, options->timeout_ns);
    struct extent *extent = NULL;
    struct peer *peer = NULL;

    if (UNLIKELY(!brief || range.size > UINT32_MAX ||
                 !can_post(worker, source, range, &peer, &extent) ||
                 (may_have_messages && has_message(worker, peer, tag, options))))
        return NULL;
    brief->peer_handle = peer ? source.id : 0;
    brief->user = options->user;
    brief->tag = tag;
    brief->tag_ignore = options->tag_ignore;
    brief->size = (uint32_t)range.size;
    brief->space = (uint16_t)options->space;
    brief->buffer.address = range.address;
    brief->buffer.extent = extent;
    if (extent)
        extent->uses++;
    brief_commit(worker, &worker->messages->brief_receives, brief, handle);
    return brief;
}

static HOT_PATH NOINLINE qs_status receive_unprepared(qs_worker *worker, qs_peer peer, uint64_t tag,
                                                      void *destination, size_t size,
                                                      const qs_op_options *options, qs_op *op)
{
    const qs_range range = {destination, size};
    struct brief *brief =
        briefs_prepare(worker, &worker->messages->brief_receives, options->timeout_ns)
            ? post_brief(worker, peer, tag, range, options, true, op)
            : NULL;

    return brief ? brief_stamp(&worker->messages->brief_receives, brief)
                 : receive_ranges(worker, QS_EVENT_RECV, peer, tag, &range, 1, options, op);
}

HOT_PATH qs_status qs_recv(qs_worker *worker, qs_peer peer, uint64_t tag, void *destination,
                           size_t size, const qs_op_options *options, qs_op *op)
{
    if (UNLIKELY(!worker || (options && !briefs_suit(options))))
        return receive_ranges(worker, QS_EVENT_RECV, peer, tag, &(qs_range){destination, size}, 1,
                              options, op);
    options = options ? options : &op_defaults;
    struct brief *brief =
        LIKELY(worker->messages->stored.count == 0)
            ? post_brief(worker, peer, tag, (qs_range){destination, size}, options, false, op)
            : NULL;
    if (UNLIKELY(!brief))
        return receive_unprepared(worker, peer, tag, destination, size, options, op);
    return brief_stamp(&worker->messages->brief_receives, brief);
}

qs_status qs_recvv(qs_worker *worker, qs_peer peer, uint64_t tag, const qs_range *ranges,
                   size_t count, const qs_op_options *options, qs_op *op)
{
    if (count == 1 && ranges)
        return qs_recv(worker, peer, tag, ranges->address, ranges->size, options, op);
    return receive_ranges(worker, QS_EVENT_RECV, peer, tag, ranges, count, options, op);
}
