/*
 * Deadlines, at little cost to operations that end in time. Those with the worker's usual timeout
 * are due in the order that they started, so one timer serves their queue. The others get timers of
 * their own if they are still running at the next tick.
 */
#include "engine/op.h"

static uint64_t latest_deadline_ns(uint64_t timeout_ns)
{
    enum os_clock clock = clock_for(timeout_ns);
    struct timespec stamp;

    os_stamp(clock, &stamp);
    return add_saturating(stamp_ns(&stamp) + clock_lag_ns(clock), timeout_ns);
}

static NOINLINE void start_own_deadline(struct op *op)
{
    if (op->timeout_ns == 0)
        op->timeout_ns = QS_FOREVER;
    if (op->deadline_ns == 0)
        op->deadline_ns = QS_FOREVER;
    if (op->timeout_ns != QS_FOREVER)
        op->deadline_ns = min_u64(op->deadline_ns, latest_deadline_ns(op->timeout_ns));
    if (op->deadline_ns != QS_FOREVER)
        list_append(&op->worker->deadlines.fresh, &op->timing.link);
}

void op_start_deadline(struct op *op)
{
    qs_worker *worker = op->worker;
    uint64_t usual_ns = worker->options.timeout_ns;

    if (UNLIKELY(op->state != OP_RUNNING))
        return;
    if (UNLIKELY(op->deadline_ns != 0 || (op->timeout_ns != 0 && op->timeout_ns != usual_ns))) {
        start_own_deadline(op);
        return;
    }
    list_append(&worker->deadlines.usual, &op->timing.link);
    op->deadline_ns = latest_deadline_ns(usual_ns);
}

void op_resume_deadline(struct op *op, uint64_t deadline_ns)
{
    qs_worker *worker = op->worker;
    struct link *ends = &worker->deadlines.usual.ends;
    struct link *place = ends;

    op->deadline_ns = deadline_ns;
    if (deadline_ns == QS_FOREVER)
        return;
    if (op->timeout_ns != 0) {
        list_append(&worker->deadlines.fresh, &op->timing.link);
        return;
    }
    while (place->previous != ends &&
           CONTAINER_OF(place->previous, struct op, timing.link)->deadline_ns > deadline_ns)
        place = place->previous;
    link_before(place, &op->timing.link);
}

static void expire(struct op *op)
{
    if (op->completion.kind == QS_EVENT_GRANT)
        op_end(op, QS_EXPIRED);
    else if (op->completion.kind == QS_EVENT_TIMER)
        op_end(op, QS_OK);
    else
        op_end_with_text(op, QS_TIMED_OUT, op->worker->handlers->timeout_cause(op));
}

static void own_deadline_passed(struct timer *timer)
{
    expire(CONTAINER_OF(timer, struct op, timing.timer));
}

void op_set_deadline(struct op *op, uint64_t deadline_ns)
{
    op->deadline_ns = deadline_ns;
    op->timing.has_used_timer = true;
    if (deadline_ns == QS_FOREVER)
        timer_clear(&op->worker->timers, &op->timing.timer);
    else
        timer_set(&op->worker->timers, &op->timing.timer, deadline_ns, own_deadline_passed);
}

void op_fire_soon(struct op *op, timer_function *fire)
{
    list_remove_if_linked(&op->timing.link);
    op->timing.has_used_timer = true;
    timer_set(&op->worker->timers, &op->timing.timer, 0, fire);
}

static void time_usual_ops(qs_worker *worker);

static void usual_deadline_passed(struct timer *timer)
{
    qs_worker *worker = CONTAINER_OF(timer, qs_worker, deadlines.usual_timer);

    LIST_DRAIN (op, &worker->deadlines.usual, struct op, timing.link) {
        if (op->deadline_ns > worker->now_ns)
            break;
        list_remove(&op->timing.link);
        expire(op);
    }
    time_usual_ops(worker);
}

/* The timer is left alone when its operation ends, which costs one needless wake-up at most. */
static void time_usual_ops(qs_worker *worker)
{
    const struct op *first = LIST_FIRST(&worker->deadlines.usual, struct op, timing.link);

    if (first && first->deadline_ns != QS_FOREVER &&
        (!timer_is_set(&worker->deadlines.usual_timer) ||
         first->deadline_ns < worker->deadlines.usual_timer.due_ns))
        timer_set(&worker->timers, &worker->deadlines.usual_timer, first->deadline_ns,
                  usual_deadline_passed);
}

void ops_time_fresh(qs_worker *worker)
{
    struct link *ends = &worker->deadlines.usual.ends;
    uint64_t latest_ns = add_saturating(worker->now_ns, worker->options.timeout_ns);

    worker->handlers->clock_read(worker);
    for (struct link *link = ends->previous; link != ends; link = link->previous) {
        struct op *op = CONTAINER_OF(link, struct op, timing.link);

        if (op->deadline_ns <= latest_ns)
            break;
        op->deadline_ns = latest_ns;
    }
    time_usual_ops(worker);
    LIST_DRAIN (op, &worker->deadlines.fresh, struct op, timing.link) {
        list_remove(&op->timing.link);
        op_set_deadline(op,
                        min_u64(op->deadline_ns, add_saturating(worker->now_ns, op->timeout_ns)));
    }
}

int qs_has_passed(uint64_t time_ns)
{
    return time_ns <= os_coarse_ns() + OS_COARSE_LAG_NS && time_ns <= os_now_ns();
}
