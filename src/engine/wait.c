/* The ways that a caller polls and waits. */
#include "engine/op.h"

#include <stdio.h>

static qs_status check_poll(const qs_worker *worker, const qs_event *events, int capacity)
{
    if (LIKELY(worker && capacity >= 0 && (events || capacity == 0)))
        return QS_OK;
    return FAIL(QS_INVALID, "the worker or the events are NULL, or the capacity is negative");
}

static COLD qs_status leave_closed(qs_worker *worker)
{
    if (worker->completions.callback_depth == 0)
        worker->handlers->finish_closing(worker);
    return FAIL(QS_CLOSED, "a callback closed the worker; stop using it");
}

static int deliver(qs_worker *worker, qs_event *events, int capacity)
{
    if (!list_empty(&worker->completions.callbacks)) {
        callbacks_run(worker);
        if (UNLIKELY(worker->closing))
            return leave_closed(worker);
    }
    return events_deliver(worker, events, capacity);
}

HOT_PATH int qs_poll(qs_worker *worker, qs_event *events, int capacity)
{
    if (UNLIKELY(check_poll(worker, events, capacity) != QS_OK))
        return QS_INVALID;
    worker_progress(worker);
    return deliver(worker, events, capacity);
}

static bool was_woken(qs_worker *worker)
{
    return atomic_load_explicit(&worker->loop.woken, memory_order_relaxed) &&
           atomic_exchange(&worker->loop.woken, false);
}

/* Waiting only for a callback leaves events, wake-ups and signals for a later wait. */
static NOINLINE void await_completion(qs_worker *worker, uint64_t timeout_ns, bool only_callback)
{
    worker_read_clock(worker);
    uint64_t until_ns = add_saturating(worker->now_ns, timeout_ns);
    uint64_t spin_ns = worker->options.spin_ns;
    uint64_t spin_until_ns = add_saturating(worker->now_ns, spin_ns > 1 ? spin_ns : 0);

    while (list_empty(&worker->completions.callbacks) && worker->now_ns < until_ns &&
           (only_callback || (list_empty(&worker->completions.events) && !was_woken(worker)))) {
        if (worker->now_ns < spin_until_ns || worker->loop.has_chores)
            worker_progress(worker);
        else if (!worker_sleep(worker, until_ns))
            break;
    }
}

int qs_wait(qs_worker *worker, qs_event *events, int capacity, uint64_t timeout_ns)
{
    if (UNLIKELY(check_poll(worker, events, capacity) != QS_OK))
        return QS_INVALID;
    if (UNLIKELY(worker->closing))
        return leave_closed(worker);
    worker_progress(worker);
    if (!worker_has_completions(worker) && timeout_ns > 0)
        await_completion(worker, timeout_ns, false);
    return deliver(worker, events, capacity);
}

struct awaited {
    qs_event event;
    char detail[QS_TEXT_BYTES];
};

static void take_awaited(qs_worker *worker, const qs_event *event)
{
    struct awaited *awaited = event->user;

    (void)worker;
    awaited->event = *event;
    if (event->detail)
        (void)snprintf(awaited->detail, sizeof(awaited->detail), "%s", event->detail);
}

static qs_status check_awaitable(const qs_worker *worker, qs_op handle)
{
    struct op *op = NULL;
    qs_status status = op_find(worker, handle, &op);

    if (status != QS_OK)
        return status;
    bool in_its_finish = op->state == OP_DONE && !is_linked(&op->completion.link);
    if (op->callback == take_awaited || in_its_finish ||
        (op->stage == STAGE_TASK && op->family.busy > 0))
        return FAIL(QS_INVALID, "that operation waits for this very callback; return first");
    return QS_OK;
}

qs_status qs_await(qs_worker *worker, qs_op op, qs_event *event)
{
    struct awaited awaited;

    awaited.event = (qs_event){.status = check_awaitable(worker, op), .effect = QS_EFFECT_UNKNOWN};
    if (awaited.event.status == QS_OK)
        awaited.event.status = qs_redirect(worker, op, take_awaited, &awaited);
    if (awaited.event.status == QS_OK) {
        while (awaited.event.op.id == 0) {
            worker_progress(worker);
            if (list_empty(&worker->completions.callbacks))
                await_completion(worker, QS_FOREVER, true);
            callbacks_run(worker);
        }

        if (UNLIKELY(worker->closing))
            leave_closed(worker);
        if (awaited.event.status != QS_OK)
            set_error("%s", awaited.detail);
    }
    awaited.event.user = NULL;
    awaited.event.detail = awaited.event.status == QS_OK ? NULL : qs_last_error();
    if (event)
        *event = awaited.event;
    return awaited.event.status;
}

qs_status worker_wait_for_callbacks(qs_worker *worker, uint64_t timeout_ns)
{
    worker_progress(worker);
    await_completion(worker, timeout_ns, true);
    callbacks_run(worker);
    return UNLIKELY(worker->closing) ? leave_closed(worker) : QS_OK;
}

int qs_worker_fd(const qs_worker *worker)
{
    return worker ? os_poller_fd(worker->poller) : fail_null("the worker");
}

qs_status qs_arm(qs_worker *worker)
{
    if (!worker)
        return fail_null("the worker");
    worker->loop.armed = !worker_has_completions(worker) && !was_woken(worker) &&
                         worker_arm(worker, QS_FOREVER) && !worker_has_completions(worker);
    return worker->loop.armed ? QS_OK : FAIL(QS_AGAIN, "the worker has work; poll, then arm again");
}

void qs_wake(qs_worker *worker)
{
    if (worker && !atomic_exchange(&worker->loop.woken, true))
        os_poller_wake(worker->poller);
}
