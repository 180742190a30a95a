/* A peer's life, from its start to the end of each association. */
#include "peer/private.h"

static void serve(struct chore *chore);

struct peer *peer_new(qs_worker *worker, bool dials, enum peer_state state)
{
    struct peer *peer = table_add(&worker->peers->table);

    if (!peer)
        return NULL;
    *peer = (struct peer){.slot = peer->slot,
                          .worker = worker,
                          .refusal = state == PEER_RESTING ? QS_AGAIN : QS_OK,
                          .state = (uint8_t)state,
                          .kept = dials,
                          .chore.run = serve};
    LISTS_INIT(&peer->ops.outgoing, &peer->ops.others, &peer->ops.unsent, &peer->ops.unconfirmed,
               &peer->ops.tasks);
    lane_set_open(&peer->lanes, worker, dials);
    peer_events_init(peer);
    worker->peers->handlers->opened(peer);
    worker->peers->unasked_count += !dials;
    if (!dials)
        list_append(&worker->peers->evictable_peers, &peer->eviction.candidate);
    return peer;
}

static void forget_association(struct peer *peer)
{
    qs_worker *worker = peer->worker;

    if (!map_holds(&peer->identity.by_association))
        return;
    worker->peers
        ->ended_associations[worker->peers->ended_association_count++ % ENDED_ASSOCIATIONS_KEPT] =
        peer->identity.by_association.key[0];
    map_remove(&worker->peers->associations, &peer->identity.by_association);
}

void peer_free(struct peer *peer)
{
    qs_worker *worker = peer->worker;

    assert(list_empty(&peer->lanes.all) && !peer_holds(peer, HOLDS_MESSAGES));
    association_clear(peer);
    dials_destroy(&peer->lanes);
    timer_clear(&worker->timers, &peer->absence.timeout);
    refusal_clear(peer);
    eviction_call_off(peer);
    eviction_set_departed(peer, false);
    list_remove_if_linked(&peer->eviction.candidate);
    list_remove_if_linked(&peer->chore.link);
    list_remove_if_linked(&peer->events.up.completion.link);
    list_remove_if_linked(&peer->events.down.completion.link);
    list_remove_if_linked(&peer->events.stuck.completion.link);
    forget_association(peer);
    name_withdraw(peer);
    error_text_replace(&peer->identity.name, NULL);
    error_text_replace(&peer->ending.cause_detail, NULL);
    worker->peers->last = NULL;
    worker->peers->unasked_count -= !peer->kept;
    table_remove(&worker->peers->table, &peer->slot);
}

qs_status qs_peer_keep(qs_worker *worker, qs_peer peer, void *user)
{
    struct peer *found = NULL;
    qs_status status = peer_find(worker, peer, &found);

    if (status != QS_OK)
        return status;
    if (found->state == PEER_EVICTING)
        return peer_admit_slowly(found, &op_defaults);
    eviction_call_off(found);
    eviction_set_departed(found, false);
    list_remove_if_linked(&found->eviction.candidate);
    worker->peers->unasked_count -= !found->kept;
    found->kept = true;
    found->user = user;
    return QS_OK;
}

static void timed_out(struct timer *timer)
{
    struct peer *peer = CONTAINER_OF(timer, struct peer, absence.timeout);

    peer->absence.reconnects++;
    peer_end(peer, FAILURE(QS_UNREACHABLE, "the peer has been out of reach for %.3g s: %s",
                           (double)peer->worker->options.peer_timeout_ns / 1e9,
                           peer->lanes.last_failure ? peer->lanes.last_failure->text
                                                    : "check it and the network"));
}

void peer_start_timeout(struct peer *peer)
{
    qs_worker *worker = peer->worker;

    if (!timer_is_set(&peer->absence.timeout))
        timer_set(&worker->timers, &peer->absence.timeout,
                  add_saturating(os_now_ns(), worker->options.peer_timeout_ns), timed_out);
}

void peer_dial(struct peer *peer)
{
    peer->association.id = secrets_random(peer->worker);
    peer->association.secret[0] = secrets_random(peer->worker);
    peer->association.secret[1] = secrets_random(peer->worker);
    credit_refresh(peer, CREDIT_FIRST);
    dials_start(&peer->lanes);
}

