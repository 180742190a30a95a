/* Messages arrive once, whole and in order, or their loss is reported. */
#include "workload/model.h"

static size_t message_size(const struct call *send)
{
    return send->kind == QS_EVENT_SEND ? send->buffer.size : 0;
}

static bool is_message(const struct call *call)
{
    return call->kind == QS_EVENT_SEND || (call->kind == QS_EVENT_WRITE && call->flags);
}

static bool would_take(const struct call *receive, const struct call *send)
{
    return ((receive->tag ^ send->tag) & ~receive->tag_ignore) == 0;
}

static void check_no_effect(const struct call *send)
{
    if (send->done && send->effect == QS_EFFECT_NONE)
        broken(PROMISE_TRUE, "%s %u said that it had no effect, and its message arrived",
               kind_name(send->kind), call_number(send));
}

void check_sent(struct call *send)
{
    struct connection *connection = send->connection;
    const struct app *receiver = connection->remote;

    if (send->taker)
        check_no_effect(send);
    if (send->status != QS_OK || send->taker || send->association != connection->association)
        return;
    /* A restarted receiver may have other limits than the one that gave the credit. */
    if (++connection->unmatched >
            receiver->options.peer_unexpected_count + receiver->pending_receives &&
        !run.crowded && !association_may_end(connection))
        broken(PROMISE_BOUNDED, "app %u has accepted %u unmatched messages from one peer",
               receiver->number, connection->unmatched);
}

/* A receive that was posted earlier must not have passed over an earlier message. */
static void check_order(const struct call *send)
{
    for (const struct call *other = run.calls; other < run.calls + run.call_count; other++) {
        if (!other->taker || other->connection != send->connection || other == send ||
            other->association != send->association || other->kind != QS_EVENT_SEND)
            continue;
        const struct call *first = other < send ? other : send;
        const struct call *second = other < send ? send : other;
        if (second->taker == first->taker
                ? second->offset < first->offset
                : second->taker < first->taker && would_take(second->taker, first))
            broken(PROMISE_TRUE, "send %u overtook send %u", call_number(second),
                   call_number(first));
    }
}

static struct call *identify(const struct call *call, const qs_event *event)
{
    uint64_t number = event->flags & QS_WITH_DATA ? event->data : event->tag >> TAG_NUMBER_SHIFT;
    struct call *send = number < run.call_count ? &run.calls[number] : NULL;

    if (!send || !is_message(send) || send->tag != event->tag ||
        message_size(send) != event->size || send->connection->remote != call->app ||
        (call->claimed && call->claimed != send) || (!call->claimed && !would_take(call, send)))
        broken(PROMISE_TRUE, "%s %u matched a message that was not sent to it",
               kind_name(call->kind), call_number(call));
    return send;
}

static void take(struct call *call, struct call *send)
{
    if (send->taker)
        broken(PROMISE_TRUE, "%s %u arrived twice", kind_name(send->kind), call_number(send));
    send->taker = call;
    if (send->done && send->status == QS_OK && send->association == send->connection->association)
        send->connection->unmatched--;
    if (send->kind == QS_EVENT_SEND)
        check_order(send);
}

static struct connection *check_source(const struct call *call, const struct call *send,
                                       const qs_event *event)
{
    struct connection *from = connection_find(call->app, event->peer);

    if ((call->connection && from != call->connection) || (from && from->remote != send->app))
        broken(PROMISE_TRUE, "%s %u matched another peer's message", kind_name(call->kind),
               call_number(call));
    check_no_effect(send);
    return from;
}

static void check_bytes(const struct call *call, const struct call *send, const qs_event *event)
{
    size_t room = call->buffer.size - event->offset;

    if (event->status != QS_OK && event->status != QS_TRUNCATED)
        return;
    if ((event->status == QS_TRUNCATED) != (event->size > room) ||
        !buffer_holds(&call->buffer, event->offset, min_u64(event->size, room), call_number(send),
                      0))
        broken(PROMISE_TRUE, "receive %u succeeded with bytes that send %u did not send",
               call_number(call), call_number(send));
}

void check_one_of_many(struct call *whole, const qs_event *event)
{
    struct call *send = identify(whole, event);
    const struct connection *from = check_source(whole, send, event);
    struct call part = *whole;

    send->offset = event->offset;
    take(whole, send);
    check_bytes(whole, send, event);
    part.status = event->status;
    part.claimed = send;
    part.cancelled |= whole->earliest_deadline_ns <= sim_now_ns() || run.calls_have_failed;
    if (!has_a_cause(&part, from))
        broken(PROMISE_ALONE, "a message of receive %u ended for no reason of its own: %s",
               call_number(whole), event->detail);
}

void check_match(struct call *call, const qs_event *event)
{
    struct call *send = identify(call, event);
    struct connection *from = check_source(call, send, event);
    bool was_claimed = call->claimed != NULL;

    if (call->kind == QS_EVENT_PROBE && !(call->flags & QS_CLAIM))
        return;
    call->claimed = send;
    call->claim = event->message;
    call->connection = from;
    if (!was_claimed)
        take(call, send);
    if (call->kind == QS_EVENT_PROBE)
        list_append(&call->app->claims, &call->link);
    else
        check_bytes(call, send, event);
}

/*
 * A process that dies takes its reports with it, and so does a receiver that closes its worker.
 * Once the sender has gone, nobody can count what the receiver gives up unread.
 */
static bool is_excused(const struct call *send)
{
    const struct connection *connection = send->connection;

    if (connection->remote->died_ns >= send->started_ns)
        return true;
    return !call_is_alive(send) &&
           (!send->outlived_sender ||
            run.edges[connection->edge].discarded_ns[!connection->is_first] >= send->started_ns);
}

void check_losses(void)
{
    unsigned lost[MAX_APPS][2] = {0};

    for (const struct call *send = run.calls; send < run.calls + run.call_count; send++) {
        if (!is_message(send) || is_excused(send))
            continue;
        const struct connection *connection = send->connection;
        if (send->status == QS_DISCARDED && !send->taker &&
            !(connection->remote->options.flags & QS_EVICT_UNMATCHED))
            broken(PROMISE_ALONE, "send %u was discarded by nobody", call_number(send));
        if (send->outlived_sender && send->status == QS_OK && send->taker)
            sim_count("reached: a message arrived whose sender has closed");
        if (send->status != QS_OK || send->taker)
            continue;
        sim_count("reached: an accepted message was reported lost");
        if (++lost[connection->edge][connection->is_first] >
            run.edges[connection->edge].reported[connection->is_first])
            broken(PROMISE_TRUE, "%s %u succeeded, never arrived, and was not reported lost",
                   kind_name(send->kind), call_number(send));
    }
}
