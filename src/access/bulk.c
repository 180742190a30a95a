/*
 * Slices that go through a lane's stream, straight from and to the application's memory. When that
 * memory is wanted back, a frame on its way out is finished from a copy, and one on its way in is
 * dropped, so neither has to wait for the peer.
 */
#include "access/private.h"

#include <stdlib.h>

static void stop_sending(struct hold *hold)
{
    struct lane *lane = hold->lane;
    struct bulk_out *out = &traffic_of(lane)->out;

    if (lane_is_open(lane)) {
        out->copy = malloc(out->left);
        if (out->copy)
            op_copy_out(hold->op, out->offset, out->copy, out->left);
        else
            lane_fail(lane, OUT_OF_MEMORY);
        out->offset = 0;
    }
    hold_drop(hold);
}

static void start_frame(struct lane *lane, const struct frame *frame, struct op *op,
                        uint64_t offset)
{
    struct bulk_out *out = &traffic_of(lane)->out;

    out->head_size = out->head_left = (uint32_t)(frame_encode(frame, out->head) - out->head);
    out->left = frame->payload_size;
    out->offset = offset;
    if (out->left > 0)
        hold_take(&out->hold, op, lane, stop_sending);
}

static void start_write(struct lane *lane, struct bulk_job *job)
{
    struct slice *slice = CONTAINER_OF(job, struct slice, job);

    slice->started = true;
    slice->number = traffic_of(lane)->writes_started++;
    slice->hold.op->effect = QS_EFFECT_UNKNOWN;
    start_frame(lane,
                &(struct frame){.type = FRAME_WRITE,
                                .payload_size = job->size,
                                .access = {job->slice, job->target.token, job->target.offset}},
                slice->hold.op, slice->offset);
}

static void free_reply(struct lane *lane, struct bulk_job *job)
{
    traffic_of(lane)->out.replies--;
    recycler_give(&lane->worker->recycler, job, sizeof(*job));
}

/* The grant is looked up only now, so a reply that merely waits holds nothing. */
static void start_reply(struct lane *lane, struct bulk_job *job)
{
    struct op *op = NULL;
    qs_status status = grant_check(lane_peer(lane), &job->target, job->size, QS_ACCESS_READ, &op);

    start_frame(lane,
                &(struct frame){.type = FRAME_READ_REPLY,
                                .status = status,
                                .payload_size = status == QS_OK ? job->size : 0,
                                .slice = job->slice},
                op, job->target.offset);
    free_reply(lane, job);
}

static void end_frame(struct bulk_out *out)
{
    if (out->hold.op)
        hold_drop(&out->hold);
    free(out->copy);
    out->copy = NULL;
}

static NOINLINE void write_bulk(struct lane *lane)
{
    struct bulk_out *out = &traffic_of(lane)->out;
    struct iovec parts[CHANNEL_MAX_PARTS];
    size_t count = 0;

    if (out->head_left == 0 && out->left == 0) {
        struct bulk_job *job = LIST_FIRST(&out->jobs, struct bulk_job, link);
        list_remove(&job->link);
        (job->is_write ? start_write : start_reply)(lane, job);
    }
    size_t size = out->left;
    if (out->head_left > 0)
        parts[count++] =
            (struct iovec){out->head + out->head_size - out->head_left, out->head_left};
    if (out->copy)
        parts[count++] = (struct iovec){out->copy + out->offset, size};
    else if (size > 0)
        count += op_list_parts(out->hold.op, out->offset, &size, parts + count,
                               CHANNEL_MAX_PARTS - count);
    size_t written =
        lane_write(lane, WRITER_BULK, parts, count, out->head_left + size, out->left - size);
    uint32_t of_head = (uint32_t)min_u64(written, out->head_left);
    budget_spend(lane->worker, CHORE_OUTPUT, written);
    out->head_left -= of_head;
    out->left -= (uint32_t)written - of_head;
    out->offset += written - of_head;
    if (out->head_left == 0 && out->left == 0)
        end_frame(out);
}

static enum lane_writer next_writer(const struct lane *lane)
{
    const struct bulk_out *out = &traffic_of(lane)->out;
    bool has_log = association_has_output(lane);

    if (UNLIKELY(lane->output.unfinished))
        return lane->output.unfinished;
    if (LIKELY(list_empty(&out->jobs)))
        return has_log ? WRITER_LOG : WRITER_NONE;
    return !has_log || (out->is_next && !budget_is_spent(lane->worker, CHORE_OUTPUT)) ? WRITER_BULK
                                                                                      : WRITER_LOG;
}

bool bulk_write_more(struct lane *lane)
{
    enum lane_writer writer = next_writer(lane);

    if (writer == WRITER_NONE)
        return false;
    if (UNLIKELY(writer == WRITER_BULK) && budget_is_spent(lane->worker, CHORE_OUTPUT)) {
        lane_flush_soon(lane);
        return false;
    }
    traffic_of(lane)->out.is_next = writer == WRITER_LOG;
    (writer == WRITER_LOG ? association_write : write_bulk)(lane);
    return true;
}

