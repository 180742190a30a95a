/* A peer's life. Closing from this side is in peer_ops.c. */
#include "core/hooks.h"
#include "os/clock.h"

enum peer_step {
    PEER_STEP_ESTABLISHED,
    PEER_STEP_END,
    PEER_STEP_TOLD,
    PEER_STEP_NEEDED,
    PEER_STEP_EVICTED,
    PEER_STEPS
};

#define ILLEGAL PEER_STATES
/* clang-format off */
static const uint8_t peer_next[PEER_STATES][PEER_STEPS] = {
    /*                    ESTABLISHED END          TOLD       NEEDED           EVICTED */
    [PEER_CONNECTING] = {PEER_UP,    PEER_ENDING, ILLEGAL,   ILLEGAL,         ILLEGAL},
    [PEER_UP]         = {ILLEGAL,    PEER_ENDING, ILLEGAL,   ILLEGAL,         PEER_RESTING},
    [PEER_RESTING]    = {ILLEGAL,    PEER_ENDING, ILLEGAL,   PEER_CONNECTING, ILLEGAL},
    [PEER_ENDING]     = {ILLEGAL,    PEER_ENDING, PEER_DOWN, ILLEGAL,         ILLEGAL},
    [PEER_DOWN]       = {ILLEGAL,    PEER_DOWN,   ILLEGAL,   PEER_CONNECTING, PEER_ENDING},
};
/* clang-format on */

/* Returns whether the state changed. */
static bool peer_step(struct peer *peer, enum peer_step step)
{
    uint8_t before = peer->state;

    assert(peer_next[before][step] != ILLEGAL);
    peer->state = peer_next[before][step];
    return peer->state != before;
}

struct peer *peer_new(qs_worker *worker, bool dials, enum peer_state state)
{
    struct peer *peer = table_add(&worker->peers);

    if (!peer)
        return NULL;
    *peer = (struct peer){.slot = peer->slot,
                          .worker = worker,
                          .refusal = state == PEER_RESTING ? QS_AGAIN : QS_OK,
                          .state = (uint8_t)state,
                          .dials = dials,
                          .kept = dials,
                          .up.kind = QS_EVENT_PEER_UP,
                          .down.kind = QS_EVENT_PEER_DOWN,
                          .stuck.kind = QS_EVENT_STUCK};
    struct list *lists[] = {
        &peer->outgoing_ops, &peer->other_ops, &peer->unsent,   &peer->unconfirmed, &peer->waiting,
        &peer->moving,       &peer->parked,    &peer->messages, &peer->lanes,       &peer->tasks,
        &peer->passing,      &peer->urgent,    &peer->laneless, &peer->strays};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_init(lists[i]);
    worker->unasked_count += !dials;
    if (!dials)
        list_append(&worker->evictable_peers, &peer->evictable);
    return peer;
}

static void forget_association(struct peer *peer)
{
    qs_worker *worker = peer->worker;

    if (!map_holds(&peer->by_association))
        return;
    worker->ended_associations[worker->ended_association_count++ % ENDED_ASSOCIATIONS_KEPT] =
        peer->by_association.key[0];
    map_remove(&worker->associations, &peer->by_association);
}

void peer_free(struct peer *peer)
{
    qs_worker *worker = peer->worker;

    assert(list_empty(&peer->lanes) && list_empty(&peer->messages));
    association_clear(peer);
    dials_destroy(peer);
    timer_clear(&worker->host.timers, &peer->timeout);
    refusal_clear(peer);
    eviction_call_off(peer);
    eviction_set_departed(peer, false);
    list_remove_if_linked(&peer->evictable);
    list_remove_if_linked(&peer->dirty);
    list_remove_if_linked(&peer->up.link);
    list_remove_if_linked(&peer->down.link);
    list_remove_if_linked(&peer->stuck.link);
    forget_association(peer);
    name_withdraw(peer);
    note_replace(&peer->name, NULL);
    note_replace(&peer->cause_detail, NULL);
    note_replace(&peer->last_failure, NULL);
    worker->last_peer = NULL;
    worker->unasked_count -= !peer->kept;
    table_remove(&worker->peers, &peer->slot);
}

qs_status peer_find(const qs_worker *worker, qs_peer handle, struct peer **peer)
{
    *peer = table_find(&worker->peers, handle.id);
    if (LIKELY(*peer))
        return QS_OK;
    if (handle.id == QS_ANY_PEER.id)
        return FAIL(QS_INVALID, "this call needs one peer; do not pass QS_ANY_PEER");
    return FAIL(QS_STALE, "that peer is closed or gone; stop using its handle");
}

