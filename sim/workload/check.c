/* Checking each event against the promises, and the world between steps. */
#include "base/error.h"
#include "workload/rpc.h"

#include <stdarg.h>

/* Helper threads take their time, and the other applications share the one real thread. */
#define SLACK_NS (4 * QS_MS)
#define HEAP_LIMIT_BYTES (3 * MIB)
#define STATUSES (1 - STATUS_LOWEST)

void broken(enum promise promise, const char *format, ...)
{
    static const char *const names[] = {
        "", "Once", "Quiet", "On time", "Alone", "True", "Awake", "Stale is an error", "Bounded"};
    char text[512];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    sim_fail("broken promise %d (%s): %s", promise, names[promise], text);
}

static void count_outcome(qs_event_kind kind, qs_status status)
{
    static char names[QS_EVENT_ATOMIC + 1][STATUSES][48];
    char *name = names[kind][-status];

    if (!name[0])
        (void)snprintf(name, sizeof(names[0][0]), "outcome: %s, %s", kind_name(kind),
                       qs_status_name(status));
    sim_count(name);
}

static bool may_have_ended(const struct call *call)
{
    return call->cancelled || call->done || call->earliest_deadline_ns <= sim_now_ns();
}

bool association_may_end(const struct connection *connection)
{
    return connection && (run.impatient || run.edges[connection->edge].disturbed ||
                          connection->connecting || (run.crowded && run.faults_injected > 0));
}

/* The operation at the other end has its own reasons, which its own completion answers for. */
bool has_a_cause(const struct call *call, const struct connection *with)
{
    const struct call *grant = call->grant;

    switch (call->status) {
    case QS_OK:
    case QS_TRUNCATED:
        return call->kind != QS_EVENT_GRANT && !call->rpc;
    case QS_TIMED_OUT:
        return call->earliest_deadline_ns <= sim_now_ns();
    case QS_CANCELLED:
        return call->cancelled;
    case QS_WITHDRAWN:
        return call->claimed && (may_have_ended(call->claimed) || association_may_end(with));
    case QS_DISCARDED:
        return call->kind == QS_EVENT_SEND;
    case QS_EXPIRED:
        return (grant ? grant : call)->earliest_deadline_ns <= sim_now_ns();
    case QS_REVOKED:
        return grant ? may_have_ended(grant) || association_may_end(grant->connection) ||
                           !call_is_alive(grant)
                     : call->cancelled;
    case QS_DENIED:
        return grant && (grant->connection || !call_is_alive(grant));
    case QS_BROKEN:
        return run.access_errors > 0 ||
               (call->kind == QS_EVENT_WRITE && call->connection->remote->driver_has_failed);
    case QS_NO_RESOURCES:
        return run.calls_have_failed;
    case QS_EVICTED:
        return run.crowded && with && !with->dials;
    case QS_NO_DEVICE:
    case QS_NO_ADDRESS:
    case QS_CLOSED:
    case QS_PEER_CLOSED:
    case QS_PEER_RESTARTED:
    case QS_UNREACHABLE:
        return association_may_end(with);
    default:
        return false;
    }
}

static void note_losses(struct connection *connection, const qs_event *event)
{
    struct edge *edge = &run.edges[connection->edge];

    edge->reported[connection->is_first] += event->unconfirmed;
    edge->reported[!connection->is_first] += event->dropped;
    if (event->kind != QS_EVENT_PEER_DOWN || event->status != QS_PEER_CLOSED)
        edge->discarded_ns[connection->is_first] = sim_now_ns();
    connection->association++;
    connection->unmatched = 0;
}

