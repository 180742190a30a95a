/*
 * Operations that move nothing themselves: tasks, whose holds are their parts, timers and watches.
 */
#include "core/peer.h"

#include <errno.h>

static COLD qs_status check_unique(const qs_worker *worker, qs_finish_function finish)
{
    const struct op *op = NULL;

    for (uint32_t index = 0; (op = table_next(&worker->ops, &index));) {
        if (op->notice.kind == QS_EVENT_TASK && op->state == OP_RUNNING &&
            op->whole.finish == finish)
            return FAIL(QS_BUSY, "the worker runs such a task already; end that first");
    }
    return QS_OK;
}

HOT_PATH qs_status qs_task(qs_worker *worker, qs_peer peer, qs_finish_function finish, void *state,
                           const qs_op_options *options, qs_op *task)
{
    qs_op_options room;
    struct peer *tied = NULL;
    struct op *op = NULL;
    qs_status status =
        op_read_options(worker, &options, &room, QS_UNIQUE | QS_SERVICE | QS_RECONNECT);

    if (LIKELY(status == QS_OK) && (options->flags & QS_RECONNECT))
        reconnect_catch_up(worker);
    if (LIKELY(status == QS_OK) && UNLIKELY(options->flags & QS_UNIQUE))
        status = check_unique(worker, finish);
    if (LIKELY(status == QS_OK) && options->deadline_ns != 0 &&
        UNLIKELY(qs_has_passed(options->deadline_ns)))
        status = fail_with(QS_TIMED_OUT);
    if (LIKELY(status == QS_OK) && peer.id != QS_ANY_PEER.id)
        status = peer_find(worker, peer, &tied);
    if (LIKELY(status == QS_OK) && tied)
        status = peer_admit(tied, options);
    if (LIKELY(status == QS_OK))
        status = op_new(worker, QS_EVENT_TASK, options, &op);
    if (UNLIKELY(status != QS_OK))
        return status;
    op_commit(op, tied, task);
    op->stage = STAGE_TASK;
    op->effect = QS_EFFECT_UNKNOWN;
    op->calls_back = true;
    op->whole.finish = finish;
    op->whole.state = state;
    op->whole.attachment_size = 0;
    op->whole.kind = QS_EVENT_TASK;
    op->whole.reconnect =
        tied && UNLIKELY(!tied->primary) && (op->flags & QS_RECONNECT) ? tied->reconnects + 1 : 0;
    worker->service_count += (options->flags & QS_SERVICE) != 0;
    if (tied)
        list_append(&tied->tasks, &op->notice.link);
    op_start_deadline(op);
    return QS_OK;
}

HOT_PATH qs_status qs_task_end(qs_worker *worker, qs_op task, qs_status status, const char *detail)
{
    struct op *op = NULL;
    qs_status refusal = op_find(worker, task, &op);

    if (UNLIKELY(refusal != QS_OK))
        return refusal;
    if (UNLIKELY(op->notice.kind != QS_EVENT_TASK || status > QS_OK || status < STATUS_LOWEST))
        return FAIL(QS_INVALID, "pass a handle from qs_task(), and a qs_status");
    if (op->state != OP_RUNNING)
        return QS_OK;
    worker_touch(worker);
    if (UNLIKELY(status != QS_OK && detail))
        op->detail = note_new(detail);
    if (LIKELY(status == QS_OK))
        op_succeed(op);
    else
        op_end(op, status);
    return QS_OK;
}

HOT_PATH qs_status qs_timer(qs_worker *worker, const qs_op_options *options, qs_op *op)
{
    qs_op_options room;
    struct op *timer = NULL;
    qs_status status = op_read_options(worker, &options, &room, 0);

    if (status == QS_OK)
        status = op_new(worker, QS_EVENT_TIMER, options, &timer);
    if (status != QS_OK)
        return status;
    op_commit(timer, NULL, op);
    op_start_deadline(timer);
    return QS_OK;
}

static void became_readable(struct watch *watch, unsigned readiness)
{
    (void)readiness;
    op_end(CONTAINER_OF(watch, struct op, watched.watch), QS_OK);
}

static void stop_watching(struct hold *hold)
{
    os_poller_remove(hold->op->worker->host.poller, hold->op->watched.fd);
    hold_drop(hold);
}

qs_status qs_watch(qs_worker *worker, int fd, const qs_op_options *options, qs_op *op)
{
    qs_op_options room;
    struct op *watch = NULL;
    qs_status status = op_read_options(worker, &options, &room, 0);

    if (status == QS_OK)
        status = op_new(worker, QS_EVENT_WATCH, options, &watch);
    if (status != QS_OK)
        return status;
    memset(&watch->watched, 0, sizeof(watch->watched));
    watch->watched.watch.ready = became_readable;
    watch->watched.fd = fd;
    int error = -os_poller_add(worker->host.poller, fd, OS_READABLE, &watch->watched.watch);
    if (error == ENOMEM || error == ENOSPC)
        return op_abandon(watch, fail_errno(error, "watch descriptor %d", fd));
    if (error)
        return op_abandon(
            watch, FAIL(QS_INVALID,
                        "descriptor %d is closed, watched already or a plain file; check it", fd));
    op_commit(watch, NULL, op);
    hold_take(&watch->watched.hold, watch, NULL, stop_watching);
    op_start_deadline(watch);
    return QS_OK;
}
