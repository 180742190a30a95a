/* Sending messages, tagged or not. */
#include "objects.h"

#define SEND_FLAGS (TRANSMIT_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE | FI_MATCH_COMPLETE)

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

qs_status send_issue(struct request *request)
{
    const struct outgoing *outgoing = &request->outgoing;
    const qs_op_options options =
        QS_OP_OPTIONS(.flags = flags_for(outgoing->flags), .data = outgoing->data,
                      .space = outgoing->space, .deadline_ns = outgoing->deadline_ns,
                      .user = request);

    return qs_sendv(request->endpoint->worker, outgoing->target->peer, outgoing->key,
                    outgoing->ranges, outgoing->count, &options, &request->op);
}

/* The short way, with no operation. Returns whether the library took a copy of the message. */
static bool inject(const struct endpoint *endpoint, struct contact *contact,
                   const struct transfer *transfer, qs_range range)
{
    const qs_op_options options =
        QS_OP_OPTIONS(.flags = flags_for(transfer->flags), .data = transfer->data,
                      .space = space_of(transfer));

    if (transfer->count > 1 || range.size > MAX_INJECT_BYTES ||
        (options.flags & (QS_CONFIRM | QS_UNTIL_RECEIVED)) || !order_is_idle(&contact->order) ||
        qs_inject(endpoint->worker, contact->peer, transfer->tag, range.address, range.size,
                  &options) != QS_OK)
        return false;
    contact->order.sends++;
    return true;
}

static int send_message(struct endpoint *endpoint, const struct transfer *transfer)
{
    qs_range ranges[MAX_IOV];
    size_t size = 0;
    struct contact *contact = NULL;
    int error = transfer_check(endpoint, &endpoint->transmit, transfer, ranges, &size);

    if (!error)
        error = contact_find(endpoint, transfer->address, &contact);
    if (error)
        return error;
    struct counter *counter = endpoint->counters[COUNT_SEND];
    bool is_silent = transfer->flags & SILENT;
    if (is_silent && inject(endpoint, contact, transfer, ranges[0])) {
        if (counter)
            counter_count(counter, true);
        return 0;
    }
    struct request *request =
        request_begin(endpoint, &endpoint->transmit, transfer, transfer->kind | FI_SEND);
    if (!request)
        return -FI_EAGAIN;
    request->counter = counter;
    if (!is_silent && inject(endpoint, contact, transfer, ranges[0])) {
        request_finish(request, QS_OK, NULL);
        return 0;
    }
    request->outgoing = outgoing_of(transfer, KIND_SEND);
    request->outgoing.target = contact;
    memcpy(request->outgoing.ranges, ranges, request->outgoing.count * sizeof(qs_range));
    error = request_copy_if_injected(request, size);
    return error ? error : order_submit(request);
}

ssize_t send_start(struct fid_ep *handle, const struct transfer *transfer)
{
    if (transfer->flags & ~(SEND_FLAGS | SILENT))
        return -FI_EBADFLAGS;
    return transfer_start(handle, transfer, send_message);
}