static void check_peer_is_done(struct call *call, const qs_event *event)
{
    struct connection *connection = call->connection;

    if (call->kind == QS_EVENT_CONNECT && (call->status == QS_OK || connection->closing)) {
        connection->connecting = call->status != QS_OK;
        run.edges[connection->edge].last_up_ns = sim_now_ns();
        return;
    }
    LIST_FOR_EACH (other, &call->app->pending, struct call, link) {
        if (other->connection == connection && !other->claimed)
            broken(PROMISE_ONCE, "%s %u completed before %s %u of the same peer",
                   kind_name(call->kind), call_number(call), kind_name(other->kind),
                   call_number(other));
    }
    if (call->status == QS_OK && !(call->flags & QS_FORCE) && event->unconfirmed > 0)
        broken(PROMISE_TRUE, "close %u succeeded with sends unconfirmed", call_number(call));
    run.edges[connection->edge].disturbed = true;
    note_losses(connection, event);
    connection->open = false;
}

/* Memory is covered with the canary as soon as its owner has it back. */
static void check_nothing_leaked(const struct call *call)
{
    if ((call->kind == QS_EVENT_READ || call->is_plain_receive) && call->status != QS_OK &&
        buffer_count(&call->buffer, 0, call->buffer.size, CANARY) > 0)
        broken(PROMISE_QUIET, "%s %u failed, and holds bytes stored after their memory went back",
               kind_name(call->kind), call_number(call));
}

static void take_buffers_back(struct call *call)
{
    buffer_quarantine(call->app, &call->buffer, call);
    if (call->rpc) {
        buffer_quarantine(call->app, &call->rpc->response, call);
        buffer_quarantine(call->app, &call->rpc->reply_room, call);
    }
}

static void check_completion(struct app *app, const qs_event *event)
{
    struct call *call = event->user;

    if (!call || call->done || call->app != app || call->op.id != event->op.id ||
        call->kind != event->kind)
        broken(PROMISE_ONCE, "app %u got a completion for no pending operation", app->number);
    sim_trace("app %u: %s %u completes: %s, effect %d", app->number, kind_name(call->kind),
              call_number(call), qs_status_name(event->status), event->effect);
    count_outcome(call->kind, event->status);
    if (call->kind == QS_EVENT_GRANT)
        check_cells(call);
    call_forget(call);
    call->status = event->status;
    call->effect = event->effect;
    if ((event->status == QS_OK) != (event->effect == QS_EFFECT_DONE) ||
        (event->status == QS_OK) != (event->detail == NULL))
        broken(PROMISE_TRUE, "%s %u does not say what it did", kind_name(call->kind),
               call_number(call));
    check_nothing_leaked(call);
    if (call->tally)
        check_atomic(call, event);
    else if (call->grant)
        check_access(call, event);
    if (call->kind == QS_EVENT_SEND || (call->flags & QS_NOTIFY))
        check_sent(call);
    else if ((call->kind == QS_EVENT_RECV || call->kind == QS_EVENT_PROBE) &&
             event->effect != QS_EFFECT_NONE && call->least_room == 0)
        check_match(call, event);
    if (!(call->rpc && call_was_answered(call, event)) &&
        !has_a_cause(call, connection_find(app, event->peer)))
        broken(PROMISE_ALONE, "%s %u ended for no reason of its own: %s", kind_name(call->kind),
               call_number(call), event->detail ? event->detail : "success");
    if (call->kind == QS_EVENT_CONNECT || call->kind == QS_EVENT_CLOSE)
        check_peer_is_done(call, event);
    take_buffers_back(call);

    /* As a real program would. The old bytes may still be on their way. */
    if (call->kind == QS_EVENT_WRITE && call->effect == QS_EFFECT_UNKNOWN &&
        (call->status == QS_TIMED_OUT || call->status == QS_CANCELLED ||
         call->status == QS_CLOSED) &&
        !run.finishing)
        act_write_again(call);
}

/* One that goes unanswered ends the association, and then the other side does notice. */
static void check_eviction(const struct connection *connection, const qs_event *event)
{
    if (!run.crowded || connection->dials)
        broken(PROMISE_ALONE, "app %u evicted a peer that it had room for",
               connection->app->number);
    if (event->dropped > 0)
        sim_count("reached: an eviction dropped messages");
}

