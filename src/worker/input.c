/* A channel's input, passed from folder to folder: into frames, into order, and to their owners. */
#include "worker/worker.h"

static void take_frame(struct lane *lane, struct frame *frame, const uint8_t *bytes)
{
    const uint8_t *payload = bytes + frame_head_size(frame->type);

    frame_decode_fields(bytes, frame);
    if (UNLIKELY(!peer_take_frame(lane, frame, payload)))
        return;
    if (UNLIKELY(frame->type > FRAME_OFFER))
        peer_note_use(lane_peer(lane));
    if (LIKELY(frame->type <= FRAME_FINISH))
        message_take_frame(lane, frame, payload);
    else
        access_take_frame(lane, frame, payload);
}

/* Returns how many of the bytes it took. */
static size_t take_next(struct lane *lane, const uint8_t *bytes, size_t size)
{
    struct whole_frame whole;

    if (UNLIKELY(lane->input.payload_left > 0)) {
        size = min_u64(size, lane->input.payload_left);
        bulk_take_payload(lane, bytes, size);
        return size;
    }
    size_t used = lane_cut_frame(lane, bytes, size, &whole);
    /* A frame that came in parts has had no chance at the fast case yet. */
    if (whole.bytes &&
        (whole.bytes == bytes || messages_take_expected(lane, whole.bytes, whole.size) == 0))
        take_frame(lane, &whole.frame, whole.bytes);
    lane_release_frame(lane);
    return used;
}

static HOT_PATH NOINLINE void take_the_rest(struct lane *lane, const uint8_t *bytes, size_t size)
{
    for (size_t used = 0; used < size && lane_is_open(lane);) {
        used += take_next(lane, bytes + used, size - used);
        if (used < size)
            used += messages_take_expected(lane, bytes + used, size - used);
    }
}

HOT_PATH bool worker_take_input(struct channel *channel, const uint8_t *bytes, size_t size)
{
    struct lane *lane = channel->owner;
    uint32_t waiting_before = receives_waiting(lane->worker);

    lane_note_input(lane, size);
    size_t used = messages_take_expected(lane, bytes, size);
    if (UNLIKELY(used < size))
        take_the_rest(lane, bytes + used, size - used);
    if (UNLIKELY(lane->state != LANE_READY))
        return true;
    peer_end_input(lane_peer(lane));
    return !worker_has_completions(lane->worker) ||
           2 * receives_waiting(lane->worker) > waiting_before;
}
