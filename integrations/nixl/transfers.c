/*
 * Transfers. Each post is one task, whose parts are batches of reads or writes and then the
 * notification. So one deadline and one cancel cover it all, and it ends only when it is quiet.
 */
#include "private.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define RUNNING 1 /* No qs_status is positive. */

struct transfer {
    struct backend *backend;
    bool is_write;
    atomic_int outcome; /* RUNNING, or a status. It is the one field that is read with no lock. */

    /* These are for the post that is running. */
    LIST_ENTRY(transfer) link;
    qs_op task;
    struct remote *remote;
    size_t batches_left;
    struct notification *notification; /* NULL if there is none. */

    size_t count;
    struct span spans[];
};

static bool covers(const struct memory *memory, uintptr_t address, size_t size)
{
    return address >= memory->address && size <= memory->size &&
           address - memory->address <= memory->size - size;
}

static qs_status check_spans(const struct backend *backend, const struct span *spans, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct region *local = region_find(backend, spans[i].local_region);
        const struct region *remote = region_find(backend, spans[i].remote_region);

        if (!local || !local->is_local || !remote)
            return REPORT(QS_STALE,
                          "descriptor %zu names memory that has been deregistered, or an agent "
                          "that has been removed; prepare the transfer again",
                          i);
        if (!covers(&local->memory, spans[i].local_address, spans[i].size) ||
            !covers(&remote->memory, spans[i].remote_address, spans[i].size))
            return REPORT(QS_OUT_OF_RANGE, "descriptor %zu reaches outside its registered memory",
                          i);
    }
    return QS_OK;
}

qs_status transfer_prepare(struct backend *backend, bool is_write, const struct span *spans,
                           size_t count, struct transfer **transfer)
{
    if (count == 0)
        return REPORT(QS_INVALID, "the transfer has no descriptors; give at least one");
    backend_enter(backend);
    qs_status status = check_spans(backend, spans, count);
    backend_leave(backend);
    if (status != QS_OK)
        return status;
    struct transfer *made = malloc(sizeof(*made) + count * sizeof(*spans));
    if (!made)
        return report_no_memory();
    *made = (struct transfer){.backend = backend, .is_write = is_write, .count = count};
    memcpy(made->spans, spans, count * sizeof(*spans));
    *transfer = made;
    return QS_OK;
}

static qs_op_options part_options(struct transfer *transfer, qs_callback callback)
{
    return QS_OP_OPTIONS(.flags = QS_FAIL_FAST, .task = transfer->task, .callback = callback,
                         .user = transfer);
}

static void last_part_ended(qs_worker *worker, const qs_event *event)
{
    const struct transfer *transfer = event->user;

    qs_task_end(worker, transfer->task, event->status, event->detail);
}

/* A batch succeeds only once its bytes are in place, so the notification cannot overtake them. */
static void batch_ended(qs_worker *worker, const qs_event *event)
{
    struct transfer *transfer = event->user;

    if (event->status == QS_OK && --transfer->batches_left > 0)
        return;
    if (event->status != QS_OK || !transfer->notification) {
        last_part_ended(worker, event);
        return;
    }
    qs_status status = notification_start(transfer->backend, transfer->notification,
                                          part_options(transfer, last_part_ended));
    if (status != QS_OK)
        qs_task_end(worker, transfer->task, status, qs_last_error());
}

/*
 * Turns the spans from @p first on into as many pieces as one operation takes, and counts them.
 * That is at most QS_MAX_RANGES, with the memory of at most one GPU.
 */
static size_t fill_batch(const struct transfer *transfer, size_t first, qs_piece *pieces)
{
    const struct memory *gpu = NULL;
    size_t count = 0;

    for (; first + count < transfer->count && count < QS_MAX_RANGES; count++) {
        const struct span *span = &transfer->spans[first + count];
        const struct memory *local = &region_find(transfer->backend, span->local_region)->memory;
        const struct region *remote = region_find(transfer->backend, span->remote_region);

        if (gpu && local->device != gpu->device)
            break;
        if (local->kind == QS_MEMORY_CUDA)
            gpu = local;
        pieces[count] = (qs_piece){&remote->remote, span->remote_address - remote->memory.address,
                                   (void *)span->local_address, span->size};
    }
    return count;
}

