/* A slice's life: on a lane until it is answered, or until the lane is quiet. */
#include "access/private.h"

#define MAX_ACCESS_ERRORS 3

void transfer_advance(struct op *op, uint64_t offset, uint64_t size)
{
    if (UNLIKELY(op->flags & OP_PAGED) && size > 0) {
        paged_advance(op, offset, size);
        if (op->state != OP_RUNNING)
            return;
    }
    transfer_of(op)->finished += size;
    if (transfer_of(op)->finished < transfer_of(op)->total)
        return;
    if (op->flags & QS_NOTIFY)
        op->worker->accesses->handlers->notify(op);
    else
        op_end(op, op->size <= op_bytes(op)->size ? QS_OK : QS_TRUNCATED);
}

void transfer_hurry(struct op *op)
{
    list_remove_if_linked(&op->completion.link);
    list_prepend(&access_of(op_peer(op))->moving, &op->completion.link);
}

void transfers_unpark(struct peer *peer)
{
    list_prepend_all(&access_of(peer)->moving, &access_of(peer)->parked);
    peer_serve_soon(peer);
}

struct slice *slice_new(struct op *op, uint64_t offset, uint32_t size)
{
    struct slice *slice = table_add(&op->worker->accesses->slices);

    if (slice)
        *slice = (struct slice){.slot = slice->slot,
                                .offset = offset,
                                .size = size,
                                .is_write = op->completion.kind == QS_EVENT_WRITE};
    return slice;
}

void slice_free(qs_worker *worker, struct slice *slice)
{
    list_remove_if_linked(&slice->link);
    if (UNLIKELY(slice->staging))
        staging_close(worker, slice->staging);
    table_remove(&worker->accesses->slices, &slice->slot);
}

static void leave_relay(struct slice *slice)
{
    struct relay *relay = &traffic_of(slice->lane)->relay;

    slice->is_relayed = false;
    if (--relay->slices > 0)
        return;
    timer_clear(&slice->lane->worker->timers, &relay->timer);
    relay->emptied_ns = os_now_ns();
}

static void leave_lane(struct slice *slice)
{
    struct lane *lane = slice->lane;

    list_remove(&slice->link);
    list_remove_if_linked(&slice->job.link);
    traffic_of(lane)->slice_count--;
    if (is_linked(&slice->unproven)) {
        list_remove(&slice->unproven);
        traffic_of(lane)->unproven_count--;
    } else if (slice->is_relayed) {
        leave_relay(slice);
    } else {
        traffic_of(lane)->slice_bytes -= slice->size;
    }
    if (slice->imported)
        import_slice_ended(lane, slice->imported);
    if (slice->is_orphan)
        strays_remove_orphan(lane);
    slice->lane = NULL;
    slice->imported = NULL;
    peer_serve_soon(lane_peer(lane));
}

/*
 * A NIC cannot be told to stop one request, so a direct slice keeps its hold. A streamed one lets
 * go at once; but a write that has started may still land, and no other may be issued until it has.
 */
static void stop(struct hold *hold)
{
    struct slice *slice = CONTAINER_OF(hold, struct slice, hold);
    qs_worker *worker = hold->op->worker;

    if (slice->imported)
        return;
    hold_drop(hold);
    if (!slice->lane) { /* It waited for a receipt. */
        slice_free(worker, slice);
    } else if (!slice->started) {
        leave_lane(slice);
        slice_free(worker, slice);
    } else if (slice->is_write) {
        slice->is_orphan = true;
        strays_add_orphan(slice->lane);
    }
}

void slice_launch(struct slice *slice, struct op *op, struct lane *lane,
                  struct imported_key *imported)
{
    slice->lane = lane;
    slice->imported = imported;
    slice->started = imported || !slice->is_write;
    if (imported)
        imported->slices++;
    hold_take(&slice->hold, op, lane, stop);
    list_append(&traffic_of(lane)->slices, &slice->link);
    if (traffic_of(lane)->slice_count++ > 0)
        lane_note_strain(lane);
    traffic_of(lane)->slice_bytes += slice->is_relayed ? 0 : slice->size;
    lane_watch(lane);
}

struct slice *slice_find(const struct lane *lane, uint64_t token, bool is_write)
{
    struct slice *slice = table_find(&lane->worker->accesses->slices, token);

    return slice && slice->lane == lane && !slice->imported && slice->started &&
                   slice->is_write == is_write
               ? slice
               : NULL;
}

void slice_succeed(struct slice *slice, struct op *op)
{
    const struct piece run = {slice->offset, slice->size};
    bool must_land = !slice->is_write && slice_staged(slice);

    if (UNLIKELY(must_land))
        staging_copy(slice, op, COPY_IN);
    slice_free(op->worker, slice);
    if (LIKELY(!must_land))
        transfer_advance(op, run.offset, run.size);
}

void slice_end(struct slice *slice, qs_status status)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it cannot see one leave a list. */
    qs_worker *worker = slice->lane->worker;
    struct op *op = slice->hold.op;
    bool goes_on = op && op->state == OP_RUNNING;

    leave_lane(slice);
    if (op)
        hold_drop(&slice->hold);
    if (goes_on && status == QS_OK) {
        slice_succeed(slice, op);
        return;
    }
    slice_free(worker, slice);
    if (goes_on)
        op_end(op, status);
}

static bool is_guarded(const struct slice *slice)
{
    return slice->imported && slice->imported->guard.value && !slice->is_write;
}