void take_read(struct lane *lane, const struct frame *frame)
{
    struct bulk_out *out = &traffic_of(lane)->out;

    if (frame->access.size > WIRE_MAX_SLICE_BYTES || out->replies == WIRE_MAX_SLICES) {
        lane_violation(lane, "reads beyond its limits");
        return;
    }
    struct bulk_job *job = recycler_take(&lane->worker->recycler, sizeof(*job));
    if (!job) {
        lane_fail(lane, OUT_OF_MEMORY);
        return;
    }
    *job = (struct bulk_job){.slice = frame->access.slice,
                             .target = {frame->access.token, frame->access.offset},
                             .size = (uint32_t)frame->access.size};
    out->replies++;
    list_append(&out->jobs, &job->link);
    lane_flush_soon(lane);
}

/* A peer may give only reasons that are about the access. */
static qs_status reply_status(qs_status status)
{
    bool fitting = status == QS_OK || status == QS_WITHDRAWN ||
                   (status <= QS_REVOKED && status >= QS_OUT_OF_RANGE);

    return fitting ? status : QS_BROKEN;
}

static void stop_receiving(struct hold *hold)
{
    traffic_of(hold->lane)->in.status = grant_refusal(hold->op);
    hold_drop(hold);
}

static void finish_input(struct lane *lane)
{
    struct bulk_in *in = &traffic_of(lane)->in;

    if (in->hold.op)
        hold_drop(&in->hold);
    if (!in->is_write) {
        slice_end(slice_find(lane, in->slice, false), in->status);
        return;
    }
    receipt_count(lane, in->status);
    lane_send(lane,
              &(struct frame){.type = FRAME_WRITE_REPLY, .status = in->status, .slice = in->slice});
}

static void start_input(struct lane *lane, const struct frame *frame, qs_status status,
                        struct op *op, uint64_t offset)
{
    traffic_of(lane)->in = (struct bulk_in){.size = frame->payload_size,

                                            .is_write = frame->type == FRAME_WRITE,
                                            .status = status,
                                            .slice = frame->slice,
                                            .offset = offset};
    lane_expect_payload(lane, frame->payload_size);
    if (frame->payload_size == 0)
        finish_input(lane);
    else if (op && status == QS_OK)
        hold_take(&traffic_of(lane)->in.hold, op, lane, stop_receiving);
}

void take_read_reply(struct lane *lane, const struct frame *frame)
{
    const struct slice *slice = slice_find(lane, frame->slice, false);

    if (!slice || frame->payload_size != (frame->status == QS_OK ? slice->size : 0))
        lane_violation(lane, "a reply that fits no read");
    else
        start_input(lane, frame, reply_status(frame->status), slice->hold.op, slice->offset);
}

void take_write(struct lane *lane, const struct frame *frame)
{
    struct op *op = NULL;
    qs_status status =
        grant_check(lane_peer(lane), &(struct target){frame->access.token, frame->access.offset},
                    frame->payload_size, QS_ACCESS_WRITE, &op);

    traffic_of(lane)->owes_receipt = true;
    if (!lane->liveness.used)
        lane_watch(lane);
    start_input(lane, frame, status, op, frame->access.offset);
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
    traffic_of(lane)->in.offset += size;
    lane_expect_payload(lane, lane->input.payload_left - (uint32_t)size);
    if (lane->input.payload_left == 0)
        finish_input(lane);
}

NOINLINE void bulk_take_payload(struct lane *lane, const uint8_t *bytes, size_t size)
{
    if (traffic_of(lane)->in.hold.op)
        op_copy_in(traffic_of(lane)->in.hold.op, traffic_of(lane)->in.offset, bytes, size);
    advance_input(lane, size);
}

size_t bulk_sink(struct channel *channel, struct iovec *parts, size_t capacity, size_t *size)
{
    const struct lane *lane = channel->owner;
    const struct bulk_in *in = &traffic_of(lane)->in;

    *size = in->hold.op ? lane->input.payload_left : 0;
    return *size ? op_list_parts(in->hold.op, in->offset, size, parts, capacity) : 0;
}

void bulk_take_sunk(struct channel *channel, size_t size)
{
    struct lane *lane = channel->owner;

    lane_note_input(lane, size);
    advance_input(lane, size);
}

void bulk_drop_all(struct lane *lane)
{
    end_frame(&traffic_of(lane)->out);
    if (traffic_of(lane)->in.hold.op)
        hold_drop(&traffic_of(lane)->in.hold);
    LIST_DRAIN (job, &traffic_of(lane)->out.jobs, struct bulk_job, link) {
        list_remove(&job->link);
        if (!job->is_write)
            free_reply(lane, job);
    }
}
