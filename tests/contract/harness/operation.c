#include "operation.h"

#include "ledger.h"

/* How long after its deadline a completion counts as hung, on a busy machine. */
#define OVERDUE_NS (5 * QS_SECOND)
#define GRANT_TAG UINT64_C(0x6772616E74)

struct launch {
    struct request request;
    struct op op;
    qs_status status;
};

static qs_status start_with_ranges(const struct request *request, const qs_op_options *options,
                                   qs_op *op)
{
    size_t count = range_count(request->buffer);
    qs_range *ranges = list_ranges(request->buffer);
    qs_status status;

    if (request->kind == QS_EVENT_GRANT) {
        unsigned access = request->access != 0 ? request->access : QS_ACCESS_READ | QS_ACCESS_WRITE;
        status = qs_grant(worker, request->peer, ranges, count, access, options, op);
    } else if (request->kind == QS_EVENT_SEND) {
        status = qs_sendv(worker, request->peer, request->tag, ranges, count, options, op);
    } else if (request->message.id != 0) {
        status = qs_recv_claimed(worker, request->message, ranges, count, options, op);
    } else {
        status = qs_recvv(worker, request->peer, request->tag, ranges, count, options, op);
    }
    free(ranges);
    return status;
}

static qs_status start_batch(const struct request *request, const qs_op_options *options, qs_op *op)
{
    size_t count = range_count(request->buffer);
    qs_piece *pieces = calloc(count, sizeof *pieces);
    uint64_t offset = request->offset;

    for (size_t i = 0; i < count; i++) {
        qs_range range = range_at(request->buffer, i);
        bool odd = i % 2 == 1 && request->odd_remote.size != 0;

        pieces[i] = (qs_piece){odd ? &request->odd_remote : &request->remote, offset, range.address,
                               range.size};
        offset += request->buffer.repeats == 0 ? range.size : 0;
    }
    qs_status status = (request->kind == QS_EVENT_READ ? qs_readv : qs_writev)(
        worker, request->peer, pieces, count, options, op);
    free(pieces);
    return status;
}

static qs_status start_remote_call(const struct request *request, const qs_op_options *options,
                                   qs_op *op)
{
    qs_range *attachment = list_ranges(request->attachment);
    qs_range *reply_attachment = list_ranges(request->reply_attachment);
    qs_call_arguments arguments =
        QS_CALL(.method = request->method, .body = request->buffer.address,
                .body_size = request->buffer.size, .response = request->response.address,
                .response_capacity = request->response.size, .attachment = attachment,
                .attachment_count = range_count(request->attachment),
                .reply_attachment = reply_attachment,
                .reply_attachment_count = range_count(request->reply_attachment));
    qs_status status = qs_call(worker, request->peer, &arguments, options, op);

    free(attachment);
    free(reply_attachment);
    return status;
}

static qs_status start_atomic_call(const struct request *request, const qs_op_options *options,
                                   qs_op *op)
{
    const qs_remote *remote = &request->remote;
    size_t element_bytes = qs_atomic_size(QS_ATOMIC_LOAD, request->type);

    if (element_bytes > 0) {
        return qs_atomic(worker, request->peer, remote, request->offset,
                         &QS_ATOMIC(.function = request->function, .type = request->type,
                                    .count = request->buffer.size / element_bytes,
                                    .operand = request->buffer.address,
                                    .compare = request->compare.address,
                                    .result = request->result.address),
                         options, op);
    }
    if (request->function == QS_ATOMIC_STORE_IF_EQUAL) {
        return qs_compare_swap(worker, request->peer, remote, request->offset, request->expected,
                               request->data, options, op);
    }
    return (request->function == QS_ATOMIC_STORE ? qs_swap : qs_fetch_add)(
        worker, request->peer, remote, request->offset, request->data, options, op);
}