qs_status qs_peer_keep(qs_worker *worker, qs_peer peer, void *user)
{
    struct peer *found = NULL;
    qs_status status = worker ? peer_find(worker, peer, &found) : fail_null("the worker");

    if (status != QS_OK)
        return status;
    if (found->state == PEER_UP && map_holds(&found->making_room))
        return peer_admit_slowly(found, &op_defaults);
    eviction_call_off(found);
    eviction_set_departed(found, false);
    list_remove_if_linked(&found->evictable);
    worker->unasked_count -= !found->kept;
    found->kept = true;
    found->user = user;
    return QS_OK;
}

static void timed_out(struct timer *timer)
{
    struct peer *peer = CONTAINER_OF(timer, struct peer, timeout);

    peer->reconnects++;
    peer_end(peer,
             FAIL(QS_UNREACHABLE, "the peer has been out of reach for %.3g s: %s",
                  (double)peer->worker->host.options.peer_timeout_ns / 1e9,
                  peer->last_failure ? peer->last_failure->text : "check it and the network"));
}

static void start_timeout(struct peer *peer)
{
    struct host *host = &peer->worker->host;

    if (!timer_is_set(&peer->timeout))
        timer_set(&host->timers, &peer->timeout,
                  add_saturating(os_now_ns(), host->options.peer_timeout_ns), timed_out);
}

static void connect_again(struct peer *peer)
{
    peer_step(peer, PEER_STEP_NEEDED);
    peer->refusal = QS_OK;
    forget_association(peer);
    start_timeout(peer);
    dials_start(peer);
}

COLD qs_status peer_admit_slowly(struct peer *peer, const qs_op_options *options)
{
    if (peer->worker->op_limit == 0)
        return fail_stopped();
    if (peer->closer.op)
        return FAIL(QS_STALE, "that peer is closing; stop using its handle");
    if (peer->state == PEER_UP)
        return FAIL(QS_AGAIN,
                    "that peer is being asked to make room for another; poll, then retry");
    if (!peer->places[0].dial || (peer->state == PEER_ENDING && !reconnect_admits(peer, options)))
        return FAIL(peer->refusal, "%s",
                    peer->cause_detail ? peer->cause_detail->text : qs_status_text(peer->refusal));
    worker_touch(peer->worker);
    if (peer->state == PEER_ENDING)
        peer_mark_dirty(peer);
    else
        connect_again(peer);
    return QS_OK;
}

void peer_be_patient(struct peer *peer)
{
    if (peer->state != PEER_CONNECTING || peer->connector)
        return;
    timer_clear(&peer->worker->host.timers, &peer->timeout);
    start_timeout(peer);
}

void peer_establish(struct peer *peer)
{
    peer_step(peer, PEER_STEP_ESTABLISHED);
    if (peer->connector)
        op_end(peer->connector, QS_OK);
    else if (!peer->has_rested)
        worker_post(peer->worker, &peer->up, false);
}

static void choose_eager_limits(struct peer *peer, const struct transport *transport)
{
    const struct host *host = &peer->worker->host;
    uint32_t chosen = host->options.eager_bytes;

    peer->eager_bytes = peer->pool_eager_bytes = chosen ? chosen : transport->eager_bytes;
    if (!chosen && transport->pool_eager_bytes && host->pool_fd >= 0)
        peer->pool_eager_bytes = transport->pool_eager_bytes;
}

static void use_as_primary(struct peer *peer, struct lane *lane)
{
    struct association *association = &peer->association;

    peer->primary = lane;
    peer->transport = lane->transport->kind;
    choose_eager_limits(peer, lane->transport);
    peer->batch_bytes = lane->transport->batch_bytes;
    peer->worker->stats.replayed_bytes += association->written - association->acknowledged;
    spool_seek(&association->log, association->acknowledged);
    association->ack_due = true;
    peer->reconnects++;
    refusal_clear(peer);
    timer_clear(&peer->worker->host.timers, &peer->timeout);
    lane_send(lane, &(struct frame){.type = FRAME_RESUME, .position = association->acknowledged});
}

void peer_lanes_changed(struct peer *peer)
{
    if (peer->primary && peer->primary->state != LANE_READY)
        peer->primary = NULL;
    if (peer->state != PEER_UP)
        return;
    protocol_unpark(peer);
    for (size_t i = 0; i < QS_MAX_LANES && !peer->primary; i++) {
        struct lane *lane = peer->places[i].lane;
        if (lane && lane->state == LANE_READY)
            use_as_primary(peer, lane);
    }
    if (peer->primary)
        return;
    start_timeout(peer);
    if (peer->association.has_died)
        peer_doom(peer, FAIL(QS_UNREACHABLE, "the peer's process has exited; see its log for why"));
    else if (!peer->dials)
        refusal_expect(peer);
}

