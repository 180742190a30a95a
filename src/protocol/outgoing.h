/* Whether a message may go, and putting it in the log. Every way of sending shares this. */
#ifndef PROTOCOL_OUTGOING_H
#define PROTOCOL_OUTGOING_H

#include "protocol/protocol.h"

#define SEND_FLAGS                                                                                 \
    (QS_CONFIRM | QS_WITH_DATA | QS_MORE | QS_UNTIL_RECEIVED | QS_IF_EXPECTED | QS_URGENT | QS_NOW)

/* Below this a copy in the log costs little. */
#define LEAST_KEPT_BYTES 512
/* Below this it costs less than going alone, if other messages leave in the same poll. */
#define ALWAYS_KEPT_BYTES (2 * KIB)

static inline bool log_has_room(const struct peer *peer)
{
    return peer->association.log.end - peer->association.acknowledged <
           peer->worker->host.options.replay_bytes;
}

static inline bool has_credit(const struct peer *peer)
{
    return peer->association.used.count < peer->association.limit.count && log_has_room(peer);
}

static inline bool has_turn(const struct peer *peer, uint32_t flags)
{
    if (flags & QS_IF_EXPECTED)
        return list_empty(&peer->passing) && log_has_room(peer);
    return list_empty(&peer->waiting) && has_credit(peer);
}

static inline bool can_go_now(const struct peer *peer, uint32_t flags)
{
    return list_empty(&peer->laneless) && has_turn(peer, flags);
}

static inline bool goes_eagerly(const struct peer *peer, uint32_t flags, uint64_t size)
{
    const struct association *association = &peer->association;

    return size <= peer->eager_bytes && !(flags & (QS_UNTIL_RECEIVED | OP_OVERDRAWN)) &&
           ((flags & QS_IF_EXPECTED) ||
            wire_cost(size) <= association->limit.bytes - association->used.bytes);
}

static inline bool is_better_fetched(const struct peer *peer, const void *source, size_t size)
{
    const struct host *host = &peer->worker->host;

    return size > peer->pool_eager_bytes &&
           (uintptr_t)source - (uintptr_t)host->pool < host->pool_size;
}

/* Counts the frame that was just appended, and returns its flags. */
static inline unsigned count_message(struct peer *peer, uint32_t flags, uint64_t payload_size)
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

static inline void kick(struct lane *lane, uint32_t flags)
{
    if (flags & QS_MORE)
        lane_mark_dirty(lane);
    else if (flags & QS_NOW)
        lane_flush(lane);
    else
        lane_kick(lane);
}

static inline size_t head_size_of(uint32_t flags)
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
static inline uint8_t *log_message(struct peer *peer, struct envelope envelope, size_t payload_size)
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

static inline enum keeping keeping_for(struct peer *peer, uint32_t flags, size_t size)
{
    struct lane *lane = peer->primary;

    if (size < LEAST_KEPT_BYTES || !lane ||
        (size < ALWAYS_KEPT_BYTES && lane->flushed_round == lane->worker->round &&
         !(flags & QS_NOW)))
        return KEEPING_NEVER;
    return lane_keeping(lane, head_size_of(flags) + size);
}

/* The general way, which handles every refusal and every wait. */
qs_status send_ranges(qs_worker *worker, qs_peer peer, uint64_t tag, const qs_range *ranges,
                      size_t count, const qs_op_options *options, qs_op *handle);

#endif
