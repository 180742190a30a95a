/*
 * Messages whose payload the channel keeps, instead of the log. The log has the frame's head,
 * marked by a status, and the payload's place in the channel. If the lane stops, the payloads move
 * to the log.
 */
#include "peer/private.h"

#define KEPT_MARK ((uint64_t)1 << 16)

enum keeping kept_choose(struct peer *peer, size_t size)
{
    struct lane *lane = peer->primary;

    if (!lane->transport->can_keep || size > CHANNEL_MAX_KEPT_BYTES)
        return KEEPING_NEVER;
    if (lane->output.blocked)
        return KEEPING_LATER;
    if (spool_unsent(&peer->association.log) > 0 || !lane_output_is_clear(lane))
        return KEEPING_NEVER;
    if (lane->transport->can_keep(lane->channel, size))
        return KEEPING_NOW;
    lane_warm(lane);
    return KEEPING_LATER;
}

void kept_write(struct peer *peer, uint32_t flags, uint8_t *frame, struct iovec payload)
{
    const struct iovec head = {frame, head_size_of(flags)};
    struct spool *log = &peer->association.log;

    wire_store(frame + head.iov_len,
               lane_write_kept(peer->primary, head, payload, !(flags & QS_NOW)));
    wire_store(frame, wire_load(frame) | KEPT_MARK);
    log->cursor = log->tail;
    log->sent = log->end;
}

void kept_recover(struct lane *lane)
{
    for (struct log_walk walk = {0}; association_walk(lane_peer(lane), &walk);) {
        const struct frame *frame = &walk.frame;
        struct iovec payload = {walk.bytes + frame_head_size(frame->type), frame->payload_size};

        if (frame->status == QS_OK ||
            (frame->type != FRAME_MESSAGE && frame->type != FRAME_DATA_MESSAGE))
            continue;
        wire_store(walk.bytes, wire_load(walk.bytes) & ~KEPT_MARK);
        /* What the peer has taken, it drops unread when it comes again. */
        if (!lane->transport->read_kept(lane->channel, wire_load(payload.iov_base), payload))
            memset(payload.iov_base, 0, payload.iov_len);
    }
}
