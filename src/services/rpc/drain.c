/*
 * Ending a server without failing a call. It refuses new calls and finishes the others. Then it
 * waits for a lull, by which time its busy callers have heard a refusal and gone elsewhere.
 *
 * Another's call can still be on its way when the worker closes, and nothing is left to refuse
 * that. So the worker's farewell tells each caller that every call which ran has been answered.
 */
#include "base/sized.h"
#include "services/rpc/server.h"

#define LULL_NS (25 * QS_MS)
/* A caller that has no channel may never stop. */
#define MAX_LULLS 20

static void change_farewell(const qs_server *server, uint8_t kept, uint8_t added)
{
    if (server->options.flags & QS_SERVER_FOR_CACHE)
        return;
    uint8_t last = qs_worker_set_farewell(server->worker, 0);
    qs_worker_set_farewell(server->worker, (last & kept) | added);
}

void drain_note_open(const qs_server *server)
{
    change_farewell(server, FAREWELL_OWES, 0);
}

/* Whether the caller knows of this ending by itself, or has lost its association. */
static bool caller_knows(const struct request *request)
{
    switch (request->ending) {
    case QS_CANCELLED:
        return !request->server->is_closed;
    case QS_TIMED_OUT:
        return qs_has_passed(request->incoming.deadline_ns);
    case QS_DISCARDED:
    case QS_PEER_CLOSED:
    case QS_PEER_RESTARTED:
    case QS_UNREACHABLE:
        return true;
    default:
        return false;
    }
}

COLD void drain_note_unanswered(const struct request *request)
{
    if (!caller_knows(request))
        change_farewell(request->server, UINT8_MAX, FAREWELL_OWES);
}

static void lull_ended(qs_worker *worker, const qs_event *event)
{
    qs_server *server = event->user;
    struct drain *drain = &server->drain;

    drain->lull.id = 0;
    if (event->status != QS_OK)
        return;
    if (server->stats.refused != drain->refused_before_lull && drain->lulls < MAX_LULLS)
        drain_check(server);
    else if (qs_deadline_ns(worker, drain->task) != 0)
        qs_task_end(worker, drain->task, QS_OK, NULL);
}

COLD void drain_check(qs_server *server)
{
    struct drain *drain = &server->drain;
    const qs_op_options lull = QS_OP_OPTIONS(.timeout_ns = LULL_NS, .user = server,
                                             .callback = lull_ended, .task = server->task);

    if (server->requests.count > 0 || server->is_closed)
        return;
    change_farewell(server, UINT8_MAX, FAREWELL_DRAINED);
    if (drain->lull.id != 0 || qs_deadline_ns(server->worker, drain->task) == 0)
        return;
    drain->refused_before_lull = server->stats.refused;
    drain->lulls++;
    if (qs_timer(server->worker, &lull, &drain->lull) != QS_OK)
        qs_task_end(server->worker, drain->task, QS_OK, NULL);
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
    if (qs_deadline_ns(server->worker, server->drain.task) != 0)
        return FAIL(QS_BUSY, "the server is being drained already; wait for that");
    qs_status status =
        qs_task(server->worker, QS_ANY_PEER, finish, NULL, options, &server->drain.task);
    if (status != QS_OK)
        return status;
    if (op)
        *op = server->drain.task;
    if (!server->drain.has_begun)
        qs_log(server->worker, QS_LOG_INFO, "the server is draining, and refuses new calls");
    server->drain.has_begun = true;
    drain_check(server);
    return QS_OK;
}
