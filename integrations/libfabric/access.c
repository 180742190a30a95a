/*
 * Reads and writes. A key stands for a grant, which is asked of the owner on first use and then
 * remembered. A key can be closed and registered anew, so a remembered grant that fails is asked
 * for once more.
 */
#include "objects.h"

#include <endian.h>
#include <search.h>

#define ACCESS_FLAGS (TRANSMIT_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE | SILENT)

struct known_key {
    uint64_t key; /* First, for compare_keys(). */
    uint64_t base;
    qs_remote remote;
};

void access_forget_keys(struct contact *contact)
{
    tdestroy(contact->keys, free);
    contact->keys = NULL;
    contact->key_count = 0;
}

static struct known_key *recall(const struct contact *contact, uint64_t key)
{
    struct known_key **found = tfind(&key, &contact->keys, compare_keys);

    return found ? *found : NULL;
}

/* Caches a key. If memory is short it is not cached, and its next use asks again. */
static void remember(struct contact *contact, const struct known_key *learned)
{
    struct known_key *known = recall(contact, learned->key);

    if (known) {
        *known = *learned;
        return;
    }
    if (contact->key_count == MAX_REGIONS)
        access_forget_keys(contact);
    known = malloc(sizeof(*known));
    if (!known)
        return;
    *known = *learned;
    if (tsearch(known, &contact->keys, compare_keys))
        contact->key_count++;
    else
        free(known);
}

static void finish(struct request *request, qs_status status, const char *detail)
{
    request->access.target->accesses--;
    request_finish(request, status, detail);
}

static bool may_ask_again(const struct request *request, qs_status status)
{
    return !request->access.has_asked && !request->is_cancelled &&
           (status == QS_REVOKED || status == QS_DENIED || status == QS_OUT_OF_RANGE);
}

static qs_status ask(struct request *request);

static void accessed(qs_worker *worker, const qs_event *event)
{
    struct request *request = event->user;

    if (!may_ask_again(request, event->status) || ask(request) != QS_OK)
        finish(request, event->status, event->detail);
}

static qs_status issue(struct request *request, const struct known_key *known)
{
    const struct access *access = &request->access;
    qs_worker *worker = request->endpoint->worker;
    qs_op_options options = QS_OP_OPTIONS(.callback = accessed, .user = request);
    qs_piece pieces[MAX_IOV];
    uint64_t offset = access->address - known->base;

    for (size_t i = 0; i < access->count; i++) {
        pieces[i] =
            (qs_piece){&known->remote, offset, access->ranges[i].address, access->ranges[i].size};
        offset += access->ranges[i].size;
    }
    if (request->entry.flags & FI_READ)
        return qs_readv(worker, access->target->peer, pieces, access->count, &options,
                        &request->op);
    if (access->flags & FI_REMOTE_CQ_DATA) {
        bool confirms = access->flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE);

        options.flags = QS_NOTIFY | QS_WITH_DATA | (confirms ? QS_CONFIRM : 0);
        options.data = access->data;
        options.notify_tag = request->entry.len;
        options.space = SPACE_WRITE_DATA;
    }
    return qs_writev(worker, access->target->peer, pieces, access->count, &options, &request->op);
}

static void answered(qs_worker *worker, const qs_event *event)
{
    struct request *request = event->user;
    const struct key_answer *answer = &request->access.answer;
    struct known_key known = {.key = request->access.key};

    if (event->status != QS_OK) {
        finish(request, event->status, event->detail);
        return;
    }
    if (request->is_cancelled || event->size != sizeof(*answer)) {
        finish(request, request->is_cancelled ? QS_CANCELLED : QS_BROKEN, NULL);
        return;
    }
    known.base = le64toh(answer->base);
    qs_status status = qs_grant_import(answer->grant, sizeof(answer->grant), &known.remote);
    if (status == QS_OK) {
        remember(request->access.target, &known);
        status = issue(request, &known);
    }
    if (status != QS_OK)
        finish(request, status, qs_last_error());
}

static qs_status ask(struct request *request)
{
    struct access *access = &request->access;
    uint64_t key = htole64(access->key);
    const qs_call_arguments call =
        QS_CALL(.method = KEY_METHOD, .body = &key, .body_size = sizeof(key),
                .response = &access->answer, .response_capacity = sizeof(access->answer));

    access->has_asked = true;
    return qs_call(request->endpoint->worker, access->target->peer, &call,
                   &QS_OP_OPTIONS(.callback = answered, .user = request), &request->op);
}

static int access_memory(struct endpoint *endpoint, const struct transfer *transfer)
{
    struct access access = {.count = transfer->count ? transfer->count : 1,
                            .address = transfer->remote.addr,
                            .key = transfer->remote.key,
                            .flags = transfer->flags,
                            .data = transfer->data};
    size_t size = 0;
    int error = transfer_check(endpoint, &endpoint->transmit, transfer, access.ranges, &size);

    if (!error && size > transfer->remote.len)
        error = -FI_EINVAL;
    if (!error)
        error = contact_find(endpoint, transfer->address, &access.target);
    if (error)
        return error;
    struct request *request =
        request_begin(endpoint, &endpoint->transmit, transfer, FI_RMA | transfer->kind);
    if (!request)
        return -FI_EAGAIN;
    if ((transfer->flags & FI_INJECT) && !request_copy(request, access.ranges, &access.count, size))
        return request_started(request, QS_AGAIN);
    request->entry.len = size;
    request->access = access;
    const struct known_key *known = recall(access.target, access.key);
    qs_status status = known ? issue(request, known) : QS_REVOKED;
    if (may_ask_again(request, status))
        status = ask(request);
    access.target->accesses += status == QS_OK;
    return request_started(request, status);
}

ssize_t access_start(struct fid_ep *handle, const struct transfer *transfer)
{
    if ((transfer->flags & ~ACCESS_FLAGS) ||
        (transfer->kind == FI_READ && (transfer->flags & (FI_INJECT | FI_REMOTE_CQ_DATA))))
        return -FI_EBADFLAGS;
    return transfer_start(handle, transfer, access_memory);
}
