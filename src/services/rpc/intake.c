/*
 * Taking in requests and cancels. A full server only claims requests, and queues them by caller, so
 * that no caller's backlog stands in another's way. A claimed message keeps its sender's credit, so
 * flow control bounds those queues and slows the senders.
 */
#include "services/rpc/server.h"

#define RETRY_NS QS_MS
/* While a handler waits, other handlers run nested on its stack. */
#define MAX_NESTED_HANDLERS 64

/* The tag that the server's receives ask for, and the bits of it that do not count. */
static uint64_t own_tag(const qs_server *server)
{
    return server->options.flags & QS_SERVER_FOR_CACHE ? RPC_CACHE_BIT : 0;
}

static uint64_t ignored_bits(const qs_server *server)
{
    return UNLIKELY(server->sibling) ? ~RPC_CACHE_BIT : UINT64_MAX;
}

/* Whether it has completed, and its callback is still to come. */
static bool has_matched(const qs_server *server, qs_op receive)
{
    return receive.id != 0 && qs_deadline_ns(server->worker, receive) == 0;
}

static void cancel_call(qs_server *server, qs_peer peer, uint64_t id)
{
    struct request *request = MAP_FIND(&server->by_id, peer.id, id, struct request, by_id);
    qs_event queued;

    if (request) {
        qs_cancel(server->worker, request->task);
    } else if (qs_peek(server->worker, peer, id,
                       &QS_OP_OPTIONS(.flags = QS_CLAIM, .space = SPACE_REQUEST),
                       &queued) == QS_OK) {
        qs_discard(server->worker, queued.message);
        server->stats.skipped++;
    }
}

static COLD void take_received_cancel(qs_server *server)
{
    if (server->intake.cancelled_peer.id != 0)
        cancel_call(server, server->intake.cancelled_peer, server->intake.cancelled_id);
    server->intake.cancelled_peer.id = 0;
}

static COLD void take_cancels(qs_server *server)
{
    const qs_op_options any =
        QS_OP_OPTIONS(.flags = QS_CLAIM, .tag_ignore = ignored_bits(server), .space = SPACE_CANCEL);
    qs_event cancel;

    /* That request is neither queued nor known yet. Its callback comes back here. */
    if (has_matched(server, server->intake.request_receive))
        return;
    take_received_cancel(server);
    while (qs_peek(server->worker, QS_ANY_PEER, own_tag(server), &any, &cancel) == QS_OK) {
        qs_discard(server->worker, cancel.message);
        cancel_call(server, cancel.peer, cancel.tag);
    }
}

static void cancel_came(qs_worker *worker, const qs_event *event)
{
    qs_server *server = event->user;

    server->intake.cancel_receive.id = 0;
    if (event->message.id != 0)
        qs_discard(worker, event->message);
    if (event->status == QS_OK) {
        server->intake.cancelled_peer = event->peer;
        server->intake.cancelled_id = event->tag;
    }
    server_serve(server);
}

static void claimed_request_came(qs_worker *worker, const qs_event *event)
{
    struct request *request = event->user;

    (void)worker;
    if (event->status == QS_OK)
        schedule_read(request);
    else
        reply_refuse(request, FAILURE(event->status, "%s", event->detail));
    server_serve(request->server);
}

static NOINLINE void fetch_request(struct request *request, qs_message message)
{
    qs_worker *worker = request->server->worker;
    qs_op_options part = request_part(request, SPACE_REQUEST, claimed_request_came);
    qs_status status =
        request->bytes ? qs_recv_claimed(worker, message,
                                         &(qs_range){request->bytes, request->size}, 1, &part, NULL)
                       : QS_NO_RESOURCES;

    request->stage = REQUEST_ARRIVING;
    if (status == QS_OK) {
        schedule_hold_place(request);
        monitor_note_transfer(request);
    } else {
        reply_refuse(request,
                     request->bytes ? FAILURE_OF_REFUSAL(status) : FAILURE_OF_STATUS(status));
        qs_discard(worker, message);
    }
}

static HOT_PATH void request_came(qs_worker *worker, const qs_event *event)
{
    qs_server *server = event->user;
    struct request *request =
        LIKELY(event->status == QS_OK) ? request_new(server, event, false) : NULL;

    server->intake.request_receive.id = 0;
    if (UNLIKELY(event->message.id != 0)) {
        if (request && request_admit(request))
            fetch_request(request, event->message);
        else
            qs_discard(worker, event->message);
    } else if (LIKELY(request)) {
        copy_bytes(request->bytes, server->intake.inbox, request->size);
        bool has_run = schedule_run_at_once(request);
        if (LIKELY(has_run && list_empty(&server->schedule.runnable)))
            return; /* The wakeup posts the next receive. */
        if (!has_run && request_admit(request))
            schedule_read(request);
    }
    server_serve(server);
}

