/* Receiving: plain, many into one buffer, peek, claim and discard. */
#include "objects.h"

#define PEEK_FLAGS (FI_PEEK | FI_CLAIM | FI_DISCARD)

static OUT_OF_LINE void finish_from_stranger(struct request *request, const struct name *name)
{
    char address[NAME_BYTES];
    size_t size = sizeof(address);

    if (!name->text[0] ||
        !name_to_address(&request->endpoint->domain->parameters, name, address, &size))
        size = 0;
    request_fail(request, FI_EADDRNOTAVAIL, address, size);
}

void receive_finish_matched(struct request *request, const qs_event *event, qs_status status)
{
    struct endpoint *endpoint = request->endpoint;

    if (endpoint->contacts_with_leftovers > 0)
        contact_note_received(endpoint, event->peer);
    if (request->entry.flags & FI_TAGGED)
        request->entry.tag = event->tag;
    if (event->flags & QS_WITH_DATA) {
        request->entry.flags |= FI_REMOTE_CQ_DATA;
        request->entry.data = event->data;
    }
    if ((endpoint->capabilities & FI_SOURCE) && !endpoint->is_closing) {
        struct name name;

        request->source = contact_identify(endpoint, event->peer, &name);
        if (request->source == FI_ADDR_NOTAVAIL && status == QS_OK &&
            (endpoint->capabilities & FI_SOURCE_ERR)) {
            finish_from_stranger(request, &name);
            return;
        }
    }
    request_finish(request, status, event->detail);
}

/* Until now the entry's length was the room in the buffer. */
void receive_finish(struct request *request, const qs_event *event)
{
    if (event->status != QS_OK && event->status != QS_TRUNCATED) {
        request->entry.len = 0;
        request_finish(request, event->status, event->detail);
        return;
    }
    request->entry.len = smaller(request->entry.len, event->size);
    request->overflow = event->size - request->entry.len;
    receive_finish_matched(request, event, event->status);
}

/* The program must learn that the buffer is free, unless its last message has said so. */
static void finish_many(struct request *whole, const qs_event *event)
{
    bool is_success =
        event->status == QS_OK || (event->status == QS_CANCELLED && !whole->is_cancelled);

    if (whole->many.is_released) {
        request_drop(whole);
        return;
    }
    whole->entry.flags = FI_MULTI_RECV | (is_success ? 0 : whole->entry.flags);
    whole->entry.len = 0;
    whole->reports_success = true;
    request_finish(whole, is_success ? QS_OK : event->status, event->detail);
}

/* Messages finish in any order, so the buffer is free only when they fill it and leave no gap. */
static bool frees_buffer(struct request *whole, const qs_event *message)
{
    struct many *many = &whole->many;
    size_t size = smaller(message->size, whole->entry.len - message->offset);

    many->finished += size;
    if (message->offset + size > many->end)
        many->end = message->offset + size;
    size_t room = whole->entry.len - many->end;
    return size > 0 && many->finished == many->end && (room == 0 || room < many->least_room);
}

static void received_one_of_many(qs_worker *worker, const qs_event *event)
{
    struct request *whole = event->user;

    if (!(event->flags & QS_MORE)) {
        finish_many(whole, event);
        return;
    }
    /* Empty messages never fill the buffer, so nothing else would bound their entries. */
    if (event->size == 0 && whole->endpoint->domain->request_count >= MAX_REQUESTS)
        qs_cancel(worker, whole->op);
    struct request *one =
        request_new(whole->endpoint, whole->queue, whole->entry.op_context, whole->entry.flags);
    struct counter *counter = whole->endpoint->counters[COUNT_RECEIVE];
    if (!one) {
        if (whole->queue)
            queue_overrun(whole->queue);
        if (counter)
            counter_count(counter, false);
        return;
    }
    one->counter = counter;
    one->entry.buf = (char *)whole->entry.buf + event->offset;
    one->entry.len = whole->entry.len - event->offset;
    if (frees_buffer(whole, event)) {
        whole->many.is_released = whole->is_cancelled =
            true; /* The context is the program's again. */
        one->entry.flags |= FI_MULTI_RECV;
    }
    one->reports_success = whole->reports_success || whole->many.is_released;
    receive_finish(one, event);
}

static void discarded(qs_worker *worker, const qs_event *event)
{
    struct request *request = event->user;

    request->entry.len = event->size;
    receive_finish_matched(request, event, event->status == QS_TRUNCATED ? QS_OK : event->status);
}

/* qs_discard() would fail a send that still waits, so the message is received into no room. */
static qs_status discard(struct request *request, qs_message message)
{
    return qs_recv_claimed(request->endpoint->worker, message, NULL, 0,
                           &QS_OP_OPTIONS(.callback = discarded, .user = request), &request->op);
}

