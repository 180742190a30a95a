/*
 * The owner's side of a peer's streamed slices. If the grant is a GPU's memory, a READ is answered
 * once its bytes are in a stage, and a WRITE once they have left one. A lane that stops is held
 * until those copies are over, so that its receipt is final.
 */
#include "access/private.h"

/* Enough for the GPU to stay ahead of the lane. */
#define MAX_STAGED_READ_BYTES (4 * MIB)
/* Far more than a writer's window. */
#define MAX_STAGED_WRITE_BYTES (64 * MIB)

static size_t served_size(uint32_t piece_count)
{
    return sizeof(struct served) + max_u64(piece_count, 1) * sizeof(struct piece);
}

struct served *served_new(struct lane *lane, const uint8_t *list, uint32_t list_size)
{
    uint32_t count = list_size / WIRE_PIECE_BYTES;

    if (traffic_of(lane)->served.count > WIRE_MAX_SLICES || list_size % WIRE_PIECE_BYTES != 0) {
        lane_violation(lane, "slices beyond its limits");
        return NULL;
    }
    struct served *served = recycler_take(&lane->worker->recycler, served_size(count));
    if (!served) {
        lane_fail(lane, OUT_OF_MEMORY);
        return NULL;
    }
    *served = (struct served){.lane = lane, .piece_count = count};
    for (uint32_t i = 0; i < count; i++, list += WIRE_PIECE_BYTES)
        served->pieces[i] = (struct piece){wire_load(list), wire_load(list + 8)};
    traffic_of(lane)->served.count++;
    return served;
}

bool served_describe(struct served *served, const struct frame *frame, uint64_t size)
{
    uint64_t listed = 0;

    for (uint32_t i = 0; i < served->piece_count; i++)
        listed =
            add_saturating(listed, served->pieces[i].size ? served->pieces[i].size : UINT64_MAX);
    if (size > WIRE_MAX_SLICE_BYTES || (served->piece_count > 0 && listed != size)) {
        lane_violation(served->lane, "slices beyond its limits");
        return false;
    }
    if (served->piece_count == 0)
        served->pieces[served->piece_count++] = (struct piece){frame->access.offset, size};
    served->slice = frame->access.slice;
    served->token = frame->access.token;
    served->size = (uint32_t)size;
    return true;
}

struct op *served_grant(struct served *served, unsigned access)
{
    struct op *grant = NULL;

    if (served->status == QS_OK)
        served->status = grant_find(lane_peer(served->lane), &served->token, &grant);
    if (served->status == QS_OK && !(grant_access(grant) & access))
        served->status = QS_DENIED;
    for (uint32_t i = 0; i < served->piece_count && served->status == QS_OK; i++) {
        if (!span_fits(served->pieces[i].offset, served->pieces[i].size, op_bytes(grant)->size))
            served->status = QS_OUT_OF_RANGE;
    }
    return served->status == QS_OK ? grant : NULL;
}

struct cursor served_cursor(const struct served *served)
{
    return (struct cursor){served->pieces->offset, served->piece_count > 1 ? served->pieces : NULL};
}

static void discard(struct served *served)
{
    qs_worker *worker = served->lane->worker;

    traffic_of(served->lane)->served.count--;
    if (served->stage)
        stage_drop(worker, served->stage);
    recycler_give(&worker->recycler, served, served_size(served->piece_count));
}

static void start_copy(struct served *served, struct op *grant, enum copy_kind kind,
                       copy_function *done)
{
    served->copy = (struct copy){kind, .done = done};
    if (served->stage) {
        served->copy.at = served_cursor(served);
        served->copy.size = served->size;
        served->copy.bytes = served->stage->bytes;
    }
    list_move_to_end(&traffic_of(served->lane)->served.copying, &served->job.link);
    copy_start(&served->copy, grant);
}

static struct served *end_copy(struct copy *copy, struct op *grant, qs_status status)
{
    struct served *served = CONTAINER_OF(copy, struct served, copy);

    if (status == QS_BROKEN)
        op_fail_copy(grant, status);
    if (status != QS_OK)
        served->status = grant_refusal(grant);
    list_remove(&served->job.link);
    lane_let_go(served->lane);
    return served;
}

