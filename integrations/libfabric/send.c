/* Sending messages, tagged or not. */
#include "objects.h"

#define SEND_FLAGS (TRANSMIT_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE | FI_MATCH_COMPLETE)

static void sent(qs_worker *worker, const qs_event *event)
{
    request_finish(event->user, event->status, event->detail);
}

static uint32_t flags_for(uint64_t flags)
{
    uint32_t result = flags & FI_MORE ? QS_MORE : QS_NOW;

    if (flags & FI_REMOTE_CQ_DATA)
        result |= QS_WITH_DATA;
    if (flags & (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE))
        result |= QS_UNTIL_RECEIVED;
    else if (flags & FI_TRANSMIT_COMPLETE)
        result |= QS_CONFIRM;
    return result;
}

static int send_message(struct endpoint *endpoint, const struct transfer *transfer)
{
    qs_range ranges[MAX_IOV];
    size_t count = transfer->count;
    size_t size = 0;
    struct contact *contact = NULL;
    int error = transfer_check(endpoint, &endpoint->transmit, transfer, ranges, &size);

    if (!error)
        error = contact_find(endpoint, transfer->address, &contact);
    if (error)
        return error;
    qs_op_options options = QS_OP_OPTIONS(.flags = flags_for(transfer->flags),
                                          .data = transfer->data, .space = space_of(transfer));
    struct request *request =
        request_begin(endpoint, &endpoint->transmit, transfer, transfer->kind | FI_SEND);
    if (!request)
        return -FI_EAGAIN;
    if (count <= 1 && size <= MAX_INJECT_BYTES &&
        !(options.flags & (QS_CONFIRM | QS_UNTIL_RECEIVED)) &&
        qs_inject(endpoint->worker, contact->peer, transfer->tag, ranges[0].address, size,
                  &options) == QS_OK) {
        request_finish(request, QS_OK, NULL);
        return 0;
    }
    if ((transfer->flags & FI_INJECT) && !request_copy(request, ranges, &count, size))
        return request_started(request, QS_AGAIN);
    options.callback = sent;
    options.user = request;
    return request_started(request, qs_sendv(endpoint->worker, contact->peer, transfer->tag, ranges,
                                             count, &options, &request->op));
}

ssize_t send_start(struct fid_ep *handle, const struct transfer *transfer)
{
    if (transfer->flags & ~(SEND_FLAGS | SILENT))
        return -FI_EBADFLAGS;
    return transfer_start(handle, transfer, send_message);
}
