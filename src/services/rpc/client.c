/* Making a call. It is a task, whose parts are the sends and receives of its messages. */
#include "services/rpc/client.h"

#include "base/sized.h"

#include <stdlib.h>

struct call {
    qs_op task;
    qs_peer peer;
    uint64_t id;
    uint64_t deadline_ns; /* As the server knows it. */
    uint64_t verdict;
    uint64_t reply_size;
    uint64_t attachment_size;
    bool never_left;
    bool has_reply;
    bool has_attachment;
    bool gave_up; /* For a reason that the server cannot know. */
    qs_range response;
    /* The reply goes here if the room for the response could not hold a failure's text. */
    qs_range inbox;
    char text[QS_TEXT_BYTES];
    uint8_t request[];
};

static bool is_answered(const struct call *call)
{
    return call->has_reply && (call->has_attachment || !(call->verdict & VERDICT_ATTACHED));
}

static COLD void give_up(qs_worker *worker, struct call *call, qs_status status, const char *why)
{
    if (status == QS_DISCARDED || status == QS_WITHDRAWN)
        why = "the server dropped the call part way, as it does when it closes; call again if that "
              "is safe";
    call->gave_up |= qs_deadline_ns(worker, call->task) != 0;
    qs_task_end(worker, call->task, status, why);
}

static void request_sent(qs_worker *worker, const qs_event *event)
{
    struct call *call = event->user;

    if (LIKELY(event->status == QS_OK))
        return;
    call->never_left = event->effect == QS_EFFECT_NONE;
    give_up(worker, call, event->status, event->detail);
}

static HOT_PATH void reply_came(qs_worker *worker, const qs_event *event)
{
    struct call *call = event->user;

    if (UNLIKELY(event->status != QS_OK)) {
        give_up(worker, call, event->status, event->detail);
        return;
    }
    call->has_reply = true;
    call->verdict = event->data;
    call->reply_size = event->size;
    if (is_answered(call))
        qs_task_end(worker, call->task, QS_OK, NULL);
}

static void attachment_came(qs_worker *worker, const qs_event *event)
{
    struct call *call = event->user;
    qs_status status = event->status != QS_OK ? event->status : verdict_status(event->data);

    if (UNLIKELY(status != QS_OK)) {
        give_up(worker, call, status, event->detail);
        return;
    }
    call->has_attachment = true;
    call->attachment_size = event->size;
    if (is_answered(call))
        qs_task_end(worker, call->task, QS_OK, NULL);
}

static COLD void describe_failure(const struct call *call, qs_event *event)
{
    int size = (int)min_u64(call->reply_size, QS_TEXT_BYTES - 1);

    event->detail =
        size > 0 ? COMPLETION_DETAIL("%.*s", size, (const char *)call->inbox.address) : NULL;
    event->effect = call->verdict & VERDICT_NOT_RUN ? QS_EFFECT_NONE : QS_EFFECT_UNKNOWN;
    event->data = verdict_code(call->verdict);
}

/* An answer that is here counts, even if the deadline or a cancel has come since. */
static void take_answer(const struct call *call, qs_event *event)
{
    event->status = verdict_status(call->verdict);
    if (UNLIKELY(event->status != QS_OK)) {
        describe_failure(call, event);
    } else if (UNLIKELY(call->reply_size > call->response.size)) {
        event->status = QS_BROKEN;
        event->effect = QS_EFFECT_UNKNOWN;
        event->detail = "the server's response is longer than the call allows; check the server";
    } else {
        if (call->inbox.address == call->text)
            copy_bytes(call->response.address, call->text, call->reply_size);
        event->size = call->reply_size;
        event->attachment_size = call->attachment_size;
    }
}

static COLD void send_cancel(qs_worker *worker, const struct call *call,
                             const qs_op_options *options)
{
    qs_peer_info info = QS_INIT(qs_peer_info);

    /* A call does not outlive its association, and a send would start another. */
    if (qs_peer_query(worker, call->peer, &info) == QS_OK && info.state == QS_PEER_STATE_UP)
        qs_send(worker, call->peer, call->id, NULL, 0, options, NULL);
}

/*
 * A server that has drained has answered every call that it ran, ahead of its farewell, unless the
 * call's deadline passed first.
 */
