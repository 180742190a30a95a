/*
 * Noticing a dead path. Only the transport judges: a peer that does not poll is slow, not dead.
 * This decides how often to ask it.
 */
#include "core/lane.h"

#define CHECKS_PER_TIMEOUT 8
#define LONGEST_PAUSE_NS (60 * QS_SECOND)

static bool has_work(const struct lane *lane)
{
    return lane->blocked || lane->traffic.slice_count > 0 || lane->traffic.views_asked > 0 ||
           lane->in.left > 0;
}

static uint64_t shortest_pause_ns(const struct lane *lane)
{
    return lane->worker->host.options.lane_timeout_ns / CHECKS_PER_TIMEOUT;
}

/* What only waits for the peer to act gets checks that thin out; an idle lane gets very few. */
static uint64_t pause_ns(const struct lane *lane)
{
    const struct peer *peer = lane->peer;
    uint64_t unused_ns = lane->worker->now_ns - lane->used_ns;
    uint64_t pause = min_u64(lane->worker->host.options.peer_timeout_ns / 3, LONGEST_PAUSE_NS);

    if (has_work(lane))
        pause = 0;
    else if (lane == peer->primary && peer->association.acknowledged < peer->association.log.end)
        pause = min_u64(pause, unused_ns / CHECKS_PER_TIMEOUT);
    else if (peer_has_ops(peer))
        pause = min_u64(pause, unused_ns / 4);
    return max_u64(pause, shortest_pause_ns(lane));
}

static void check(struct timer *timer)
{
    struct lane *lane = CONTAINER_OF(timer, struct lane, timer);

    if (lane->used)
        lane->used_ns = lane->worker->now_ns;
    lane->used = true; /* So that the ping does not count as a use. */
    if (!lane->heard && lane->transport->probe(lane->channel) && !lane->blocked) {
        lane_send(lane, &(struct frame){.type = FRAME_PING});
        lane_flush(lane);
    }
    if (lane->state != LANE_READY)
        return;
    lane->heard = lane->used = false;
    timer_set(&lane->worker->host.timers, timer, lane->worker->now_ns + pause_ns(lane), check);
}

NOINLINE void lane_watch(struct lane *lane)
{
    uint64_t soon_ns = lane->worker->now_ns + shortest_pause_ns(lane);

    if (lane->state != LANE_READY)
        return;
    lane->used = true;
    if (lane->transport->probe && (!timer_is_set(&lane->timer) || lane->timer.due_ns > soon_ns))
        timer_set(&lane->worker->host.timers, &lane->timer, soon_ns, check);
}
