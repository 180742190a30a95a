/* The tables through which each folder hears from those below it. Every upward call is here. */
#include "worker/worker.h"

static void op_ending(struct op *op)
{
    if (op_is_about_peer(op))
        peer_op_ending(op);
    else if (op->stage == STAGE_UNSENT)
        association_recall(op);
    else if (op->stage == STAGE_POSTED)
        receive_unpost(op);
    else if (op->stage == STAGE_OFFERED)
        send_withdraw(op);
    else if (op->stage == STAGE_ATOMIC)
        atomic_ending(op);
    else if (op->stage == STAGE_MOVING)
        transfer_ending(op);
    else if (op->stage == STAGE_GRANTED)
        grant_ending(op);
}

static HOT_PATH void op_quiet(struct op *op)
{
    if (UNLIKELY(op_has_gpu_use(op)))
        op_leave_gpu(op);
    if (UNLIKELY(op->stage >= STAGE_MOVING) && op->completion.kind == QS_EVENT_RECV)
        receive_finish(op);
    if (UNLIKELY(op->flags & OP_PAGED) && op_bytes(op)->segments)
        paged_finish(op);
    if (op_bytes(op)->segments)
        op_release_segments(op);
    peer_op_quiet(op);
}

static uint64_t force(struct hold *hold)
{
    struct lane *lane = hold->lane;

    if (lane->state != LANE_READY)
        return 0;
    uint64_t again_ns = export_force(hold);
    if (again_ns == 0) {
        lane->worker->stats.forced_fences++;
        lane_fail(lane, FAILURE(QS_UNREACHABLE, "a lane was reset to take memory back from a "
                                                "transfer that would not stop"));
    }
    return again_ns;
}

const struct engine_handlers engine_handlers = {
    .op_size = sizeof(struct peer_op),
    .op_ending = op_ending,
    .op_quiet = op_quiet,
    .timeout_cause = peer_timeout_cause,
    .force = force,
    .part_returned = peer_part_returned,
    .expand = briefs_expand,
    .clock_read = briefs_time,
    .finish_closing = worker_finish_closing,
};

const struct memory_handlers memory_handlers = {transports_attach, transports_detach};

static void channel_writable(struct channel *channel)
{
    struct lane *lane = channel->owner;

    if (!lane_is_open(lane) || !lane_unblock(lane))
        return;
    access_lane_writable(lane);
    if (lane->set)
        peer_serve_soon(lane_peer(lane));
}

const struct channel_handlers channel_handlers = {
    .accepted = lane_take_accepted,
    .connected = lane_take_connected,
    .signal = lane_take_signal,
    .writable = channel_writable,
    .lost = peer_take_lost,
    .died = peer_take_died,
    .quiet = lane_take_quiet,
    .input = worker_take_input,
    .sink = worker_find_sink,
    .sunk = worker_take_sunk,
    .exposed = export_take_exposed,
    .concealed = export_take_concealed,
    .posted = slice_take_posted,
    .guard_read = slice_take_guard,
};

static enum lane_activity lane_activity(struct lane *lane)
{
    return access_lane_is_busy(lane) ? LANE_BUSY : peer_lane_activity(lane);
}

static bool lane_is_spare(const struct lane *lane)
{
    return access_lane_is_spare(lane) && peer_lane_is_spare(lane);
}

static void lane_quiet(struct lane *lane)
{
    access_lane_quiet(lane);
    if (lane->set)
        peer_serve_soon(lane_peer(lane));
}

const struct link_handlers link_handlers = {
    .lane_size = access_lane_size,
    .opened = access_lane_opened,
    .may_join = join_start,
    .write_more = bulk_write_more,
    .activity = lane_activity,
    .is_spare = lane_is_spare,
    .unusable = peer_lane_unusable,
    .stopping = peer_lane_stopping,
    .stuck = peer_lane_stuck,
    .is_held = access_lane_is_held,
    .quiet = lane_quiet,
    .is_established = peer_is_established,
    .dial_failed = peer_dial_failed,
};

static void peer_opened(struct peer *peer)
{
    access_peer_opened(peer);
    message_peer_opened(peer);
}

static void peer_serve(struct peer *peer)
{
    send_waiting(peer);
    transfers_issue(peer);
    atomics_issue(peer);
}

static void association_ended(struct peer *peer)
{
    atomics_end_association(peer);
    strays_disown(peer);
}

static bool peer_holds(const struct peer *peer, enum peer_holding what)
{
    return what == HOLDS_STRAYS ? peer_has_strays(peer) || atomics_have_orphans(peer)
                                : messages_are_held(peer, what);
}

const struct peer_handlers peer_handlers = {
    .peer_size = message_peer_size,
    .opened = peer_opened,
    .serve = peer_serve,
    .written = briefs_take_written,
    .lanes_changed = transfers_unpark,
    .association_ended = association_ended,
    .holds = peer_holds,
    .drop_messages = messages_drop,
};

const struct access_handlers access_handlers = {.notify = send_in_turn};