/* Before the receives that they are parts of, whose end would take them out from under a loop. */
static void end_parts(struct peer *peer)
{
    LIST_FOR_EACH (op, &peer->other_ops, struct op, in_peer) {
        if (op->flags & OP_ONE_OF_MANY)
            op_end_noted(op, peer->cause, peer->cause_detail);
    }
}

static void end_ops(struct peer *peer, struct list *ops)
{
    LIST_FOR_EACH (op, ops, struct op, in_peer) {
        if (reconnect_awaited_by(op, peer) || (peer->awaits_backlog && op->stage == STAGE_POSTED))
            continue;
        if (op->notice.kind == QS_EVENT_FLUSH && op->state == OP_RUNNING)
            peer->lost_sends = QS_OK; /* This one reports them. */
        op_end_noted(op, peer->cause, peer->cause_detail);
    }
}

void peer_end_ops(struct peer *peer)
{
    struct list tasks;

    if (peer->connector)
        op_end_noted(peer->connector, peer->cause, peer->cause_detail);
    /* A task's end takes other operations out of the lists, so tasks go first. */
    list_take_all(&tasks, &peer->tasks);
    LIST_DRAIN (task, &tasks, struct op, notice.link) {
        if (reconnect_awaited_by(task, peer))
            list_move_to_end(&peer->tasks, &task->notice.link);
        else
            op_end_noted(task, peer->cause, peer->cause_detail);
    }
    end_parts(peer);
    end_ops(peer, &peer->outgoing_ops);
    end_ops(peer, &peer->other_ops);
}

static void retire_lanes(struct peer *peer, bool said_goodbye)
{
    timer_clear(&peer->worker->host.timers, &peer->timeout);
    timer_clear(&peer->worker->host.timers, &peer->refusal_timer);
    dials_stop(peer);
    LIST_FOR_EACH (lane, &peer->lanes, struct lane, link) {
        lane->retired = true;
        lane_stop(lane, said_goodbye && lane == peer->primary);
    }
}

void peer_yield(struct peer *peer)
{
    if (peer->state != PEER_CONNECTING)
        peer_step(peer, PEER_STEP_NEEDED);
    retire_lanes(peer, false);
    eviction_set_departed(peer, false);
    forget_association(peer);
    for (size_t i = 0; i < QS_MAX_LANES; i++)
        peer->places[i].last_lane_id = 0;
    if (!peer->closer.op)
        peer->refusal = QS_OK;
    peer->dials = false;
}

/* The next JOIN names it, so that the other side ends it too. */
static void leave_association(struct peer *peer)
{
    peer->previous_association = peer->association.id;
    memcpy(peer->previous_secret, peer->association.secret, sizeof(peer->previous_secret));
    association_clear(peer);
}

void peer_rest(struct peer *peer)
{
    peer_say_goodbye(peer, QS_EVICTED);
    peer_step(peer, PEER_STEP_EVICTED);
    peer->refusal = QS_AGAIN;
    peer->has_rested = true;
    retire_lanes(peer, true);
    LIST_FOR_EACH (op, &peer->outgoing_ops, struct op, in_peer)
        op_end(op, QS_DISCARDED);
    leave_association(peer);
}

static uint32_t drop_messages(struct peer *peer)
{
    bool evicted = peer->cause == QS_EVICTED;
    bool may_drop = evicted && (peer->worker->host.options.flags & QS_EVICT_UNMATCHED);

    peer->worker->stats.evictions += evicted;
    return protocol_drop_messages(peer, may_drop && !peer->kept ? DROP_UNCLAIMED : DROP_OFFERS);
}

void peer_evict_remains(struct peer *peer)
{
    peer_step(peer, PEER_STEP_EVICTED);
    note_replace(&peer->cause_detail, NULL);
    peer->refusal = peer->cause = QS_EVICTED;
    peer->dropped_count = drop_messages(peer);
    peer_mark_dirty(peer);
}

static void count_unconfirmed(struct peer *peer)
{
    uint32_t count = association_count_unconfirmed(peer, QS_SPACES);

    if (count == 0)
        return;
    peer->unconfirmed_count += count;
    peer->lost_sends = peer->cause;
    if (peer->closer.op && (peer->closer.op->flags & QS_FORCE))
        return;
    count = association_count_unconfirmed(peer, QS_USER_SPACES);
    peer->unreported_sends += count;
    peer->worker->stats.unconfirmed_sends += count;
}

