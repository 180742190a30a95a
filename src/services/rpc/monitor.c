/*
 * Keeping slow and frozen callers out of the others' way. While a transfer is under way or a call
 * waits for room, the server checks its callers at a steady pace.
 *
 * A caller is *slow* if a transfer of its has lasted for two checks, or a probe has gone unanswered
 * that long. If calls wait, what it holds is set aside (see budget.h), and its calls go on. It is
 * *silent* if no byte at all comes from it. Only silence makes the server drop a call.
 */
#include "services/rpc/server.h"

#define LONGEST_PERIOD_NS (50 * QS_MS)
#define CHECKS_IN_TRANSFER_TIMEOUT 4
#define SLOW_AFTER_CHECKS 2
/* How long a silent caller keeps room that another caller cannot do without. */
#define CROWDED_TIMEOUT_NS (2 * QS_SECOND)

static uint64_t period_ns(const qs_server *server)
{
    uint64_t part_ns = server->options.transfer_timeout_ns / CHECKS_IN_TRANSFER_TIMEOUT;

    return min_u64(max_u64(part_ns, QS_MS), LONGEST_PERIOD_NS);
}

static bool is_transferring(const struct request *request)
{
    const qs_worker *worker = request->server->worker;

    if (request->stage == REQUEST_HELD)
        return request->attachment.is_requested &&
               qs_deadline_ns(worker, request->attachment.receive) != 0;
    return qs_deadline_ns(worker, request->task) != 0 &&
           (request->stage == REQUEST_ARRIVING || request->stage == REQUEST_FETCHING ||
            request->stage > REQUEST_HELD);
}

/* Transfers that have ended leave the list here, so nothing else has to report their end. */
static struct request *oldest_transfer(struct caller *caller)
{
    LIST_DRAIN (request, &caller->transfers, struct request, transfer.link) {
        if (is_transferring(request))
            return request;
        list_remove(&request->transfer.link);
    }
    return NULL;
}

static bool is_slow(struct caller *caller)
{
    const struct request *oldest = oldest_transfer(caller);
    uint64_t checks = caller->server->monitor.checks;

    return (oldest && checks - oldest->transfer.began >= SLOW_AFTER_CHECKS) ||
           (caller->is_probed && checks - caller->probe_began >= SLOW_AFTER_CHECKS);
}

static void probe_ended(qs_worker *worker, const qs_event *event)
{
    struct caller *caller = event->user;

    (void)worker;
    caller->is_probed = false;
    caller_drop(caller);
}

/* An empty message that nothing waits for. The caller's worker confirms it when it polls. */
static void probe(struct caller *caller)
{
    qs_server *server = caller->server;
    const qs_op_options options =
        QS_OP_OPTIONS(.flags = QS_IF_EXPECTED | QS_CONFIRM, .user = caller, .callback = probe_ended,
                      .task = server->task, .space = SPACE_REPLY);
    qs_peer_info info = QS_INIT(qs_peer_info);

    /* A send to a peer with no association would start one. */
    if (caller->is_probed || qs_peer_query(server->worker, caller->peer, &info) != QS_OK ||
        info.state != QS_PEER_STATE_UP ||
        qs_send(server->worker, caller->peer, RPC_NO_CALL, NULL, 0, &options, NULL) != QS_OK)
        return;
    caller->uses++;
    caller->is_probed = true;
    caller->probe_began = server->monitor.checks;
}

/* Fails the transfers during which the caller has been silent for `timeout_ns`. */
static void drop_transfers(struct caller *caller, uint64_t timeout_ns)
{
    static const char why[] = "the caller fell silent in mid-transfer; keep its worker polling";
    qs_server *server = caller->server;
    struct request *request = NULL;

    while (caller->silence.duration_ns >= timeout_ns && (request = oldest_transfer(caller)) &&
           (server->monitor.checks - request->transfer.began - 1) * period_ns(server) >=
               timeout_ns) {
        list_remove(&request->transfer.link);
        if (request->stage == REQUEST_HELD)
            qs_task_end(server->worker, request->attachment.receive, QS_TIMED_OUT, why);
        else
            reply_give_up(request, QS_TIMED_OUT, why);
    }
}

