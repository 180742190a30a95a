/*
 * Operations that move nothing themselves: tasks, whose holds are their parts, timers and watches.
 */
#include "engine/op.h"

#include <errno.h>

static const struct task *find_running(const qs_worker *worker, qs_finish_function finish)
{
    const struct op *op = NULL;

    for (uint32_t index = 0; (op = table_next(&worker->ops.table, &index));) {
        if (op->completion.kind == QS_EVENT_TASK && op->state == OP_RUNNING &&
            OP_ROOM(op, struct task)->finish == finish)
            return OP_ROOM(op, struct task);
    }
    return NULL;
}

COLD qs_status task_check_unique(const qs_worker *worker, qs_finish_function finish)
{
    return find_running(worker, finish)
               ? FAIL(QS_BUSY, "the worker runs such a task already; end that first")
               : QS_OK;
}

void *qs_task_find(const qs_worker *worker, qs_finish_function finish)
{
    const struct task *task = worker ? find_running(worker, finish) : NULL;

    return task ? task->state : NULL;
}

void task_begin(struct op *op, qs_finish_function finish, void *state)
{
    op_enter(op, STAGE_TASK);
    op->effect = QS_EFFECT_UNKNOWN;
    op->calls_back = true;
    *OP_ROOM(op, struct task) = (struct task){finish, state, .kind = QS_EVENT_TASK};
    op->worker->ops.service_count += (op->flags & QS_SERVICE) != 0;
    op_start_deadline(op);
}

HOT_PATH qs_status qs_task_end(qs_worker *worker, qs_op task, qs_status status, const char *detail)
{
    struct op *op = NULL;
    qs_status refusal = op_find(worker, task, &op);

    if (UNLIKELY(refusal != QS_OK))
        return refusal;
    if (UNLIKELY(op->completion.kind != QS_EVENT_TASK || status > QS_OK || status < STATUS_LOWEST))
        return FAIL(QS_INVALID, "pass a handle from qs_task(), and a qs_status");
    if (op->state != OP_RUNNING)
        return QS_OK;
    worker_touch(worker);
    if (UNLIKELY(status != QS_OK && detail))
        op->detail = error_text_new(detail);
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
    op_start(timer, op);
    op_start_deadline(timer);
    return QS_OK;
}

/* What a watch has in its room. */
struct watched {
    struct watch watch;
    struct hold hold;
    int fd;
};

static void became_readable(struct watch *watch, unsigned readiness)
{
    (void)readiness;
    op_end(op_of_room(watch), QS_OK);
}

static void stop_watching(struct hold *hold)
{
    os_poller_remove(hold->op->worker->poller, CONTAINER_OF(hold, struct watched, hold)->fd);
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
    struct watched *watched = OP_ROOM(watch, struct watched);
    *watched = (struct watched){.watch.ready = became_readable, .fd = fd};
    int error = -os_poller_add(worker->poller, fd, OS_READABLE, &watched->watch);
    if (error)
        op_free(worker, watch);
    if (error == ENOMEM || error == ENOSPC)
        return fail_errno(error, "watch descriptor %d", fd);
    if (error)
        return FAIL(QS_INVALID,
                    "descriptor %d is closed, watched already or a plain file; check it", fd);
    op_start(watch, op);
    hold_take(&watched->hold, watch, NULL, stop_watching);
    op_start_deadline(watch);
    return QS_OK;
}
