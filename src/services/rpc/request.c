/* A request's life at the server, and what its handler may ask of it. */
#include "services/rpc/server.h"

#include <stdlib.h>

/* Gives the request its caller, and counts what it holds so far against the limits. */
static qs_status join_caller(struct request *request)
{
    qs_server *server = request->server;
    struct caller *caller = request->caller = caller_use(server, request->incoming.peer);

    if (UNLIKELY(!caller))
        return QS_NO_RESOURCES;
    request->call_portion = (struct portion){.amount = 1};
    request->bytes_portion = (struct portion){.amount = request->reserved_bytes};
    if (LIKELY(request->stage != REQUEST_QUEUED))
        budget_take(&server->calls, &caller->calls, &request->call_portion);
    if (request->reserved_bytes > 0)
        budget_take(&server->bytes, &caller->bytes, &request->bytes_portion);
    return QS_OK;
}

/* Frees what only a tracked request has, and leaves those parts zero for the slot's next use. */
static NOINLINE void untrack(struct request *request)
{
    qs_server *server = request->server;

    attachment_free(request);
    if (request->reply.long_response)
        recycler_give(&server->recycler, request->reply.long_response,
                      request->reply.long_response_size);
    request->reply = (struct request_reply){0};
    request->order.has_waited = false;
    list_remove_if_linked(&request->transfer.link);
    budget_give_back(&server->calls, &request->caller->calls, &request->call_portion);
    budget_give_back(&server->bytes, &request->caller->bytes, &request->bytes_portion);
    caller_drop(request->caller);
}

void request_free(struct request *request)
{
    qs_server *server = request->server;

    method_count_end(request);
    if (request == server->untracked)
        server->untracked = NULL;
    if (request->caller)
        untrack(request);
    recycler_give(&server->recycler, request->bytes, request->size);
    table_remove(&server->requests, &request->slot);
    if (UNLIKELY(server->drain.has_begun))
        drain_check(server);
}

static COLD void skip(struct request *request)
{
    qs_server *server = request->server;

    server->stats.skipped++;
    schedule_remove(request);
    if (request->stage == REQUEST_QUEUED)
        qs_discard(server->worker, request->message);
}

static COLD void abandon(const struct request *request)
{
    request->server->stats.abandoned++;
    drain_note_unanswered(request);
}

static void finish(qs_worker *worker, void *state, qs_event *event)
{
    struct request *request = state;
    qs_server *server = request->server;
    qs_callback replied = request->reply.done;

    request->task.id = 0;
    request->ending = event->status;
    map_remove(&server->by_id, &request->by_id);
    if (UNLIKELY(request->attachment.is_requested) &&
        qs_deadline_ns(worker, request->attachment.receive) != 0)
        qs_cancel(worker, request->attachment.receive);
    if (UNLIKELY(server->is_closed && event->status != QS_OK))
        reply_report_loss(request, QS_DISCARDED);
    if (UNLIKELY(request->stage < REQUEST_HELD))
        skip(request);
    else if (UNLIKELY(event->status != QS_OK) && request->stage != REQUEST_REFUSED)
        abandon(request);
    if (UNLIKELY(request->stage == REQUEST_HELD)) {
        if (request->abandoned && !server->is_closed)
            request->abandoned(server, &request->incoming);
        return;
    }
    void *user = request->reply.user;
    request_free(request);
    if (replied) {
        qs_event done = *event;

        done.kind = QS_EVENT_SEND;
        done.user = user;
        replied(worker, &done);
    }
    server_serve(server);
}

static COLD void turn_away(qs_server *server, qs_peer peer, uint64_t id, qs_status status)
{
    if (status == QS_OVERLOADED) {
        overload_count(server);
    } else if (status == QS_NO_RESOURCES || status == QS_TOO_BIG || status == QS_DRAINING) {
        server->stats.refused++;
    } else {
        server->stats.skipped++;
        return;
    }
    reply_send_status(server, peer, id, SPACE_REPLY, verdict_of(status, VERDICT_NOT_RUN, 0));
}

/* A channel asks whether the worker takes the program's calls. */
static COLD void answer_ping(qs_server *server, const qs_event *message)
{
    qs_status status = server->options.flags & QS_SERVER_FOR_CACHE ? QS_NO_METHOD
                       : server->drain.has_begun                   ? QS_DRAINING
                                                                   : QS_OK;

    /* A send to a peer with no association would start one. */
    if (qs_peer_time_ns(server->worker, message->peer, 0) != QS_FOREVER)
        reply_send_status(server, message->peer, message->tag, SPACE_REPLY,
                          verdict_of(status, VERDICT_NOT_RUN, 0));
}

struct request *request_new(qs_server *server, const qs_event *message, bool is_queued)
{
    uint64_t deadline_ns =
        qs_peer_time_ns(server->worker, message->peer, message->data | PATIENCE_BITS);
    uint64_t start_by_ns = overload_start_by_ns(server, message, deadline_ns);
    qs_status status = message->size > RPC_MAX_REQUEST_BYTES ? QS_TOO_BIG : QS_OK;