static void check_caller(struct caller *caller, bool is_contended)
{
    qs_server *server = caller->server;
    bool has_transfer = oldest_transfer(caller) != NULL;

    silence_check(&caller->silence, server->worker, caller->peer, period_ns(server));
    if (!has_transfer && !caller->is_probed)
        caller->silence.duration_ns = 0;
    bool is_silent = caller->silence.duration_ns >= SLOW_AFTER_CHECKS * period_ns(server);
    budget_set_silent(&server->calls, &caller->calls, is_silent);
    budget_set_silent(&server->bytes, &caller->bytes, is_silent);
    /* Calls that wait for bytes which slow callers hold are just as slow. */
    if (is_contended &&
        (is_slow(caller) || budget_is_crowded_out(&server->bytes, &caller->bytes))) {
        budget_set_aside(&server->calls, &caller->calls);
        budget_set_aside(&server->bytes, &caller->bytes);
    }
    drop_transfers(caller, server->options.transfer_timeout_ns);
    if (is_contended || (has_transfer && caller->silence.duration_ns > 0))
        probe(caller);
    server->monitor.is_wanted |= has_transfer;
}

static bool is_shut_out(const struct budget *budget, const struct share *share)
{
    return !share->is_silent && share->active + share->aside == 0 &&
           budget_is_crowded_out(budget, share);
}

/*
 * A handler that waits holds up the handlers that it is nested in, and requests that cannot start.
 */
static bool handlers_are_blocked(const qs_server *server)
{
    return server->schedule.running_handlers > 1 ||
           (server->schedule.running_handlers > 0 && !list_empty(&server->schedule.runnable));
}

static void check_all(qs_worker *worker, const qs_event *event)
{
    qs_server *server = event->user;
    bool has_several_callers = server->callers.by_peer.keys > 1;
    bool has_waiters = budget_has_waiters(&server->calls) || budget_has_waiters(&server->bytes);
    bool is_crowded = has_several_callers && handlers_are_blocked(server);
    struct caller *most_silent = NULL;

    (void)worker;
    server->monitor.timer.id = 0;
    server->monitor.is_wanted = has_waiters;
    if (event->status != QS_OK || server->is_closed)
        return;
    server->monitor.checks++;
    LIST_FOR_EACH (caller, &server->callers.all, struct caller, link) {
        check_caller(caller, has_several_callers && has_waiters);
        is_crowded |= is_shut_out(&server->calls, &caller->calls) ||
                      is_shut_out(&server->bytes, &caller->bytes);
        if (oldest_transfer(caller) &&
            (!most_silent || caller->silence.duration_ns > most_silent->silence.duration_ns))
            most_silent = caller;
    }
    if (is_crowded && most_silent)
        drop_transfers(most_silent, CROWDED_TIMEOUT_NS);
    budget_unpark_all(&server->calls);
    budget_unpark_all(&server->bytes);
    server_serve(server);
}

qs_status monitor_arm(qs_server *server)
{
    if (LIKELY(!server->monitor.is_wanted || server->monitor.timer.id != 0))
        return QS_OK;
    return qs_timer(server->worker,
                    &QS_OP_OPTIONS(.timeout_ns = period_ns(server), .user = server,
                                   .callback = check_all, .task = server->task),
                    &server->monitor.timer);
}

void monitor_start(qs_server *server)
{
    if (!server->monitor.is_wanted)
        qs_log(server->worker, QS_LOG_INFO, "limit reached: calls wait for max_calls or max_bytes");
    server->monitor.is_wanted = true;
    if (UNLIKELY(monitor_arm(server) == QS_NO_RESOURCES))
        server_serve_soon(server);
}

void monitor_note_transfer(struct request *request)
{
    request->transfer.began = request->server->monitor.checks;
    list_move_to_end(&request->caller->transfers, &request->transfer.link);
    monitor_start(request->server);
}