static bool came_too_late(const struct call *call, qs_status status, uint64_t farewell)
{
    return status == QS_PEER_CLOSED && farewell == FAREWELL_DRAINED && !call->has_reply &&
           !call->has_attachment && !(call->id & RPC_CACHE_BIT) &&
           !qs_has_passed(call->deadline_ns);
}

static HOT_PATH void finish(qs_worker *worker, void *state, qs_event *event)
{
    struct call *call = state;
    uint64_t farewell = event->data;

    event->kind = QS_EVENT_CALL;
    event->data = 0;
    if (LIKELY(is_answered(call)))
        take_answer(call, event);
    else if (call->never_left || came_too_late(call, event->status, farewell))
        event->effect = QS_EFFECT_NONE;
    else if (event->status == QS_CANCELLED || call->gave_up)
        send_cancel(worker, call,
                    &QS_OP_OPTIONS(.flags = QS_URGENT, .space = SPACE_CANCEL,
                                   .callback = ignore_completion));
    free(call);
}

static qs_status measure(qs_worker *worker, const qs_call_arguments *arguments,
                         struct request_head *head)
{
    qs_status status = method_name_measure(arguments->method, &head->name_size);

    if (UNLIKELY(status != QS_OK))
        return status;
    if (UNLIKELY(arguments->reserved))
        return fail_reserved("qs_call_arguments");
    if (UNLIKELY(arguments->flags > (QS_IDEMPOTENT | QS_HEDGED) || arguments->flags == QS_HEDGED))
        return FAIL(QS_INVALID, "a call's arguments take the flag QS_IDEMPOTENT, and with that "
                                "QS_HEDGED; clear the others");
    if (UNLIKELY(arguments->body_size > QS_MAX_BODY_BYTES))
        return FAIL(QS_TOO_BIG,
                    "the request has %zu bytes, over the limit of %d; use an attachment",
                    arguments->body_size, QS_MAX_BODY_BYTES);
    if (UNLIKELY(!arguments->body && arguments->body_size > 0))
        return fail_null("the request");
    if (UNLIKELY(!arguments->response && arguments->response_capacity > 0))
        return fail_null("the place for the response");
    if (UNLIKELY(check_host(worker, arguments->body, arguments->body_size) != QS_OK ||
                 check_host(worker, arguments->response, arguments->response_capacity) != QS_OK))
        return QS_INVALID;
    head->body_size = (uint32_t)arguments->body_size;
    head->response_capacity = (uint32_t)min_u64(arguments->response_capacity, QS_MAX_BODY_BYTES);
    status =
        ranges_measure(arguments->attachment, arguments->attachment_count, &head->attachment_size);
    if (UNLIKELY(status != QS_OK))
        return status;
    return ranges_measure(arguments->reply_attachment, arguments->reply_attachment_count,
                          &head->reply_attachment_capacity);
}

static struct call *call_new(qs_peer peer, const qs_call_arguments *arguments,
                             const struct request_head *head)
{
    struct call *call = malloc(sizeof(*call) + request_size(head));

    if (UNLIKELY(!call))
        return NULL;
    memset(call, 0, offsetof(struct call, response));
    call->peer = peer;
    call->response = (qs_range){arguments->response, head->response_capacity};
    call->inbox = call->response.size >= sizeof(call->text)
                      ? call->response
                      : (qs_range){call->text, sizeof(call->text)};
    if (UNLIKELY(!arguments->method))
        return call;
    /* No padding carries old bytes. */
    wire_store(call->request + attachment_offset(head) - 8, 0);
    wire_store(call->request + body_offset(head) - 8, 0);
    request_head_encode(head, call->request);
    copy_bytes(call->request + RPC_HEAD_BYTES, arguments->method, head->name_size);
    copy_bytes(call->request + body_offset(head), arguments->body, head->body_size);
    return call;
}

