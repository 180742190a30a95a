/* A lane's life. */
#include "link/tls.h"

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

qs_status links_open(qs_worker *worker, const struct link_handlers *handlers)
{
    struct links *links = worker->links = calloc(1, sizeof(*links));

    if (!links)
        return fail_with(QS_NO_RESOURCES);
    links->handlers = handlers;
    LISTS_INIT(&links->listeners, &links->strangers, &links->keyed_lanes);
    qs_status status = secrets_open(&links->secrets);
    map_init(&links->lanes_by_name, status == QS_OK ? secrets_random(worker) : 0);
    if (status == QS_OK)
        status = keys_open(links, &worker->options);
    return status == QS_OK ? privacy_open(worker) : status;
}

void links_close(qs_worker *worker)
{
    if (!worker->links)
        return;
    map_destroy(&worker->links->lanes_by_name);
    tls_close(worker->links->tls);
    keys_close(worker->links);
    secrets_close(&worker->links->secrets);
    free(worker->links);
}

void lane_warm(struct lane *lane)
{
    if (LIKELY(lane->state != LANE_QUIET))
        source_warm(lane->worker, &lane->source);
}

struct lane *lane_find(const qs_worker *worker, struct lane_name name)
{
    return MAP_FIND(&worker->links->lanes_by_name, name.words[0], name.words[1], struct lane,
                    greeting.by_name);
}

static void handshake_timed_out(struct timer *timer)
{
    struct lane *lane = CONTAINER_OF(timer, struct lane, timer);
    char text[ENDPOINT_TEXT_BYTES];

    lane_fail(lane, FAILURE(QS_TIMED_OUT, "%s did not answer; check that it runs, and the network",
                            endpoint_format(&lane->channel->remote, text)));
}

void lane_flush_chore(struct chore *chore)
{
    lane_flush(CONTAINER_OF(chore, struct lane, chore));
}

static void lane_init(struct lane *lane, struct channel *channel, uint64_t within_ns)
{
    qs_worker *worker = channel->worker;

    *lane = (struct lane){.channel = channel,
                          .transport = channel->transport,
                          .worker = worker,
                          .source = {.channel = channel,
                                     .poll = channel->transport->poll,
                                     .arm = channel->transport->arm},
                          .chore.run = lane_flush_chore};
    channel->owner = lane;
    worker->stats.lanes++;
    worker->links->handlers->opened(lane);
    timer_set(&worker->timers, &lane->timer, os_now_ns() + within_ns, handshake_timed_out);
    lane_warm(lane);
}

struct lane *lane_dial(qs_worker *worker, const struct endpoint *endpoint, uint64_t within_ns,
                       struct failure *failure)
{
    struct channel *channel = NULL;
    struct lane *lane = calloc(1, worker->links->handlers->lane_size());

    if (!lane)
        *failure = *OUT_OF_MEMORY;
    if (!lane || privacy_check_transport(worker, endpoint->transport, failure) != QS_OK ||
        transport_of(endpoint->transport)->connect(worker, endpoint, &channel, failure) != QS_OK) {
        free(lane);
        return NULL;
    }
    lane_init(lane, channel, within_ns);
    lane->dialled = true;
    return lane;
}

struct lane *lane_dial_into(struct lane_set *set, struct lane_slot *slot, enum lane_role role,
                            const struct endpoint *endpoint, uint64_t within_ns,
                            struct failure *failure)
{
    struct endpoint chosen = *endpoint;

    chosen.choice = set->choice;
    struct lane *lane = lane_dial(set->worker, &chosen, within_ns, failure);
    if (!lane)
        return NULL;
    lane->set = set;
    lane->slot = slot;
    lane->role = (uint8_t)role;
    lane->number = ++set->dialled_count;
    slot->lanes[role] = lane;
    list_append(&set->all, &lane->link);
    return lane;
}

void lane_take_connected(struct channel *channel)
{
    lane_step(channel->owner, LANE_STEP_UP);
    handshake_start(channel->owner);
}

