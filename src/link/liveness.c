/*
 * Noticing a dead path. A peer that does not poll is slow, not dead, so silence alone ends no lane.
 *
 * The transport judges the path as far as the other end's kernel or NIC, and this decides how often
 * to ask it. A proxy can go on acknowledging for a host that has vanished. So a lane that stays
 * silent also gets a scout: a second connection to the same address, which only says hello. A
 * peer that answers scouts is polling, and would have answered on the lane too if that reached it.
 * Another worker that answers has taken the peer's place, unless a load balancer shares the address
 * among several. Then their answers vary.
 */
#include "link/tls.h"

#define CHECKS_PER_TIMEOUT 8
#define LONGEST_PAUSE_NS (60 * QS_SECOND)
/* In lane timeouts: the silence before the first scout, and how long each scout waits. */
#define SCOUT_AFTER 2
#define SCOUT_PATIENCE 2
/* One scout could be answered just as the peer wakes, before the lane is. */
#define SCOUTS_THAT_CONDEMN 3
/* So many in a row are unlikely to reach the same other worker through a load balancer. */
#define SCOUTS_THAT_SHOW_A_SUCCESSOR 12
/* Between two checks. */
#define STRAIN_THAT_WIDENS 16

static bool is_mid_record(const struct lane *lane)
{
    return lane->tls && lane->tls->is_mid_record;
}

static enum lane_activity activity_of(struct lane *lane)
{
    return lane->output.blocked || lane_is_mid_frame(lane) || is_mid_record(lane)
               ? LANE_BUSY
               : lane->worker->links->handlers->activity(lane);
}

static uint64_t shortest_pause_ns(const struct lane *lane)
{
    return lane->worker->options.lane_timeout_ns / CHECKS_PER_TIMEOUT;
}

static bool peer_answered_scout(const struct lane *lane)
{
    return lane->liveness.scouts_answerer == lane->greeting.remote_worker;
}

static uint64_t unused_ns(const struct lane *lane)
{
    return lane->liveness.used ? 0 : lane->worker->now_ns - lane->liveness.used_ns;
}

static bool may_be_given_up(const struct lane *lane)
{
    return lane->role == ROLE_WIDE && lane->dialled;
}

/* What only waits for the peer to act gets checks that thin out; an idle lane gets very few. */
static uint64_t pause_ns(struct lane *lane)
{
    enum lane_activity activity = activity_of(lane);
    uint64_t idle_ns = unused_ns(lane);
    uint64_t keep_ns = extras_keep_ns(lane->set);
    uint64_t pause = min_u64(lane->worker->options.peer_timeout_ns / 3, LONGEST_PAUSE_NS);

    if (may_be_given_up(lane))
        pause = min_u64(pause, idle_ns < keep_ns ? keep_ns - idle_ns : idle_ns);

    if (lane->liveness.scouts_answered > 0)
        pause = peer_answered_scout(lane) ? lane->worker->options.lane_timeout_ns / 2 : 0;
    else if (activity == LANE_BUSY)
        pause = 0;
    else if (activity == LANE_AWAITS_ACK)
        pause = min_u64(pause, idle_ns / CHECKS_PER_TIMEOUT);
    else if (activity == LANE_AWAITS_PEER)
        pause = min_u64(pause, idle_ns / 4);
    return max_u64(pause, shortest_pause_ns(lane));
}

/* Output that is stuck will say as much when it leaves. */
static void send_if_clear(struct lane *lane, struct frame frame)
{
    uint8_t *filler = lane->output.blocked ? NULL : lane_send(lane, &frame);

    if (!filler)
        return;
    memset(filler, 0, frame.payload_size);
    lane_flush(lane);
}

/* A PING does not show that this side's bytes arrive, so it does not count as an answer. */
void lane_take_ping(struct lane *lane, bool wants_filler)
{
    bool was_used = lane->liveness.used;

    lane->liveness.heard -= FRAME_HEADER_BYTES;
    lane->liveness.used = true; /* So that the answer does not count as a use. */
    send_if_clear(
        lane, (struct frame){FRAME_PONG, .payload_size = wants_filler ? WIRE_MAX_RECORD_BYTES : 0});
    lane->liveness.used = was_used;
}

static bool is_condemned(const struct lane *lane)
{
    const qs_worker *worker = lane->worker;

    if (peer_answered_scout(lane))
        return lane->liveness.scouts_answered >= SCOUTS_THAT_CONDEMN;
    return lane->liveness.scouts_answered >= SCOUTS_THAT_SHOW_A_SUCCESSOR ||
           worker->now_ns - lane->liveness.silent_since_ns >= worker->options.peer_timeout_ns;
}

void scout_take_answer(struct lane *scout, uint64_t answerer)
{
    char text[ENDPOINT_TEXT_BYTES];
    struct lane *lane = scout->liveness.suspect;

    lane_stop(scout, false);
    if (lane->liveness.heard > 0)
        return;
    lane->liveness.scouts_answered =
        answerer == lane->liveness.scouts_answerer ? lane->liveness.scouts_answered + 1 : 1;
    lane->liveness.scouts_answerer = answerer;
    if (is_condemned(lane))
        lane_fail(lane, FAILURE(QS_UNREACHABLE,
                                "%s answers new connections but not this one; check any proxy on "
                                "the way",
                                endpoint_format(&lane->channel->remote, text)));
}

