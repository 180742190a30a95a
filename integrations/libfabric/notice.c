/*
 * An access needs no help from the memory's owner, who therefore does not see it. So where the
 * owner counts accesses, or the access has remote CQ data, a *notice* follows it: a message whose
 * tag is the region's key.
 */
#include "objects.h"

#include <endian.h>

enum notice_flags {
    NOTICE_ATOMIC = 1 << 0,
    NOTICE_FETCHES = 1 << 1,
    NOTICE_CHANGES = 1 << 2
};

static uint64_t notice_flags_of(const struct outgoing *outgoing)
{
    return (outgoing->kind == KIND_ATOMIC ? NOTICE_ATOMIC : 0U) |
           (outgoing_fetches(outgoing) ? NOTICE_FETCHES : 0U) |
           (outgoing_changes(outgoing) ? NOTICE_CHANGES : 0U);
}

qs_status notice_send(struct request *request, qs_callback done)
{
    const struct outgoing *outgoing = &request->outgoing;
    bool confirms = outgoing->flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE);
    const qs_op_options options =
        QS_OP_OPTIONS(.flags = QS_NOW | (confirms ? QS_CONFIRM : 0U) |
                               (outgoing->flags & FI_REMOTE_CQ_DATA ? QS_WITH_DATA : 0U),
                      .data = outgoing->data, .space = SPACE_NOTICES,
                      .deadline_ns = outgoing->deadline_ns, .callback = done, .user = request);

    request->notice =
        (struct notice){htole64(request->entry.len), htole64(notice_flags_of(outgoing))};
    return qs_send(request->endpoint->worker, outgoing->target->peer, outgoing->key,
                   &request->notice, sizeof(request->notice), &options, &request->op);
}

static void take_notice(struct request *request, const qs_event *event)
{
    struct endpoint *endpoint = request->endpoint;
    uint64_t flags = le64toh(request->notice.flags);
    bool fetches = flags & NOTICE_FETCHES;

    if (flags & NOTICE_CHANGES)
        regions_count_change(endpoint->domain, event->tag);
    request->counter = endpoint->counters[fetches ? COUNT_REMOTE_READ : COUNT_REMOTE_WRITE];
    request->entry.flags =
        (flags & NOTICE_ATOMIC ? FI_ATOMIC : FI_RMA) | (fetches ? FI_REMOTE_READ : FI_REMOTE_WRITE);
    request->entry.len = le64toh(request->notice.size);
    if (event->flags & QS_WITH_DATA) {
        receive_finish_matched(request, event, QS_OK);
        return;
    }
    request->reports_success = false;
    request_finish(request, QS_OK, NULL);
}

static void received_notice(qs_worker *worker, const qs_event *event)
{
    struct request *request = event->user;
    struct endpoint *endpoint = request->endpoint;

    if (event->status == QS_OK && event->size == sizeof(request->notice))
        take_notice(request, event);
    else
        request_drop(request);
    if (!endpoint->is_closing)
        notice_await(endpoint);
}

/* While the domain is full, notices stay unmatched, which in the end slows their senders. */
OUT_OF_LINE void notice_await(struct endpoint *endpoint)
{
    struct request *request =
        request_begin(endpoint, &endpoint->receive, &(struct transfer){.flags = FI_COMPLETION}, 0);
    const qs_op_options options =
        QS_OP_OPTIONS(.callback = received_notice, .user = request, .timeout_ns = QS_FOREVER,
                      .tag_ignore = UINT64_MAX, .space = SPACE_NOTICES);

    endpoint->lacks_notice_receive =
        !request || qs_recv(endpoint->worker, QS_ANY_PEER, 0, &request->notice,
                            sizeof(request->notice), &options, &request->op) != QS_OK;
    if (request && endpoint->lacks_notice_receive)
        request_drop(request);
}
