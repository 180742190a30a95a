/*
 * The fence. Success, deadline, cancel, error, revocation and close all end an operation here: stop
 * issuing work, ask each hold to end, stop the lane of any hold that outlasts the grace, and
 * complete when the last hold is gone.
 */
#include "engine/op.h"

enum op_step {
    OP_STEP_END,
    OP_STEP_LAST_HOLD_GONE,
    OP_STEPS
};

#define ILLEGAL OP_STATES
/* clang-format off */
static const uint8_t op_next[OP_STATES][OP_STEPS] = {
    /*               END         LAST_HOLD_GONE */
    [OP_RUNNING] = {OP_FENCING, OP_RUNNING},
    [OP_FENCING] = {OP_FENCING, OP_DONE},
    [OP_DONE]    = {OP_DONE,    ILLEGAL},
};
/* clang-format on */

/* Returns whether the state changed. */
static bool op_step(struct op *op, enum op_step step)
{
    uint8_t before = op->state;

    assert(op_next[before][step] != ILLEGAL);
    op->state = op_next[before][step];
    return op->state != before;
}

/* Nothing can reach the operation's memory any more. */
static void complete(struct op *op)
{
    qs_worker *worker = op->worker;

    worker->handlers->op_quiet(op);
    list_remove_if_linked(&op->timing.link);
    if (UNLIKELY(op->timing.has_used_timer))
        timer_clear(&worker->timers, &op->timing.timer);
    worker->stats.completions++;
    worker_post(worker, &op->completion, op->calls_back);
}

void op_mark_succeeded(struct op *op)
{
    assert(op->state == OP_RUNNING && op->fence.hold_count == 0);
    op->state = op_next[op_next[OP_RUNNING][OP_STEP_END]][OP_STEP_LAST_HOLD_GONE];
    op->status = QS_OK;
}

static NOINLINE void succeed_with_holds(struct op *op)
{
    op_end(op, QS_OK);
}

void op_succeed(struct op *op)
{
    if (UNLIKELY(op->fence.hold_count > 0)) {
        succeed_with_holds(op);
        return;
    }
    op_mark_succeeded(op);
    complete(op);
}

static void release(struct op *op)
{
    if (--op->fence.hold_count == 0 && op_step(op, OP_STEP_LAST_HOLD_GONE))
        complete(op);
}

void hold_take(struct hold *hold, struct op *op, struct lane *lane, void (*stop)(struct hold *))
{
    assert(!hold->op && op->state != OP_DONE);
    if (!op->fence.holds.ends.next)
        list_init(&op->fence.holds);
    *hold = (struct hold){.op = op, .lane = lane, .stop = stop};
    list_append(&op->fence.holds, &hold->link);
    op->fence.hold_count++;
}

void hold_drop(struct hold *hold)
{
    struct op *op = hold->op;

    list_remove(&hold->link);
    hold->op = NULL;
    release(op);
}

void hold_keep(struct hold *hold)
{
    (void)hold;
}

static void grace_is_over(struct timer *timer)
{
    struct op *op = CONTAINER_OF(timer, struct op, timing.timer);
    uint64_t again_ns = QS_FOREVER;

    op->fence.hold_count++; /* So that it cannot complete half-way through this. */
    LIST_FOR_EACH (hold, &op->fence.holds, struct hold, link) {
        uint64_t wait_ns = hold->lane ? op->worker->handlers->force(hold) : 0;
        again_ns = wait_ns ? min_u64(again_ns, wait_ns) : again_ns;
    }
    if (again_ns != QS_FOREVER)
        timer_set(&op->worker->timers, timer, add_saturating(os_now_ns(), again_ns), grace_is_over);
    release(op);
}

static NOINLINE void start_grace(struct op *op)
{
    qs_worker *worker = op->worker;

    op->fence.forcing = op->timing.has_used_timer = true;
    list_remove_if_linked(&op->timing.link);
    timer_set(&worker->timers, &op->timing.timer,
              add_saturating(os_now_ns(), worker->options.fence_grace_ns), grace_is_over);
}

static NOINLINE void stop_holds(struct op *op)
{
    LIST_FOR_EACH (hold, &op->fence.holds, struct hold, link)
        hold->stop(hold);
    /* After a success nothing is in a hurry, until the deadline or a cancel says otherwise. */
    if (op->fence.hold_count > 1 && op->status != QS_OK && op->stage != STAGE_TASK &&
        !(op->flags & OP_MANY))
        start_grace(op);
}

static NOINLINE void stop_issuing(struct op *op)
{
    qs_worker_stats *stats = &op->worker->stats;

    op->worker->failures[-op->status] += !op->task;
    stats->timed_out += op->status == QS_TIMED_OUT && !op->task;
    stats->cancelled += op->status == QS_CANCELLED && !op->task;
    op->worker->handlers->op_ending(op);
}

/* A second reason to stop. A task's parts let go only in a later callback, so it cannot end here.
 */
static NOINLINE void hurry(struct op *op)
{
    op->fence.forcing = true;
    if (op->stage == STAGE_TASK || (op->flags & OP_MANY))
        stop_holds(op);
    else
        start_grace(op);
}

void op_end(struct op *op, qs_status status)
{
    if (UNLIKELY(!op_step(op, OP_STEP_END))) {
        if (op->state == OP_FENCING && !op->fence.forcing && op->fence.hold_count > 0)
            hurry(op);
        return;
    }
    op->status = status;
    op->fence.hold_count++; /* So that it cannot complete half-way through this. */
    list_remove_if_linked(&op->completion.link);
    if (UNLIKELY(status != QS_OK || op_is_about_peer(op)))
        stop_issuing(op);
    if (UNLIKELY(op->fence.hold_count > 1))
        stop_holds(op);
    release(op);
}

void op_fail(struct op *op, const struct failure *failure)
{
    if (op->state == OP_RUNNING)
        op->detail = error_text_new(failure->text);
    op_end(op, failure->status);
}

void op_end_with_text(struct op *op, qs_status status, struct error_text *detail)
{
    if (op->state == OP_RUNNING && status != QS_OK)
        op->detail = error_text_share(detail);
    op_end(op, status);
}
