/* What a lane receives: cutting the stream into frames, and taking each sequenced one once. */
#include "core/hooks.h"

static NOINLINE void take_association_frame(struct lane *lane, const struct frame *frame)
{
    struct peer *peer = lane->peer;

    if (frame->type == FRAME_FORFEIT && credit_take(peer, frame->forfeit)) {
        credit_refresh(peer, CREDIT_IDLE);
    } else if (frame->type == FRAME_EVICT && peer->dials) {
        eviction_take_request(lane, frame->position);
    } else if (frame->type == FRAME_STAY && !peer->dials) {
        eviction_call_off(peer);
    } else if (frame->type != FRAME_VOID) {
        lane_violation(lane, "a frame out of turn");
    }
}

static void take_sequenced(struct lane *lane, struct frame *frame, const uint8_t *payload)
{
    struct association *association = &lane->peer->association;
    uint64_t position = lane->position;

    lane->position += frame_head_size(frame->type) + frame->payload_size;
    if (UNLIKELY(frame->flags & FRAME_ACK_NOW))
        association_ack_now(lane->peer);
    if (UNLIKELY(position != association->received || !lane->resumed)) {
        if (!lane->resumed || lane->position > association->received)
            lane_violation(lane, "a gap in the sequence");
        return;
    }
    association->received = lane->position;
    if (LIKELY(frame->type <= FRAME_FENCED && frame->type != FRAME_VOID))
        protocol_input(lane, frame, payload);
    else
        take_association_frame(lane, frame);
}

COLD void lane_untake(struct lane *lane, const struct frame *frame, struct credit cost)
{
    struct association *association = &lane->peer->association;

    association->received -= frame_head_size(frame->type) + frame->payload_size;
    association->arrived.count -= cost.count;
    association->arrived.bytes -= cost.bytes;
    lane_fail(lane, fail_with(QS_NO_RESOURCES));
}

static void take_goodbye(struct lane *lane, const struct frame *frame)
{
    char text[ENDPOINT_TEXT_BYTES];
    struct peer *peer = lane->peer;
    bool evicted = frame->status == QS_EVICTED;

    association_acknowledge(peer, frame->position);
    if (evicted && !peer->dials)
        peer_end(peer, fail_with(QS_EVICTED));
    else
        peer_end(peer, FAIL(QS_PEER_CLOSED, "%s %s", endpoint_format(&lane->channel->remote, text),
                            evicted ? "evicted this side, which did not answer; poll more often"
                                    : "closed the connection; see its log for why"));
}

static NOINLINE void take_lane_frame(struct lane *lane, struct frame *frame, const uint8_t *payload)
{
    struct peer *peer = lane->peer;

    switch (frame->type) {
    case FRAME_RESUME:
        lane->position = frame->position;
        lane->resumed = true;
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
        lane_take_ping(lane);
        break;
    case FRAME_PONG:
        break;
    default:
        if (frame_is_handshake(frame->type))
            lane_violation(lane, "a second handshake");
        else
            protocol_input(lane, frame, payload);
    }
}

static void take_frame(struct lane *lane, struct frame *frame, const uint8_t *bytes)
{
    const uint8_t *payload = bytes + frame_head_size(frame->type);

    frame_decode_fields(bytes, frame);
    if (UNLIKELY(lane->state != LANE_READY))
        handshake_input(lane, frame, payload);
    else if (LIKELY(frame_is_sequenced(frame->type)))
        take_sequenced(lane, frame, payload);
    else
        take_lane_frame(lane, frame, payload);
}

/* Returns how many bytes must be at hand to take the frame, or zero if it is refused. */
static size_t read_header(struct lane *lane, const uint8_t *bytes, struct frame *frame)
{
    if (UNLIKELY(!frame_decode_header(bytes, frame) ||
                 (lane->state != LANE_READY && !frame_is_handshake(frame->type)))) {
        lane_violation(lane, "a malformed frame");
        return 0;
    }
    return frame_head_size(frame->type) + (frame_is_bulk(frame->type) ? 0 : frame->payload_size);
}

void lane_drop_partial(struct lane *lane)
{
    recycler_give(&lane->worker->host.recycler, lane->partial, lane->partial_size);
    lane->partial = NULL;
    lane->partial_used = 0;
}

