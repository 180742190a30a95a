/* Turning notices into the caller's events. */
#include "core/peer.h"

void events_release_details(qs_worker *worker)
{
    while (worker->delivered_count > 0)
        note_replace(&worker->delivered_notes[--worker->delivered_count], NULL);
}

/* Takes over a reference to the note, and keeps it until the next poll. */
static COLD const char *detail_of(qs_worker *worker, qs_status status, struct note *note)
{
    if (!note)
        return qs_status_text(status);
    /* Failures come in runs with one cause. */
    if (worker->delivered_count > 0 && worker->delivered_notes[worker->delivered_count - 1] == note)
        note->references--;
    else
        worker->delivered_notes[worker->delivered_count++] = note;
    return note->text;
}

/* Field by field: clearing the whole event first would cost more than all the rest. */
void event_start_success(qs_event *event, qs_event_kind kind, uint32_t flags)
{
    event->kind = kind;
    event->status = QS_OK;
    event->effect = QS_EFFECT_DONE;
    event->flags = flags;
    memset(&event->message, 0, sizeof(*event) - offsetof(qs_event, message));
}

static void describe_success(const struct op *op, qs_event *event)
{
    event_start_success(event, op->notice.kind, op->flags & QS_WITH_DATA);
    event->op.id = op->slot.handle;
    event->peer.id = op->peer_handle;
    event->user = op->user;
    event->tag = op->tag;
    event->data = op->data;
    event->size = op->size;
}

void op_describe(const struct op *op, qs_event *event)
{
    qs_event_kind kind = op->notice.kind;

    describe_success(op, event);
    if (UNLIKELY(op->status != QS_OK)) {
        event->status = op->status;
        event->effect = op->effect;
    }
    if (UNLIKELY(op->flags & QS_CLAIM) && (op->status == QS_OK || op->status == QS_TRUNCATED))
        event->message.id = op->claimed;
    if (LIKELY(kind < QS_EVENT_CONNECT))
        return;
    if (kind == QS_EVENT_TASK) {
        event->kind = op->whole.kind;
        event->attachment_size = op->whole.attachment_size;
    } else if (op_is_about_peer(op)) {
        event->unconfirmed = op->closed.unconfirmed;
        event->dropped = op->closed.dropped;
    }
}

static void describe_op(qs_worker *worker, struct op *op, qs_event *event)
{
    op_describe(op, event);
    if (UNLIKELY(op->status != QS_OK)) {
        event->detail = detail_of(worker, op->status, op->detail);
        op->detail = NULL;
    }
    op_free(worker, op);
}

static COLD void describe_peer(qs_worker *worker, struct notice *notice, qs_event *event)
{
    struct peer *peer = CONTAINER_OF(notice, struct peer, up);

    *event = (qs_event){.kind = notice->kind};
    if (notice->kind == QS_EVENT_STUCK) {
        peer = CONTAINER_OF(notice, struct peer, stuck);
        event->status = QS_STUCK;
        event->detail = qs_status_text(QS_STUCK);
    } else if (notice->kind == QS_EVENT_PEER_DOWN) {
        peer = CONTAINER_OF(notice, struct peer, down);
        event->status = peer->cause;
        event->detail = detail_of(worker, peer->cause, note_share(peer->cause_detail));
        event->unconfirmed = peer->unconfirmed_count;
        event->dropped = peer->dropped_count;
        peer_down_delivered(peer);
    }
    event->peer.id = peer->slot.handle;
    event->user = peer->user;
}

static bool is_plain_success(const struct notice *notice)
{
    const struct op *op = CONTAINER_OF(notice, struct op, notice);

    return notice->kind < QS_EVENT_CONNECT && (op->status | (int)(op->flags & QS_CLAIM)) == 0;
}

/* A run of these leaves the queue as one, since each unlinking would wait for the one before. */
static int deliver_successes(qs_worker *worker, qs_event *events, int capacity)
{
    int count = 0;
    struct link *ends = &worker->notices.ends;
    struct link *link = ends->next;

    for (; link != ends && count < capacity &&
           LIKELY(is_plain_success(CONTAINER_OF(link, struct notice, link)));
         count++) {
        struct op *op = CONTAINER_OF(link, struct op, notice.link);

        link = link->next;
        op->notice.link.next = NULL;
        describe_success(op, &events[count]);
        op_free(worker, op);
    }
    ends->next = link;
    link->previous = ends;
    return count;
}

static int deliver_briefs(qs_worker *worker, struct notice *notice, qs_event *events, int capacity)
{
    return briefs_deliver(worker, CONTAINER_OF(notice, struct briefs, notice), events, capacity);
}

static HOT_PATH NOINLINE int deliver_the_rest(qs_worker *worker, qs_event *events, int count,
                                              int capacity)
{
    LIST_DRAIN (notice, &worker->notices, struct notice, link) {
        if (count == capacity || UNLIKELY(worker->delivered_count == DELIVERED_NOTES_KEPT))
            break;
        if (notice->kind == NOTICE_OF_BRIEFS) {
            count += deliver_briefs(worker, notice, events + count, capacity - count);
        } else if (is_plain_success(notice)) {
            count += deliver_successes(worker, events + count, capacity - count);
        } else {
            list_remove(&notice->link);
            if (notice->kind < QS_EVENT_PEER_UP)
                describe_op(worker, CONTAINER_OF(notice, struct op, notice), &events[count++]);
            else
                describe_peer(worker, notice, &events[count++]);
        }
    }
    worker->has_backlog = count > 0 && !list_empty(&worker->notices);
    return count;
}

int events_deliver(qs_worker *worker, qs_event *events, int capacity)
{
    struct notice *first = LIST_FIRST(&worker->notices, struct notice, link);
    int count = 0;

    if (UNLIKELY(worker->delivered_count > 0))
        events_release_details(worker);
    if (first && first->kind == NOTICE_OF_BRIEFS && capacity > 0)
        count = deliver_briefs(worker, first, events, capacity);
    if (!list_empty(&worker->notices))
        count = deliver_the_rest(worker, events, count, capacity);
    if (!worker_has_notices(worker))
        worker->drained_round = worker->round;
    return count;
}
