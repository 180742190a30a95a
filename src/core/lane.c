/* A lane's life. */
#include "core/hooks.h"
#include "os/clock.h"

#include <stdlib.h>

/* A stranger past this many pushes out the oldest, so idle ones cannot lock out a real client. */
#define MAX_STRANGERS 1024
#define STRANGER_LANE_TIMEOUTS 10

enum lane_step {
    LANE_STEP_UP,
    LANE_STEP_STOP,
    LANE_STEP_DRAINED,
    LANE_STEPS
};

#define ILLEGAL LANE_STATES
/*
 * A fault, a fence and a close are all STOP. A connecting lane drains too: it has receives posted.
 */
/* clang-format off */
static const uint8_t lane_next[LANE_STATES][LANE_STEPS] = {
    /*                    UP             STOP           DRAINED */
    [LANE_CONNECTING] = {LANE_GREETING, LANE_DRAINING, ILLEGAL},
    [LANE_GREETING]   = {LANE_READY,    LANE_DRAINING, ILLEGAL},
    [LANE_READY]      = {ILLEGAL,       LANE_DRAINING, ILLEGAL},
    [LANE_DRAINING]   = {ILLEGAL,       LANE_DRAINING, LANE_QUIET},
    [LANE_QUIET]      = {ILLEGAL,       LANE_QUIET,    ILLEGAL},
};
/* clang-format on */

/* Returns whether the state changed. */
static bool lane_step(struct lane *lane, enum lane_step step)
{
    uint8_t before = lane->state;

    assert(lane_next[before][step] != ILLEGAL);
    lane->state = lane_next[before][step];
    return lane->state != before;
}

void lane_warm(struct lane *lane)
{
    lane->worked = true;
    if (is_linked(&lane->hot) || !lane->transport->arm || lane->state == LANE_QUIET)
        return;
    list_append(&lane->worker->hot_lanes, &lane->hot);
    lane->worker->hot_count++;
    lane->transport->arm(lane->channel, false);
}

void lane_cool(struct lane *lane)
{
    list_remove(&lane->hot);
    lane->worker->hot_count--;
}

static void handshake_timed_out(struct timer *timer)
{
    struct lane *lane = CONTAINER_OF(timer, struct lane, timer);
    char text[ENDPOINT_TEXT_BYTES];

    lane_fail(lane, FAIL(QS_TIMED_OUT, "%s did not answer; check that it runs, and the network",
                         endpoint_format(&lane->channel->remote, text)));
}

static void lane_init(struct lane *lane, struct channel *channel, uint64_t within_ns)
{
    qs_worker *worker = worker_of(channel->host);

    lane->channel = channel;
    lane->transport = channel->transport;
    lane->worker = worker;
    channel->owner = lane;
    worker->stats.lanes++;
    protocol_lane_open(lane);
    timer_set(&worker->host.timers, &lane->timer, os_now_ns() + within_ns, handshake_timed_out);
    lane_warm(lane);
}

static qs_status open_lane(qs_worker *worker, const struct endpoint *endpoint, uint64_t within_ns,
                           struct lane **opened)
{
    struct channel *channel = NULL;
    struct lane *lane = calloc(1, sizeof(*lane));

    if (!lane)
        return fail_with(QS_NO_RESOURCES);
    qs_status status =
        transport_of(endpoint->transport)->connect(&worker->host, endpoint, &channel);
    if (status != QS_OK) {
        free(lane);
        return status;
    }
    lane_init(lane, channel, within_ns);
    lane->dialled = true;
    *opened = lane;
    return QS_OK;
}

qs_status lane_dial(struct peer *peer, struct place *place, const struct endpoint *endpoint,
                    uint64_t within_ns)
{
    struct lane *lane = NULL;
    qs_status status = open_lane(peer->worker, endpoint, within_ns, &lane);

    if (status != QS_OK)
        return status;
    lane->peer = peer;
    lane->place = place;
    lane->id = ++peer->lanes_dialled;
    place->lane = lane;
    list_append(&peer->lanes, &lane->link);
    return QS_OK;
}

void lane_dial_scout(struct lane *suspect, uint64_t within_ns)
{
    if (open_lane(suspect->worker, &suspect->channel->remote, within_ns, &suspect->scout) == QS_OK)
        suspect->scout->suspect = suspect;
}

void on_connected(struct channel *channel)
{
    lane_step(channel->owner, LANE_STEP_UP);
    handshake_start(channel->owner);
}

bool on_accepted(struct channel *channel)
{
    qs_worker *worker = worker_of(channel->host);
    struct lane *lane = calloc(1, sizeof(*lane));

    if (!lane)
        return false;
    if (worker->stranger_count == MAX_STRANGERS)
        lane_fail(LIST_FIRST(&worker->strangers, struct lane, link),
                  FAIL(QS_AGAIN, "it was the oldest of %d unfinished handshakes", MAX_STRANGERS));
    lane_init(lane, channel, STRANGER_LANE_TIMEOUTS * worker->host.options.lane_timeout_ns);
    lane_step(lane, LANE_STEP_UP);
    lane->expected = FRAME_HELLO;
    list_append(&worker->strangers, &lane->link);
    worker->stranger_count++;
    return true;
}

void lane_join(struct lane *lane, struct peer *peer, struct place *place)
{
    char text[ENDPOINT_TEXT_BYTES];

    lane_step(lane, LANE_STEP_UP);
    if (!lane->peer) {
        lane->worker->stranger_count--;
        list_move_to_end(&peer->lanes, &lane->link);
        lane->peer = peer;
        lane->place = place;
        place->lane = lane;
    }
    timer_clear(&lane->worker->host.timers, &lane->timer);
    lane_watch(lane);
    host_log(&lane->worker->host, QS_LOG_INFO, "a lane with %s is up",
             endpoint_format(&lane->channel->remote, text));
    if (peer->dials)
        dial_succeeded(place->dial);
    peer_lanes_changed(peer);
}