void stranger_start(struct lane *lane, struct channel *channel)
{
    qs_worker *worker = channel->worker;

    if (worker->links->stranger_count == MAX_STRANGERS)
        lane_fail(
            LIST_FIRST(&worker->links->strangers, struct lane, link),
            FAILURE(QS_AGAIN, "it was the oldest of %d unfinished handshakes", MAX_STRANGERS));
    lane_init(lane, channel, STRANGER_LANE_TIMEOUTS * worker->options.lane_timeout_ns);
    lane_step(lane, LANE_STEP_UP);
    lane->greeting.expected = FRAME_HELLO;
    list_append(&worker->links->strangers, &lane->link);
    worker->links->stranger_count++;
}

void stranger_forget(struct lane *lane)
{
    qs_worker *worker = lane->worker;

    source_cool(worker, &lane->source);
    timer_clear(&worker->timers, &lane->timer);
    list_remove(&lane->link);
    worker->links->stranger_count--;
    worker->stats.lanes--;
}

bool lane_take_accepted(struct channel *channel)
{
    struct lane *lane = calloc(1, channel->worker->links->handlers->lane_size());

    if (lane)
        stranger_start(lane, channel);
    return lane != NULL;
}

void lane_join(struct lane *lane, struct lane_set *set, struct lane_slot *slot,
               uint64_t remote_worker, bool is_direct)
{
    char text[ENDPOINT_TEXT_BYTES];

    lane_step(lane, LANE_STEP_UP);
    lane->greeting.remote_worker = remote_worker;
    lane->is_direct = is_direct;
    set->refusals = 0;
    if (!lane->set) {
        lane->worker->links->stranger_count--;
        list_move_to_end(&set->all, &lane->link);
        lane->set = set;
        lane->slot = slot;
        slot->lanes[lane->role] = lane;
    }
    timer_clear(&lane->worker->timers, &lane->timer);
    lane_watch(lane);
    worker_log(lane->worker, QS_LOG_INFO, "a %slane with %s is up (%s)",
               lane->role == ROLE_WIDE ? "wide " : "",
               endpoint_format(&lane->channel->remote, text), qs_privacy_name(lane->privacy));
    if (set->dials && lane->role == ROLE_MAIN)
        dial_succeeded(slot->dial);
    else
        extras_note(lane, NEWS_READY);
}

static void still_draining(struct timer *timer)
{
    struct lane *lane = CONTAINER_OF(timer, struct lane, timer);

    worker_log(lane->worker, QS_LOG_WARNING, "%s", qs_status_text(QS_STUCK));
    if (lane->set)
        lane->worker->links->handlers->stuck(lane);
}

void lane_stop(struct lane *lane, bool linger)
{
    qs_worker *worker = lane->worker;
    const qs_worker_options *options = &worker->options;

    if (!lane_step(lane, LANE_STEP_STOP))
        return;
    if (!lane->source.arm) /* Any other is polled until it is quiet. */
        source_cool(worker, &lane->source);
    if (lane->liveness.scout)
        lane_stop(lane->liveness.scout, false);
    if (lane->liveness.suspect) {
        lane->liveness.suspect->liveness.scout = NULL;
        lane->liveness.suspect = NULL;
    } else if (lane->set) {
        lane->slot->lanes[lane->role] = NULL;
        worker->links->handlers->stopping(lane);
    } else {
        list_remove(&lane->link);
        worker->links->stranger_count--;
    }
    timer_set(&worker->timers, &lane->timer,
              os_now_ns() + 2 * options->fence_grace_ns + options->lane_timeout_ns, still_draining);
    lane->transport->stop(lane->channel, linger);
}

static void replace(struct lane *lane, enum lane_news news, const struct failure *failure,
                    bool was_ready)
{
    if (!lane->set || !lane->set->dials)
        return;
    extras_note(lane, news);
    if (lane->role == ROLE_MAIN)
        dial_failed(lane->slot->dial, failure, was_ready);
}