NOINLINE void peer_end(struct peer *peer, qs_status cause)
{
    bool was_up = peer->state == PEER_UP;

    if (!peer_step(peer, PEER_STEP_END))
        return;
    briefs_expand(peer->worker);
    host_log(&peer->worker->host, QS_LOG_INFO, "a peer is down: %s", qs_last_error());
    note_replace(&peer->cause_detail, note_new(qs_last_error()));
    peer->refusal = peer->cause = cause;
    peer->doomed = QS_OK;
    peer->watches_ops = true;
    peer->has_rested = false;
    peer->reconnects += !was_up;
    /* If the last end is still to be told, one event tells of both, and nothing of the time
     * between. */
    if (is_linked(&peer->down.link)) {
        list_remove(&peer->down.link);
        list_remove_if_linked(&peer->up.link);
    }
    retire_lanes(peer, cause == QS_CLOSED || cause == QS_EVICTED);
    count_unconfirmed(peer);
    if (peer->worker->op_limit == 0)
        linger_end(peer);
    peer->awaits_backlog = peer->backlog_count > 0 && !peer->closer.op;
    peer_end_ops(peer);
    peer->dropped_count += drop_messages(peer);
    if (was_up)
        leave_association(peer);
    else
        association_clear(peer);
    peer_mark_dirty(peer);
}

COLD void peer_doom(struct peer *peer, qs_status cause)
{
    if (peer->doomed || peer->state >= PEER_ENDING)
        return;
    peer->doomed = cause;
    note_replace(&peer->cause_detail, note_new(qs_last_error()));
    peer_mark_dirty(peer);
}

static bool all_await_reconnect(const struct peer *peer, const struct list *ops)
{
    LIST_FOR_EACH (op, ops, struct op, in_peer) {
        if (!reconnect_awaited_by(op, peer))
            return false;
    }
    return true;
}

static bool is_quiet(const struct peer *peer)
{
    briefs_expand(peer->worker);
    return list_empty(&peer->lanes) && all_await_reconnect(peer, &peer->outgoing_ops) &&
           all_await_reconnect(peer, &peer->other_ops);
}

static void finish_closing(struct peer *peer)
{
    struct op *op = peer->closer.op;

    op->closed.unconfirmed = peer->unconfirmed_count;
    op->closed.dropped = peer->dropped_count + protocol_drop_messages(peer, DROP_ALL);
    hold_drop(&peer->closer);
    peer_free(peer);
}

static void serve_ended(struct peer *peer)
{
    if (UNLIKELY(peer->worker->op_limit == 0))
        linger_release_listeners(peer->worker);
    if (peer->awaits_backlog && (peer->backlog_count == 0 || peer->closer.op)) {
        peer->awaits_backlog = false;
        peer_end_ops(peer);
    }
    if (peer->awaits_backlog || !is_quiet(peer))
        return;
    if (peer->closer.op) {
        finish_closing(peer);
        return;
    }
    if (peer->state == PEER_ENDING && !is_linked(&peer->down.link))
        worker_post(peer->worker, &peer->down, false);
    if (peer_has_ops(peer)) {
        /* Those that are left cannot wait for a poll that takes the event: none may come. */
        if (peer->state == PEER_ENDING)
            peer_step(peer, PEER_STEP_TOLD);
        connect_again(peer);
    } else if (peer->state == PEER_DOWN && !peer->kept && list_empty(&peer->messages)) {
        peer_free(peer);
    } else if (!peer->kept) {
        eviction_set_departed(peer, true);
    }
}

void peer_serve(struct peer *peer)
{
    if (UNLIKELY(peer->doomed))
        peer_shut(peer, FAIL(peer->doomed, "%s",
                             peer->cause_detail ? peer->cause_detail->text
                                                : qs_status_text(peer->doomed)));
    if (LIKELY(peer->state == PEER_UP)) {
        protocol_serve(peer);
        association_serve(peer);
    } else if (peer->state != PEER_CONNECTING) {
        credit_refresh(peer, CREDIT_IDLE);
    }
    if (UNLIKELY(peer->lingers))
        linger_serve(peer);
    if (UNLIKELY(peer->watches_ops))
        peer_serve_waiters(peer);
    if (UNLIKELY(peer->state >= PEER_ENDING))
        serve_ended(peer);
}

void peer_down_delivered(struct peer *peer)
{
    if (peer->state == PEER_ENDING) /* It may have gone on to connect again. */
        peer_step(peer, PEER_STEP_TOLD);
    peer->unconfirmed_count = peer->unreported_sends = peer->dropped_count = 0;
    /* If messages keep it here, the newcomer needs another to go. */
    eviction_call_off(peer);
    peer_mark_dirty(peer);
}
