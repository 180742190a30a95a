/*
 * Completions that run the caller's code: callbacks, parts and the finish of tasks. That code may
 * call anything, so it runs only from here, between polls, with no work of the library's half done.
 */
#include "engine/op.h"

/* Callbacks can keep each other going, and lanes and deadlines must get their turn. */
#define CALLBACKS_AT_ONCE 128

static void describe(const struct op *op, qs_event *event)
{
    op_describe(op, event);
    if (UNLIKELY(op->flags & OP_ONE_OF_MANY)) {
        event->flags |= QS_MORE;
        event->offset = op->extra.offset;
    }
    if (UNLIKELY(op->status != QS_OK))
        event->detail = op->detail ? op->detail->text : qs_status_text(op->status);
}

static COLD void revise_failure(struct op *op, qs_event *event, const char *detail_before)
{
    bool keeps_detail = event->detail == detail_before;

    if (event->status > QS_OK || event->status < STATUS_LOWEST)
        event->status = QS_INVALID;
    if (event->status == QS_OK || !event->detail || (keeps_detail && event->status != op->status))
        error_text_replace(&op->detail, NULL);
    else if (!keeps_detail)
        error_text_replace(&op->detail, error_text_new(event->detail));
    op->status = event->status;
    op->effect = (uint8_t)(event->effect == QS_EFFECT_DONE ? QS_EFFECT_UNKNOWN : event->effect);
}

static void finish_task(struct op *op)
{
    qs_finish_function finish = OP_ROOM(op, struct task)->finish;
    qs_event event;

    OP_ROOM(op, struct task)->finish = NULL;
    describe(op, &event);
    const char *detail = event.detail;
    finish(op->worker, OP_ROOM(op, struct task)->state, &event);
    if (UNLIKELY(op->status != QS_OK || event.status != QS_OK))
        revise_failure(op, &event, detail);
    OP_ROOM(op, struct task)->kind = event.kind;
    OP_ROOM(op, struct task)->attachment_size = event.attachment_size;
    op->tag = event.tag;
    op->data = event.data;
    op->size = event.size;
}

/* The slot is free before the callback runs, so that it can always start another. */
static void hand_over(struct op *op)
{
    qs_worker *worker = op->worker;
    qs_callback callback = op->callback;
    struct error_text *detail = op->detail;
    qs_event event;

    if (callback)
        describe(op, &event);
    else if (UNLIKELY(op->status != QS_OK) && op->task->state == OP_RUNNING)
        op_end_with_text(op->task, op->status, detail);

    op->detail = NULL;
    op_free(worker, op);
    if (callback)
        callback(worker, &event);
    if (UNLIKELY(detail))
        error_text_replace(&detail, NULL);
}

static void part_has_returned(struct op *task)
{
    if (--task->family.busy == 0 && UNLIKELY(task->family.parked)) {
        task->family.parked = false;
        worker_post(task->worker, &task->completion, true);
    }
    task->worker->handlers->part_returned(task);
}

/*
 * A part lets go of its task before its callback, so that a callback which waits for the task's
 * peer to close is not waiting for itself. The task's own turn is put off until the callback
 * returns.
 */
static void call_back(struct op *op)
{
    struct op *task = op->task;

    if ((op->stage == STAGE_TASK || (op->flags & OP_MANY)) && UNLIKELY(op->family.busy > 0)) {
        op->family.parked = true;
        return;
    }
    if (task) {
        task->family.busy++;
        hold_drop(&op->family.part);
    }
    if (UNLIKELY(op->flags & QS_SERVICE))
        op->worker->ops.service_count--;
    op->flags &= ~(uint32_t)QS_SERVICE;
    if (op->stage == STAGE_TASK && OP_ROOM(op, struct task)->finish)
        finish_task(op);
    if (op->callback || task) {
        hand_over(op);
    } else {
        op->calls_back = false;
        list_append(&op->worker->completions.events, &op->completion.link);
    }
    if (task)
        part_has_returned(task);
}

HOT_PATH NOINLINE void callbacks_run(qs_worker *worker)
{
    unsigned count = 0;

    worker->completions.callback_depth++;
    LIST_DRAIN (completion, &worker->completions.callbacks, struct completion, link) {
        struct op *op = completion->kind != ANNOUNCEMENT
                            ? CONTAINER_OF(completion, struct op, completion)
                            : NULL;

        if (!op || !op->calls_back) {
            list_move_to_end(&worker->completions.events, &completion->link);
            continue;
        }
        if (++count > 2 &&
            (count > CALLBACKS_AT_ONCE || os_coarse_ns() != worker->loop.pacing.coarse_ns))
            break;
        list_remove(&completion->link);
        call_back(op);
    }
    worker->completions.callback_depth--;
    /* The caller may not poll again for long, so what the callbacks have sent must leave now. */
    if (!list_empty(&worker->loop.chores[CHORE_OUTPUT]))
        worker_run_chores(worker, CHORE_OUTPUT);
}

qs_status qs_redirect(qs_worker *worker, qs_op op, qs_callback callback, void *user)
{
    struct op *found = NULL;
    qs_status status = op_find(worker, op, &found);

    if (status != QS_OK)
        return status;
    if (UNLIKELY(found->flags & (OP_MANY | OP_ONE_OF_MANY)))
        return FAIL(QS_INVALID, "a receive of many messages keeps its callback; wait for it there");
    found->callback = callback;
    found->user = user;
    if (found->calls_back || !callback)
        return QS_OK;
    found->calls_back = true;
    if (found->state == OP_DONE) {
        worker_touch(worker);
        worker_post(worker, &found->completion, true);
    }
    return QS_OK;
}