void lane_say_gone(struct lane *lane)
{
    lane_send(lane, &(struct frame){.type = FRAME_GONE});
    lane_flush(lane);
}

void lane_take_gone(struct lane *lane)
{
    char text[ENDPOINT_TEXT_BYTES];

    worker_log(lane->worker, QS_LOG_INFO, "%s has closed a lane",
               endpoint_format(&lane->channel->remote, text));
    lane_stop(lane, false);
    replace(lane, NEWS_CLOSED,
            FAILURE(QS_UNREACHABLE, "the peer closed a lane; see its log for why"), true);
}

COLD void lane_fail(struct lane *lane, const struct failure *failure)
{
    char text[ENDPOINT_TEXT_BYTES];
    qs_worker *worker = lane->worker;
    struct lane_set *set = lane->set;
    bool was_ready = lane->state == LANE_READY;

    if (lane->state >= LANE_DRAINING)
        return;
    if (lane->liveness.suspect) {
        lane->liveness.suspect->liveness.scouts_answered = 0;
    } else if (!set) {
        worker->stats.refused_lanes++;
        worker_log(worker, failure->status == QS_BUSY ? QS_LOG_INFO : QS_LOG_WARNING,
                   "turned away %s: %s", endpoint_format(&lane->channel->remote, text),
                   failure->text);
    } else if (was_ready) {
        worker->stats.lane_failures++;
        lane->slot->failures++;
        set->has_hung_up = failure->status == QS_PEER_CLOSED && lane->is_direct;
        worker_log(worker, QS_LOG_WARNING, "a lane is lost: %s", failure->text);
        error_text_replace(&set->last_failure, error_text_new(failure->text));
    }
    lane_stop(lane, lane->greeting.expected == FRAME_REJECT);
    replace(lane, NEWS_FAILED, failure, was_ready);
}

COLD void lane_violation(struct lane *lane, const char *what)
{
    char text[ENDPOINT_TEXT_BYTES];
    const char *name = endpoint_format(&lane->channel->remote, text);

    if (lane_is_open(lane))
        lane_give_up(
            lane,
            lane->state == LANE_READY
                ? FAILURE(QS_BROKEN, "%s broke the protocol (%s); report this", name, what)
                : FAILURE(QS_INCOMPATIBLE, "%s does not speak Quiesce; check the address", name));
}

static void release(struct chore *chore)
{
    struct lane *lane = CONTAINER_OF(chore, struct lane, chore);
    qs_worker *worker = lane->worker;

    source_cool(worker, &lane->source);
    if (worker->links->handlers->is_held(lane))
        return;
    worker->links->handlers->quiet(lane);
    list_remove_if_linked(&chore->link); /* The handler may have asked for a flush. */
    list_remove_if_linked(&lane->link);
    if (map_holds(&lane->greeting.by_name))
        map_remove(&worker->links->lanes_by_name, &lane->greeting.by_name);
    list_remove_if_linked(&lane->greeting.among_keyed);
    tls_end(lane);
    spool_clear(&lane->output.control, &worker->recycler);
    recycler_give(&worker->recycler, lane->input.partial, lane->input.partial_size);
    lane->transport->release(lane->channel);
    worker->stats.lanes--;
    free(lane);
}

void lane_take_quiet(struct channel *channel)
{
    struct lane *lane = channel->owner;

    lane_step(lane, LANE_STEP_DRAINED);
    timer_clear(&lane->worker->timers, &lane->timer);
    list_remove_if_linked(&lane->chore.link);
    lane->chore.run = release;
    chore_schedule(lane->worker, CHORE_CLEAN_UP, &lane->chore);
}

void lane_let_go(struct lane *lane)
{
    if (lane->state == LANE_QUIET)
        chore_schedule(lane->worker, CHORE_CLEAN_UP, &lane->chore);
}

void lane_take_signal(struct channel *channel)
{
    struct lane *lane = channel->owner;

    if (lane->source.arm)
        lane_warm(lane);
    else
        source_take_signal(lane->worker, &lane->source, lane_is_open(lane));
}
