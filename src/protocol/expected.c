/* Runs of short messages whose receives are waiting, as most are. The rest go to arrival.c. */
#include "protocol/protocol.h"

struct arrival {
    uint64_t tag;
    uint64_t data;
    const uint8_t *payload;
    uint64_t size;
    uint64_t frame_size;
    unsigned space;
    uint32_t flags;
    bool takes_credit;
};

/* False unless a whole plain message starts here. */
static bool read_arrival(const uint8_t *at, const uint8_t *end, struct arrival *arrival)
{
    if (end - at < FRAME_HEADER_BYTES)
        return false;
    uint64_t header = wire_load(at);
    bool with_data = (header & 0xff) == FRAME_DATA_MESSAGE;
    size_t head_size = FRAME_HEADER_BYTES + (with_data ? 16 : 8);
    uint64_t size = (header >> 32) - head_size;

    if (UNLIKELY(!frame_is_plain_message(header, (size_t)(end - at)) ||
                 size > WIRE_MAX_EAGER_BYTES))
        return false;
    *arrival = (struct arrival){.tag = wire_load(at + FRAME_HEADER_BYTES),
                                .data = with_data ? wire_load(at + FRAME_HEADER_BYTES + 8) : 0,
                                .payload = at + head_size,
                                .size = size,
                                .frame_size = header >> 32,
                                .space = header >> FRAME_SPACE_SHIFT & 0xff,
                                .flags = with_data ? QS_WITH_DATA : 0,
                                .takes_credit = !(header & FRAME_IF_EXPECTED << 8)};
    return true;
}

static bool take_credit(struct peer *peer, const struct arrival *arrival)
{
    return !arrival->takes_credit ||
           credit_take(peer, (struct credit){1, wire_cost(arrival->size)});
}

static bool give_to_op(struct peer *peer, const struct arrival *arrival, struct op *op)
{
    if (UNLIKELY((op->flags & (OP_MANY | QS_RETURNABLE)) || op->segments != op->inline_segments ||
                 op->segment_count != 1 || arrival->size > op->capacity ||
                 !take_credit(peer, arrival)))
        return false;
    copy_bytes(op->inline_segments[0].address, arrival->payload, arrival->size);
    matcher_unpost(&peer->worker->matcher, op);
    op->flags &= ~(uint32_t)QS_CLAIM;
    receive_describe(op, peer, arrival->tag, arrival->data, arrival->size, arrival->flags != 0);
    op_succeed(op);
    return true;
}

static bool give_to_brief(struct peer *peer, const struct arrival *arrival, struct brief *brief)
{
    uint64_t peer_handle = peer->slot.handle;

    if (UNLIKELY(((brief->tag ^ arrival->tag) & ~brief->tag_ignore) ||
                 brief->space != arrival->space ||
                 (brief->peer_handle != peer_handle && brief->peer_handle != 0) ||
                 arrival->size > brief->size || !take_credit(peer, arrival)))
        return false;
    brief->peer_handle = peer_handle;
    brief->tag = arrival->tag;
    brief->data = arrival->data;
    brief->size = (uint32_t)arrival->size;
    brief->flags = (uint16_t)arrival->flags;
    if (brief->buffer.extent)
        brief->buffer.extent->uses--;
    copy_bytes(brief->buffer.address, arrival->payload, arrival->size);
    return true;
}

/* Returns where it stopped. Ordinary receives are older than briefs, and so have the first say. */
static const uint8_t *give_to_briefs(struct peer *peer, const uint8_t *at, const uint8_t *end)
{
    qs_worker *worker = peer->worker;
    struct briefs *receives = &worker->brief_receives;
    uint32_t next = receives->succeeded;
    struct arrival arrival;

    while (next != receives->started && read_arrival(at, end, &arrival) &&
           !matcher_may_take(&worker->matcher, arrival.space, arrival.tag) &&
           give_to_brief(peer, &arrival, brief_at(receives, next))) {
        at += arrival.frame_size;
        next++;
    }
    uint32_t count = next - receives->succeeded;
    if (count > 0) {
        peer->event_round = worker->round;
        peer->messages_received += count;
        briefs_succeed(worker, receives, count);
    }
    return at;
}

static HOT_PATH NOINLINE const uint8_t *give_to_any(struct peer *peer, const uint8_t *at,
                                                    const uint8_t *end)
{
    qs_worker *worker = peer->worker;
    struct briefs *receives = &worker->brief_receives;
    struct arrival arrival;

    for (; read_arrival(at, end, &arrival); at += arrival.frame_size) {
        struct match match =
            matcher_find_receive(&worker->matcher, peer, arrival.space, arrival.tag);

        if (match.op) {
            if (!give_to_op(peer, &arrival, match.op))
                break;
        } else if (match.is_settled && briefs_running(receives) > 0 &&
                   give_to_brief(peer, &arrival, brief_at(receives, receives->succeeded))) {
            peer->event_round = worker->round;
            briefs_succeed(worker, receives, 1);
        } else {
            break;
        }
        peer->messages_received++;
    }
    return at;
}

size_t protocol_take_expected(struct peer *peer, const uint8_t *bytes, size_t size)
{
    const uint8_t *at = give_to_briefs(peer, bytes, bytes + size);

    if (UNLIKELY(at < bytes + size))
        at = give_to_any(peer, at, bytes + size);
    return (size_t)(at - bytes);
}
