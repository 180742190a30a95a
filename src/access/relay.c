/*
 * Fetching a message through the lane's stream although there are keys to read it directly. On
 * shared memory two copies through the ring, one on each core, beat one copy by the kernel. But
 * they need both sides to be polling. So only a few short slices are *relayed* at a time, and if
 * those are slow in coming they are read directly after all, and their replies are dropped. Both
 * ways are timed, and relaying pauses whenever it is the slower, as it is when the two sides share
 * a core.
 */
#include "access/private.h"

/* The replies fit in the ring together, so they hold up no message if their sender goes away. */
#define RELAY_SLICE_BYTES (64 * KIB)
#define RELAY_SLICES 3
#define PATIENCE_NS (50 * QS_US)
/* After each failure twice as many slices are read directly before the next try, up to this. */
#define MOST_PAUSE_SLICES 256
/* This many relayed slices in a row make up for the failures. */
#define FORGIVING_SLICES 64
/* One slice in this many is read directly, to time that. */
#define SLICES_FOR_EACH_TRIAL 2048
/* A run of relayed slices is timed over at most this many, with this much for its start. */
#define LAP_SLICES 32
#define LAP_SLACK_NS (4 * QS_US)

static void pause_relays(struct relay *relay)
{
    relay->pause_slices = (uint16_t)min_u64(2U * relay->pause_slices + 1, MOST_PAUSE_SLICES);
    relay->slices_to_skip = relay->pause_slices;
    relay->streak = relay->lap_slices = 0;
}

/* Without memory for a new slice, the old one stays, and the sender must answer it. */
static void take_back(struct slice *slice)
{
    struct op *op = slice->hold.op;
    struct payload *arriving = &traffic_of(slice->lane)->in.payload;
    struct slice *again = slice_new(op, slice->offset, slice->size);

    if (!again)
        return;
    if (arriving->hold.op == op && traffic_of(slice->lane)->in.slice == slice->slot.handle)
        hold_drop(&arriving->hold);
    slice_queue(again, op);
    hold_drop(&slice->hold);
}

static void check_patience(struct timer *timer)
{
    struct lane_traffic *traffic = CONTAINER_OF(timer, struct lane_traffic, relay.timer);
    struct lane *lane = &traffic->base.lane;
    struct relay *relay = &traffic->relay;

    if (lane->worker->now_ns < relay->launched_ns + PATIENCE_NS) {
        timer_set(&lane->worker->timers, timer, relay->launched_ns + PATIENCE_NS, check_patience);
        return;
    }
    relay->is_stalled = true;
    pause_relays(relay);
    LIST_FOR_EACH (slice, &traffic->slices, struct slice, link) {
        if (slice->is_relayed && slice->hold.op && slice->hold.op->state == OP_RUNNING)
            take_back(slice);
    }
    peer_serve_soon(lane_peer(lane));
}

static bool suits(const struct op *op, const struct lane *lane, const struct imported_key *imported,
                  uint64_t offset)
{
    return op->completion.kind == QS_EVENT_RECV && lane->transport->stream_is_faster &&
           !(op->flags & OP_ON_GPU) && offset < imported->size &&
           lane->transport->stream_is_faster(lane->channel,
                                             import_range_at(imported, offset)->address);
}

static bool is_slower(const struct relay *relay, uint64_t now_ns)
{
    uint64_t come_bytes =
        relay->lap_bytes - min_u64(relay->lap_bytes, relay->slices * RELAY_SLICE_BYTES);

    return now_ns - relay->lap_began_ns > LAP_SLACK_NS + come_bytes * relay->direct_mib_ns / MIB;
}

enum relay_choice relay_choose(const struct op *op, struct lane *lane,
                               const struct imported_key *imported, uint64_t offset)
{
    struct relay *relay = &traffic_of(lane)->relay;
    bool has_slept = relay->sleeps != op->worker->stats.sleeps;

    if (!suits(op, lane, imported, offset))
        return RELAY_NEVER;
    relay->is_stalled = relay->is_stalled && relay->slices > 0;
    bool may_relay = !relay->is_stalled && relay->slices_to_skip == 0 && relay->direct_mib_ns > 0;
    if (may_relay && relay->slices == RELAY_SLICES && !has_slept)
        return RELAY_LATER;
    relay->sleeps = op->worker->stats.sleeps;
    relay->chosen_ns = os_now_ns();
    if (!may_relay) {
        if (relay->slices_to_skip > 0)
            relay->slices_to_skip--;
        return RELAY_NOT_NOW;
    }
    /* A lap goes on for as long as there is more to fetch. */
    bool has_ended = offset == 0 && relay->slices == 0;
    if (relay->lap_slices > 0 && (has_ended ? is_slower(relay, relay->emptied_ns)
                                            : has_slept || is_slower(relay, relay->chosen_ns))) {
        pause_relays(relay);
        return RELAY_NOT_NOW;
    }
    if (has_ended)
        relay->lap_slices = 0;
    return has_slept ? RELAY_NOT_NOW : RELAY_NOW;
}

void relay_prepare(struct lane *lane, struct slice *slice)
{
    struct relay *relay = &traffic_of(lane)->relay;

    slice->is_relayed = true;
    slice->size = (uint32_t)min_u64(slice->size, RELAY_SLICE_BYTES);
    if (relay->lap_slices++ % LAP_SLICES == 0) {
        relay->lap_slices = 1;
        relay->lap_bytes = (uint32_t)(relay->slices * RELAY_SLICE_BYTES);
        relay->lap_began_ns = relay->chosen_ns;
    }
    relay->lap_bytes += slice->size;
    relay->slices++;
    relay->launched_ns = relay->chosen_ns;
    if (++relay->streak == FORGIVING_SLICES)
        relay->pause_slices = 0;
    if (relay->streak == SLICES_FOR_EACH_TRIAL)
        pause_relays(relay);
    if (!timer_is_set(&relay->timer))
        timer_set(&lane->worker->timers, &relay->timer, relay->launched_ns + PATIENCE_NS,
                  check_patience);
    worker_expect_input(lane->worker);
}

/* A slow copy may have been interrupted, or have met new pages, so it counts for less. */
void relay_note_direct(struct lane *lane, uint32_t size)
{
    struct relay *relay = &traffic_of(lane)->relay;
    uint64_t mib_ns = (os_now_ns() - relay->chosen_ns) * MIB / size + 1;

    relay->lap_slices = 0;
    relay->direct_mib_ns = relay->direct_mib_ns == 0
                               ? mib_ns
                               : min_u64(mib_ns, (3 * relay->direct_mib_ns + mib_ns) / 4);
}
