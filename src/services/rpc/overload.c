/*
 * Refusing calls that would wait too long, while their callers can still do something else. A call
 * must start by a time that follows from its patience and from the server's `max_wait_ns`.
 */
#include "services/rpc/server.h"

#define SHORT_PATIENCE_NS (100 * QS_MS)

uint64_t overload_start_by_ns(const qs_server *server, const qs_event *message,
                              uint64_t deadline_ns)
{
    enum patience patience = message->data & PATIENCE_BITS;
    uint64_t wait_ns = server->options.max_wait_ns;

    if (LIKELY(patience == PATIENCE_FULL && wait_ns == QS_FOREVER))
        return QS_FOREVER;
    uint64_t arrived_ns = message->arrived_ns ? message->arrived_ns : qs_now_ns();
    uint64_t left_ns = deadline_ns - min_u64(arrived_ns, deadline_ns);
    if (patience == PATIENCE_SHORT)
        wait_ns = min_u64(wait_ns, min_u64(left_ns / 4, SHORT_PATIENCE_NS));
    else if (patience == PATIENCE_LONG && deadline_ns != QS_FOREVER)
        wait_ns = min_u64(wait_ns, left_ns / 2);
    /* A call that has expired is skipped instead. */
    return wait_ns < left_ns ? arrived_ns + wait_ns : QS_FOREVER;
}

void overload_count(qs_server *server)
{
    if (server->stats.overloaded++ % 1024 == 0)
        qs_log(server->worker, QS_LOG_INFO, "limit reached: calls are refused as overloaded");
}

static bool is_waiting(const struct request *request)
{
    return request->stage == REQUEST_QUEUED || request->stage == REQUEST_READ ||
           request->stage == REQUEST_WAITING || request->stage == REQUEST_READY;
}

/* The answer is only a status, since a queued request has no room in the server for more. */
static void patience_ended(qs_worker *worker, const qs_event *event)
{
    struct request *request = event->user;
    qs_server *server = request->server;

    if (event->status != QS_OK || !is_waiting(request) ||
        qs_deadline_ns(worker, request->task) == 0)
        return;
    overload_count(server);
    reply_send_status(server, request->incoming.peer, request->id, SPACE_REPLY,
                      verdict_of(QS_OVERLOADED, VERDICT_NOT_RUN, 0));
    if (request->stage == REQUEST_QUEUED)
        qs_discard(worker, request->message);
    request->stage = REQUEST_REFUSED;
    request->failure = QS_OVERLOADED;
    schedule_remove(request);
    qs_task_end(worker, request->task, QS_OK, NULL);
}

/*
 * A caller whose oldest call has used up half of the newcomer's patience is sending more than its
 * share. Refusing it at once keeps its queue short, and costs other callers nothing.
 */
void overload_note_wait(struct request *request, const struct request *oldest)
{
    uint64_t start_by_ns = request->incoming.start_by_ns;
    uint64_t now_ns = request->order.waits_since_ns = qs_now_ns();

    if (start_by_ns == QS_FOREVER)
        return;
    bool is_hopeless = now_ns + 2 * (now_ns - oldest->order.waits_since_ns) >= start_by_ns;
    qs_op_options part = request_part(request, 0, patience_ended);
    part.deadline_ns = is_hopeless ? now_ns : start_by_ns;
    qs_timer(request->server->worker, &part, NULL);
}
