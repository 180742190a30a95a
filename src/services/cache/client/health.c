/* Probing a node in the background, so that no request has to find out whether it is back. */
#include "services/cache/client/client.h"

#define FIRST_PAUSE_NS (10 * QS_MS)
#define LONGEST_PAUSE_NS (500 * QS_MS)
/* A frozen node answers the probe that waits for it as soon as it wakes. */
#define DOWN_PROBE_NS (30 * QS_SECOND)

bool health_is_absence(qs_status status)
{
    return status == QS_UNREACHABLE || status == QS_TIMED_OUT || status == QS_PEER_CLOSED ||
           status == QS_PEER_RESTARTED || status == QS_CLOSED || status == QS_DISCARDED ||
           status == QS_WITHDRAWN || status == QS_NO_ADDRESS;
}

static void mark_down(struct node *node, const char *cause)
{
    node->health.is_down = true;
    error_text_replace(&node->health.cause, error_text_new(cause));
}

static void stop_probing(struct node *node)
{
    node->health.is_probed = node->health.is_down = false;
    node_drop(node);
}

/* Whether no bytes have come since the last call. */
static bool is_silent(struct node *node)
{
    struct health *health = &node->health;

    silence_check(&health->silence, node->cache->worker, node->workers[health->probed_worker].peer,
                  1);
    return health->silence.duration_ns > 0;
}

static void probe(struct node *node);

static void pause_ended(qs_worker *worker, const qs_event *event)
{
    (void)worker;
    probe(event->user);
}

static void probe_ended(qs_worker *worker, const qs_event *event)
{
    struct node *node = event->user;
    struct health *health = &node->health;
    qs_status status = service_status(event);

    /*
     * A node that has sent bytes meanwhile is only slow. Any other failure keeps a node down, but
     * does not put it there: the probe may have begun before the node restarted.
     */
    if (status == QS_TIMED_OUT ? !is_silent(node)
                               : !health->is_down || !health_is_absence(status)) {
        stop_probing(node);
        return;
    }
    mark_down(node, event->detail);
    health->pause_ns = min_u64(max_u64(2 * health->pause_ns, FIRST_PAUSE_NS), LONGEST_PAUSE_NS);
    if (qs_timer(worker,
                 &QS_OP_OPTIONS(.timeout_ns = health->pause_ns, .user = node,
                                .callback = pause_ended, .task = node->cache->task),
                 NULL) != QS_OK)
        stop_probing(node);
}

static void probe(struct node *node)
{
    const qs_cache *cache = node->cache;
    unsigned number = node->health.probed_worker;
    const qs_peer *peer = &node->workers[number].peer;
    const qs_op_options options =
        QS_OP_OPTIONS(.flags = QS_FAIL_FAST,
                      .timeout_ns =
                          node->health.is_down ? DOWN_PROBE_NS : cache->options.node_timeout_ns,
                      .user = node, .callback = probe_ended, .task = cache->task);
    qs_status status = node->is_in_view && !node->health.is_away && !cache->is_closed
                           ? node_ping(cache->worker, *peer, &options)
                           : QS_CLOSED;

    if (status != QS_OK && status != QS_CLOSED && (status = node_connect(node, number)) == QS_OK)
        status = node_ping(cache->worker, *peer, &options);
    if (status == QS_OK)
        is_silent(node);
    else
        stop_probing(node);
}

void health_doubt(struct node *node, unsigned worker, const char *cause)
{
    if (cause)
        mark_down(node, cause);
    if (node->health.is_probed)
        return;
    node->uses++;
    node->health.is_probed = true;
    node->health.probed_worker = worker;
    node->health.pause_ns = 0;
    probe(node);
}
