#include "soak/exchange.h"

#include "common/endpoint.h"
#include "common/rng.h"

/** One operation in so many gets a tight deadline, and as many are cancelled. */
#define ABORT_ODDS 32
#define CALM_ABORT_ODDS 1024
#define MAX_ABORT_DELAY_NS (8 * QS_MS)
#define LEAST_TIMEOUT_NS (100 * QS_MS)
/** Longer than a silent lane takes to be noticed, so that operations live through failovers. */
#define MAX_TIMEOUT_NS (3 * QS_SECOND)
#define MAX_CLIENT_LIFE_NS (8 * QS_SECOND)
#define MAX_SERVER_LIFE_NS (30 * QS_SECOND)

static const struct role *const roles[EXCHANGE_TASKS] = {
    &listen_role,  &listen_role,  &receive_role, &send_role,   &grant_role,   &access_role,
    &receive_role, &send_role,    &grant_role,   &access_role, &receive_role, &send_role,
    &access_role,  &receive_role, &offer_role,   &offer_role,
};

void exchange_start(struct exchange *exchange)
{
    uint64_t shared_rng = exchange->key;

    tally[COUNT_CONNECTIONS]++;
    exchange->is_calm = rng_one_in(&shared_rng, 2);
    exchange->heard_ns = qs_now_ns();
    exchange->close_at_ns = exchange->heard_ns +
                            (exchange->is_client ? rng_spread(&exchange->rng, MAX_CLIENT_LIFE_NS, 6)
                                                 : rng_below(&exchange->rng, MAX_SERVER_LIFE_NS));
    for (size_t index = 0; index < EXCHANGE_TASKS; index++) {
        exchange->tasks[index].role = roles[index];
    }
}

static uint64_t pick_abort_delay_ns(uint64_t *rng)
{
    return rng_spread(rng, MAX_ABORT_DELAY_NS, 12);
}

static uint64_t pick_timeout_ns(uint64_t *rng, uint64_t abort_odds)
{
    return rng_one_in(rng, abort_odds)
               ? pick_abort_delay_ns(rng)
               : LEAST_TIMEOUT_NS + rng_below(rng, MAX_TIMEOUT_NS - LEAST_TIMEOUT_NS);
}

static void start_task(struct exchange *exchange, struct task *task)
{
    uint64_t *rng = &exchange->rng;
    uint64_t abort_odds = exchange->is_calm ? CALM_ABORT_ODDS : ABORT_ODDS;
    qs_op_options options =
        QS_OP_OPTIONS(.user = exchange, .timeout_ns = pick_timeout_ns(rng, abort_odds));

    task->stop_at_ns =
        rng_one_in(rng, abort_odds) ? qs_now_ns() + pick_abort_delay_ns(rng) : QS_FOREVER;
    qs_status status = task->role->start(exchange, task, &options);
    if (status == QS_OK) {
        return;
    }
    task->op = (qs_op){0};
    arena_take_back(&task->loan, task->size);
    if (status != QS_AGAIN) {
        tally_outcome(status);
    }
}

void exchange_close(struct exchange *exchange, bool by_force)
{
    if (exchange->closing) {
        return;
    }
    qs_op_options options = QS_OP_OPTIONS(.user = exchange, .flags = by_force ? QS_FORCE : 0,
                                          .timeout_ns = FAREWELL_NS);
    qs_status status = qs_close(exchange->worker, exchange->peer, &options, &exchange->close_op);
    exchange->closing = status != QS_AGAIN;
    if (status != QS_OK) {
        exchange->close_op = (qs_op){0};
    }
    /* A grant for any peer would outlast the close. */
    for (size_t index = 0; index < EXCHANGE_TASKS; index++) {
        if (exchange->tasks[index].role == &grant_role) {
            exchange->tasks[index].stop_at_ns = 0;
        }
    }
}

void exchange_advance(struct exchange *exchange)
{
    uint64_t now_ns = qs_now_ns();

    if (now_ns - exchange->heard_ns > exchange->timeout_ns) {
        exchange_close(exchange, true);
    } else if (now_ns >= exchange->close_at_ns && !exchange->closing) {
        bool by_force = rng_one_in(&exchange->rng, 2);
        tally[by_force ? COUNT_FORCED_CLOSES : COUNT_GRACEFUL_CLOSES]++;
        exchange_close(exchange, by_force);
    }
    /* When buffers are scarce, no kind of task is always the first to ask. */
    size_t first = rng_below(&exchange->rng, EXCHANGE_TASKS);
    for (size_t index = 0; index < EXCHANGE_TASKS; index++) {
        struct task *task = &exchange->tasks[(first + index) % EXCHANGE_TASKS];
        if (!task->op.id && !exchange->closing && (!task->role->needs_buffer || arena_can_lend())) {
            start_task(exchange, task);
        }
        if (task->op.id && task->stop_at_ns <= qs_now_ns()) {
            task->stop_at_ns = QS_FOREVER;
            task->role->stop(exchange->worker, task->op);
        }
    }
}

void exchange_take_event(struct exchange *exchange, const qs_event *event)
{
    if (!event->op.id) {
        if (event->kind == QS_EVENT_PEER_DOWN && event->peer.id == exchange->peer.id) {
            exchange_close(exchange, true);
        }
        return;
    }
    if (event->op.id == exchange->close_op.id) {
        exchange->close_op = (qs_op){0};
        return;
    }
    for (size_t index = 0; index < EXCHANGE_TASKS; index++) {
        struct task *task = &exchange->tasks[index];
        if (task->op.id == event->op.id) {
            task->op = (qs_op){0};
            arena_take_back(&task->loan, task->role->finish(exchange, task, event));
            return;
        }
    }
    tally_find(COUNT_DUPLICATES, 1, "an operation completed twice, the second time as '%s'",
               qs_status_name(event->status));
}

bool exchange_is_over(const struct exchange *exchange)
{
    for (size_t index = 0; index < EXCHANGE_TASKS; index++) {
        if (exchange->tasks[index].op.id) {
            return false;
        }
    }
    return exchange->closing && !exchange->close_op.id;
}