/* A claim is kept in the program's own struct fi_context, as libfabric intends. */
static OUT_OF_LINE int peek(struct request *request, const struct transfer *transfer,
                            qs_peer sender)
{
    struct endpoint *endpoint = request->endpoint;
    const qs_op_options options =
        QS_OP_OPTIONS(.flags = transfer->flags & (FI_CLAIM | FI_DISCARD) ? QS_CLAIM : 0,
                      .tag_ignore = transfer->ignore, .space = SPACE_TAGGED);
    qs_event found;
    qs_status status = qs_peek(endpoint->worker, sender, transfer->tag, &options, &found);

    request->entry.buf = NULL;
    request->entry.len = 0;
    request->reports_success = true;
    if (status == QS_AGAIN) {
        request_fail(request, FI_ENOMSG, NULL, 0);
        return 0;
    }
    if (status != QS_OK)
        return request_started(request, status);
    if (transfer->flags & FI_DISCARD) {
        if (discard(request, found.message) == QS_OK)
            return 0;
        qs_discard(endpoint->worker, found.message);
    } else if (transfer->flags & FI_CLAIM) {
        memcpy(transfer->context, &found.message, sizeof(found.message));
    }
    request->entry.len = found.size;
    receive_finish_matched(request, &found, QS_OK);
    return 0;
}

static OUT_OF_LINE qs_status take_claimed(struct request *request, const struct transfer *transfer,
                                          const qs_range *ranges)
{
    qs_message message;

    memcpy(&message, transfer->context, sizeof(message));
    if (transfer->flags & FI_DISCARD)
        return discard(request, message);
    return qs_recv_claimed(request->endpoint->worker, message, ranges, transfer->count,
                           &QS_OP_OPTIONS(.user = request), &request->op);
}

static qs_status post(struct request *request, const struct transfer *transfer, qs_peer sender,
                      const qs_range *ranges)
{
    struct endpoint *endpoint = request->endpoint;
    qs_op_options options =
        QS_OP_OPTIONS(.user = request, .tag_ignore = transfer->ignore, .space = space_of(transfer));

    if (transfer->count > 1)
        return qs_recvv(endpoint->worker, sender, transfer->tag, ranges, transfer->count, &options,
                        &request->op);
    if (!(transfer->flags & FI_MULTI_RECV))
        return qs_recv(endpoint->worker, sender, transfer->tag, ranges[0].address, ranges[0].size,
                       &options, &request->op);
    options.callback = received_one_of_many;
    request->many =
        (struct many){.least_room = smaller(endpoint->least_multi_receive, ranges[0].size)};
    return qs_recv_many(endpoint->worker, sender, transfer->tag, ranges[0].address, ranges[0].size,
                        request->many.least_room, &options, &request->op);
}

static int check_flags(const struct transfer *transfer)
{
    uint64_t flags = transfer->flags;
    uint64_t allowed =
        FI_COMPLETION | FI_MORE | (transfer->kind == FI_TAGGED ? PEEK_FLAGS : FI_MULTI_RECV);

    if ((flags & ~allowed) || (flags & PEEK_FLAGS) == FI_DISCARD)
        return -FI_EBADFLAGS;
    if (((flags & FI_CLAIM) && !transfer->context) ||
        ((flags & FI_MULTI_RECV) && transfer->count > 1))
        return -FI_EINVAL;
    return 0;
}

static int receive_message(struct endpoint *endpoint, const struct transfer *transfer)
{
    qs_range ranges[MAX_IOV];
    size_t size = 0;
    qs_peer sender = QS_ANY_PEER;
    bool is_claimed = (transfer->flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM;
    int error = transfer_check(endpoint, &endpoint->receive, transfer, ranges, &size);

    if (!error && (transfer->flags & FI_PEEK))
        progress_make_aside(endpoint->domain);
    if (!error && !is_claimed)
        error = contact_find_sender(endpoint, transfer->address, &sender);
    if (error)
        return error;
    struct request *request =
        request_begin(endpoint, &endpoint->receive, transfer, transfer->kind | FI_RECV);
    if (!request)
        return -FI_EAGAIN;
    request->entry.buf = ranges[0].address;
    request->entry.len = size;
    request->entry.tag = transfer->tag;
    if (transfer->flags & FI_PEEK)
        return peek(request, transfer, sender);
    if (!(transfer->flags & (FI_MULTI_RECV | FI_DISCARD)))
        request->counter = endpoint->counters[COUNT_RECEIVE];
    return request_started(request, is_claimed ? take_claimed(request, transfer, ranges)
                                               : post(request, transfer, sender, ranges));
}

ssize_t receive_start(struct fid_ep *handle, const struct transfer *transfer)
{
    int error = check_flags(transfer);

    return error ? error : transfer_start(handle, transfer, receive_message);
}
