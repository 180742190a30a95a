/*
 * Slices that arrive through a lane's stream, straight into the application's memory. When that is
 * wanted back, the rest of the frame is dropped, so it does not have to wait for the peer.
 */
#include "access/private.h"

/* A peer may give only reasons that are about the access. */
static qs_status reply_status(qs_status status)
{
    bool fitting = status == QS_OK || status == QS_WITHDRAWN ||
                   (status <= QS_REVOKED && status >= QS_OUT_OF_RANGE);

    return fitting ? status : QS_BROKEN;
}

static void stop_receiving(struct hold *hold)
{
    struct bulk_in *in = &traffic_of(hold->lane)->in;

    *(in->payload.served ? &in->payload.served->status : &in->status) = grant_refusal(hold->op);
    hold_drop(hold);
}

static void finish_input(struct lane *lane)
{
    struct bulk_in *in = &traffic_of(lane)->in;
    struct served *write = in->payload.served;

    if (in->payload.hold.op)
        hold_drop(&in->payload.hold);
    in->payload = (struct payload){0};
    if (write)
        served_finish_write(write);
    else
        slice_end(slice_find(lane, in->slice, false), in->status);
}

/* The payload goes to the operation's memory, unless it has bytes or that is NULL. */
static void start_input(struct lane *lane, uint32_t size, struct op *op)
{
    struct payload *payload = &traffic_of(lane)->in.payload;

    lane_expect_payload(lane, size);
    if (size == 0)
        finish_input(lane);
    else if (op && !payload->bytes)
        hold_take(&payload->hold, op, lane, stop_receiving);
}

void take_read_reply(struct lane *lane, const struct frame *frame)
{
    const struct slice *slice = slice_find(lane, frame->slice, false);
    struct bulk_in *in = &traffic_of(lane)->in;

    if (!slice || in->payload.served ||
        frame->payload_size != (frame->status == QS_OK ? slice->size : 0)) {
        lane_violation(lane, "a reply that fits no read");
        return;
    }
    *in = (struct bulk_in){{.at = {slice->offset}, .bytes = slice_staged(slice)},
                           reply_status(frame->status),
                           frame->slice};
    start_input(lane, frame->payload_size, slice->hold.op);
}

void take_pieces(struct lane *lane, const struct frame *frame, const uint8_t *payload)
{
    struct payload *next = &traffic_of(lane)->in.payload;

    if (next->served)
        lane_violation(lane, "pieces that fit no write");
    else
        next->served = served_new(lane, payload, frame->payload_size);
}

void take_write(struct lane *lane, const struct frame *frame)
{
    struct payload *payload = &traffic_of(lane)->in.payload;

    if (!payload->served != !(frame->flags & FRAME_LISTED)) {
        lane_violation(lane, "pieces that fit no write");
        return;
    }
    struct served *write = payload->served =
        payload->served ? payload->served : served_new(lane, NULL, 0);
    if (!write || !served_describe(write, frame, frame->payload_size))
        return;
    struct op *grant = served_grant(write, QS_ACCESS_WRITE);
    if (grant && UNLIKELY(grant->flags & OP_ON_GPU) && !served_stage_write(write))
        return;
    traffic_of(lane)->owes_receipt = true;
    if (!lane->liveness.used)
        lane_watch(lane);
    payload->at = served_cursor(write);
    payload->bytes = write->stage ? write->stage->bytes : NULL;
    start_input(lane, frame->payload_size, grant);
}

void take_write_reply(struct lane *lane, const struct frame *frame)
{
    struct slice *slice = slice_find(lane, frame->slice, true);

    if (slice)
        slice_end(slice, reply_status(frame->status));
    else
        lane_violation(lane, "a reply that fits no write");
}

static void advance_input(struct lane *lane, size_t size)
{
    payload_advance(&traffic_of(lane)->in.payload, size);
    lane_expect_payload(lane, lane->input.payload_left - (uint32_t)size);
    if (lane->input.payload_left == 0)
        finish_input(lane);
}

NOINLINE void bulk_take_payload(struct lane *lane, const uint8_t *bytes, size_t size)
{
    const struct payload *payload = &traffic_of(lane)->in.payload;

    if (payload->bytes)
        memcpy(payload->bytes, bytes, size);
    else if (payload->hold.op)
        op_copy_in(payload->hold.op, payload->at, bytes, size);
    advance_input(lane, size);
}

size_t bulk_sink(struct channel *channel, struct iovec *items, size_t capacity, size_t *size)
{
    const struct lane *lane = channel->owner;
    struct parts parts = {items, capacity};

    if (UNLIKELY(lane->input.payload_left > 0))
        payload_list(&traffic_of(lane)->in.payload, lane->input.payload_left, &parts);
    *size = parts.size;
    return parts.count;
}

void bulk_take_sunk(struct channel *channel, size_t size)
{
    struct lane *lane = channel->owner;

    lane_note_input(lane, size);
    worker_expect_input(lane->worker);
    advance_input(lane, size);
}

void bulk_in_drop(struct lane *lane)
{
    struct payload *payload = &traffic_of(lane)->in.payload;

    if (payload->hold.op)
        hold_drop(&payload->hold);
    if (payload->served)
        served_free(payload->served);
}