static void check_peer_event(struct app *app, const qs_event *event)
{
    struct connection *connection = connection_find(app, event->peer);

    sim_trace("app %u: peer event %d: %s", app->number, event->kind, qs_status_name(event->status));
    if (event->kind == QS_EVENT_STUCK) {
        sim_count("outcome: a driver is stuck");
        app->heard_stuck_ns = sim_now_ns();
    } else if (event->kind == QS_EVENT_PEER_UP) {
        take_peer_up(app, connection, event->peer);
    } else if (event->kind == QS_EVENT_PEER_DOWN) {
        sim_count("outcome: an association ended");
        if (event->status == QS_EVICTED)
            check_eviction(connection, event);
        else if (!association_may_end(connection))
            broken(PROMISE_ALONE, "app %u lost a peer for no reason: %s", app->number,
                   event->detail);
        note_losses(connection, event);
        connection->open &= connection->kept;
    }
}

void check_event(struct app *app, const qs_event *event)
{
    if (event->op.id)
        check_completion(app, event);
    else
        check_peer_event(app, event);
}

/* Returns when to look again. */
static uint64_t check_on_time(const struct app *app)
{
    /* One grace for the peer or the NIC, one for a goodbye to leave, and one for the flush. */
    uint64_t bound_ns = 3 * run.grace_ns + SLACK_NS;
    uint64_t next_ns = QS_FOREVER;

    if (app->driver_is_stuck)
        bound_ns += LANE_TIMEOUT_NS;
    LIST_FOR_EACH (call, &app->pending, struct call, link) {
        uint64_t late_ns = add_saturating(max_u64(call->due_ns, app->excused_until_ns), bound_ns);
        /* The library tells once, which may have been of an earlier delay to the same operation. */
        bool was_told = app->heard_stuck_ns >= min_u64(app->stuck_since_ns, call->due_ns);

        if (late_ns < sim_now_ns() && !(app->driver_is_stuck && was_told))
            broken(PROMISE_ON_TIME, "%s %u is still pending %llu us after it should have stopped",
                   kind_name(call->kind), call_number(call),
                   (unsigned long long)((sim_now_ns() - call->due_ns) / QS_US));
        next_ns = min_u64(next_ns, late_ns);
    }
    next_ns = min_u64(next_ns, check_held_requests(app, bound_ns));
    return app->driver_is_stuck ? sim_now_ns() : next_ns;
}

static void check_deadlines(void)
{
    run.next_check_ns = QS_FOREVER;
    for (const struct app *app = run.apps; app < run.apps + run.app_count; app++) {
        if (app->worker)
            run.next_check_ns =
                min_u64(run.next_check_ns, app->frozen ? sim_now_ns() : check_on_time(app));
    }
    run.next_check_ns = max_u64(run.next_check_ns, sim_now_ns() + 100 * QS_US);
}

void check_world(void)
{
    struct sim_nic_abuses abuses = sim_nic_abuses();

    if (abuses.not_ready || abuses.overruns || abuses.queues_full)
        broken(PROMISE_BOUNDED, "%s",
               abuses.not_ready ? "a send found no receive" : "a queue overflowed");
    for (const struct app *app = run.apps; app < run.apps + run.app_count; app++) {
        if (!app_runs(app))
            continue;
        if (sim_process_heap_bytes(app->process) > HEAP_LIMIT_BYTES)
            broken(PROMISE_BOUNDED, "app %u's heap has grown past its limits", app->number);
        if (run.has_devices && !app_is_awake(app) && sim_nic_has_completions(app->process))
            broken(PROMISE_AWAKE, "app %u sleeps with completions in a queue", app->number);
    }
    watch_cells();
    if (sim_now_ns() >= run.next_check_ns)
        check_deadlines();
}
