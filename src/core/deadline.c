/*
 * Deadlines, at little cost to operations that end in time. Those with the worker's usual timeout
 * are due in the order that they started, so one timer serves their queue. The others get timers of
 * their own if they are still running at the next tick.
 */
#include "core/peer.h"
#include "os/clock.h"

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
        list_append(&op->worker->fresh_ops, &op->in_deadlines);
}

void op_start_deadline(struct op *op)
{
    qs_worker *worker = op->worker;
    uint64_t usual_ns = worker->host.options.timeout_ns;

    if (UNLIKELY(op->state != OP_RUNNING))
        return;
    if (UNLIKELY(op->deadline_ns != 0 || (op->timeout_ns != 0 && op->timeout_ns != usual_ns))) {
        start_own_deadline(op);
        return;
    }
    list_append(&worker->usual_ops, &op->in_deadlines);
    op->deadline_ns = latest_deadline_ns(usual_ns);
}

void op_resume_deadline(struct op *op, uint64_t deadline_ns)
{
    qs_worker *worker = op->worker;
    struct link *ends = &worker->usual_ops.ends;
    struct link *place = ends;

    op->deadline_ns = deadline_ns;
    if (deadline_ns == QS_FOREVER)
        return;
    if (op->timeout_ns != 0) {
        list_append(&worker->fresh_ops, &op->in_deadlines);
        return;
    }
    while (place->previous != ends &&
           CONTAINER_OF(place->previous, struct op, in_deadlines)->deadline_ns > deadline_ns)
        place = place->previous;
    link_before(place, &op->in_deadlines);
}

static void expire(struct op *op)
{
    const struct peer *peer = op->peer;

    if (op->notice.kind == QS_EVENT_GRANT)
        op_end(op, QS_EXPIRED);
    else if (op->notice.kind == QS_EVENT_TIMER)
        op_end(op, QS_OK);
    else /* With no lane, why there is none says more than the status does. */
        op_end_noted(op, QS_TIMED_OUT, peer && !peer->primary ? peer->last_failure : NULL);
}

static void own_deadline_passed(struct timer *timer)
{
    expire(CONTAINER_OF(timer, struct op, timer));
}

void op_set_deadline(struct op *op, uint64_t deadline_ns)
{
    op->deadline_ns = deadline_ns;
    op->is_timed = true;
    if (deadline_ns == QS_FOREVER)
        timer_clear(&op->worker->host.timers, &op->timer);
    else
        timer_set(&op->worker->host.timers, &op->timer, deadline_ns, own_deadline_passed);
}

static void time_usual_ops(qs_worker *worker);

static void usual_deadline_passed(struct timer *timer)
{
    qs_worker *worker = CONTAINER_OF(timer, qs_worker, usual_timer);

    LIST_DRAIN (op, &worker->usual_ops, struct op, in_deadlines) {
        if (op->deadline_ns > worker->now_ns)
            break;
        list_remove(&op->in_deadlines);
        expire(op);
    }
    time_usual_ops(worker);
}

/* The timer is left alone when its operation ends, which costs one needless wake-up at most. */
static void time_usual_ops(qs_worker *worker)
{
    const struct op *first = LIST_FIRST(&worker->usual_ops, struct op, in_deadlines);

    if (first && first->deadline_ns != QS_FOREVER &&
        (!timer_is_set(&worker->usual_timer) || first->deadline_ns < worker->usual_timer.due_ns))
        timer_set(&worker->host.timers, &worker->usual_timer, first->deadline_ns,
                  usual_deadline_passed);
}

void ops_time_fresh(qs_worker *worker)
{
    struct link *ends = &worker->usual_ops.ends;
    uint64_t latest_ns = add_saturating(worker->now_ns, worker->host.options.timeout_ns);

    briefs_time(worker);
    for (struct link *link = ends->previous; link != ends; link = link->previous) {
        struct op *op = CONTAINER_OF(link, struct op, in_deadlines);

        if (op->deadline_ns <= latest_ns)
            break;
        op->deadline_ns = latest_ns;
    }
    time_usual_ops(worker);
    LIST_DRAIN (op, &worker->fresh_ops, struct op, in_deadlines) {
        list_remove(&op->in_deadlines);
        op_set_deadline(op,
                        min_u64(op->deadline_ns, add_saturating(worker->now_ns, op->timeout_ns)));
    }
}

int qs_has_passed(uint64_t time_ns)
{
    return time_ns <= os_coarse_ns() + OS_COARSE_LAG_NS && time_ns <= os_now_ns();
}