/* A failure here ends the task, whose completion waits for the batches that did start. */
static void start_batches(struct transfer *transfer)
{
    qs_worker *worker = transfer->backend->worker;
    qs_op_options options = part_options(transfer, batch_ended);
    qs_piece *pieces = malloc(sizeof(*pieces) *
                              (transfer->count < QS_MAX_RANGES ? transfer->count : QS_MAX_RANGES));
    qs_status status = pieces ? QS_OK : QS_NO_RESOURCES;

    transfer->batches_left = 0;
    for (size_t first = 0, count; first < transfer->count && status == QS_OK; first += count) {
        count = fill_batch(transfer, first, pieces);
        transfer->batches_left++;
        status = (transfer->is_write ? qs_writev : qs_readv)(worker, transfer->remote->peer, pieces,
                                                             count, &options, NULL);
    }
    if (status != QS_OK)
        qs_task_end(worker, transfer->task, status, pieces ? qs_last_error() : NULL);
    free(pieces);
}

static void task_ended(qs_worker *worker, const qs_event *event)
{
    struct transfer *transfer = event->user;

    (void)worker;
    if (event->status != QS_OK && event->status != QS_CANCELLED)
        report_line("a %s agent '%s' at %s failed: %s",
                    transfer->is_write ? "write to" : "read from", transfer->remote->name,
                    transfer->remote->address, event->detail);
    LIST_REMOVE(transfer, link);
    free(transfer->notification);
    transfer->outcome = event->status;
    backend_announce_ending(transfer->backend);
}

static qs_status start(struct transfer *transfer, struct bytes agent, const struct bytes *message)
{
    struct backend *backend = transfer->backend;
    qs_status status = check_spans(backend, transfer->spans, transfer->count);

    transfer->notification = NULL;
    if (status == QS_OK)
        status = remote_reach(backend, agent, &transfer->remote);
    if (status == QS_OK && message)
        status = notification_new(backend, transfer->remote, *message, &transfer->notification);
    if (status != QS_OK)
        return status;
    status = qs_task(backend->worker, QS_ANY_PEER, NULL, NULL,
                     &QS_OP_OPTIONS(.callback = task_ended, .user = transfer), &transfer->task);
    if (status != QS_OK) {
        free(transfer->notification);
        return REPORT(status, "cannot start a transfer: %s", qs_last_error());
    }
    LIST_INSERT_HEAD(&backend->running, transfer, link);
    start_batches(transfer);
    return QS_OK;
}

qs_status transfer_post(struct transfer *transfer, struct bytes agent,
                        const struct bytes *notification)
{
    if (transfer->outcome == RUNNING)
        return REPORT(QS_BUSY, "the transfer is still running; post it again once it has ended");
    backend_enter(transfer->backend);
    qs_status status = start(transfer, agent, notification);
    transfer->outcome = status == QS_OK ? RUNNING : status;
    backend_leave(transfer->backend);
    return status;
}

bool transfer_has_ended(const struct transfer *transfer, qs_status *status)
{
    int outcome = transfer->outcome;

    if (outcome != RUNNING)
        *status = (qs_status)outcome;
    return outcome != RUNNING;
}

void transfer_release(struct transfer *transfer)
{
    struct backend *backend = transfer->backend;

    backend_enter(backend);
    if (transfer->outcome == RUNNING)
        qs_cancel(backend->worker, transfer->task);
    while (transfer->outcome == RUNNING)
        backend_await_ending(backend);
    backend_leave(backend);
    free(transfer);
}

typedef bool (*transfer_filter)(const struct transfer *transfer, const void *subject);

/* Cancels the running transfers that pass the filter, and says whether there were any. */
static bool cancel_all(struct backend *backend, transfer_filter passes, const void *subject)
{
    bool has_any = false;

    for (struct transfer *each = LIST_FIRST(&backend->running); each;
         each = LIST_NEXT(each, link)) {
        if (passes(each, subject)) {
            qs_cancel(backend->worker, each->task);
            has_any = true;
        }
    }
    return has_any;
}

static bool uses_region(const struct transfer *transfer, const void *id)
{
    for (size_t i = 0; i < transfer->count; i++) {
        if (transfer->spans[i].local_region == *(const region_id *)id)
            return true;
    }
    return false;
}

static bool has_remote(const struct transfer *transfer, const void *remote)
{
    return transfer->remote == remote;
}

void transfers_stop_in_region(struct backend *backend, region_id local_region)
{
    while (cancel_all(backend, uses_region, &local_region))
        backend_await_ending(backend);
}

void transfers_stop_with_remote(struct backend *backend, const struct remote *remote)
{
    while (cancel_all(backend, has_remote, remote))
        backend_await_ending(backend);
}