static void still_draining(struct timer *timer)
{
    struct lane *lane = CONTAINER_OF(timer, struct lane, timer);

    host_log(&lane->worker->host, QS_LOG_WARNING, "%s", qs_status_text(QS_STUCK));
    if (lane->peer)
        worker_post(lane->worker, &lane->peer->stuck, false);
}

void lane_stop(struct lane *lane, bool linger)
{
    qs_worker *worker = lane->worker;
    const qs_worker_options *options = &worker->host.options;

    if (!lane_step(lane, LANE_STEP_STOP))
        return;
    if (worker->hot_socket == lane)
        worker->hot_socket = NULL;
    if (lane->scout)
        lane_stop(lane->scout, false);
    if (lane->suspect) {
        lane->suspect->scout = NULL;
        lane->suspect = NULL;
    } else if (lane->peer) {
        if (lane == lane->peer->primary && lane->transport->read_kept && !lane->retired)
            lane_recover_kept(lane);
        lane->place->lane = NULL;
        peer_lanes_changed(lane->peer);
    } else {
        list_remove(&lane->link);
        worker->stranger_count--;
    }
    timer_set(&worker->host.timers, &lane->timer,
              os_now_ns() + 2 * options->fence_grace_ns + options->lane_timeout_ns, still_draining);
    lane->transport->stop(lane->channel, linger);
}

COLD void lane_fail(struct lane *lane, qs_status status)
{
    char text[ENDPOINT_TEXT_BYTES];
    qs_worker *worker = lane->worker;
    struct peer *peer = lane->peer;
    bool was_ready = lane->state == LANE_READY;

    if (lane->state >= LANE_DRAINING)
        return;
    if (lane->suspect) {
        lane->suspect->scouts_answered = 0;
        lane_stop(lane, false);
        return;
    }
    if (!peer) {
        worker->stats.refused_lanes++;
        host_log(&worker->host, status == QS_BUSY ? QS_LOG_INFO : QS_LOG_WARNING,
                 "turned away %s: %s", endpoint_format(&lane->channel->remote, text),
                 qs_last_error());
        lane_stop(lane, lane->expected == FRAME_REJECT);
        return;
    }
    if (was_ready) {
        worker->stats.lane_failures++;
        lane->place->failures++;
        peer->association.has_hung_up = status == QS_PEER_CLOSED && lane->is_direct;
        host_log(&worker->host, QS_LOG_WARNING, "%s", qs_last_error());
        note_replace(&peer->last_failure, note_new(qs_last_error()));
    }
    lane_stop(lane, false);
    if (peer->dials)
        dial_failed(lane->place->dial, status, was_ready);
}

COLD void lane_violation(struct lane *lane, const char *what)
{
    char text[ENDPOINT_TEXT_BYTES];
    const char *name = endpoint_format(&lane->channel->remote, text);

    if (lane->state == LANE_READY)
        peer_end(lane->peer,
                 FAIL(QS_BROKEN, "%s broke the protocol (%s); report this", name, what));
    else if (lane->state == LANE_GREETING)
        handshake_give_up(
            lane, FAIL(QS_INCOMPATIBLE, "%s does not speak Quiesce; check the address", name));
}

void on_lost(struct channel *channel, qs_status status)
{
    struct lane *lane = channel->owner;

    if (status == QS_BROKEN && lane->state == LANE_READY)
        peer_doom(lane->peer, status);
    if (status == QS_INCOMPATIBLE && lane->state == LANE_GREETING)
        handshake_give_up(lane, status);
    else
        lane_fail(lane, status);
}

void on_died(struct channel *channel)
{
    const struct lane *lane = channel->owner;

    if (lane->state == LANE_READY)
        lane->peer->association.has_died = true;
}

void on_quiet(struct channel *channel)
{
    struct lane *lane = channel->owner;

    lane_step(lane, LANE_STEP_DRAINED);
    timer_clear(&lane->worker->host.timers, &lane->timer);
    list_move_to_end(&lane->worker->quiet_lanes, &lane->dirty);
    lane->worker->has_chores = true;
}

void lane_reap(struct lane *lane)
{
    qs_worker *worker = lane->worker;
    struct peer *peer = lane->peer;

    protocol_lane_quiet(lane);
    list_remove(&lane->dirty);
    if (is_linked(&lane->hot))
        lane_cool(lane);
    if (peer) {
        list_remove(&lane->link);
        peer_mark_dirty(peer);
    }
    if (map_holds(&lane->by_name))
        map_remove(&worker->lanes_by_name, &lane->by_name);
    spool_clear(&lane->control, &worker->host.recycler);
    lane_drop_partial(lane);
    lane->transport->release(lane->channel);
    worker->stats.lanes--;
    free(lane);
}

void on_signal(struct channel *channel)
{
    struct lane *lane = channel->owner;
    qs_worker *worker = lane->worker;

    if (lane->transport->arm) {
        lane_warm(lane);
        return;
    }
    /* One busy socket is cheapest to ask directly; several are cheapest through the poller. */
    if (worker->hot_socket != lane)
        worker->pacing.poller_busy_until_ns = worker->now_ns + POLLER_BUSY_NS;
    if (lane_is_open(lane))
        worker->hot_socket = lane;
    lane->transport->poll(channel);
}

void on_writable(struct channel *channel)
{
    struct lane *lane = channel->owner;

    if (!lane_is_open(lane))
        return;
    lane->blocked = false;
    lane_mark_dirty(lane);
    lane->traffic.full = false;
    if (lane->peer)
        peer_mark_dirty(lane->peer);
}
