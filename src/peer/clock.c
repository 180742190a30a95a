/*
 * Relating a peer's clock to this one. A frame arrives after it was stamped, so each gives an upper
 * bound on the difference. The best bound loosens with age, since clocks drift, and gives way after
 * a few samples, since a suspended machine's clock stops.
 */
#include "peer/private.h"

#define DRIFT_DIVISOR 1024
#define SAMPLES_OUTLASTED 8
/* A side that was frozen reads many old frames at once, and they count as one sample. */
#define SAMPLE_GAP_NS (100 * QS_MS)
/* No clock has run this long, and sums of such times cannot overflow. */
#define MAX_TIME_NS (UINT64_C(1) << 61)

static int64_t lead_at(const struct clock_lead *clock, uint64_t now_ns)
{
    return clock->lead_ns +
           (int64_t)((now_ns - min_u64(now_ns, clock->measured_ns)) / DRIFT_DIVISOR);
}

void peer_note_clock(struct peer *peer, uint64_t their_ns)
{
    struct clock_lead *clock = &peer->association.clock;
    uint64_t now_ns = os_now_ns();
    int64_t lead_ns = (int64_t)now_ns - (int64_t)min_u64(their_ns, MAX_TIME_NS);

    if (clock->samples_left == 0 || lead_ns <= lead_at(clock, now_ns)) {
        *clock = (struct clock_lead){lead_ns, now_ns, now_ns, SAMPLES_OUTLASTED};
    } else if (now_ns - clock->counted_ns >= SAMPLE_GAP_NS) {
        clock->counted_ns = now_ns;
        clock->samples_left--;
    }
}

uint64_t qs_peer_time_ns(const qs_worker *worker, qs_peer peer, uint64_t their_ns)
{
    const struct peer *found = worker ? table_find(&worker->peers->table, peer.id) : NULL;

    if (!found || found->association.clock.measured_ns == 0 || their_ns >= MAX_TIME_NS)
        return QS_FOREVER;
    int64_t ours_ns = (int64_t)their_ns + lead_at(&found->association.clock, worker->now_ns);
    /* The time itself may be far off, and the clocks drift until then too. */
    if (ours_ns > (int64_t)worker->now_ns)
        ours_ns += (ours_ns - (int64_t)worker->now_ns) / DRIFT_DIVISOR;
    return ours_ns > 1 ? (uint64_t)ours_ns : 1;
}
