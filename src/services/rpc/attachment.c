/*
 * Where a request's attachment goes. A long one is received into a buffer of the server's. A lazy
 * one goes to the handler's buffers, in a task of the handler's own, so that it has all the options
 * of an operation. That task can outlast its request, whose end cancels it.
 */
#include "base/sized.h"
#include "services/rpc/server.h"

#include <stdlib.h>

#define PAGE_BYTES 4096

struct receive {
    qs_op task;
    uint64_t size;
};

/*
 * The heap serves when the pool cannot, so that `max_bytes` is the only limit. It also takes what
 * passes that limit because of slow callers, so that they do not use up the application's pool.
 */
bool attachment_allocate(struct request *request)
{
    struct request_attachment *attachment = &request->attachment;
    qs_server *server = request->server;
    size_t size = request->head.attachment_size;

    attachment->is_in_pool = server->pool_bytes + size <= server->options.max_bytes &&
                             qs_alloc(server->worker, size, &attachment->block) == QS_OK;
    if (attachment->is_in_pool)
        server->pool_bytes += size;
    else
        attachment->block = malloc(size + PAGE_BYTES - 1);
    if (!attachment->block)
        return false;
    uintptr_t start = (uintptr_t)attachment->block;
    request->incoming.attachment =
        (char *)attachment->block + (round_up(start, PAGE_BYTES) - start);
    return true;
}

void attachment_free(struct request *request)
{
    if (request->attachment.is_in_pool) {
        request->server->pool_bytes -= request->head.attachment_size;
        qs_free(request->server->worker, request->attachment.block);
    } else if (request->attachment.block) {
        free(request->attachment.block);
    }
    request->attachment = (struct request_attachment){0};
}

static void finish(qs_worker *worker, void *state, qs_event *event)
{
    struct receive *receive = state;

    (void)worker;
    event->kind = QS_EVENT_RECV;
    event->size = receive->size;
    if (event->status != QS_OK)
        event->effect = QS_EFFECT_CONSUMED;
    free(receive);
}

static void attachment_came(qs_worker *worker, const qs_event *event)
{
    const struct receive *receive = event->user;

    if (event->status == QS_OK && event->size != receive->size)
        qs_task_end(worker, receive->task, QS_BROKEN,
                    "the attachment is not of the size that its request gives");
    else
        qs_task_end(worker, receive->task, event->status, event->detail);
}

static qs_status move(struct request *request, struct receive *receive, const qs_range *ranges,
                      size_t count)
{
    qs_worker *worker = request->server->worker;

    const uint8_t *short_bytes = has_long_attachment(&request->head)
                                     ? NULL
                                     : request->bytes + attachment_offset(&request->head);

    if (short_bytes && ranges_are_host(worker, ranges, count)) {
        ranges_scatter(ranges, short_bytes, receive->size);
        return qs_task_end(worker, receive->task, QS_OK, NULL);
    }
    qs_op_options part = request_part(request, SPACE_ATTACHMENT, attachment_came);
    part.task = receive->task;
    part.user = receive;
    qs_status status =
        short_bytes
            ? qs_scatter(worker, short_bytes, receive->size, ranges, count, &part, NULL)
            : qs_recvv(worker, request->incoming.peer, request->id, ranges, count, &part, NULL);
    if (status != QS_OK) {
        qs_redirect(worker, receive->task, ignore_completion, NULL);
        qs_task_end(worker, receive->task, status, NULL);
    }
    return status;
}

static qs_status start(struct request *request, const qs_range *ranges, size_t count,
                       const qs_op_options *options)
{
    struct receive *receive = malloc(sizeof(*receive));

    if (!receive)
        return fail_with(QS_NO_RESOURCES);
    receive->size = request->head.attachment_size;
    qs_status status = qs_task(request->server->worker, request->incoming.peer, finish, receive,
                               options, &receive->task);
    if (status != QS_OK) {
        free(receive);
        return status;
    }
    request->attachment.receive = receive->task;
    monitor_note_transfer(request);
    return move(request, receive, ranges, count);
}

static qs_status check_attachment(const struct request *request, const qs_range *ranges,
                                  size_t count)
{
    uint64_t room = 0;
    qs_status status = ranges_measure(ranges, count, &room);

    if (status != QS_OK)
        return status;
    if (!request->is_lazy || request->attachment.is_requested)
        return FAIL(QS_INVALID, "the attachment is not lazy, or has been asked for; ask once, in a "
                                "method with QS_LAZY_ATTACHMENT");
    if (room < request->head.attachment_size)
        return FAIL(QS_INVALID, "the attachment has %llu bytes; give room for them all",
                    (unsigned long long)request->head.attachment_size);
    return QS_OK;
}

static qs_status read_options(const qs_op_options *given, qs_op_options *options)
{
    if (sized_read(options, sizeof(*options), given, "qs_op_options") != QS_OK)
        return QS_INVALID;
    if (options->flags & ~(uint32_t)QS_AFTER_STREAM)
        return FAIL(QS_INVALID, "this call does not take the flags 0x%x; clear them",
                    options->flags & ~(uint32_t)QS_AFTER_STREAM);
    if (options->timeout_ns == 0)
        options->timeout_ns = QS_FOREVER; /* It ends with its call. */
    return QS_OK;
}

qs_status qs_request_receive(qs_server *server, qs_request request, const qs_range *ranges,
                             size_t count, const qs_op_options *options, qs_op *op)
{
    struct request *held = NULL;
    qs_op_options full;
    qs_status status = request_find_held(server, request, &held);

    if (status == QS_OK)
        status = read_options(options, &full);
    if (status == QS_OK)
        status = check_attachment(held, ranges, count);
    if (status == QS_OK)
        status = request_ending(held);
    if (status == QS_OK)
        status = part_refusal(start(held, ranges, count, &full));
    if (status != QS_OK)
        return status;
    held->attachment.is_requested = true;
    if (op)
        *op = held->attachment.receive;
    return QS_OK;
}