/* A proxy that keeps both addresses looks direct, so only an idle direct lane goes without. */
static bool needs_scout(struct lane *lane)
{
    const qs_worker *worker = lane->worker;

    return lane->dialled && lane->transport->path && !lane->liveness.scout &&
           worker->now_ns - lane->liveness.silent_since_ns >=
               SCOUT_AFTER * worker->options.lane_timeout_ns &&
           (!lane->is_direct || activity_of(lane) != LANE_IDLE);
}

/*
 * A TLS record that has lost bytes, or whose length is damaged, is found out only once more bytes
 * have filled it. Asking for those does no harm if the peer is merely slow.
 */
static bool asks_for_filler(struct lane *lane)
{
    uint64_t silent_ns = lane->worker->now_ns - lane->liveness.silent_since_ns;

    if (!is_mid_record(lane) || lane->tls->has_asked_for_filler || lane->output.blocked ||
        silent_ns < lane->worker->options.lane_timeout_ns)
        return false;
    lane->tls->has_asked_for_filler = true;
    return true;
}

static void check_silent(struct lane *lane)
{
    if (lane->liveness.silent_since_ns == 0)
        lane->liveness.silent_since_ns = lane->worker->now_ns;
    if (lane->transport->probe(lane->channel))
        send_if_clear(lane, (struct frame){FRAME_PING, asks_for_filler(lane) ? FRAME_FILL : 0});
    if (lane->state != LANE_READY || !needs_scout(lane))
        return;
    struct failure ignored;
    lane->liveness.scout =
        lane_dial(lane->worker, &lane->channel->remote,
                  SCOUT_PATIENCE * lane->worker->options.lane_timeout_ns, &ignored);
    if (lane->liveness.scout)
        lane->liveness.scout->liveness.suspect = lane;
}

static void check_answered(struct lane *lane)
{
    lane->liveness.silent_since_ns = 0;
    lane->liveness.scouts_answered = 0;
    if (lane->liveness.scout)
        lane_stop(lane->liveness.scout, false);
    /* On a slow link the peer's PING waits behind the long frame that is arriving. */
    if (lane->transport->path && lane_is_mid_frame(lane))
        send_if_clear(lane, (struct frame){FRAME_PONG});
}

/* A wide lane is not spare while the peer would have none as good without it. */
static bool is_spare(const struct lane *lane)
{
    bool has_stand_in = false;

    LIST_FOR_EACH (other, &lane->set->all, struct lane, link)
        has_stand_in |= other->state == LANE_READY && other->role != ROLE_WIDE &&
                        other->transport->rank >= lane->transport->rank;
    return lane->role == ROLE_WIDE && has_stand_in && !lane_is_mid_frame(lane) &&
           lane_output_is_clear(lane) && lane->worker->links->handlers->is_spare(lane);
}

void lane_take_spare(struct lane *lane)
{
    if (lane->dialled || unused_ns(lane) < shortest_pause_ns(lane) || !is_spare(lane))
        return;
    lane_say_gone(lane);
    lane_stop(lane, true);
}

static void check(struct timer *timer)
{
    struct lane *lane = CONTAINER_OF(timer, struct lane, timer);

    if (lane->liveness.used)
        lane->liveness.used_ns = lane->worker->now_ns;
    bool is_unwanted = may_be_given_up(lane) && unused_ns(lane) >= extras_keep_ns(lane->set);
    lane->liveness.strain = 0;
    lane->liveness.used = true; /* So that what this sends does not count as a use. */
    if (is_unwanted && is_spare(lane))
        send_if_clear(lane, (struct frame){FRAME_SPARE});
    if (lane->state != LANE_READY)
        return;
    (lane->liveness.heard > 0 ? check_answered : check_silent)(lane);
    if (lane->state != LANE_READY)
        return;
    lane->liveness.heard = 0;
    lane->liveness.used = false;
    timer_set(&lane->worker->timers, timer, lane->worker->now_ns + pause_ns(lane), check);
}

NOINLINE void lane_watch(struct lane *lane)
{
    uint64_t soon_ns = lane->worker->now_ns + shortest_pause_ns(lane);

    if (lane->state != LANE_READY)
        return;
    lane->liveness.used = true;
    if (lane->transport->probe && (!timer_is_set(&lane->timer) || lane->timer.due_ns > soon_ns))
        timer_set(&lane->worker->timers, &lane->timer, soon_ns, check);
}

static void ask_to_widen(struct timer *timer)
{
    struct lane *lane = CONTAINER_OF(timer, struct lane, timer);

    timer_set(&lane->worker->timers, timer, lane->worker->now_ns + shortest_pause_ns(lane), check);
    if (lane->dialled)
        extras_widen(lane->set);
    else
        lane_send(lane, &(struct frame){.type = FRAME_WIDEN});
}

void lane_note_strain(struct lane *lane)
{
    if (lane->transport->has_nic && lane->state == LANE_READY &&
        ++lane->liveness.strain == STRAIN_THAT_WIDENS) {
        timer_set(&lane->worker->timers, &lane->timer, 0, ask_to_widen);
        worker_tick_soon(lane->worker);
    }
}
