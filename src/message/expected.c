/* The fast case of input: a run of short messages whose receives wait. It falls through to
 * arrival.c. */
#include "message/private.h"

struct arrival {
    uint64_t tag;
    uint64_t data;
    const uint8_t *payload;
    uint64_t size;
    uint64_t frame_size;
    unsigned space;
    uint32_t flags;
    uint8_t frame_flags;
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
                                .frame_flags = (uint8_t)(header >> 8)};
    return true;
}

static bool take_credit(struct peer *peer, const struct arrival *arrival)
{
    return (arrival->frame_flags & FRAME_IF_EXPECTED) ||
           credit_take(peer, (struct credit){1, wire_cost(arrival->size)});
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

static HOT_PATH NOINLINE bool give_to_op(struct peer *peer, const struct arrival arrival,
                                         struct op *op)
{
    if (UNLIKELY((op->flags & (OP_MANY | QS_RETURNABLE | OP_ON_GPU)) || op_bytes(op)->count != 1 ||
                 arrival.size > op_bytes(op)->size || !take_credit(peer, &arrival)))
        return false;
    copy_bytes(op_bytes(op)->segments->address, arrival.payload, arrival.size);
    receive_unpost(op);
    op->flags &= ~(uint32_t)QS_CLAIM;
    receive_describe(op, peer, arrival.tag, arrival.data, arrival.size, arrival.flags != 0);
    op_succeed(op);
    return true;
}

size_t messages_take_expected(struct lane *lane, const uint8_t *bytes, size_t size)
{
    struct matcher *matcher = &lane->worker->messages->matcher;
    struct briefs *briefs = &lane->worker->messages->brief_receives;
    const uint8_t *at = bytes;
    uint32_t next = briefs->succeeded;
    uint32_t count = 0;
    struct arrival arrival;

    if (UNLIKELY(!peer_log_comes_next(lane)))
        return 0;
    struct peer *peer = lane_peer(lane);
    for (; read_arrival(at, bytes + size, &arrival); at += arrival.frame_size, count++) {
        /* Ordinary receives are older than briefs, and so have the first say. */
        struct match match = UNLIKELY(matcher_may_take(matcher, arrival.space, arrival.tag))
                                 ? matcher_find_receive(matcher, peer, arrival.space, arrival.tag)
                                 : (struct match){NULL, true};
        if (UNLIKELY(match.op)) {
            briefs_succeed(lane->worker, briefs, next - briefs->succeeded);
            if (!give_to_op(peer, arrival, match.op))
                break;
        } else if (match.is_settled && next != briefs->started &&
                   give_to_brief(peer, &arrival, brief_at(briefs, next))) {
            next++;
        } else {
            break;
        }
        if (UNLIKELY(arrival.frame_flags & FRAME_ACK_NOW))
            association_ack_now(peer);
    }
    briefs_succeed(lane->worker, briefs, next - briefs->succeeded);
    peer_skip_messages(lane, (size_t)(at - bytes), count);
    return (size_t)(at - bytes);
}
