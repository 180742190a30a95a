/* Checks each call before it goes to the disk. */
#include "services/volume/server/service.h"

#include "base/service.h"

#include <quiesce/peer.h>

#define MALFORMED(fault) "the request is malformed: " fault "; use the library's client"

static bool has_one_writer(const struct volume_service *service)
{
    return !(service->queue.description.flags & (QS_VOLUME_READ_ONLY | QS_VOLUME_SHARED));
}

/* The room for a reply's attachment is what counts against the limit on bytes in flight. */
static bool has_room_for_data(const qs_incoming *call, const struct volume_request *request)
{
    if (request->action == VOLUME_EXTENTS)
        return call->response_capacity >= VOLUME_EXTENT_BYTES;
    if (request->action != VOLUME_READ)
        return true;
    if (call->reply_attachment_capacity > 0)
        return request->size <= call->reply_attachment_capacity;
    return request->size <= min_u64(call->response_capacity, VOLUME_SHORT_READ_BYTES);
}

static qs_status check_request(const struct volume_service *service, const qs_incoming *call,
                               const struct volume_request *request, struct failure *failure)
{
    const struct volume_rule *rule = &volume_rules[request->action];
    const struct volume_description *volume = &service->queue.description;
    bool is_writers_flush = request->action == VOLUME_FLUSH && request->term != VOLUME_NO_TERM;

    if (request->size > rule->max_bytes)
        return FAIL_INTO(failure, QS_INVALID, MALFORMED("its range is too long"));
    if (call->attachment_size != (request->action == VOLUME_WRITE ? request->size : 0))
        return FAIL_INTO(failure, QS_INVALID, MALFORMED("its attachment has the wrong size"));
    if (!has_room_for_data(call, request))
        return FAIL_INTO(failure, QS_INVALID, MALFORMED("it has no room for the data"));
    /* A describe is checked once the image has been measured again. */
    if (request->volume_size > volume->size && request->action != VOLUME_DESCRIBE &&
        request->action != VOLUME_RELEASE)
        return disk_shrunk(failure, volume->size, request->volume_size)->status;
    if (rule->is_change && (volume->flags & QS_VOLUME_READ_ONLY))
        return FAIL_INTO(failure, QS_READ_ONLY,
                         "cannot %s: the volume is read-only; serve it for writing", rule->verb);
    if (volume_request_check(request, failure) != QS_OK)
        return failure->status;
    if ((rule->is_change || is_writers_flush) && has_one_writer(service))
        return writer_check(&service->writer, request->term, failure);
    return QS_OK;
}

/* The old term ends here, and the answer waits until the disk is done with it. */
static void take_claim(struct volume_service *service, const qs_incoming *call,
                       struct volume_request *request)
{
    const struct volume_claimant claimant =
        volume_claimant_decode((const uint8_t *)call->body + VOLUME_REQUEST_BYTES);
    struct writer *writer = &service->writer;
    uint64_t old_term = writer->claim.term;
    struct failure failure;

    if (writer_claim(writer, &claimant, request->term, call->peer, &failure) != QS_OK) {
        io_refuse(&service->queue, call->request, &failure);
        return;
    }
    if (writer->claim.term != old_term) {
        service->queue.figures.claims++;
        qs_log(writer->worker, QS_LOG_INFO,
               FAILURE(QS_OK, "the volume's writer is now %s", claimant.name)->text);
    }
    request->term = writer->claim.term;
    io_fence(&service->queue);
    io_start(&service->queue, call, request);
}

static void take_release(struct volume_service *service, const qs_incoming *call,
                         const struct volume_request *request)
{
    if (!writer_release(&service->writer, request->term)) {
        io_describe(&service->queue, call->request);
        return;
    }
    io_fence(&service->queue);
    io_start(&service->queue, call, request);
}

static void dispatch(struct volume_service *service, const qs_incoming *call,
                     struct volume_request *request)
{
    /* The term in a claim is not its sender's. */
    if (request->action != VOLUME_CLAIM)
        writer_note_request(&service->writer, request->term, call->peer);
    if (request->action == VOLUME_RELEASE)
        take_release(service, call, request);
    else if (request->action != VOLUME_CLAIM)
        io_start(&service->queue, call, request);
    else if (has_one_writer(service))
        take_claim(service, call, request);
    else
        io_describe(&service->queue, call->request);
}

static bool is_for_this_volume(const struct volume_service *service,
                               const struct volume_request *request)
{
    return strcmp(request->id, service->queue.description.id) == 0 ||
           (request->action == VOLUME_DESCRIBE && !request->id[0]);
}

static void take_call(qs_server *calls, const qs_incoming *call)
{
    const struct volume_method *method = call->user;
    struct volume_service *service = method->service;
    struct io_queue *queue = &service->queue;
    const qs_peer peer = call->peer;
    struct volume_request request;
    struct failure failure;

    if (call->size !=
        (method->action == VOLUME_CLAIM ? VOLUME_MAX_BODY_BYTES : VOLUME_REQUEST_BYTES)) {
        io_refuse(queue, call->request,
                  FAILURE(QS_INVALID, MALFORMED("its body has the wrong size")));
        return;
    }
    volume_request_decode(method->action, call->body, &request);
    if (!is_for_this_volume(service, &request)) {
        io_refuse(queue, call->request, FAILURE(QS_NOT_FOUND, "%s", queue->description.id));
        /* This ends the client's association, so that it looks its server's name up again. */
        qs_close(qs_server_worker(calls), peer, &QS_OP_OPTIONS(.callback = ignore_completion),
                 NULL);
    } else if (check_request(service, call, &request, &failure) != QS_OK) {
        io_refuse(queue, call->request, &failure);
    } else {
        dispatch(service, call, &request);
    }
}

static void take_abandoned_call(qs_server *calls, const qs_incoming *call)
{
    const struct volume_method *method = call->user;

    (void)calls;
    io_abandon(&method->service->queue, call->request);
}

qs_status volume_service_open(struct volume_service *service, qs_worker *worker,
                              struct volume_disk *disk,
                              const struct volume_description *description,
                              const struct volume_claim *recorded)
{
    writer_init(&service->writer, worker, recorded);
    io_init(&service->queue, disk, &service->writer, description);
    qs_status status = qs_server_open(worker, NULL, &service->queue.calls);
    for (unsigned action = 0; status == QS_OK && action < VOLUME_ACTIONS; action++) {
        service->methods[action] = (struct volume_method){service, action};
        status = qs_server_method(
            service->queue.calls, volume_rules[action].method, take_call,
            &QS_METHOD_OPTIONS(.user = &service->methods[action],
                               .abandoned = action == VOLUME_READ ? NULL : take_abandoned_call,
                               .max_body_bytes = VOLUME_MAX_BODY_BYTES,
                               .max_attachment_bytes = VOLUME_MAX_DATA_BYTES));
    }
    return status;
}

void volume_service_free(struct volume_service *service)
{
    if (service->queue.disk)
        io_free_all(&service->queue);
}
