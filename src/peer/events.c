/* The events that tell of a peer: it is up, it is down, or one of its lanes is stuck. */
#include "peer/private.h"

/* Only a callback ends a wait that leaves events alone, so one for an event looks this often. */
#define DOWN_CHECK_NS QS_MS

static void mark_told(struct peer *peer)
{
    if (peer->state == PEER_ENDING) /* It may have gone on to connect again. */
        peer_step(peer, PEER_STEP_TOLD);
    peer->ending.unconfirmed_count = peer->ending.unreported_sends = peer->ending.dropped_count = 0;
    /* If messages keep it here, the newcomer needs another to go. */
    eviction_call_off(peer);
    peer_serve_soon(peer);
}

static qs_event describe(struct peer *peer, struct announcement *announcement, qs_event_kind kind)
{
    list_remove(&announcement->completion.link);
    return (qs_event){.kind = kind, .peer.id = peer->slot.handle, .user = peer->user};
}

static int deliver_up(struct announcement *up, qs_event *event, int capacity)
{
    (void)capacity;
    *event = describe(CONTAINER_OF(up, struct peer, events.up), up, QS_EVENT_PEER_UP);
    return 1;
}

static int deliver_stuck(struct announcement *stuck, qs_event *event, int capacity)
{
    (void)capacity;
    *event = describe(CONTAINER_OF(stuck, struct peer, events.stuck), stuck, QS_EVENT_STUCK);
    event->status = QS_STUCK;
    event->detail = qs_status_text(QS_STUCK);
    return 1;
}

/* Fills all but the detail. */
static qs_event take_down(struct peer *peer)
{
    qs_event event = describe(peer, &peer->events.down, QS_EVENT_PEER_DOWN);

    event.status = peer->ending.cause;
    event.unconfirmed = peer->ending.unconfirmed_count;
    event.dropped = peer->ending.dropped_count;
    mark_told(peer);
    return event;
}

static int deliver_down(struct announcement *down, qs_event *event, int capacity)
{
    struct peer *peer = CONTAINER_OF(down, struct peer, events.down);

    (void)capacity;
    *event = take_down(peer);
    event->detail =
        event_detail(peer->worker, peer->ending.cause, error_text_share(peer->ending.cause_detail));
    return 1;
}

void peer_events_init(struct peer *peer)
{
    const struct completion kind = {.kind = ANNOUNCEMENT};

    peer->events =
        (struct peer_events){{kind, deliver_up}, {kind, deliver_down}, {kind, deliver_stuck}};
}

static qs_status find_ending(const qs_worker *worker, qs_peer handle, struct peer **peer)
{
    qs_status status = peer_find(worker, handle, peer);

    if (status != QS_OK)
        return status;
    if (peer_is_closing(*peer))
        return FAIL(QS_STALE, "that peer is closing; stop using its handle");
    if ((*peer)->state != PEER_ENDING && !is_linked(&(*peer)->events.down.completion.link))
        return FAIL(QS_AGAIN, "that peer has no end to report; go on using it");
    return QS_OK;
}

qs_status qs_await_down(qs_worker *worker, qs_peer peer, qs_event *event)
{
    struct peer *ending = NULL;
    qs_status status = find_ending(worker, peer, &ending);

    while (status == QS_OK && !is_linked(&ending->events.down.completion.link)) {
        status = worker_wait_for_callbacks(worker, DOWN_CHECK_NS);
        if (status == QS_OK)
            status = find_ending(worker, peer, &ending);
    }
    if (status != QS_OK)
        return status;
    /* Delivered later, it would say that the peer is back. */
    if (ending->state == PEER_ENDING)
        list_remove_if_linked(&ending->events.up.completion.link);
    worker_touch(worker);
    qs_event down = take_down(ending);
    set_error("%s", ending->ending.cause_detail ? ending->ending.cause_detail->text
                                                : qs_status_text(down.status));
    down.detail = qs_last_error();
    if (event)
        *event = down;
    return QS_OK;
}
