/* Answering a request. A reply that nobody waits for is dropped where it arrives. */
#include "base/sized.h"
#include "services/rpc/server.h"

/* Half of this is all the calls that a worker makes at once by default, so each can be refused. */
#define MAX_STATUS_SENDS 131072

static void status_sent(qs_worker *worker, const qs_event *event)
{
    struct caller *caller = event->user;

    (void)worker;
    caller->status_sends--;
    caller->server->callers.status_sends--;
    caller_drop(caller);
}

/*
 * Those that cannot go at once are bounded as calls are: no caller gets more than it leaves free.
 */
COLD void reply_send_status(qs_server *server, qs_peer peer, uint64_t id, enum rpc_space space,
                            uint64_t verdict)
{
    qs_op_options options =
        QS_OP_OPTIONS(.flags = QS_IF_EXPECTED | QS_WITH_DATA, .data = verdict, .space = space);

    if (qs_inject(server->worker, peer, id, NULL, 0, &options) == QS_OK)
        return;
    struct caller *caller = caller_use(server, peer);
    if (!caller)
        return;
    options.user = caller;
    options.callback = status_sent;
    options.task = server->task;
    if (caller->status_sends + server->callers.status_sends >=
            max_u64(MAX_STATUS_SENDS, BUDGET_CEILING_FACTOR * server->calls.limit) ||
        qs_send(server->worker, peer, id, NULL, 0, &options, NULL) != QS_OK) {
        caller_drop(caller);
        return;
    }
    caller->status_sends++;
    server->callers.status_sends++;
}

/* A status-only reply replaces each of the reply's messages that will not arrive. */
COLD void reply_report_loss(struct request *request, qs_status status)
{
    qs_peer peer = request->incoming.peer;
    bool is_answered = request->stage == REQUEST_ANSWERED;
    bool has_run = is_answered || request->stage == REQUEST_HELD;
    uint64_t verdict = verdict_of(status, has_run ? 0 : VERDICT_NOT_RUN, 0);

    if (request->reply.sends_attachment)
        reply_send_status(request->server, peer, request->id, SPACE_REPLY_ATTACHMENT, verdict);
    if (request->reply.sends_response || !is_answered)
        reply_send_status(request->server, peer, request->id, SPACE_REPLY, verdict);
}

COLD void reply_give_up(struct request *request, qs_status status, const char *why)
{
    qs_worker *worker = request->server->worker;
    bool caller_waits = qs_deadline_ns(worker, request->task) != 0 && status != QS_DISCARDED;

    qs_task_end(worker, request->task, status, why);
    if (caller_waits)
        reply_report_loss(request, status);
}

static void note_sent(const qs_event *event, bool *is_sending)
{
    struct request *request = event->user;

    if (UNLIKELY(event->status != QS_OK)) {
        reply_give_up(request, event->status, event->detail);
        return;
    }
    *is_sending = false;
    if (!request->reply.sends_response && !request->reply.sends_attachment)
        qs_task_end(request->server->worker, request->task, QS_OK, NULL);
}

static void response_sent(qs_worker *worker, const qs_event *event)
{
    (void)worker;
    note_sent(event, &((struct request *)event->user)->reply.sends_response);
}

static void attachment_sent(qs_worker *worker, const qs_event *event)
{
    (void)worker;
    note_sent(event, &((struct request *)event->user)->reply.sends_attachment);
}

/* Returns where the bytes stay until they are sent, or NULL if out of memory. */
static uint8_t *keep_response(struct request *request, const void *bytes, size_t size)
{
    uint8_t *kept = request->short_response;

    if (UNLIKELY(size > sizeof(request->short_response))) {
        kept = request->reply.long_response = recycler_take(&request->server->recycler, size);
        request->reply.long_response_size = size;
    }
    if (LIKELY(kept))
        copy_bytes(kept, bytes, size);
    return kept;
}

static qs_status send_response(struct request *request, uint64_t verdict, const void *bytes,
                               size_t size)
{
    qs_op_options part = request_part(request, SPACE_REPLY, response_sent);
    const uint8_t *kept = keep_response(request, bytes, size);

    part.flags = QS_IF_EXPECTED | (verdict != 0 ? QS_WITH_DATA : 0);
    part.data = verdict;
    request->reply.sends_response = true;
    qs_status status = kept ? qs_send(request->server->worker, request->incoming.peer, request->id,
                                      kept, size, &part, NULL)
                            : fail_with(QS_NO_RESOURCES);
    if (UNLIKELY(status != QS_OK)) {
        status = part_refusal(status);
        reply_give_up(request, status, qs_last_error());
        return status;
    }
    monitor_note_transfer(request);
    return QS_OK;
}

static qs_status send_failure(struct request *request, qs_status status, uint64_t verdict,
                              const char *text)
{
    request->failure = status;
    return send_response(request, verdict, text, text ? strnlen(text, QS_TEXT_BYTES - 1) : 0);
}

COLD void reply_refuse(struct request *request, const struct failure *failure)
{
    if (qs_deadline_ns(request->server->worker, request->task) == 0)
        return;
    request->server->stats.refused++;
    request->stage = REQUEST_REFUSED;
    send_failure(request, failure->status, verdict_of(failure->status, VERDICT_NOT_RUN, 0),
                 failure->text);
    schedule_remove(request);
}

