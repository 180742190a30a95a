/*
 * The life of a read, a write or an atomic operation:
 *
 *   [ask the owner for the key's grant] -> the access itself -> [a notice to the owner]
 *
 * A grant is remembered. A key can be closed and registered anew, so one that fails is asked for
 * once more.
 */
#include "objects.h"

#include <endian.h>

#define ACCESS_FLAGS (TRANSMIT_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE | SILENT)

static bool may_ask_again(const struct request *request, qs_status status)
{
    return !request->outgoing.has_asked && !request->is_cancelled &&
           (status == QS_REVOKED || status == QS_DENIED || status == QS_OUT_OF_RANGE);
}

static void noticed(qs_worker *worker, const qs_event *event)
{
    order_finish(event->user, event->status, event->detail);
}

static void accessed(qs_worker *worker, const qs_event *event)
{
    struct request *request = event->user;
    struct outgoing *outgoing = &request->outgoing;
    bool is_atomic = outgoing->kind == KIND_ATOMIC;

    if (may_ask_again(request, event->status) && (!is_atomic || event->effect == QS_EFFECT_NONE)) {
        outgoing->must_ask = true;
        order_retry(request);
        return;
    }
    if (event->status == QS_OK && is_atomic)
        atomic_deliver(request);
    if (event->status != QS_OK || !outgoing->sends_notice) {
        order_finish(request, event->status, event->detail);
        return;
    }
    qs_status status = notice_send(request, noticed);
    if (status != QS_OK)
        order_finish(request, status, qs_last_error());
}

static qs_status use_grant(struct request *request, const struct known_key *known)
{
    struct outgoing *outgoing = &request->outgoing;
    qs_worker *worker = request->endpoint->worker;
    qs_peer peer = outgoing->target->peer;
    const qs_op_options options =
        QS_OP_OPTIONS(.callback = accessed, .user = request, .deadline_ns = outgoing->deadline_ns);
    qs_piece pieces[MAX_IOV];
    uint64_t offset = outgoing->address - known->base;

    outgoing->sends_notice = known->wants_notices || (outgoing->flags & FI_REMOTE_CQ_DATA);
    if (outgoing->kind == KIND_ATOMIC) {
        order_note_atomic(request, &known->remote);
        return qs_atomic(worker, peer, &known->remote, offset, &outgoing->atomic, &options,
                         &request->op);
    }
    for (size_t i = 0; i < outgoing->count; i++) {
        const qs_range *range = &outgoing->ranges[i];

        pieces[i] = (qs_piece){&known->remote, offset, range->address, range->size};
        offset += range->size;
    }
    return (outgoing->kind == KIND_READ ? qs_readv : qs_writev)(
        worker, peer, pieces, outgoing->count, &options, &request->op);
}

static void answered(qs_worker *worker, const qs_event *event)
{
    struct request *request = event->user;
    struct outgoing *outgoing = &request->outgoing;
    const struct key_answer *answer = &outgoing->answer;

    if (event->status != QS_OK) {
        order_finish(request, event->status, event->detail);
        return;
    }
    if (request->is_cancelled || event->size != sizeof(*answer)) {
        order_finish(request, request->is_cancelled ? QS_CANCELLED : QS_BROKEN, NULL);
        return;
    }
    struct known_key known = {.key = outgoing->key,
                              .base = le64toh(answer->base),
                              .wants_notices = answer->wants_notices != 0};
    outgoing->target->order.arrived_sends = outgoing->earlier_sends;
    qs_status status = qs_grant_import(answer->grant, sizeof(answer->grant), &known.remote);
    if (status == QS_OK) {
        keys_remember(&outgoing->target->keys, &known);
        status = use_grant(request, &known);
    }
    if (status != QS_OK)
        order_finish(request, status, qs_last_error());
}

/* The call is a message behind the earlier sends, so its answer also shows that they arrived. */
static qs_status ask(struct request *request)
{
    struct outgoing *outgoing = &request->outgoing;
    uint64_t key = htole64(outgoing->key);
    const qs_call_arguments call =
        QS_CALL(.method = KEY_METHOD, .body = &key, .body_size = sizeof(key),
                .response = &outgoing->answer, .response_capacity = sizeof(outgoing->answer));

    outgoing->has_asked = true;
    outgoing->earlier_sends = outgoing->target->order.sends;
    if (outgoing->kind == KIND_ATOMIC)
        order_note_atomic(request, NULL);
    return qs_call(
        request->endpoint->worker, outgoing->target->peer, &call,
        &QS_OP_OPTIONS(.callback = answered, .user = request, .deadline_ns = outgoing->deadline_ns),
        &request->op);
}

static bool allows(const struct known_key *known, const struct request *request)
{
    const struct outgoing *outgoing = &request->outgoing;
    uint32_t needed = (outgoing_fetches(outgoing) ? QS_ACCESS_READ : 0U) |
                      (outgoing_changes(outgoing) ? QS_ACCESS_WRITE : 0U);
    uint64_t offset = outgoing->address - known->base;

    return (known->remote.access & needed) == needed && offset <= known->remote.size &&
           request->entry.len <= known->remote.size - offset;
}

const struct known_key *access_find_key(const struct request *request)
{
    const struct outgoing *outgoing = &request->outgoing;
    const struct known_key *known = keys_recall(&outgoing->target->keys, outgoing->key);

    return known && allows(known, request) && !outgoing->must_ask &&
                   !order_awaits_sends(&outgoing->target->order, outgoing->kind)
               ? known
               : NULL;
}

qs_status access_issue(struct request *request)
{
    const struct known_key *known = access_find_key(request);

    return known ? use_grant(request, known) : ask(request);
}

static int access_memory(struct endpoint *endpoint, const struct transfer *transfer)
{
    bool is_read = transfer->kind == FI_READ;
    struct outgoing outgoing = outgoing_of(transfer, is_read ? KIND_READ : KIND_WRITE);
    size_t size = 0;
    int error = transfer_check(endpoint, &endpoint->transmit, transfer, outgoing.ranges, &size);

    if (!error && size > transfer->remote.len)
        error = -FI_EINVAL;
    if (!error)
        error = contact_find(endpoint, transfer->address, &outgoing.target);
    if (error)
        return error;
    struct request *request =
        request_begin(endpoint, &endpoint->transmit, transfer, FI_RMA | transfer->kind);
    if (!request)
        return -FI_EAGAIN;
    request->counter = endpoint->counters[is_read ? COUNT_READ : COUNT_WRITE];
    request->entry.len = size;
    request->outgoing = outgoing;
    error = request_copy_if_injected(request, size);
    return error ? error : order_submit(request);
}

ssize_t access_start(struct fid_ep *handle, const struct transfer *transfer)
{
    if ((transfer->flags & ~ACCESS_FLAGS) ||
        (transfer->kind == FI_READ && (transfer->flags & (FI_INJECT | FI_REMOTE_CQ_DATA))))
        return -FI_EBADFLAGS;
    return transfer_start(handle, transfer, access_memory);
}