/* What it has read may be bytes that the owner stored after the grant ended. */
static void wipe(struct slice *slice)
{
    struct op *op = slice->hold.op;

    if (LIKELY(!slice->staging)) {
        op_wipe(op, slice->offset, slice->size);
    } else if (!slice_staged(slice)) {
        op_flush_nic_writes(op);
        staging_copy(slice, op, COPY_WIPE);
        slice->is_wiping = true;
    }
}

/*
 * An owner that has killed its keys or is tearing its lane down also causes these, and fresh keys
 * will tell. The other lanes' keys may be dead too, so errors from those count as the same try.
 */
static void take_access_error(const struct slice *slice, qs_status status)
{
    struct op *op = slice->hold.op;

    if (slice->imported->state != IMPORT_DIRECT)
        return;
    imports_doubt(lane_peer(slice->lane), &slice->imported->token);
    if (++transfer_of(op)->access_errors == MAX_ACCESS_ERRORS)
        op_end(op, status);
}

void slice_take_posted(struct channel *channel, uint64_t token, qs_status status)
{
    struct lane *lane = channel->owner;
    struct slice *slice = table_find(&lane->worker->accesses->slices, token);

    if (status != QS_OK) {
        take_access_error(slice, status);
        return;
    }
    lane_note_direct(lane, slice->is_write, slice->size, true);
    if (!is_guarded(slice)) {
        slice_end(slice, QS_OK);
    } else if (slice->hold.op->state != OP_RUNNING) {
        wipe(slice);
        slice_end(slice, QS_CANCELLED);
    } else {
        list_append(&traffic_of(lane)->unproven, &slice->unproven);
        traffic_of(lane)->unproven_count++;
        traffic_of(lane)->slice_bytes -= slice->size;
        access_of(lane_peer(lane))->has_guards_to_read = true;
        peer_serve_soon(lane_peer(lane));
    }
}

/* One read speaks for a run of slices. The next ones gather while it is under way. */
void slices_prove(struct lane *lane)
{
    struct lane_traffic *traffic = traffic_of(lane);

    if (!list_empty(&traffic->proving))
        return;
    LIST_FOR_EACH (slice, &traffic->unproven, struct slice, unproven) {
        const struct slice *next = LIST_NEXT(&traffic->unproven, slice, struct slice, unproven);
        if (next && next->imported == slice->imported)
            continue;
        if (!lane->transport->read_guard(lane->channel, slice->slot.handle,
                                         &slice->imported->guard))
            return;
        while (!list_empty(&traffic->unproven) &&
               traffic->proving.ends.previous != &slice->unproven)
            list_move_to_end(&traffic->proving, traffic->unproven.ends.next);
    }
}

static void take_proof(struct slice *slice, qs_status status)
{
    if (status != QS_OK)
        wipe(slice);
    if (status != QS_AGAIN || slice->hold.op->state != OP_RUNNING) {
        slice_end(slice, status);
        return;
    }
    import_mark_stale(slice->lane, slice->imported);
    leave_lane(slice);
    slice_resume(slice, 0);
}

void slice_take_guard(struct channel *channel, uint64_t token, qs_status status)
{
    LIST_DRAIN (slice, &traffic_of(channel->owner)->proving, struct slice, unproven) {
        bool is_last = slice->slot.handle == token;
        take_proof(slice, status);
        if (is_last)
            break;
    }
}

void transfer_ending(struct op *op)
{
    LIST_DRAIN (slice, &transfer_of(op)->retries, struct slice, link)
        slice_free(op->worker, slice);
    if (op->flags & OP_ON_GPU) /* Others may wait for the room that its stages had. */
        peer_serve_soon(op_peer(op));
}

/* Those that have stages go first, since one that has none may have to wait for their room. */
void slice_queue(struct slice *slice, struct op *op)
{
    struct list *retries = &transfer_of(op)->retries;
    struct link *place = &retries->ends;

    list_remove_if_linked(&slice->link);
    while (slice_staged(slice) && place->previous != &retries->ends &&
           !slice_staged(CONTAINER_OF(place->previous, struct slice, link)))
        place = place->previous;
    link_before(place, &slice->link);
    if (!is_linked(&op->completion.link) || slice->staging)
        transfer_hurry(op);
}

void slice_resume(struct slice *slice, uint32_t landed)
{
    struct op *op = slice->hold.op;
    uint64_t offset = slice->offset;

    hold_drop(&slice->hold);
    slice->offset += landed;
    slice->size -= landed;
    if (slice->size == 0 || slice->is_wiping) {
        slice_free(op->worker, slice);
    } else {
        slice_queue(slice, op);
    }
    if (landed > 0)
        transfer_advance(op, offset, landed);
}

void slices_take_back(struct lane *lane)
{
    LIST_DRAIN (slice, &traffic_of(lane)->slices, struct slice, link) {
        if (is_guarded(slice))
            wipe(slice);

        struct op *op = slice->hold.op;
        bool goes_on = op && op->state == OP_RUNNING;
        bool may_have_landed = slice->is_write && slice->started;

        if (may_have_landed)
            strays_note_unanswered(lane);
        slice->was_direct = slice->imported != NULL;
        leave_lane(slice);
        slice->hold.lane = NULL;
        if (goes_on && may_have_landed) {
            strays_await_receipt(lane, slice);
        } else if (goes_on) {
            slice_resume(slice, 0);
        } else {
            if (op)
                hold_drop(&slice->hold);
            slice_free(lane->worker, slice);
        }
    }
    strays_leave_lane(lane);
}