static void connect_again(struct peer *peer)
{
    peer_step(peer, PEER_STEP_NEEDED);
    peer->refusal = QS_OK;
    forget_association(peer);
    peer_start_timeout(peer);
    peer_dial(peer);
}

COLD qs_status peer_admit_slowly(struct peer *peer, const qs_op_options *options)
{
    if (worker_is_stopped(peer->worker))
        return fail_stopped();
    if (peer_is_closing(peer))
        return FAIL(QS_STALE, "that peer is closing; stop using its handle");
    if (peer_is_up(peer))
        return FAIL(QS_AGAIN,
                    "that peer is being asked to make room for another; poll, then retry");
    if (!peer->lanes.slots[0].dial ||
        (peer->state == PEER_ENDING && !reconnect_admits(peer, options)))
        return FAIL(peer->refusal, "%s",
                    peer->ending.cause_detail ? peer->ending.cause_detail->text
                                              : qs_status_text(peer->refusal));
    worker_touch(peer->worker);
    if (peer->state == PEER_ENDING)
        peer_serve_soon(peer);
    else
        connect_again(peer);
    return QS_OK;
}

void peer_be_patient(struct peer *peer)
{
    if (!peer_is_connecting(peer) || peer->ops.connector)
        return;
    timer_clear(&peer->worker->timers, &peer->absence.timeout);
    peer_start_timeout(peer);
}

void peer_establish(struct peer *peer)
{
    peer_step(peer, PEER_STEP_ESTABLISHED);
    worker_log(peer->worker, QS_LOG_INFO, "peer %llx is up", (unsigned long long)peer->slot.handle);
    if (peer->ops.connector)
        op_end(peer->ops.connector, QS_OK);
    else if (!peer->eviction.has_rested)
        worker_post(peer->worker, &peer->events.up.completion, false);
}

/* A message that has arrived whole is not lost with its sender, unless this side has closed. */
static bool outlives_peer(const struct op *op, const struct peer *peer)
{
    return op->stage == STAGE_LANDING && peer->ending.cause != QS_CLOSED;
}

/* Before the receives that they are parts of, whose end would take them out from under a loop. */
static void end_parts(struct peer *peer)
{
    OP_FOR_EACH (op, &peer->ops.others) {
        if ((op->flags & OP_ONE_OF_MANY) && !outlives_peer(op, peer))
            op_end_with_text(op, peer->ending.cause, peer->ending.cause_detail);
    }
}

static void end_ops(struct peer *peer, struct list *ops)
{
    OP_FOR_EACH (op, ops) {
        if (reconnect_awaited_by(op, peer) || outlives_peer(op, peer) ||
            (peer->ending.awaits_backlog && op->stage == STAGE_POSTED))
            continue;
        if (op->completion.kind == QS_EVENT_FLUSH && op->state == OP_RUNNING)
            peer->ending.lost_sends = QS_OK; /* This one reports them. */
        op_end_with_text(op, peer->ending.cause, peer->ending.cause_detail);
    }
}

void peer_end_ops(struct peer *peer)
{
    struct list tasks;

    if (peer->ops.connector)
        op_end_with_text(peer->ops.connector, peer->ending.cause, peer->ending.cause_detail);
    /* A task's end takes other operations out of the lists, so tasks go first. */
    list_take_all(&tasks, &peer->ops.tasks);
    LIST_DRAIN (task, &tasks, struct op, completion.link) {
        if (reconnect_awaited_by(task, peer))
            list_move_to_end(&peer->ops.tasks, &task->completion.link);
        else
            op_end_with_text(task, peer->ending.cause, peer->ending.cause_detail);
    }
    end_parts(peer);
    end_ops(peer, &peer->ops.outgoing);
    end_ops(peer, &peer->ops.others);
}

static void retire_lanes(struct peer *peer, bool said_goodbye)
{
    timer_clear(&peer->worker->timers, &peer->absence.timeout);
    timer_clear(&peer->worker->timers, &peer->absence.refusal_timer);
    dials_stop(&peer->lanes, false);
    LIST_FOR_EACH (lane, &peer->lanes.all, struct lane, link) {
        peer_lane_of(lane)->retired = true;
        lane_stop(lane, said_goodbye && lane->state == LANE_READY);
    }
}

