/* Turning completions into the caller's events. */
#include "engine/op.h"

void events_release_details(qs_worker *worker)
{
    while (worker->completions.text_count > 0)
        error_text_replace(&worker->completions.texts[--worker->completions.text_count], NULL);
}

COLD const char *event_detail(qs_worker *worker, qs_status status, struct error_text *text)
{
    struct completions *kept = &worker->completions;

    if (!text)
        return qs_status_text(status);
    /* Failures come in runs with one cause. */
    if (kept->text_count > 0 && kept->texts[kept->text_count - 1] == text)
        text->references--;
    else
        kept->texts[kept->text_count++] = text;
    return text->text;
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
    event_start_success(event, op->completion.kind, op->flags & QS_WITH_DATA);
    event->op.id = op->slot.handle;
    event->peer.id = op->peer_handle;
    event->user = op->user;
    event->tag = op->tag;
    event->data = op->data;
    event->size = op->size;
}

void op_describe(const struct op *op, qs_event *event)
{
    qs_event_kind kind = op->completion.kind;

    describe_success(op, event);
    if (UNLIKELY(op->status != QS_OK)) {
        event->status = op->status;
        event->effect = op->effect;
    }
    if (UNLIKELY(op->flags & QS_CLAIM) && (op->status == QS_OK || op->status == QS_TRUNCATED))
        event->message.id = op->extra.claimed;
    if (UNLIKELY(op->flags & OP_MET_STORED))
        event->arrived_ns = op->arrived_ns;
    if (UNLIKELY(op->flags & OP_PAGED))
        event->arrays = op->extra.arrays;
    if (LIKELY(kind < QS_EVENT_CONNECT))
        return;
    if (kind == QS_EVENT_TASK) {
        event->kind = OP_ROOM(op, struct task)->kind;
        event->attachment_size = OP_ROOM(op, struct task)->attachment_size;
    } else if (op_is_about_peer(op)) {
        event->unconfirmed = op->extra.closed.unconfirmed;
        event->dropped = op->extra.closed.dropped;
    }
}

static void describe_op(qs_worker *worker, struct op *op, qs_event *event)
{
    op_describe(op, event);
    if (UNLIKELY(op->status != QS_OK)) {
        event->detail = event_detail(worker, op->status, op->detail);
        op->detail = NULL;
    }
    op_free(worker, op);
}

static bool is_plain_success(const struct completion *completion)
{
    const struct op *op = CONTAINER_OF(completion, struct op, completion);

    return completion->kind < QS_EVENT_CONNECT &&
           (op->status | (int)(op->flags & (QS_CLAIM | OP_PAGED))) == 0;
}

/* A run of these leaves the queue as one, since each unlinking would wait for the one before. */
static int deliver_successes(qs_worker *worker, qs_event *events, int capacity)
{
    int count = 0;
    struct link *ends = &worker->completions.events.ends;
    struct link *link = ends->next;

    for (; link != ends && count < capacity &&
           LIKELY(is_plain_success(CONTAINER_OF(link, struct completion, link)));
         count++) {
        struct op *op = CONTAINER_OF(link, struct op, completion.link);

        link = link->next;
        op->completion.link.next = NULL;
        describe_success(op, &events[count]);
        op_free(worker, op);
    }
    ends->next = link;
    link->previous = ends;
    return count;
}

static int announce(struct completion *completion, qs_event *events, int capacity)
{
    struct announcement *announcement = CONTAINER_OF(completion, struct announcement, completion);

    return announcement->deliver(announcement, events, capacity);
}

static HOT_PATH NOINLINE int deliver_the_rest(qs_worker *worker, qs_event *events, int count,
                                              int capacity)
{
    LIST_DRAIN (completion, &worker->completions.events, struct completion, link) {
        if (count == capacity || UNLIKELY(worker->completions.text_count == DELIVERED_TEXTS_KEPT))
            break;
        if (completion->kind == ANNOUNCEMENT) {
            count += announce(completion, events + count, capacity - count);
        } else if (is_plain_success(completion)) {
            count += deliver_successes(worker, events + count, capacity - count);
        } else {
            list_remove(&completion->link);
            describe_op(worker, CONTAINER_OF(completion, struct op, completion), &events[count++]);
        }
    }
    worker->completions.has_backlog = count > 0 && !list_empty(&worker->completions.events);
    return count;
}

int events_deliver(qs_worker *worker, qs_event *events, int capacity)
{
    struct completion *first = LIST_FIRST(&worker->completions.events, struct completion, link);
    int count = 0;

    if (UNLIKELY(worker->completions.text_count > 0))
        events_release_details(worker);
    if (first && first->kind == ANNOUNCEMENT && capacity > 0)
        count = announce(first, events, capacity);
    if (!list_empty(&worker->completions.events))
        count = deliver_the_rest(worker, events, count, capacity);
    if (!worker_has_completions(worker))
        worker->completions.drained_round = worker->round;
    return count;
}