/* Takes the request from its handler, and returns whether its caller still waits. */
static qs_status release(qs_server *server, qs_request handle, struct request **request)
{
    qs_status status = request_find_held(server, handle, request);

    if (UNLIKELY(status != QS_OK))
        return status;
    (*request)->stage = REQUEST_ANSWERED;
    status = request_ending(*request);
    if (UNLIKELY((*request)->task.id == 0)) {
        request_free(*request);
        server_serve_soon(server);
    }
    return status;
}

static qs_status check_reply(const struct request *request, const qs_reply_arguments *reply,
                             uint64_t *attachment_size)
{
    const struct request_head *head = &request->head;
    qs_status status = ranges_measure(reply->attachment, reply->attachment_count, attachment_size);

    if (UNLIKELY(status != QS_OK))
        return status;
    if (UNLIKELY(!reply->response && reply->response_size > 0))
        return fail_null("the response");
    if (UNLIKELY(reply->flags & ~(uint64_t)QS_AFTER_STREAM))
        return FAIL(QS_INVALID, "a reply takes no flag but QS_AFTER_STREAM; clear the others");
    if (UNLIKELY(check_host(request->server->worker, reply->response, reply->response_size) !=
                 QS_OK))
        return QS_INVALID;
    bool is_response = reply->response_size > head->response_capacity;
    if (UNLIKELY(is_response || *attachment_size > head->reply_attachment_capacity))
        return FAIL(QS_TRUNCATED,
                    "the %s has %llu bytes, and the caller has room for %llu; call with more",
                    is_response ? "response" : "reply's attachment",
                    (unsigned long long)(is_response ? reply->response_size : *attachment_size),
                    (unsigned long long)(is_response ? head->response_capacity
                                                     : head->reply_attachment_capacity));
    return QS_OK;
}

static qs_status send_attachment(struct request *request, const qs_reply_arguments *reply)
{
    qs_op_options part = request_part(request, SPACE_REPLY_ATTACHMENT, attachment_sent);

    part.flags = QS_IF_EXPECTED | QS_MORE | (uint32_t)reply->flags;
    part.stream = reply->stream;
    qs_status status = qs_sendv(request->server->worker, request->incoming.peer, request->id,
                                reply->attachment, reply->attachment_count, &part, NULL);
    request->reply.sends_attachment = status == QS_OK;
    return part_refusal(status);
}

/* The fast case: injects a short reply to the untracked request. Returns whether it did. */
static bool reply_at_once(qs_server *server, qs_request handle, const qs_reply_arguments *reply)
{
    static const qs_op_options options = {
        .struct_size = sizeof(options), .flags = QS_IF_EXPECTED, .space = SPACE_REPLY};
    struct request *request = server ? server->untracked : NULL;

    if (!request || request->slot.handle != handle.id || !reply ||
        reply->struct_size != sizeof(*reply) || reply->reserved || reply->flags ||
        reply->attachment_count > 0 || reply->done ||
        reply->response_size > request->head.response_capacity ||
        qs_inject(server->worker, request->incoming.peer, request->id, reply->response,
                  reply->response_size, &options) != QS_OK)
        return false;
    request_free(request);
    return true;
}

static NOINLINE qs_status reply_in_task(qs_server *server, qs_request request,
                                        const qs_reply_arguments *arguments)
{
    qs_reply_arguments room;
    struct request *held = NULL;
    uint64_t attachment_size = 0;
    qs_status status = release(server, request, &held);

    if (UNLIKELY(status != QS_OK))
        return status;
    status = SIZED_VIEW(arguments, room, "qs_reply_arguments");
    if (LIKELY(status == QS_OK))
        status = arguments->reserved ? fail_reserved("qs_reply_arguments")
                                     : check_reply(held, arguments, &attachment_size);
    if (LIKELY(status == QS_OK) && attachment_size > 0)
        status = send_attachment(held, arguments);
    if (UNLIKELY(status != QS_OK)) {
        /* The caller hears why this public call refuses. */
        send_failure(held, status, verdict_of(status, 0, 0), qs_last_error());
        return status;
    }
    status = send_response(held, attachment_size > 0 ? VERDICT_ATTACHED : 0, arguments->response,
                           arguments->response_size);
    /* Once the attachment is in use, only the callback can say when it no longer is. */
    if (UNLIKELY(status != QS_OK) && attachment_size == 0)
        return status;
    held->reply.done = arguments->done;
    held->reply.user = arguments->user;
    return QS_OK;
}

HOT_PATH qs_status qs_reply(qs_server *server, qs_request request,
                            const qs_reply_arguments *arguments)
{
    return LIKELY(reply_at_once(server, request, arguments))
               ? QS_OK
               : reply_in_task(server, request, arguments);
}

qs_status qs_reply_error(qs_server *server, qs_request request, uint32_t code, const char *text)
{
    struct request *held = NULL;
    qs_status status = release(server, request, &held);

    if (status != QS_OK)
        return status;
    /* The library's own services, whose names start so, give a status as the code. */
    bool is_status = strncmp(held->method->name, "qs.", strlen("qs.")) == 0 && code != 0;
    return send_failure(held, is_status ? status_from_code(code) : QS_FAILED,
                        verdict_of(QS_FAILED, 0, code), text);
}

qs_status qs_reply_overloaded(qs_server *server, qs_request request)
{
    struct request *held = NULL;
    qs_status status = release(server, request, &held);

    if (status != QS_OK)
        return status;
    overload_count(server);
    return send_failure(held, QS_OVERLOADED, verdict_of(QS_OVERLOADED, VERDICT_NOT_RUN, 0), NULL);
}