void peer_yield(struct peer *peer)
{
    if (!peer_is_connecting(peer))
        peer_step(peer, PEER_STEP_NEEDED);
    retire_lanes(peer, false);
    eviction_set_departed(peer, false);
    forget_association(peer);
    memset(peer->identity.last_lanes, 0, sizeof(peer->identity.last_lanes));
    if (!peer_is_closing(peer))
        peer->refusal = QS_OK;
    dials_stop(&peer->lanes, true);
}

/* The next JOIN names it, so that the other side ends it too. */
static void leave_association(struct peer *peer)
{
    peer->identity.previous_association = peer->association.id;
    memcpy(peer->identity.previous_secret, peer->association.secret,
           sizeof(peer->identity.previous_secret));
    association_clear(peer);
}

/* Any step may find a lane dead. Only the one with the log may end the association. */
static void peer_say_goodbye(struct peer *peer, qs_status status)
{
    uint8_t farewell = linger_farewell(peer);

    peer->outranked = false;
    if (peer->primary)
        lane_flush(peer->primary);
    if (peer->primary)
        lane_send(peer->primary, &(struct frame){.type = FRAME_BYE,
                                                 .flags = farewell,
                                                 .status = status,
                                                 .position = peer->association.received});
    if (peer->primary)
        lane_flush(peer->primary);
    LIST_FOR_EACH (lane, &peer->lanes.all, struct lane, link) {
        if (lane->state == LANE_READY && lane != peer->primary)
            lane_say_gone(lane);
    }
}

void peer_rest(struct peer *peer)
{
    peer_say_goodbye(peer, QS_EVICTED);
    peer_step(peer, PEER_STEP_EVICTED);
    peer->refusal = QS_AGAIN;
    peer->eviction.has_rested = true;
    retire_lanes(peer, true);
    OP_FOR_EACH (op, &peer->ops.outgoing)
        op_end(op, QS_DISCARDED);
    leave_association(peer);
}

static uint32_t drop_messages(struct peer *peer)
{
    bool evicted = peer->ending.cause == QS_EVICTED;
    bool may_drop = evicted && (peer->worker->options.flags & QS_EVICT_UNMATCHED);

    peer->worker->stats.evictions += evicted;
    return peer->worker->peers->handlers->drop_messages(
        peer, may_drop && !peer->kept ? DROP_UNCLAIMED : DROP_OFFERS);
}

void peer_evict_remains(struct peer *peer)
{
    peer_step(peer, PEER_STEP_EVICTED);
    error_text_replace(&peer->ending.cause_detail, NULL);
    peer->refusal = peer->ending.cause = QS_EVICTED;
    peer->ending.dropped_count = drop_messages(peer);
    peer_serve_soon(peer);
}

static void count_unconfirmed(struct peer *peer)
{
    uint32_t count = association_count_unconfirmed(peer, QS_SPACES);

    if (count == 0)
        return;
    peer->ending.unconfirmed_count += count;
    peer->ending.lost_sends = peer->ending.cause;
    if (peer_is_closing(peer) && (peer->ops.closer.op->flags & QS_FORCE))
        return;
    count = association_count_unconfirmed(peer, QS_USER_SPACES);
    peer->ending.unreported_sends += count;
    peer->worker->stats.unconfirmed_sends += count;
}

