/* The frames that keep an association going, and taking each of the log's frames once. */
#include "peer/private.h"

static NOINLINE void take_association_frame(struct lane *lane, const struct frame *frame)
{
    struct peer *peer = lane_peer(lane);

    if (frame->type == FRAME_FORFEIT && credit_take(peer, frame->forfeit)) {
        credit_refresh(peer, CREDIT_IDLE);
    } else if (frame->type == FRAME_EVICT && peer->lanes.dials) {
        eviction_take_request(lane, frame->position);
    } else if (frame->type == FRAME_STAY && !peer->lanes.dials) {
        eviction_call_off(peer);
    } else if (frame->type != FRAME_VOID) {
        lane_violation(lane, "a frame out of turn");
    }
}

static bool take_sequenced(struct lane *lane, const struct frame *frame)
{
    struct association *association = &lane_peer(lane)->association;
    uint64_t position = peer_lane_of(lane)->position;

    peer_lane_of(lane)->position += frame_head_size(frame->type) + frame->payload_size;
    if (UNLIKELY(frame->flags & FRAME_ACK_NOW))
        association_ack_now(lane_peer(lane));
    if (UNLIKELY(position != association->received || !peer_lane_of(lane)->resumed)) {
        if (!peer_lane_of(lane)->resumed || peer_lane_of(lane)->position > association->received)
            lane_violation(lane, "a gap in the sequence");
        return false;
    }
    association->received = peer_lane_of(lane)->position;
    if (LIKELY(frame->type <= FRAME_FENCED && frame->type != FRAME_VOID))
        return true;
    take_association_frame(lane, frame);
    return false;
}

COLD void peer_untake_message(struct lane *lane, const struct frame *frame, struct credit cost)
{
    struct association *association = &lane_peer(lane)->association;

    association->received -= frame_head_size(frame->type) + frame->payload_size;
    association->arrived.count -= cost.count;
    association->arrived.bytes -= cost.bytes;
    lane_fail(lane, OUT_OF_MEMORY);
}

static void take_goodbye(struct lane *lane, const struct frame *frame)
{
    char text[ENDPOINT_TEXT_BYTES];
    struct peer *peer = lane_peer(lane);
    bool evicted = frame->status == QS_EVICTED;

    association_acknowledge(peer, frame->position);
    LIST_FOR_EACH (task, &peer->ops.tasks, struct op, completion.link) {
        if (!reconnect_awaited_by(task, peer))
            task->data = frame->flags;
    }
    if (evicted && !peer->lanes.dials)
        peer_end(peer, FAILURE_OF_STATUS(QS_EVICTED));
    else
        peer_end(peer,
                 FAILURE(QS_PEER_CLOSED, "%s %s", endpoint_format(&lane->channel->remote, text),
                         evicted ? "evicted this side, which did not answer; poll more often"
                                 : "closed the connection; see its log for why"));
}

static NOINLINE bool take_lane_frame(struct lane *lane, const struct frame *frame)
{
    struct peer *peer = lane_peer(lane);

    switch (frame->type) {
    case FRAME_RESUME:
        peer_lane_of(lane)->position = frame->position;
        peer_lane_of(lane)->resumed = true;
        association_ack_now(peer); /* An earlier one may have died with the old lane. */
        break;
    case FRAME_ACK:
        if (!association_acknowledge(peer, frame->ack.position)) {
            lane_violation(lane, "an acknowledgement of what was never sent");
            break;
        }
        credit_raise_limit(peer, frame->ack.limit);
        peer_note_clock(peer, frame->ack.clock_ns);
        if (frame->flags & FRAME_RECLAIM)
            credit_forfeit(peer);
        break;
    case FRAME_BYE:
        take_goodbye(lane, frame);
        break;
    case FRAME_PING:
        lane_take_ping(lane, frame->flags & FRAME_FILL);
        break;
    case FRAME_PONG:
        break;
    case FRAME_WIDEN:
        extras_widen(&peer->lanes);
        break;
    case FRAME_SPARE:
        lane_take_spare(lane);
        break;
    case FRAME_GONE:
        lane_take_gone(lane);
        break;
    default:
        if (!frame_is_handshake(frame->type))
            return true;
        lane_violation(lane, "a second handshake");
    }
    return false;
}

bool peer_take_frame(struct lane *lane, const struct frame *frame, const uint8_t *payload)
{
    if (LIKELY(lane->state == LANE_READY))
        return (frame_is_sequenced(frame->type) ? take_sequenced : take_lane_frame)(lane, frame);
    join_take(lane, frame, payload);
    return false;
}

bool peer_log_comes_next(const struct lane *lane)
{
    return lane->state == LANE_READY && peer_lane_of(lane)->resumed && !lane_is_mid_frame(lane) &&
           peer_lane_of(lane)->position == lane_peer(lane)->association.received &&
           lane_peer(lane)->refusal != QS_AGAIN;
}

void peer_skip_messages(struct lane *lane, size_t size, uint32_t count)
{
    lane_peer(lane)->association.received = peer_lane_of(lane)->position += size;
    lane_peer(lane)->messages_received += count;
    if (count > 0)
        peer_note_event(lane_peer(lane));
}

void peer_count_message(struct peer *peer)
{
    peer->messages_received++;
}

void peer_end_input(struct peer *peer)
{
    if (UNLIKELY(credit_is_low(&peer->association)))
        peer_serve_soon(peer);
    if (UNLIKELY(!timer_is_set(&peer->ack_timer)) &&
        peer->association.ack_sent < peer->association.received)
        association_ack_soon(peer);
}