/* A short attachment travels in the request even so, and the send gathers the two. */
static COLD qs_status send_from_gpu(qs_worker *worker, struct call *call,
                                    const qs_call_arguments *arguments,
                                    const struct request_head *head, const qs_op_options *part)
{
    qs_range *ranges = malloc((1 + head->attachment_size) * sizeof(*ranges));
    size_t count = 0;

    if (!ranges)
        return fail_with(QS_NO_RESOURCES);
    ranges[count++] = (qs_range){call->request, attachment_offset(head)};
    for (size_t i = 0; i < arguments->attachment_count; i++) {
        if (arguments->attachment[i].size > 0)
            ranges[count++] = arguments->attachment[i];
    }
    qs_status status = qs_sendv(worker, call->peer, call->id, ranges, count, part, NULL);
    free(ranges);
    return status;
}

static NOINLINE qs_status send_later(qs_worker *worker, struct call *call, size_t size,
                                     const qs_op_options *part)
{
    return qs_send(worker, call->peer, call->id, call->request, size, part, NULL);
}

/* Posts the receive of the reply's attachment, and sends the request. A refusal sends nothing. */
static qs_status send_request(qs_worker *worker, struct call *call, const struct call_plan *plan,
                              qs_op_options *part)
{
    const qs_call_arguments *arguments = plan->arguments;
    const struct request_head *head = &plan->head;
    size_t size = LIKELY(arguments->method) ? request_size(head) : 0;
    uint32_t now = plan->is_urgent ? QS_NOW : 0;

    if (head->reply_attachment_capacity > 0) {
        part->flags = 0;
        part->space = SPACE_REPLY_ATTACHMENT;
        part->callback = attachment_came;
        qs_status status = qs_recvv(worker, call->peer, call->id, arguments->reply_attachment,
                                    arguments->reply_attachment_count, part, NULL);
        if (status != QS_OK)
            return status;
    }
    part->flags = QS_WITH_DATA | (has_long_attachment(head) && !now ? QS_MORE : now);
    call->deadline_ns = plan->deadline_ns ? plan->deadline_ns : qs_deadline_ns(worker, call->task);
    part->data = (call->deadline_ns & ~(uint64_t)PATIENCE_BITS) | plan->patience;
    part->space = SPACE_REQUEST;
    part->callback = request_sent;
    if (head->attachment_size > 0 && !has_long_attachment(head)) {
        if (UNLIKELY(!ranges_are_host(worker, arguments->attachment, arguments->attachment_count)))
            return send_from_gpu(worker, call, arguments, head, part);
        ranges_gather(arguments->attachment, arguments->attachment_count,
                      call->request + attachment_offset(head));
    }
    if (LIKELY(qs_inject(worker, call->peer, call->id, call->request, size, part) == QS_OK))
        return QS_OK;
    return send_later(worker, call, size, part);
}

/* This runs while the request travels. No reply can come before the next poll. */
static NOINLINE qs_status start_after_request(qs_worker *worker, struct call *call,
                                              const qs_call_arguments *arguments,
                                              const struct request_head *head, qs_op_options *part)
{
    if (has_long_attachment(head)) {
        part->flags = QS_UNTIL_RECEIVED;
        part->space = SPACE_ATTACHMENT;
        /* The server may do without it, and says if it fails. */
        part->callback = ignore_completion;
        qs_status status = qs_sendv(worker, call->peer, call->id, arguments->attachment,
                                    arguments->attachment_count, part, NULL);
        if (status != QS_OK)
            return status;
    }
    part->flags = 0;
    part->space = SPACE_REPLY;
    part->callback = reply_came;
    return qs_recv(worker, call->peer, call->id, call->inbox.address, call->inbox.size, part, NULL);
}

static COLD qs_status undo_call(qs_worker *worker, struct call *call, qs_status refusal)
{
    call->never_left = true;
    qs_redirect(worker, call->task, ignore_completion, NULL);
    qs_task_end(worker, call->task, refusal, NULL);
    return refusal;
}

qs_status call_prepare(qs_worker *worker, const qs_call_arguments *arguments,
                       const qs_op_options *options, qs_call_arguments *room,
                       struct call_plan *plan, qs_op_options *task_options)
{
    uint32_t flags = options ? options->flags : 0;
    qs_status status = SIZED_VIEW(arguments, *room, "qs_call_arguments");