static void request_claimed(qs_worker *worker, const qs_event *event)
{
    qs_server *server = event->user;
    struct request *request = event->status == QS_OK ? request_new(server, event, true) : NULL;

    server->intake.request_receive.id = 0;
    if (request && request_admit(request)) {
        request->message = event->message;
        budget_wait(&server->calls, &request->caller->calls, &request->call_portion);
        overload_note_wait(
            request, LIST_FIRST(&request->caller->calls.needs, struct request, call_portion.link));
        monitor_start(server);
    } else if (event->message.id != 0) {
        qs_discard(worker, event->message);
    }
    server_serve(server);
}

static NOINLINE void admit_queued(qs_server *server)
{
    for (struct portion *portion = NULL; (portion = budget_next(&server->calls));) {
        struct request *request = CONTAINER_OF(portion, struct request, call_portion);

        request->bytes = recycler_take(&server->recycler, request->size);
        fetch_request(request, request->message);
    }
}

static qs_op_options any_call(qs_server *server, enum rpc_space space, qs_callback callback)
{
    return QS_OP_OPTIONS(.flags = QS_CLAIM, .user = server, .tag_ignore = ignored_bits(server),
                         .callback = callback, .task = server->task, .space = space);
}

static qs_status post_receives(qs_server *server)
{
    struct intake *intake = &server->intake;
    qs_status status = QS_OK;

    if (UNLIKELY(intake->cancel_receive.id == 0 && intake->cancelled_peer.id == 0)) {
        const qs_op_options any = any_call(server, SPACE_CANCEL, cancel_came);
        status = qs_recv(server->worker, QS_ANY_PEER, own_tag(server), intake->inbox, 0, &any,
                         &intake->cancel_receive);
    }
    if (status != QS_OK || intake->request_receive.id != 0)
        return status;
    /* Room that is free now stays free until the receive's callback, since nothing is queued. */
    bool has_room = budget_is_open(&server->calls, 1);
    const qs_op_options any =
        any_call(server, SPACE_REQUEST, has_room ? request_came : request_claimed);
    return LIKELY(has_room) ? qs_recv(server->worker, QS_ANY_PEER, own_tag(server), intake->inbox,
                                      sizeof(intake->inbox), &any, &intake->request_receive)
                            : qs_probe(server->worker, QS_ANY_PEER, own_tag(server), &any,
                                       &intake->request_receive);
}

static qs_status arm_wakeup(qs_server *server);

/* A callback's own slot is free again, so the next wakeup needs no memory. */
static void woken(qs_worker *worker, const qs_event *event)
{
    (void)worker;
    arm_wakeup(event->user);
    server_serve(event->user);
}

static qs_status arm_wakeup(qs_server *server)
{
    return qs_task(server->worker, QS_ANY_PEER, NULL, NULL,
                   &QS_OP_OPTIONS(.timeout_ns = server->intake.needs_retry ? RETRY_NS : QS_FOREVER,
                                  .user = server, .callback = woken, .task = server->task),
                   &server->intake.wakeup);
}

qs_status server_serve_soon(qs_server *server)
{
    return qs_task_end(server->worker, server->intake.wakeup, QS_OK, NULL);
}

/* No handler starts while a cancel that has arrived is unread: it may be for that very call. */
static bool has_unread_cancel(const qs_server *server)
{
    return server->intake.cancelled_peer.id != 0 ||
           has_matched(server, server->intake.cancel_receive);
}

bool server_can_run_handler(const qs_server *server)
{
    return !server->is_closed && !has_unread_cancel(server) &&
           server->schedule.running_handlers <
               min_u64(MAX_NESTED_HANDLERS, server->options.max_calls);
}

NOINLINE void server_serve(qs_server *server)
{
    if (UNLIKELY(server->is_closed)) {
        /* Its call may still wait in the worker, where the next server would find it. */
        take_received_cancel(server);
        return;
    }
    request_track_held(server);
    if (UNLIKELY(server->intake.cancelled_peer.id != 0))
        take_cancels(server);
    if (UNLIKELY(!list_empty(&server->calls.turns)))
        admit_queued(server);
    bool was_retrying = server->intake.needs_retry;
    server->intake.needs_retry =
        post_receives(server) == QS_NO_RESOURCES || monitor_arm(server) == QS_NO_RESOURCES;
    if (UNLIKELY(server->intake.needs_retry && !was_retrying))
        server_serve_soon(server);
    if (UNLIKELY(!list_empty(&server->bytes.turns)))
        schedule_admit(server);
    LIST_DRAIN (request, &server->schedule.runnable, struct request, order.in_runnable) {
        if (UNLIKELY(!server_can_run_handler(server))) {
            request->order.has_waited = true;
            return;
        }
        schedule_run(request);
    }
}

/* Each one's callback posts the next. */
void intake_renew(qs_server *server)
{
    const qs_op receives[] = {server->intake.request_receive, server->intake.cancel_receive};

    for (size_t i = 0; i < COUNT_OF(receives); i++) {
        if (qs_deadline_ns(server->worker, receives[i]) != 0)
            qs_cancel(server->worker, receives[i]);
    }
}

qs_status intake_start(qs_server *server)
{
    qs_status status = arm_wakeup(server);

    return status == QS_OK ? post_receives(server) : status;
}