static void queue_reply(struct served *read)
{
    list_move_to_end(&traffic_of(read->lane)->out.jobs, &read->job.link);
    if (lane_is_open(read->lane))
        lane_flush_soon(read->lane);
}

static void copied_out(struct copy *copy, struct op *grant, qs_status status)
{
    queue_reply(end_copy(copy, grant, status));
}

static void stage_reads(struct lane *lane)
{
    struct lane_served *own = &traffic_of(lane)->served;

    LIST_DRAIN (read, &own->unstaged, struct served, job.link) {
        if (own->read_bytes >= MAX_STAGED_READ_BYTES || !lane_is_open(lane))
            return;
        struct op *grant = served_grant(read, QS_ACCESS_READ);
        if (!grant)
            queue_reply(read);
        else if ((read->stage = stage_take(lane->worker, read->size, &own->read_bytes)))
            start_copy(read, grant, COPY_OUT, copied_out);
        else
            lane_fail(lane, OUT_OF_MEMORY);
    }
}

void served_free(struct served *served)
{
    struct lane *lane = served->lane;

    discard(served);
    stage_reads(lane);
}

void take_read(struct lane *lane, const struct frame *frame, const uint8_t *payload)
{
    struct served *read = served_new(lane, payload, frame->payload_size);

    if (!read)
        return;
    if (!served_describe(read, frame, frame->access.size)) {
        discard(read);
        return;
    }
    if (lane->transport->stream_is_faster) /* A relay lasts only while this side is awake. */
        worker_expect_input(lane->worker);
    const struct op *grant = served_grant(read, QS_ACCESS_READ);
    if (LIKELY(!grant || !(grant->flags & OP_ON_GPU) || read->size == 0)) {
        queue_reply(read);
        return;
    }
    list_append(&traffic_of(lane)->served.unstaged, &read->job.link);
    stage_reads(lane);
}

bool served_stage_write(struct served *served)
{
    struct lane *lane = served->lane;
    uint64_t *staged_bytes = &traffic_of(lane)->served.write_bytes;

    if (*staged_bytes >= MAX_STAGED_WRITE_BYTES)
        lane_violation(lane, "slices beyond its limits");
    else if (!(served->stage = stage_take(lane->worker, served->size, staged_bytes)))
        lane_fail(lane, OUT_OF_MEMORY);
    return served->stage != NULL;
}

static void answer_write(struct served *write)
{
    receipt_note(write->lane, write->number, write->status);
    lane_send(
        write->lane,
        &(struct frame){.type = FRAME_WRITE_REPLY, .status = write->status, .slice = write->slice});
    discard(write);
}

static void copied_in(struct copy *copy, struct op *grant, qs_status status)
{
    answer_write(end_copy(copy, grant, status));
}

void served_finish_write(struct served *served)
{
    struct op *grant =
        served->stage && served->size > 0 ? served_grant(served, QS_ACCESS_WRITE) : NULL;

    served->number = traffic_of(served->lane)->receipt.writes++;
    if (UNLIKELY(grant))
        start_copy(served, grant, COPY_IN, copied_in);
    else
        answer_write(served);
}

static void stream_reached(struct copy *copy, struct op *grant, qs_status status)
{
    struct served *question = end_copy(copy, grant, status);

    if (lane_is_open(question->lane))
        take_ask_keys(question->lane, &question->token);
    discard(question);
}

bool served_defer_keys(struct lane *lane, const struct token *token)
{
    struct op *grant = NULL;

    if (LIKELY(!lane->worker->gpus) || grant_find(lane_peer(lane), token, &grant) != QS_OK ||
        !op_awaits_stream(grant))
        return false;
    struct served *question = served_new(lane, NULL, 0);
    if (question) {
        question->token = *token;
        start_copy(question, grant, COPY_NONE, stream_reached);
    }
    return true;
}

bool access_lane_is_held(struct lane *lane)
{
    LIST_FOR_EACH (served, &traffic_of(lane)->served.copying, struct served, job.link)
        copy_cancel_if_unstarted(&served->copy);
    return !list_empty(&traffic_of(lane)->served.copying);
}

void served_drop_all(struct lane *lane)
{
    LIST_FOR_EACH (read, &traffic_of(lane)->served.unstaged, struct served, job.link)
        discard(read);
}