static qs_status call_library(struct request *request, const qs_op_options *options, qs_op *op)
{
    qs_peer peer = request->peer;
    void *address = request->buffer.address;
    size_t size = request->buffer.size;
    bool is_list = range_count(request->buffer) > 1 || request->message.id != 0;

    switch (request->kind) {
    case QS_EVENT_SEND:
        return is_list ? start_with_ranges(request, options, op)
                       : qs_send(worker, peer, request->tag, address, size, options, op);
    case QS_EVENT_RECV:
        return is_list ? start_with_ranges(request, options, op)
                       : qs_recv(worker, peer, request->tag, address, size, options, op);
    case QS_EVENT_READ:
        return is_list ? start_batch(request, options, op)
                       : qs_read(worker, peer, &request->remote, request->offset, address, size,
                                 options, op);
    case QS_EVENT_WRITE:
        return is_list ? start_batch(request, options, op)
                       : qs_write(worker, peer, &request->remote, request->offset, address, size,
                                  options, op);
    case QS_EVENT_ATOMIC:
        return start_atomic_call(request, options, op);
    case QS_EVENT_GRANT:
        return start_with_ranges(request, options, op);
    case QS_EVENT_PROBE:
        return qs_probe(worker, peer, request->tag, options, op);
    case QS_EVENT_FLUSH:
        return qs_flush(worker, peer, options, op);
    case QS_EVENT_CLOSE:
        return qs_close(worker, peer, options, op);
    case QS_EVENT_TIMER:
        return qs_timer(worker, options, op);
    case QS_EVENT_WATCH:
        return qs_watch(worker, request->descriptor, options, op);
    case QS_EVENT_TASK:
        return qs_task(worker, peer, request->finish, options->user, options, op);
    case QS_EVENT_CALL:
        return start_remote_call(request, options, op);
    default:
        return qs_connect(worker, request->address, options, &request->peer, op);
    }
}

static void start_step(void *argument)
{
    struct launch *launch = argument;
    struct request *request = &launch->request;
    qs_op_options options =
        QS_OP_OPTIONS(.flags = request->flags, .timeout_ns = request->timeout_ns,
                      .user = ledger_prepare(request->kind, request->timeout_ns),
                      .tag_ignore = request->tag_ignore, .data = request->data,
                      .notify_tag = (request->flags & QS_NOTIFY) != 0 ? request->tag : 0,
                      .deadline_ns = request->deadline_ns, .callback = request->callback,
                      .task = request->task, .space = request->space, .stream = request->stream);
    qs_op handle = {0};

    if (request->peer.id == 0) {
        request->peer = partner;
    }
    launch->status = call_library(request, &options, &handle);
    if (launch->status == QS_OK) {
        launch->op = (struct op){self, ledger_commit(handle), handle, request->peer};
    } else if (launch->status != request->refusal) {
        print_error("%s\n", qs_last_error());
    }
}

struct op start(struct request request)
{
    struct launch launch = {request};

    RUN(request.buffer.side, start_step, &launch);
    assert_status(launch.status, request.refusal);
    return launch.op;
}

struct inquiry {
    size_t number;
    qs_event_kind kind;
    struct outcome outcome;
};

static struct outcome outcome_of(const struct entry *entry)
{
    return (struct outcome){entry->event, entry->rank, entry->timeout_ns,
                            entry->ended_ns - entry->started_ns};
}

static void inspect_step(void *argument)
{
    struct inquiry *inquiry = argument;
    const struct entry *entry = ledger_entry(inquiry->number);

    inquiry->outcome = outcome_of(entry);
    if (entry->event.detail != NULL) {
        (void)snprintf(inquiry->outcome.detail, QS_TEXT_BYTES, "%s", entry->event.detail);
    }
}

static void await_step(void *argument)
{
    const struct entry *entry = ledger_entry(((struct inquiry *)argument)->number);
    uint64_t limit_ns = qs_now_ns() + HANG_GUARD_NS;

    limit_ns += entry->timeout_ns != QS_FOREVER ? entry->timeout_ns : 0;
    while (entry->rank == 0) {
        wait_once(limit_ns, "a completion");
    }
    inspect_step(argument);
}

struct outcome await(struct op op)
{
    struct inquiry inquiry = {op.number};
    RUN(op.side, await_step, &inquiry);
    return inquiry.outcome;
}

bool is_pending(struct op op)
{
    struct inquiry inquiry = {op.number};
    RUN(op.side, inspect_step, &inquiry);
    return inquiry.outcome.rank == 0;
}

static void await_notice_step(void *argument)
{
    struct inquiry *inquiry = argument;
    uint64_t limit_ns = qs_now_ns() + HANG_GUARD_NS;
    struct entry notice;

    while (!ledger_take_notice(inquiry->kind, &notice)) {
        wait_once(limit_ns, "a peer's event");
    }
    inquiry->outcome = outcome_of(&notice);
}

