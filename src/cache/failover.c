/*
 * Giving up on a node of a directory. Only silence counts against it: while any bytes come from it,
 * a request that waits behind them is left to its own deadline.
 */
#include "cache/visit.h"

#define CHECKS_IN_TIMEOUT 8
/* On a crowded link a few lost packets are a second of silence, so the last node gets longer. */
#define LAST_NODE_TIMEOUTS 5
#define LONGEST_STALL_NS (15 * QS_SECOND)

/* Half of the time that the job had left when the node fell silent, to leave some for the next. */
static uint64_t half_the_time_left_ns(const struct visit *visit)
{
    uint64_t deadline_ns = qs_deadline_ns(visit->job->cache->worker, visit->job->task);

    return (deadline_ns - min_u64(deadline_ns, qs_now_ns())) / 2 + visit->hearing.silent_ns / 2;
}

static uint64_t period_ns(const struct visit *visit)
{
    return visit->answer_ns / CHECKS_IN_TIMEOUT + 1;
}

static bool is_refusing(const struct visit *visit)
{
    qs_peer_info info = QS_INIT(qs_peer_info);

    return qs_peer_query(visit->job->cache->worker, visit->pin->peer, &info) != QS_OK ||
           info.refusing;
}

static bool has_run_out(const struct visit *visit)
{
    uint64_t silent_ns = visit->hearing.silent_ns;

    if (silent_ns < visit->answer_ns)
        return false;
    if (visit->is_answered)
        return silent_ns >= min_u64(half_the_time_left_ns(visit), LONGEST_STALL_NS);
    return visit->has_fallback || silent_ns / LAST_NODE_TIMEOUTS >= visit->answer_ns ||
           is_refusing(visit);
}

static qs_status check_later(struct visit *visit);

static void check(qs_worker *worker, const qs_event *event)
{
    struct visit *visit = event->user;

    if ((visit->is_answered && !visit->has_fallback) || check_later(visit) != QS_OK)
        return;
    hearing_check(&visit->hearing, worker, visit->pin->peer, period_ns(visit));
    if (has_run_out(visit))
        qs_task_end(worker, visit->task, QS_TIMED_OUT,
                    visit->is_answered
                        ? "timed out: the node fell silent in mid-transfer; check it"
                        : "timed out: the node did not answer; check it, or raise node_timeout_ns");
}

static qs_status check_later(struct visit *visit)
{
    const qs_op_options timer = visit_part(visit, check, period_ns(visit));

    return qs_timer(visit->job->cache->worker, &timer, NULL);
}

qs_status failover_start(struct visit *visit)
{
    visit->answer_ns = visit->job->cache->options.node_timeout_ns;
    if (visit->has_fallback)
        visit->answer_ns = min_u64(visit->answer_ns, half_the_time_left_ns(visit));
    return check_later(visit);
}
