/*
 * Slices that leave through a lane's stream, straight from the application's memory. When that is
 * wanted back, the frame is finished from a copy, so it does not have to wait for the peer.
 */
#include "access/private.h"

#include <stdlib.h>

static void stop_sending(struct hold *hold)
{
    struct lane *lane = hold->lane;
    struct bulk_out *out = &traffic_of(lane)->out;

    if (lane_is_open(lane)) {
        out->payload.bytes = out->copy = malloc(out->left);
        if (out->copy)
            op_copy_out(hold->op, out->payload.at, out->copy, out->left);
        else
            lane_fail(lane, OUT_OF_MEMORY);
    }
    hold_drop(hold);
}

/* Its head goes at `place`. Its payload is in the operation's memory, unless that has bytes. */
static void start_frame(struct lane *lane, const struct frame *frame, uint8_t *place, struct op *op)
{
    struct bulk_out *out = &traffic_of(lane)->out;

    out->head_size = out->head_left = (uint32_t)(frame_encode(frame, place) - out->head);
    out->left = frame->payload_size;
    if (out->left > 0 && !out->payload.bytes)
        hold_take(&out->payload.hold, op, lane, stop_sending);
}

/* Returns where the WRITE's own head goes, or NULL if out of memory. */
static uint8_t *start_head(struct lane *lane, const struct piece_list *list)
{
    struct bulk_out *out = &traffic_of(lane)->out;
    const struct frame frame = {.type = FRAME_PIECES,
                                .payload_size = list->count * WIRE_PIECE_BYTES};

    if (list->count == 1)
        return out->head = out->short_head;
    out->head = recycler_take(&lane->worker->recycler,
                              FRAME_HEADER_BYTES + frame.payload_size + sizeof(out->short_head));
    if (!out->head)
        return NULL;
    uint8_t *payload = frame_encode(&frame, out->head);
    pieces_encode(list, payload);
    return payload + frame.payload_size;
}

static void start_write(struct lane *lane, struct slice *slice)
{
    struct bulk_out *out = &traffic_of(lane)->out;
    struct op *op = slice->hold.op;
    struct piece_list list;

    pieces_list(op, (struct piece){slice->offset, slice->size}, WIRE_MAX_PIECES, &list);
    assert(list.size == slice->size);
    uint8_t *place = start_head(lane, &list);
    if (!place) {
        lane_fail(lane, OUT_OF_MEMORY);
        return;
    }
    slice->started = true;
    slice->number = traffic_of(lane)->writes_started++;
    op->effect = QS_EFFECT_UNKNOWN;
    out->payload = (struct payload){.at = {slice->offset}, .bytes = slice_staged(slice)};
    if (out->payload.bytes)
        out->stage = stage_share(slice->staging->stage);
    start_frame(lane,
                &(struct frame){.type = FRAME_WRITE,
                                .flags = list.count > 1 ? FRAME_LISTED : 0,
                                .payload_size = slice->size,
                                .access = {slice->slot.handle, list.token, list.items->offset}},
                place, op);
}

/* The grant is looked up again now, so a reply that merely waits holds nothing. */
static void start_reply(struct lane *lane, struct served *read)
{
    struct bulk_out *out = &traffic_of(lane)->out;
    struct op *grant = served_grant(read, QS_ACCESS_READ);

    out->head = out->short_head;
    out->payload = (struct payload){.at = served_cursor(read),
                                    .bytes = read->stage ? read->stage->bytes : NULL,
                                    .served = read};
    start_frame(lane,
                &(struct frame){.type = FRAME_READ_REPLY,
                                .status = read->status,
                                .payload_size = grant ? read->size : 0,
                                .slice = read->slice},
                out->head, grant);
}

static void end_frame(struct lane *lane)
{
    struct bulk_out *out = &traffic_of(lane)->out;
    struct served *served = out->payload.served;

    if (out->payload.hold.op)
        hold_drop(&out->payload.hold);
    if (out->head != out->short_head)
        recycler_give(&lane->worker->recycler, out->head, out->head_size);
    if (out->stage)
        stage_drop(lane->worker, out->stage);
    free(out->copy);
    out->head = out->copy = NULL;
    out->stage = NULL;
    out->payload.served = NULL;
    if (served)
        served_free(served);
}

static void write_frame(struct lane *lane)
{
    struct bulk_out *out = &traffic_of(lane)->out;
    struct iovec items[CHANNEL_MAX_PARTS];
    size_t heads = out->head_left > 0;
    struct parts parts = {items + heads, COUNT_OF(items) - heads};

    items[0] = (struct iovec){out->head + out->head_size - out->head_left, out->head_left};
    payload_list(&out->payload, out->left, &parts);
    size_t written = lane_write(lane, WRITER_BULK, items, heads + parts.count,
                                out->head_left + parts.size, out->left - parts.size);
    uint32_t of_head = (uint32_t)min_u64(written, out->head_left);

    budget_spend(lane->worker, CHORE_OUTPUT, written + parts.count * PART_COST_BYTES);
    out->head_left -= of_head;
    out->left -= (uint32_t)written - of_head;
    payload_advance(&out->payload, written - of_head);
    if (out->head_left == 0 && out->left == 0)
        end_frame(lane);
}

static NOINLINE void write_bulk(struct lane *lane)
{
    struct bulk_out *out = &traffic_of(lane)->out;

    if (!out->head) {
        struct bulk_job *job = LIST_FIRST(&out->jobs, struct bulk_job, link);

        list_remove(&job->link);
        if (job->is_write)
            start_write(lane, CONTAINER_OF(job, struct slice, job));
        else
            start_reply(lane, CONTAINER_OF(job, struct served, job));
    }
    if (out->head)
        write_frame(lane);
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

void bulk_out_drop(struct lane *lane)
{
    end_frame(lane);
    LIST_DRAIN (job, &traffic_of(lane)->out.jobs, struct bulk_job, link) {
        list_remove(&job->link);
        if (!job->is_write)
            served_free(CONTAINER_OF(job, struct served, job));
    }
}