struct outcome await_notice(struct side *side, qs_event_kind kind)
{
    struct inquiry inquiry = {.kind = kind};
    RUN(side, await_notice_step, &inquiry);
    return inquiry.outcome;
}

qs_event expect_at(struct op op, qs_status status, const char *file, int line)
{
    struct outcome outcome = await(op);

    if (outcome.event.status != status) {
        FAIL("%s:%d: expected '%s', got '%s'. %s", file, line, qs_status_name(status),
             qs_status_name(outcome.event.status), outcome.detail);
    }
    if (status == QS_TIMED_OUT && outcome.timeout_ns != 0) {
        _assert_in_range(outcome.elapsed_ns, outcome.timeout_ns, outcome.timeout_ns + OVERDUE_NS,
                         file, line);
    }
    return outcome.event;
}

/* A call that answers at once. */
struct call {
    enum {
        CANCEL,
        REVOKE,
        RENEW,
        EXPORT,
        PEEK,
        DISCARD
    } verb;
    uint64_t subject; /* A handle's id, or a tag. */
    uint64_t value;
    uint8_t bytes[QS_GRANT_BYTES];
    qs_event found;
    qs_status status;
};

static void call_step(void *argument)
{
    struct call *call = argument;
    qs_op op = {call->subject};

    switch (call->verb) {
    case CANCEL:
        call->status = qs_cancel(worker, op);
        break;
    case REVOKE:
        call->status = qs_revoke(worker, op);
        break;
    case RENEW:
        call->status = qs_grant_renew(worker, op, call->value);
        break;
    case EXPORT:
        call->status = qs_grant_export(worker, op, call->bytes);
        break;
    case PEEK:
        call->status = qs_peek(worker, QS_ANY_PEER, call->subject,
                               &QS_OP_OPTIONS(.flags = (uint32_t)call->value), &call->found);
        break;
    case DISCARD:
        call->status = qs_discard(worker, (qs_message){call->subject});
        break;
    }
}

static struct call make_call(struct side *side, struct call call)
{
    RUN(side, call_step, &call);
    return call;
}

qs_status cancel(struct op op)
{
    return make_call(op.side, (struct call){CANCEL, op.handle.id}).status;
}

qs_status revoke_grant(struct op grant)
{
    return make_call(grant.side, (struct call){REVOKE, grant.handle.id}).status;
}

qs_status renew(struct op grant, uint64_t lifetime_ns)
{
    return make_call(grant.side, (struct call){RENEW, grant.handle.id, lifetime_ns}).status;
}

qs_status export_grant(struct op grant, uint8_t bytes[QS_GRANT_BYTES])
{
    struct call call = make_call(grant.side, (struct call){EXPORT, grant.handle.id});
    memcpy(bytes, call.bytes, QS_GRANT_BYTES);
    return call.status;
}

qs_status peek(struct side *side, uint64_t tag, uint32_t flags, qs_event *found)
{
    struct call call = make_call(side, (struct call){PEEK, tag, flags});
    *found = call.found;
    return call.status;
}

qs_status discard(struct side *side, qs_message message)
{
    return make_call(side, (struct call){DISCARD, message.id}).status;
}

void take_back(struct op grant)
{
    assert_status(revoke_grant(grant), QS_OK);
    expect(grant, QS_REVOKED);
}

static void send_grant_step(void *grant)
{
    uint8_t bytes[QS_GRANT_BYTES];
    struct buffer message = {self, bytes, sizeof bytes};

    assert_status(export_grant(*(struct op *)grant, bytes), QS_OK);
    expect(start_send(message, .tag = GRANT_TAG), QS_OK);
}

static void receive_grant_step(void *remote)
{
    uint8_t bytes[QS_GRANT_BYTES];
    struct buffer message = {self, bytes, sizeof bytes};

    expect(start_recv(message, .tag = GRANT_TAG), QS_OK);
    assert_status(qs_grant_import(bytes, sizeof bytes, remote), QS_OK);
}

qs_remote share(struct op grant, struct side *holder)
{
    qs_remote remote = {0};

    RUN(grant.side, send_grant_step, &grant);
    RUN(holder, receive_grant_step, &remote);
    return remote;
}

qs_remote lend(struct buffer buffer)
{
    return share(start_grant(buffer), buffer.side == server ? client : server);
}
