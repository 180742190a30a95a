/* What a lane sends: its own control frames first, and then whatever its owner has. */
#include "link/tls.h"

/* No peer that reads its replies can make this much wait. */
#define MAX_CONTROL_BYTES (8 * MIB)

NOINLINE uint8_t *lane_send(struct lane *lane, const struct frame *frame)
{
    uint8_t *room = NULL;

    if (!lane_is_open(lane))
        return NULL;
    if (spool_unsent(&lane->output.control) < MAX_CONTROL_BYTES)
        room = spool_append(&lane->output.control, &lane->worker->recycler,
                            frame_head_size(frame->type) + frame->payload_size);
    if (UNLIKELY(!room)) {
        lane_fail(lane,
                  FAILURE(QS_NO_RESOURCES, "there is no memory for replies that a peer does not "
                                           "read; check that peer, or free memory"));
        return NULL;
    }
    lane_flush_soon(lane);
    return frame_encode(frame, room);
}

static void note_output(struct lane *lane)
{
    if (UNLIKELY(!lane->liveness.used))
        lane_watch(lane);
    lane_warm(lane);
}

void lane_block(struct lane *lane)
{
    lane->output.blocked = true;
    if (!lane->source.arm)
        worker_rely_on_poller(lane->worker);
}

size_t lane_write(struct lane *lane, enum lane_writer writer, const struct iovec *parts,
                  size_t count, size_t size, size_t rest)
{
    size_t written = 0;

    if (UNLIKELY(lane_is_encrypted(lane))) {
        written = records_write(lane, parts, count);
    } else {
        written = lane->transport->write(lane->channel, parts, count);
        lane_count_output(lane, written);
    }
    note_output(lane);
    /* Bulk bytes are committed once they are offered. Others are only once some have left. */
    if (LIKELY(written > 0) || writer == WRITER_BULK) {
        lane->output.unfinished = (uint8_t)(written < size + rest ? writer : WRITER_NONE);
        lane->output.unfinished_bytes = (uint32_t)(size - written);
    }
    if (UNLIKELY(written < size)) {
        lane_block(lane);
        lane_note_strain(lane);
    }
    return written;
}

/* A run ends between frames, so another writer may follow it once it is all out. */
static bool write_run(struct lane *lane, struct spool *spool, enum lane_writer writer,
                      struct iovec run)
{
    size_t written = lane_write(lane, writer, &run, 1, run.iov_len, 0);

    if (UNLIKELY(!lane_is_open(lane)))
        return false;
    spool->sent += written;
    return written == run.iov_len;
}

void lane_write_spool(struct lane *lane, struct spool *spool, enum lane_writer writer)
{
    uint8_t *bytes = NULL;
    size_t size = spool_next_run(spool, &bytes);

    write_run(
        lane, spool, writer,
        (struct iovec){bytes, lane->output.unfinished ? lane->output.unfinished_bytes : size});
}

bool lane_write_at_once(struct lane *lane, struct spool *spool, struct iovec frame)
{
    if (spool_unsent(spool) != frame.iov_len || !lane_output_is_clear(lane))
        return false;
    lane->output.flushed_round = lane->worker->round;
    spool->cursor = spool->tail;
    return write_run(lane, spool, WRITER_LOG, frame);
}

bool lane_write_tail(struct lane *lane, struct spool *spool)
{
    struct spool_block *tail = spool->tail;
    uint64_t size = spool_unsent(spool);

    if (size == 0 || size > tail->used || !lane_output_is_clear(lane))
        return false;
    spool->cursor = tail;
    write_run(lane, spool, WRITER_LOG, (struct iovec){tail->bytes + tail->used - size, size});
    return true;
}

static void finish_kept(struct lane *lane)
{
    lane->output.owes_finish = false;
    lane->transport->finish_kept(lane->channel);
}

uint64_t lane_write_kept(struct lane *lane, struct iovec head, struct iovec payload, bool may_wait)
{
    uint64_t place = lane->transport->write_kept(lane->channel, head, payload);

    if (lane_take_first_turn(lane) || !may_wait) {
        finish_kept(lane);
    } else {
        lane->output.owes_finish = true;
        lane_flush_soon(lane);
    }
    lane_count_output(lane, head.iov_len + payload.iov_len);
    note_output(lane);
    return place;
}

NOINLINE void lane_flush(struct lane *lane)
{
    if (lane->output.owes_finish && lane_is_open(lane))
        finish_kept(lane);
    while (!lane->output.blocked && lane_is_open(lane)) {
        if (lane->output.unfinished <= WRITER_CONTROL && spool_unsent(&lane->output.control) > 0) {
            lane_write_spool(lane, &lane->output.control, WRITER_CONTROL);
            spool_trim(&lane->output.control, &lane->worker->recycler, lane->output.control.sent);
        } else if (lane->state != LANE_READY || !lane->worker->links->handlers->write_more(lane)) {
            return;
        }
    }
}

bool lane_unblock(struct lane *lane)
{
    if (lane_is_encrypted(lane) && !records_drain(lane)) {
        lane_block(lane);
        return false;
    }
    lane->output.blocked = false;
    lane_flush_soon(lane);
    return true;
}

bool lane_has_delivered(const struct lane *lane)
{
    return (!lane->tls || spool_unsent(&lane->tls->backlog) == 0) &&
           (!lane->transport->has_delivered || lane->transport->has_delivered(lane->channel));
}
