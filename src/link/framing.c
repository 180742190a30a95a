/* Cutting a lane's stream into frames. */
#include "link/lane.h"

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

static size_t fill(struct lane *lane, uint8_t *room, size_t room_size, const uint8_t *bytes,
                   size_t size)
{
    size = min_u64(size, room_size - lane->input.partial_used);
    memcpy(room + lane->input.partial_used, bytes, size);
    lane->input.partial_used += (uint32_t)size;
    return size;
}

static bool start_partial(struct lane *lane)
{
    struct frame frame;

    lane->input.partial_size = (uint32_t)read_header(lane, lane->input.partial_header, &frame);
    if (lane->input.partial_size == 0)
        return false;
    lane->input.partial = recycler_take(&lane->worker->recycler, lane->input.partial_size);
    if (!lane->input.partial) {
        lane_fail(lane, OUT_OF_MEMORY);
        return false;
    }
    memcpy(lane->input.partial, lane->input.partial_header, FRAME_HEADER_BYTES);
    if (UNLIKELY(!lane->liveness.used))
        lane_watch(lane);
    return true;
}

/* Gathers a frame that comes in parts. */
static NOINLINE size_t take_part(struct lane *lane, const uint8_t *bytes, size_t size,
                                 struct whole_frame *whole)
{
    size_t used = 0;

    if (!lane->input.partial) {
        used = fill(lane, lane->input.partial_header, FRAME_HEADER_BYTES, bytes, size);
        if (lane->input.partial_used < FRAME_HEADER_BYTES || !start_partial(lane))
            return size;
    }
    used += fill(lane, lane->input.partial, lane->input.partial_size, bytes + used, size - used);
    if (lane->input.partial_used == lane->input.partial_size) {
        lane->input.partial_used = 0;
        whole->size = read_header(lane, lane->input.partial, &whole->frame);
        whole->bytes = whole->size > 0 ? lane->input.partial : NULL;
    }
    return used;
}

size_t lane_cut_frame(struct lane *lane, const uint8_t *bytes, size_t size,
                      struct whole_frame *whole)
{
    *whole = (struct whole_frame){0};
    if (UNLIKELY(lane->input.partial_used > 0 || size < FRAME_HEADER_BYTES))
        return take_part(lane, bytes, size, whole);
    whole->size = read_header(lane, bytes, &whole->frame);
    if (UNLIKELY(whole->size > size))
        return take_part(lane, bytes, size, whole);
    whole->bytes = whole->size > 0 ? bytes : NULL;
    return whole->size;
}

void lane_release_frame(struct lane *lane)
{
    if (LIKELY(!lane->input.partial) || lane->input.partial_used > 0)
        return;
    recycler_give(&lane->worker->recycler, lane->input.partial, lane->input.partial_size);
    lane->input.partial = NULL;
}