    if (UNLIKELY(message->size == 0)) {
        answer_ping(server, message);
        return NULL;
    }
    if (UNLIKELY(message->arrived_ns != 0) && qs_has_passed(start_by_ns))
        status = QS_OVERLOADED;
    if (UNLIKELY(server->drain.has_begun))
        status = QS_DRAINING;
    /* A call ends with the association that brought it. */
    if (UNLIKELY(deadline_ns == QS_FOREVER &&
                 qs_peer_time_ns(server->worker, message->peer, 0) == QS_FOREVER))
        status = QS_PEER_CLOSED;
    uint8_t *bytes = LIKELY(status == QS_OK && !is_queued)
                         ? recycler_take(&server->recycler, message->size)
                         : NULL;
    struct request *request =
        LIKELY(bytes) || (status == QS_OK && is_queued) ? table_add(&server->requests) : NULL;
    if (UNLIKELY(!request)) {
        recycler_give(&server->recycler, bytes, message->size);
        turn_away(server, message->peer, message->tag, status == QS_OK ? QS_NO_RESOURCES : status);
        return NULL;
    }
    /* A free slot is in no list, and its parts are zero. */
    request->task.id = 0;
    request->caller = NULL;
    request->method = NULL;
    request->ending = request->failure = QS_OK;
    request->began_ns = UNLIKELY(server->times_calls) ? qs_now_ns() : 0;
    request->reserved_bytes = 0;
    request->server = server;
    request->stage = is_queued ? REQUEST_QUEUED : REQUEST_NEW;
    request->id = message->tag;
    request->size = message->size;
    request->bytes = bytes;
    request->incoming.struct_size = sizeof(qs_incoming);
    request->incoming.reserved = 0;
    request->incoming.request.id = request->slot.handle;
    request->incoming.peer = message->peer;
    request->incoming.deadline_ns = deadline_ns;
    request->incoming.start_by_ns = start_by_ns;
    request->incoming.attachment = NULL;
    return request;
}

static qs_status track(struct request *request)
{
    qs_server *server = request->server;
    const qs_incoming *incoming = &request->incoming;
    const qs_op_options part = QS_OP_OPTIONS(.deadline_ns = incoming->deadline_ns,
                                             .callback = ignore_completion, .task = server->task);

    request->ending = join_caller(request);
    if (LIKELY(request->ending == QS_OK))
        request->ending = part_refusal(
            qs_task(server->worker, incoming->peer, finish, request, &part, &request->task));
    if (LIKELY(request->ending == QS_OK))
        map_add(&server->by_id, &request->by_id, incoming->peer.id, request->id);
    return request->ending;
}

bool request_admit(struct request *request)
{
    if (LIKELY(track(request) == QS_OK))
        return true;
    turn_away(request->server, request->incoming.peer, request->id, request->ending);
    request_free(request);
    return false;
}

/* Tracks a request that a handler holds. If that fails, its call has ended. */
void request_track_held(qs_server *server)
{
    struct request *request = server->untracked;

    if (!request)
        return;
    server->untracked = NULL;
    qs_status status = track(request);
    if (UNLIKELY(status != QS_OK))
        abandon(request);
    if (UNLIKELY(status == QS_NO_RESOURCES))
        reply_send_status(server, request->incoming.peer, request->id, SPACE_REPLY,
                          verdict_of(status, 0, 0));
}

static COLD qs_status explain_ending(const struct request *request)
{
    /* A task that is ending refuses new parts with its status. */
    qs_status status =
        request->task.id == 0
            ? request->ending
            : qs_timer(request->server->worker, &QS_OP_OPTIONS(.task = request->task), NULL);

    return FAIL(status, "the caller no longer waits: %s", qs_status_name(status));
}

qs_status request_ending(struct request *request)
{
    if (request == request->server->untracked)
        request_track_held(request->server);
    return LIKELY(qs_deadline_ns(request->server->worker, request->task) != 0)
               ? QS_OK
               : explain_ending(request);
}

qs_status request_find_held(const qs_server *server, qs_request handle, struct request **request)
{
    if (UNLIKELY(!server))
        return fail_null("the server");
    *request = table_find(&server->requests, handle.id);
    if (UNLIKELY(!*request || (*request)->stage != REQUEST_HELD))
        return FAIL(QS_STALE, "that request is answered already; stop using its handle");
    return QS_OK;
}

qs_status qs_request_status(const qs_server *server, qs_request request)
{
    struct request *held = NULL;
    qs_status status = request_find_held(server, request, &held);

    if (status == QS_OK)
        status = request_ending(held);
    if (status == QS_OK && qs_now_ns() >= held->incoming.deadline_ns)
        status = fail_with(QS_TIMED_OUT);
    return status;
}