NOINLINE void peer_end(struct peer *peer, const struct failure *failure)
{
    qs_status cause = failure->status;
    bool was_up = peer_is_up(peer);

    if (!peer_step(peer, PEER_STEP_END))
        return;
    ops_expand(peer->worker);
    worker_log(peer->worker, QS_LOG_INFO, "peer %llx is down: %s",
               (unsigned long long)peer->slot.handle, failure->text);
    error_text_replace(&peer->ending.cause_detail, error_text_new(failure->text));
    peer->refusal = peer->ending.cause = cause;
    peer->ending.doomed = QS_OK;
    peer->ops.is_watched = true;
    peer->eviction.has_rested = false;
    peer->absence.reconnects += !was_up;
    /* If the last end is still to be told, one event tells of both. */
    if (is_linked(&peer->events.down.completion.link)) {
        list_remove(&peer->events.down.completion.link);
        list_remove_if_linked(&peer->events.up.completion.link);
    }
    retire_lanes(peer, cause == QS_CLOSED || cause == QS_EVICTED);
    count_unconfirmed(peer);
    if (worker_is_stopped(peer->worker))
        linger_end(peer);
    peer->ending.awaits_backlog = peer_holds(peer, HOLDS_BACKLOG) && !peer_is_closing(peer);
    peer_end_ops(peer);
    peer->ending.dropped_count += drop_messages(peer);
    if (was_up)
        leave_association(peer);
    else
        association_clear(peer);
    peer_serve_soon(peer);
}

void peer_shut(struct peer *peer, const struct failure *failure)
{
    peer_say_goodbye(peer, failure->status);
    peer_end(peer, failure);
}

static bool all_await_reconnect(const struct peer *peer, const struct list *ops)
{
    OP_FOR_EACH (op, ops) {
        if (!reconnect_awaited_by(op, peer))
            return false;
    }
    return true;
}

static bool is_quiet(const struct peer *peer)
{
    ops_expand(peer->worker);
    return list_empty(&peer->lanes.all) && all_await_reconnect(peer, &peer->ops.outgoing) &&
           all_await_reconnect(peer, &peer->ops.others);
}

static void finish_closing(struct peer *peer)
{
    struct op *op = peer->ops.closer.op;

    op->extra.closed.unconfirmed = peer->ending.unconfirmed_count;
    op->extra.closed.dropped =
        peer->ending.dropped_count + peer->worker->peers->handlers->drop_messages(peer, DROP_ALL);
    hold_drop(&peer->ops.closer);
    peer_free(peer);
}

static void serve_ended(struct peer *peer)
{
    if (UNLIKELY(worker_is_stopped(peer->worker)))
        linger_release_listeners(peer->worker);
    if (peer->ending.awaits_backlog &&
        (!peer_holds(peer, HOLDS_BACKLOG) || peer_is_closing(peer))) {
        peer->ending.awaits_backlog = false;
        peer_end_ops(peer);
    }
    if (peer->ending.awaits_backlog || !is_quiet(peer))
        return;
    if (peer_is_closing(peer)) {
        finish_closing(peer);
        return;
    }
    if (peer->state == PEER_ENDING && !is_linked(&peer->events.down.completion.link))
        worker_post(peer->worker, &peer->events.down.completion, false);
    if (peer_has_ops(peer)) {
        /* Those that are left cannot wait for a poll that takes the event: none may come. */
        if (peer->state == PEER_ENDING)
            peer_step(peer, PEER_STEP_TOLD);
        connect_again(peer);
    } else if (peer->state == PEER_DOWN && !peer->kept && !peer_holds(peer, HOLDS_MESSAGES)) {
        peer_free(peer);
    } else if (!peer->kept) {
        eviction_set_departed(peer, true);
    }
}

/* Does whatever has become possible. */
static void serve(struct chore *chore)
{
    struct peer *peer = CONTAINER_OF(chore, struct peer, chore);

    if (UNLIKELY(peer->ending.doomed))
        peer_shut(peer, FAILURE(peer->ending.doomed, "%s",
                                peer->ending.cause_detail ? peer->ending.cause_detail->text
                                                          : qs_status_text(peer->ending.doomed)));
    if (LIKELY(peer_is_up(peer))) {
        if (UNLIKELY(peer->outranked))
            peer_choose_primary(peer);
        peer->worker->peers->handlers->serve(peer);
        association_serve(peer);
    } else if (!peer_is_connecting(peer)) {
        credit_refresh(peer, CREDIT_IDLE);
    }
    if (UNLIKELY(peer->ending.lingers))
        linger_serve(peer);
    if (UNLIKELY(peer->ops.is_watched))
        peer_serve_waiters(peer);
    if (UNLIKELY(peer_has_ended(peer)))
        serve_ended(peer);
}