static size_t fill(struct lane *lane, uint8_t *room, size_t room_size, const uint8_t *bytes,
                   size_t size)
{
    size = min_u64(size, room_size - lane->partial_used);
    memcpy(room + lane->partial_used, bytes, size);
    lane->partial_used += (uint32_t)size;
    return size;
}

static bool start_partial(struct lane *lane)
{
    struct frame frame;

    lane->partial_size = (uint32_t)read_header(lane, lane->partial_header, &frame);
    if (lane->partial_size == 0)
        return false;
    lane->partial = recycler_take(&lane->worker->host.recycler, lane->partial_size);
    if (!lane->partial) {
        lane_fail(lane, fail_with(QS_NO_RESOURCES));
        return false;
    }
    memcpy(lane->partial, lane->partial_header, FRAME_HEADER_BYTES);
    if (UNLIKELY(!lane->used))
        lane_watch(lane);
    return true;
}

static size_t take_expected(struct lane *lane, const uint8_t *bytes, size_t size)
{
    struct peer *peer = lane->peer;

    if (UNLIKELY(lane->state != LANE_READY || !lane->resumed || lane->in.left > 0 ||
                 lane->partial_used > 0 || lane->position != peer->association.received ||
                 peer->refusal == QS_AGAIN))
        return 0;
    size_t used = protocol_take_expected(peer, bytes, size);
    peer->association.received = lane->position += used;
    return used;
}

/* Gathers a frame that comes in parts. Returns the bytes used. */
static NOINLINE size_t take_part(struct lane *lane, const uint8_t *bytes, size_t size)
{
    struct frame frame = {0};
    size_t used = 0;

    if (!lane->partial) {
        used = fill(lane, lane->partial_header, FRAME_HEADER_BYTES, bytes, size);
        if (lane->partial_used < FRAME_HEADER_BYTES || !start_partial(lane))
            return size;
    }
    used += fill(lane, lane->partial, lane->partial_size, bytes + used, size - used);
    if (lane->partial_used == lane->partial_size) {
        lane->partial_used = 0;
        if (take_expected(lane, lane->partial, lane->partial_size) == 0 &&
            read_header(lane, lane->partial, &frame) != 0)
            take_frame(lane, &frame, lane->partial);
        lane_drop_partial(lane);
    }
    return used;
}

static size_t take_next(struct lane *lane, const uint8_t *bytes, size_t size)
{
    struct frame frame = {0};

    if (UNLIKELY(lane->in.left > 0)) {
        size = min_u64(size, lane->in.left);
        protocol_bulk_input(lane, bytes, size);
        return size;
    }
    if (UNLIKELY(lane->partial_used > 0 || size < FRAME_HEADER_BYTES))
        return take_part(lane, bytes, size);
    size_t needed = read_header(lane, bytes, &frame);
    if (UNLIKELY(needed > size))
        return take_part(lane, bytes, size);
    if (LIKELY(needed > 0))
        take_frame(lane, &frame, bytes);
    return needed;
}

static HOT_PATH NOINLINE void take_the_rest(struct lane *lane, const uint8_t *bytes, size_t size)
{
    for (size_t used = 0; used < size && lane_is_open(lane);) {
        used += take_next(lane, bytes + used, size - used);
        used += take_expected(lane, bytes + used, size - used);
    }
}

static uint32_t receives_waiting(const qs_worker *worker)
{
    return worker->matcher.receives_waiting + briefs_running(&worker->brief_receives);
}

HOT_PATH bool on_input(struct channel *channel, const uint8_t *bytes, size_t size)
{
    struct lane *lane = channel->owner;

    uint32_t waiting_before = receives_waiting(lane->worker);

    lane->heard += (int64_t)size;
    if (LIKELY(lane->place))
        lane->place->bytes_received += size;
    size_t used = take_expected(lane, bytes, size);
    if (UNLIKELY(used < size))
        take_the_rest(lane, bytes + used, size - used);
    if (UNLIKELY(lane->state != LANE_READY))
        return true;
    struct peer *peer = lane->peer;
    if (UNLIKELY(credit_is_low(&peer->association)))
        peer_mark_dirty(peer);
    if (UNLIKELY(!timer_is_set(&peer->ack_timer)) &&
        peer->association.ack_sent < peer->association.received)
        association_ack_soon(peer);
    return !worker_has_notices(lane->worker) || 2 * receives_waiting(lane->worker) > waiting_before;
}
