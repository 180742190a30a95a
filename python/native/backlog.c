/*
 * Calls that wait for Python to take them. Their callers take turns, and one that has waited too
 * long is refused as overloaded, as in the library's own queues.
 */
#include "native.h"

#define SWEEP_NS (20 * QS_MS)

/* Each call of a caller is for a later round than its last. */
static void insert_in_turn(struct engine *engine, qs_worker *worker, struct letter *letter)
{
    struct backlog *backlog = &engine->backlog;
    const struct letter *first = STAILQ_FIRST(&engine->calls.letters);
    uint64_t *last = &backlog->last_rounds[letter->call.peer.id % BACKLOG_CALLERS];

    if (!first)
        backlog->round = ++backlog->last_round;
    letter->round = *last = *last < backlog->round ? backlog->round : *last + 1;
    if (letter->round >= backlog->last_round) {
        backlog->last_round = letter->round;
        mailbox_post(&engine->calls, worker, letter);
        return;
    }
    struct letter *before = NULL;
    for (struct letter *next = STAILQ_FIRST(&engine->calls.letters);
         next && next->round <= letter->round; next = STAILQ_NEXT(next, link))
        before = next;
    if (before)
        STAILQ_INSERT_AFTER(&engine->calls.letters, before, letter, link);
    else
        STAILQ_INSERT_HEAD(&engine->calls.letters, letter, link);
    engine->calls.count++;
}

static void sweep(qs_worker *worker, const qs_event *event);

static void sweep_soon(struct engine *engine, qs_worker *worker)
{
    const qs_op_options timer = QS_OP_OPTIONS(.timeout_ns = SWEEP_NS, .user = engine,
                                              .callback = sweep, .task = engine->backlog.task);

    if (!engine->backlog.will_sweep)
        engine->backlog.will_sweep = qs_timer(worker, &timer, NULL) == QS_OK;
}

static void sweep(qs_worker *worker, const qs_event *event)
{
    struct engine *engine = event->user;
    struct mailbox *calls = &engine->calls;
    uint64_t now_ns = qs_now_ns();

    engine->backlog.will_sweep = false;
    if (event->status != QS_OK || !engine->server)
        return;
    for (size_t left = calls->count; left > 0; left--) {
        struct letter *letter = STAILQ_FIRST(&calls->letters);

        STAILQ_REMOVE_HEAD(&calls->letters, link);
        if (now_ns >= letter->call.start_by_ns) {
            qs_reply_overloaded(engine->server, letter->call.request);
            calls->count--;
            free(letter);
            continue;
        }
        STAILQ_INSERT_TAIL(&calls->letters, letter, link);
        if (letter->call.start_by_ns != QS_FOREVER)
            sweep_soon(engine, worker);
    }
}

void backlog_add(qs_server *server, const qs_incoming *call)
{
    const struct method *method = call->user;
    struct letter *letter = malloc(sizeof(*letter));

    if (!letter) {
        qs_reply_error(server, call->request, 0, "the server is out of memory; call again later");
        return;
    }
    letter->call = *call;
    memcpy(letter->text, method->name, sizeof(method->name));
    insert_in_turn(method->engine, qs_server_worker(server), letter);
    if (call->start_by_ns != QS_FOREVER)
        sweep_soon(method->engine, qs_server_worker(server));
}

/* The answer only frees it. */
void backlog_drop(qs_server *server, const qs_incoming *call)
{
    const struct method *method = call->user;
    struct mailbox *calls = &method->engine->calls;
    struct letter *letter = STAILQ_FIRST(&calls->letters);

    while (letter && letter->call.request.id != call->request.id)
        letter = STAILQ_NEXT(letter, link);
    if (letter)
        qs_reply_error(server, call->request, 0, NULL);
    free(mailbox_remove(calls, letter));
}

/* A call can be past its deadline before it has ended, and must not be answered meanwhile. */
struct letter *backlog_take(struct engine *engine)
{
    struct letter *letter = STAILQ_FIRST(&engine->calls.letters);

    while (letter && qs_request_status(engine->server, letter->call.request) != QS_OK)
        letter = STAILQ_NEXT(letter, link);
    if (letter)
        engine->backlog.round = letter->round;
    return mailbox_remove(&engine->calls, letter);
}
