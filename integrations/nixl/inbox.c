/*
 * Receiving notifications, whether or not the program is making NIXL calls.
 *
 * A probe claims each message, which gives its size. A sender's messages are then received one at a
 * time. That keeps their order, and a sender that freezes in a long one holds up nobody else. While
 * the inbox is full, messages stay claimed. They count against their sender's credit, which slows
 * it.
 */
#include "private.h"

#include <stdlib.h>

#define INBOX_BYTES (64 << 20)

struct arrival {
    STAILQ_ENTRY(arrival) link;
    qs_message claim;
    size_t name_size;
    size_t size;
    char *bytes; /* NULL until its receive starts. */
};

struct sender {
    LIST_ENTRY(sender) link;
    struct backend *backend;
    qs_peer peer;
    struct arrivals waiting; /* Never empty between calls. The first may be being received. */
};

static void free_arrivals(struct arrivals *arrivals)
{
    for (struct arrival *arrival = STAILQ_FIRST(arrivals), *next; arrival; arrival = next) {
        next = STAILQ_NEXT(arrival, link);
        free(arrival->bytes);
        free(arrival);
    }
}

static struct arrival *take_first(struct sender *sender)
{
    struct arrival *arrival = STAILQ_FIRST(&sender->waiting);

    STAILQ_REMOVE_HEAD(&sender->waiting, link);
    return arrival;
}

static void lose_first(struct sender *sender, const char *cause)
{
    struct arrival *arrival = take_first(sender);

    report_line("a notification to this agent is lost: %s", cause);
    free(arrival->bytes);
    free(arrival);
}

static void receive_ended(qs_worker *worker, const qs_event *event);

/* Starts the sender's next receive if there is room, and frees a sender that has nothing left. */
static void advance(struct sender *sender)
{
    struct backend *backend = sender->backend;
    qs_op_options options = QS_OP_OPTIONS(.callback = receive_ended, .user = sender);
    struct arrival *first;

    while ((first = STAILQ_FIRST(&sender->waiting))) {
        if (first->bytes || backend->inbox.ready_bytes >= INBOX_BYTES)
            return;
        first->bytes = malloc(first->size);
        if (first->bytes &&
            qs_recv_claimed(backend->worker, first->claim, &(qs_range){first->bytes, first->size},
                            1, &options, NULL) == QS_OK)
            return;
        qs_message claim = first->claim;
        lose_first(sender, first->bytes ? qs_last_error() : "the process is out of memory");
        qs_discard(backend->worker, claim);
    }
    LIST_REMOVE(sender, link);
    free(sender);
}

static void receive_ended(qs_worker *worker, const qs_event *event)
{
    struct sender *sender = event->user;
    struct inbox *inbox = &sender->backend->inbox;

    (void)worker;
    if (event->status == QS_OK) {
        struct arrival *arrival = take_first(sender);

        STAILQ_INSERT_TAIL(&inbox->ready, arrival, link);
        inbox->ready_bytes += sizeof(*arrival) + arrival->size;
    } else {
        lose_first(sender, event->detail);
    }
    advance(sender);
}

/* Gives NULL if memory has run out. */
static struct sender *find_or_add_sender(struct backend *backend, qs_peer peer)
{
    struct sender *sender = LIST_FIRST(&backend->inbox.senders);

    while (sender && sender->peer.id != peer.id)
        sender = LIST_NEXT(sender, link);
    if (!sender && (sender = malloc(sizeof(*sender)))) {
        *sender = (struct sender){.backend = backend, .peer = peer};
        STAILQ_INIT(&sender->waiting);
        LIST_INSERT_HEAD(&backend->inbox.senders, sender, link);
    }
    return sender;
}

static qs_status admit(struct backend *backend, const qs_event *found)
{
    if (found->tag != backend->instance)
        return REPORT(QS_INVALID, "dropped a notification for an agent that had this address "
                                  "before; its sender must load the new metadata");
    if (found->data == 0 || found->data > MAX_AGENT_NAME_BYTES || found->data > found->size ||
        found->size - found->data > MAX_NOTIFICATION_BYTES)
        return REPORT(QS_INVALID, "dropped a message that is not a notification");
    struct arrival *arrival = malloc(sizeof(*arrival));
    struct sender *sender = arrival ? find_or_add_sender(backend, found->peer) : NULL;
    if (!sender) {
        free(arrival);
        return report_no_memory();
    }
    *arrival =
        (struct arrival){.claim = found->message, .name_size = found->data, .size = found->size};
    STAILQ_INSERT_TAIL(&sender->waiting, arrival, link);
    advance(sender);
    return QS_OK;
}

static void probe_ended(qs_worker *worker, const qs_event *event);

static qs_status probe(struct backend *backend)
{
    qs_op_options options =
        QS_OP_OPTIONS(.flags = QS_CLAIM, .timeout_ns = QS_FOREVER, .tag_ignore = UINT64_MAX,
                      .callback = probe_ended, .user = backend);
    qs_status status = qs_probe(backend->worker, QS_ANY_PEER, 0, &options, NULL);

    backend->inbox.is_probing = status == QS_OK;
    if (status != QS_OK && status != QS_CLOSED)
        report_line("cannot wait for notifications: %s", qs_last_error());
    return status;
}

static void probe_ended(qs_worker *worker, const qs_event *event)
{
    if (event->status == QS_OK && admit(event->user, event) != QS_OK)
        qs_discard(worker, event->message);
    probe(event->user);
}

qs_status inbox_open(struct backend *backend)
{
    STAILQ_INIT(&backend->inbox.ready);
    return probe(backend);
}

void inbox_take(struct backend *backend, notification_handler handler, void *user)
{
    struct inbox *inbox = &backend->inbox;
    struct arrivals taken = STAILQ_HEAD_INITIALIZER(taken);

    backend_enter(backend);
    STAILQ_CONCAT(&taken, &inbox->ready);
    inbox->ready_bytes = 0;
    for (struct sender *sender = LIST_FIRST(&inbox->senders), *next; sender; sender = next) {
        next = LIST_NEXT(sender, link);
        advance(sender);
    }
    if (!inbox->is_probing)
        probe(backend);
    backend_leave(backend);
    for (struct arrival *each = STAILQ_FIRST(&taken); each; each = STAILQ_NEXT(each, link))
        handler(user, (struct bytes){each->bytes, each->name_size},
                (struct bytes){each->bytes + each->name_size, each->size - each->name_size});
    free_arrivals(&taken);
}

void inbox_free(struct backend *backend)
{
    struct inbox *inbox = &backend->inbox;

    for (struct sender *sender = LIST_FIRST(&inbox->senders), *next; sender; sender = next) {
        next = LIST_NEXT(sender, link);
        free_arrivals(&sender->waiting);
        free(sender);
    }
    free_arrivals(&inbox->ready);
}
