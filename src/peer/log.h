/* Putting frames in a peer's log, which delivers each once and in order, over any lane. */
#ifndef PEER_LOG_H
#define PEER_LOG_H

#include "peer/peer.h"

/* In a send's flags: it is an urgent offer that goes without credit. */
#define OP_OVERDRAWN (UINT32_C(1) << 30)

/* All that a message has but its bytes. */
struct envelope {
    uint32_t flags;
    unsigned space;
    uint64_t tag;
    uint64_t data;
};

/* association.c */
/* Room for a frame of this size in the log, or NULL if the association is ending or must. */
uint8_t *association_append(struct peer *peer, size_t size);
/* Logs a frame with this header. Returns the place of the rest, or NULL as above. It sends nothing.
 */
uint8_t *association_log(struct peer *peer, uint64_t header);
/* Logs a frame with no payload, for the next poll to send. */
void association_send(struct peer *peer, const struct frame *frame);
/* The peer has the log up to here. Returns false if it cannot have reached that position. */
bool association_acknowledge(struct peer *peer, uint64_t position);
/* Has an acknowledgement go out in this poll. */
void association_ack_now(struct peer *peer);
/* Has the operation wait for the frame that was just logged to leave. */
void association_track(struct op *op, uint8_t *frame, size_t size);
/* The same for an earlier frame, behind which no other operation waits. */
void association_track_at(struct op *op, uint8_t *frame, uint64_t end, size_t size);
/* The operation is ending with its frame not all sent. */
void association_recall(struct op *op);
/* Call after a lane has been given part of the log, to end the operations that waited for that. */
void association_written(struct peer *peer);
/* Whether the lane has some of the log to write, and writing the next run of that. */
bool association_has_output(const struct lane *lane);
void association_write(struct lane *lane);

/* kept.c */
enum keeping {
    KEEPING_NOW,
    KEEPING_LATER, /* The peer is served again when the lane has room. */
    KEEPING_NEVER
};

/* Whether the primary lane can take a message's frame of this size with no copy in the log. */
enum keeping kept_choose(struct peer *peer, size_t size);
/* Writes the frame whose head was just logged. The caller follows with association_written(). */
void kept_write(struct peer *peer, uint32_t flags, uint8_t *frame, struct iovec payload);

static inline bool log_has_room(const struct peer *peer)
{
    return peer->association.log.end - peer->association.acknowledged <
           peer->worker->options.replay_bytes;
}

/* Whether to ask for an acknowledgement, in good time, so that the log seldom fills. */
static inline bool log_is_filling(const struct peer *peer)
{
    return peer->association.log.end - peer->association.ack_asked >=
           peer->worker->options.replay_bytes / 4;
}

static inline bool has_credit(const struct peer *peer)
{
    return peer->association.used.count < peer->association.limit.count && log_has_room(peer);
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
    if (LIKELY(!(flags & QS_CONFIRM) && !log_is_filling(peer)))
        return frame_flags;
    association->ack_asked = association->log.end;
    return frame_flags | FRAME_ACK_NOW | (flags & QS_CONFIRM ? FRAME_CONFIRM : 0);
}

static inline size_t head_size_of(uint32_t flags)
{
    return FRAME_HEADER_BYTES + (flags & QS_WITH_DATA ? 16 : 8);
}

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

/* The messages logged so far count as sent, though they have no operations. */
static inline void log_mark_accepted(struct peer *peer)
{
    peer->association.injected = peer->association.log.end;
}

/* Has the log go out now, or with the next poll, as a send's flags and the batching say. */
static inline void log_kick(struct peer *peer, uint32_t flags)
{
    if (UNLIKELY(!peer->primary))
        return;
    if (flags & QS_MORE)
        lane_flush_soon(peer->primary);
    else if (flags & QS_NOW)
        lane_flush(peer->primary);
    else
        lane_flush_or_batch(peer->primary,
                            spool_unsent(&peer->association.log) >= peer->limits.batch_bytes);
}

/* As log_kick() with QS_NOW, by a shorter way where only the log's last frames wait. */
static inline void log_write_now(struct peer *peer)
{
    if (LIKELY(peer->primary && !peer->outranked &&
               lane_write_tail(peer->primary, &peer->association.log)))
        association_written(peer);
    else
        log_kick(peer, QS_NOW);
}

#endif
