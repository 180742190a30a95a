/*
 * Giving up on a node of a directory. Only silence counts against it: while any bytes come from it,
 * a request that waits behind them is left to its own deadline.
 */
#include "services/cache/client/node_request.h"

#define CHECKS_IN_TIMEOUT 8
#define PING_AFTER_CHECKS 2
/* On a crowded link a few lost packets are a second of silence, so the last node gets longer. */
#define LAST_NODE_TIMEOUTS 5
#define LONGEST_STALL_NS (15 * QS_SECOND)

/* Half of what the batch had left when the node fell silent, so that the next node gets some. */
static uint64_t half_the_time_left_ns(const struct node_request *request)
{
    uint64_t deadline_ns = qs_deadline_ns(request->batch->cache->worker, request->batch->task);

    return (deadline_ns - min_u64(deadline_ns, qs_now_ns())) / 2 + request->silence.duration_ns / 2;
}

static uint64_t period_ns(const struct node_request *request)
{
    return request->answer_ns / CHECKS_IN_TIMEOUT + 1;
}

/* A lone node is all that the client has, and so gets longer. */
static bool is_one_of_several(const struct node_request *request)
{
    return request->batch->view && request->batch->view->count > 1;
}

static bool is_refusing(const struct node_request *request)
{
    qs_peer_info info = QS_INIT(qs_peer_info);

    return qs_peer_query(request->batch->cache->worker, request->shard->peer, &info) != QS_OK ||
           info.refusing;
}

static bool has_run_out(const struct node_request *request)
{
    uint64_t silent_ns = request->silence.duration_ns;

    if (silent_ns > 0 && request->shard->node->health.is_down && is_one_of_several(request))
        return true;
    if (silent_ns < request->answer_ns)
        return false;
    if (request->is_answered)
        return silent_ns >= min_u64(half_the_time_left_ns(request), LONGEST_STALL_NS);
    return is_one_of_several(request) || silent_ns / LAST_NODE_TIMEOUTS >= request->answer_ns ||
           is_refusing(request);
}

static qs_status check_later(struct node_request *request);

static void check(qs_worker *worker, const qs_event *event)
{
    struct node_request *request = event->user;

    if ((request->is_answered && !is_one_of_several(request)) || check_later(request) != QS_OK)
        return;
    silence_check(&request->silence, worker, request->shard->peer, period_ns(request));
    /* A node whose answer waits for its disk answers this at once. */
    if (!request->is_answered &&
        request->silence.duration_ns == PING_AFTER_CHECKS * period_ns(request)) {
        const qs_op_options part = node_request_part(request, ignore_completion, 0);
        node_ping(worker, request->shard->peer, &part);
    }
    if (!has_run_out(request))
        return;
    request->gave_up_early =
        request->silence.duration_ns < request->batch->cache->options.node_timeout_ns;
    qs_task_end(worker, request->task, QS_TIMED_OUT,
                request->is_answered
                    ? "timed out: the node fell silent in mid-transfer; check it"
                    : "timed out: the node did not answer; check it, or raise node_timeout_ns");
}

static qs_status check_later(struct node_request *request)
{
    const qs_op_options timer = node_request_part(request, check, period_ns(request));

    return qs_timer(request->batch->cache->worker, &timer, NULL);
}

/*
 * Near its deadline a request gives up sooner: at half time if another node can take its blocks,
 * and otherwise just in time to report misses. A deletion would only fail, and so waits to the end.
 */
static uint64_t answer_limit_ns(const struct node_request *request)
{
    const struct batch *batch = request->batch;
    uint64_t half_ns = half_the_time_left_ns(request);

    if (!is_one_of_several(request) || batch->kind == BATCH_DELETE)
        return QS_FOREVER;
    return batch->kind == BATCH_PUT || (request->shard->flags & CALL_HAS_FALLBACK)
               ? half_ns
               : half_ns + half_ns / 2;
}

qs_status failover_start(struct node_request *request)
{
    request->answer_ns =
        min_u64(request->batch->cache->options.node_timeout_ns, answer_limit_ns(request));
    return check_later(request);
}
