/*
 * Ending a server without failing a call. It refuses new calls and finishes the others. Then it
 * waits for a lull, by which time its busy callers have heard a refusal and gone elsewhere.
 *
 * Once it has closed, a *remnant* with no methods goes on refusing (see server.c). But a call can
 * still be on its way when the worker closes, and nothing is left to refuse that. So the worker's
 * farewell tells each caller that every call which ran has been answered.
 */
#include "base/sized.h"
#include "services/rpc/server.h"

#define LULL_NS (25 * QS_MS)
/* A caller that has no channel may never stop. */
#define MAX_LULLS 20

static void set_farewell(const qs_server *server, qs_peer peer, uint8_t farewell)
{
    if (!(server->options.flags & QS_SERVER_FOR_CACHE))
        qs_worker_set_farewell(server->worker, peer, farewell);
}

void drain_note_open(const qs_server *server)
{
    set_farewell(server, QS_ANY_PEER, 0);
}

/* Unless the caller has ended the call itself, it may never hear of this, and go on waiting. */
COLD void drain_note_unanswered(const struct request *request)
{
    bool was_cancelled = request->ending == QS_CANCELLED && !request->server->is_closed;

    if (!was_cancelled && request->ending != QS_DISCARDED &&
        !qs_has_passed(request->incoming.deadline_ns))
        set_farewell(request->server, request->incoming.peer, 0);
}

static bool is_running(const qs_server *server, qs_op task)
{
    return qs_deadline_ns(server->worker, task) != 0;
}

void drain_end(qs_server *server, qs_status status)
{
    for (size_t i = 0; i < MAX_DRAINS; i++) {
        if (is_running(server, server->drain.tasks[i]))
            qs_task_end(server->worker, server->drain.tasks[i], status, NULL);
    }
}

static void lull_ended(qs_worker *worker, const qs_event *event)
{
    qs_server *server = event->user;
    struct drain *drain = &server->drain;

    (void)worker;
    drain->lull.id = 0;
    if (event->status != QS_OK)
        return;
    if (server->stats.refused != drain->refused_before_lull && drain->lulls < MAX_LULLS)
        drain_check(server);
    else
        drain_end(server, QS_OK);
}

COLD void drain_check(qs_server *server)
{
    struct drain *drain = &server->drain;
    const qs_op_options lull = QS_OP_OPTIONS(.timeout_ns = LULL_NS, .user = server,
                                             .callback = lull_ended, .task = server->task);

    if (server->requests.count > 0 || server->is_closed)
        return;
    set_farewell(server, QS_ANY_PEER, FAREWELL_DRAINED);
    if (drain->lull.id != 0)
        return;
    drain->refused_before_lull = server->stats.refused;
    drain->lulls++;
    if (qs_timer(server->worker, &lull, &drain->lull) != QS_OK)
        drain_end(server, QS_OK);
}

static void finish(qs_worker *worker, void *state, qs_event *event)
{
    (void)worker;
    (void)state;
    if (event->status == QS_TIMED_OUT)
        event->detail = "some calls are still under way; wait longer, or close the server to drop "
                        "them";
}

qs_status qs_server_drain(qs_server *server, const qs_op_options *options, qs_op *op)
{
    qs_op_options full;

    if (!server)
        return fail_null("the server");
    if (sized_read(&full, sizeof(full), options, "qs_op_options") != QS_OK)
        return QS_INVALID;
    if (full.flags)
        return FAIL(QS_INVALID, "a drain takes no flags; clear them");
    qs_op *task = server->drain.tasks;
    while (is_running(server, *task)) {
        if (++task == server->drain.tasks + MAX_DRAINS)
            return FAIL(QS_BUSY, "%d drains of the server are running; wait for one", MAX_DRAINS);
    }
    qs_status status = qs_task(server->worker, QS_ANY_PEER, finish, NULL, options, task);
    if (status != QS_OK)
        return status;
    if (op)
        *op = *task;
    if (!server->drain.has_begun)
        qs_log(server->worker, QS_LOG_INFO, "the server is draining, and refuses new calls");
    server->drain.has_begun = true;
    drain_check(server);
    return QS_OK;
}