    if (LIKELY(status == QS_OK))
        status = measure(worker, arguments, &plan->head);
    if (UNLIKELY(status != QS_OK))
        return status;
    if (UNLIKELY(flags & ~(uint32_t)(QS_NOW | QS_FAIL_FAST | QS_AFTER_STREAM)))
        return FAIL(QS_INVALID, "a call takes no flags but QS_NOW, QS_FAIL_FAST and "
                                "QS_AFTER_STREAM; check its options");
    if (LIKELY(options && options->struct_size == sizeof(*options)))
        *task_options = *options;
    else if (sized_read(task_options, sizeof(*options), options, "qs_op_options") != QS_OK)
        return QS_INVALID;
    task_options->struct_size = sizeof(*options);
    task_options->flags = (flags & ~(uint32_t)QS_NOW) | QS_RECONNECT;
    plan->arguments = arguments;
    plan->patience = PATIENCE_FULL;
    plan->deadline_ns = 0;
    plan->is_urgent = flags & QS_NOW;
    return QS_OK;
}

qs_status call_start(qs_worker *worker, qs_peer peer, const struct call_plan *plan,
                     const qs_op_options *task_options, qs_op *op)
{
    const qs_call_arguments *arguments = plan->arguments;
    struct call *call = call_new(peer, arguments, &plan->head);

    if (UNLIKELY(!call))
        return fail_with(QS_NO_RESOURCES);
    qs_status status = qs_task(worker, peer, finish, call, task_options, &call->task);
    if (UNLIKELY(status != QS_OK)) {
        free(call);
        return status;
    }
    call->id = call->task.id |
               (arguments->method && method_is_for_cache(arguments->method) ? RPC_CACHE_BIT : 0);
    qs_op_options part = QS_OP_OPTIONS(.task = call->task, .user = call);
    status = send_request(worker, call, plan, &part);
    if (UNLIKELY(status != QS_OK))
        return undo_call(worker, call, status);
    status = start_after_request(worker, call, arguments, &plan->head, &part);
    if (UNLIKELY(status != QS_OK))
        give_up(worker, call, status, qs_last_error());
    if (op)
        *op = call->task;
    return QS_OK;
}

HOT_PATH qs_status qs_call(qs_worker *worker, qs_peer peer, const qs_call_arguments *arguments,
                           const qs_op_options *options, qs_op *op)
{
    qs_call_arguments room;
    qs_op_options whole;
    struct call_plan plan;
    qs_status status = call_prepare(worker, arguments, options, &room, &plan, &whole);

    if (UNLIKELY(status == QS_OK && peer.id == QS_ANY_PEER.id))
        status = FAIL(QS_INVALID, "a call goes to one peer; name one, or use a channel");
    return LIKELY(status == QS_OK) ? call_start(worker, peer, &plan, &whole, op) : status;
}

/* Gives the status of the peer's QS_EVENT_PEER_DOWN if one is queued, and otherwise the refusal. */
static qs_status take_peer_down(qs_worker *worker, qs_peer peer, qs_status refusal, qs_event *down)
{
    qs_peer_info info = QS_INIT(qs_peer_info);
    const struct failure *why = FAILURE_OF_REFUSAL(refusal);

    /* A peer that has connected again may still have the event of its last end. */
    bool is_down = qs_peer_query(worker, peer, &info) == QS_OK && info.state == QS_PEER_STATE_DOWN;
    qs_status status = is_down ? qs_await_down(worker, peer, down) : refusal;
    if (status == QS_OK)
        return down->status;
    return is_down && status == QS_CLOSED ? status : fail_as(why);
}

/* Only a refusal takes the peer's event: after a wait, a callback may have freed the worker. */
qs_status qs_call_wait(qs_worker *worker, qs_peer peer, const qs_call_arguments *arguments,
                       const qs_op_options *options, qs_event *event)
{
    qs_event down = {0};
    qs_op op;
    qs_status status = qs_call(worker, peer, arguments, options, &op);

    if (status == QS_OK)
        return qs_await(worker, op, event);
    if (status != QS_INVALID)
        status = take_peer_down(worker, peer, status, &down);
    if (event) {
        *event = call_refusal(status, peer);
        event->unconfirmed = down.unconfirmed;
        event->dropped = down.dropped;
    }
    return status;
}
