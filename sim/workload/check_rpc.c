/* A handler runs at most once, in order and in time, and both ends get the other's bytes. */
#include "workload/rpc.h"

#define PAGE_BYTES 4096
/* Far more than passes between the library's look at the clock and the handler's. */
#define START_SLACK_NS (200 * QS_US)
/* With what it has set aside for slow callers, a server stays under this many times its limits. */
#define CEILING_FACTOR UINT64_C(3)
/* The least silence after which a crowded server drops a transfer. */
#define CROWDED_TIMEOUT_NS (2 * QS_SECOND)

static bool is_too_big(const struct rpc *rpc, const struct app *server)
{
    size_t attachment_size = rpc->call->buffer.size;

    if (rpc->method == METHOD_NARROW)
        return rpc->request_size > NARROW_REQUEST_BYTES ||
               attachment_size > NARROW_ATTACHMENT_BYTES;
    return rpc->method == METHOD_EAGER && attachment_size > server->server.options.max_bytes;
}

static struct rpc *identify(const struct app *app, const qs_incoming *incoming)
{
    uint32_t number = UINT32_MAX;

    if (incoming->size >= NUMBER_BYTES)
        memcpy(&number, incoming->body, NUMBER_BYTES);
    struct rpc *rpc = number < run.call_count ? run.calls[number].rpc : NULL;
    if (!rpc || rpc->call->connection->remote != app || rpc->request_size != incoming->size ||
        rpc->call->buffer.size != incoming->attachment_size ||
        rpc->response.size != incoming->response_capacity ||
        rpc->reply_room.size != incoming->reply_attachment_capacity)
        broken(PROMISE_TRUE, "app %u handles a request that was not sent to it", app->number);
    if (rpc->server)
        broken(PROMISE_ONCE, "call %u is handled twice", number);
    if (rpc->method == METHOD_MISSING || is_too_big(rpc, app))
        broken(PROMISE_BOUNDED, "call %u is handled, and should have been refused", number);
    return rpc;
}

static void check_no_effect(const struct call *call)
{
    if (call->done && call->effect == QS_EFFECT_NONE && call->rpc->server)
        broken(PROMISE_TRUE, "call %u said that it had no effect, and its handler ran",
               call_number(call));
}

static void check_order(const struct call *call)
{
    struct connection *connection = call->connection;

    if (connection->last_handled && connection->last_handled > call)
        broken(PROMISE_TRUE, "call %u overtook call %u", call_number(connection->last_handled),
               call_number(call));
    connection->last_handled = call;
}

/* The server's deadline errs late, by about the trip in which it saw the caller's clock. */
static void check_deadline(const struct call *call, const qs_incoming *incoming)
{
    const struct edge *edge = &run.edges[call->connection->edge];
    const struct connection *caller = connection_find(call->rpc->server, incoming->peer);
    bool is_up = caller && !caller->connecting && !run.named;
    uint64_t trip_ns = (is_up ? edge->last_up_ns : sim_now_ns()) - edge->first_dial_ns;
    uint64_t error_ns = trip_ns + run.longest_delay_ns +
                        (sim_now_ns() - edge->first_dial_ns) / 1000 + START_SLACK_NS;
    uint64_t deadline_ns = incoming->deadline_ns;

    if (deadline_ns < call->earliest_deadline_ns ||
        (deadline_ns > add_saturating(call->latest_deadline_ns, error_ns) &&
         !association_may_end(call->connection)))
        broken(PROMISE_ON_TIME, "call %u reached its handler with a deadline %lld us off",
               call_number(call),
               (long long)(deadline_ns - call->earliest_deadline_ns) / (long long)QS_US);
    if (sim_now_ns() > add_saturating(deadline_ns, START_SLACK_NS))
        broken(PROMISE_ON_TIME, "call %u is handled %llu us after its deadline", call_number(call),
               (unsigned long long)((sim_now_ns() - deadline_ns) / QS_US));
}

void check_request_bytes(const struct rpc *rpc)
{
    const qs_incoming *incoming = rpc->incoming;
    size_t size = rpc->method == METHOD_LAZY ? 0 : incoming->attachment_size;
    const struct buffer body = buffer_around(incoming->body, incoming->size);
    const struct buffer attachment = buffer_around(incoming->attachment, size);

    if ((size > 0) != (incoming->attachment != NULL) || (uintptr_t)incoming->body % 8 ||
        (size > INLINE_BYTES && (uintptr_t)incoming->attachment % PAGE_BYTES))
        broken(PROMISE_TRUE, "the memory of call %u is missing or misaligned",
               call_number(rpc->call));
    if (!buffer_holds(&body, NUMBER_BYTES, body.size - NUMBER_BYTES, rpc_pattern(rpc, PART_REQUEST),
                      NUMBER_BYTES) ||
        !buffer_holds(&attachment, 0, size, rpc_pattern(rpc, PART_ATTACHMENT), 0))
        broken(PROMISE_TRUE, "a handler has bytes that call %u did not send",
               call_number(rpc->call));
}

struct rpc *check_request(struct app *app, const qs_incoming *incoming)
{
    struct rpc *rpc = identify(app, incoming);

    sim_trace("app %u handles call %u", app->number, call_number(rpc->call));
    rpc->server = app;
    rpc->incoming = incoming;
    if (rpc->call->done)
        sim_count("reached: a handler started after its call had failed");
    check_no_effect(rpc->call);
    check_order(rpc->call);
    check_deadline(rpc->call, incoming);
    check_request_bytes(rpc);
    return rpc;
}

static bool server_may_give_up(const struct call *call)
{
    const struct server *server = &call->connection->remote->server;
    uint64_t timeout_ns = server->options.transfer_timeout_ns;

    if (timeout_ns == 0 || timeout_ns > CROWDED_TIMEOUT_NS)
        timeout_ns = CROWDED_TIMEOUT_NS;
    return server->closed_ns >= call->started_ns || sim_now_ns() - call->started_ns >= timeout_ns;
}

static bool may_end_at_the_server(const struct call *call)
{
    return call->cancelled || call->earliest_deadline_ns <= sim_now_ns() ||
           association_may_end(call->connection) || run.access_errors > 0 ||
           server_may_give_up(call);
}

void check_call_ended(const struct rpc *rpc, qs_status status)
{
    if (status == QS_OK || status == QS_STALE || status == QS_INVALID ||
        !may_end_at_the_server(rpc->call))
        broken(PROMISE_ALONE, "the server's side of call %u ended for no reason: %s",
               call_number(rpc->call), qs_status_name(status));
}

/* A lazy attachment goes to the handler's memory. One call may pass `max_bytes` alone. */
static uint64_t cost_of(const struct rpc *rpc)
{
    return min_u64(rpc->server->server.options.max_bytes,
                   rpc->reply_room.size +
                       (rpc->method == METHOD_LAZY ? 0 : rpc->call->buffer.size));
}

void check_server_limits(const struct app *app)
{
    const struct server *server = &app->server;
    qs_server_stats stats = server_stats_of(app);
    uint64_t calls = 0;
    uint64_t bytes = 0;

    LIST_FOR_EACH (rpc, &server->serving, struct rpc, link) {
        if (!rpc->incoming)
            continue;
        calls++;
        bytes += cost_of(rpc);
    }
    uint64_t all_calls = stats.calls + stats.slow_calls;
    uint64_t all_bytes = stats.bytes + stats.slow_bytes;
    if (stats.calls > server->options.max_calls || stats.bytes > server->options.max_bytes ||
        all_calls >= CEILING_FACTOR * server->options.max_calls ||
        all_bytes >= CEILING_FACTOR * server->options.max_bytes)
        broken(PROMISE_BOUNDED, "app %u's server holds %llu calls with %llu bytes", app->number,
               (unsigned long long)all_calls, (unsigned long long)all_bytes);
    if (stats.handled != server->handled || all_calls < calls || all_bytes < bytes)
        broken(PROMISE_TRUE, "app %u's server miscounts its calls", app->number);
    if (stats.slow_calls > 0)
        sim_count("reached: a server set a slow caller's calls aside");
    if (stats.calls == server->options.max_calls)
        sim_count("reached: a server had all the calls that it may");
}

void check_callbacks_ran(const struct app *app)
{
    LIST_FOR_EACH (call, &app->pending, struct call, link) {
        if (call->rpc && call->rpc->owes_callback)
            broken(PROMISE_ONCE, "app %u closed its worker, and the callback of call %u never ran",
                   app->number, call_number(call));
    }
    LIST_FOR_EACH (rpc, &app->server.serving, struct rpc, link) {
        if (rpc->fetching || rpc->replying)
            broken(PROMISE_ONCE, "app %u closed its worker, and a `done` of call %u never ran",
                   app->number, call_number(rpc->call));
    }
}

uint64_t check_held_requests(const struct app *app, uint64_t bound_ns)
{
    uint64_t next_ns = QS_FOREVER;

    LIST_FOR_EACH (rpc, &app->server.serving, struct rpc, link) {
        if (!rpc->incoming || rpc->abandoned || app->driver_is_stuck)
            continue;
        uint64_t late_ns =
            add_saturating(max_u64(rpc->incoming->deadline_ns, app->excused_until_ns), bound_ns);
        if (late_ns < sim_now_ns())
            broken(PROMISE_ON_TIME, "call %u has expired, and its handler has not been told",
                   call_number(rpc->call));
        next_ns = min_u64(next_ns, late_ns);
    }
    return next_ns;
}

static void check_reply(const struct rpc *rpc, const qs_event *event)
{
    if (rpc->answer != ANSWER_REPLY || event->size != rpc->response_size ||
        event->attachment_size != rpc->reply_size ||
        !buffer_holds(&rpc->response, 0, event->size, rpc_pattern(rpc, PART_RESPONSE), 0) ||
        !buffer_holds(&rpc->reply_room, 0, rpc->reply_size, rpc_pattern(rpc, rpc->reply_part), 0))
        broken(PROMISE_TRUE, "call %u succeeded with a reply that its handler did not give",
               call_number(rpc->call));
    if (rpc->call->buffer.size > INLINE_BYTES && rpc->reply_size > INLINE_BYTES)
        sim_count("reached: a call had long attachments both ways");
}

bool call_was_answered(const struct call *call, const qs_event *event)
{
    const struct rpc *rpc = call->rpc;
    const struct app *server = call->connection->remote;

    if (rpc->owes_callback)
        broken(PROMISE_ONCE, "call %u has a callback, and yielded an event", call_number(call));
    check_no_effect(call);
    switch (event->status) {
    case QS_OK:
        check_reply(rpc, event);
        return true;
    case QS_FAILED:
        return rpc->answer == ANSWER_ERROR && event->data == call_number(call) &&
               (strstr(event->detail, ERROR_TEXT) || run.calls_have_failed);
    case QS_TRUNCATED:
        return rpc->answer == ANSWER_TOO_LONG;
    case QS_NO_METHOD:
        return rpc->method == METHOD_MISSING && event->effect == QS_EFFECT_NONE;
    case QS_TOO_BIG: /* A server that has closed since had other limits. */
        return event->effect == QS_EFFECT_NONE &&
               (is_too_big(rpc, server) || server->server.closed_ns >= call->started_ns);
    case QS_TIMED_OUT:
        return server_may_give_up(call);
    case QS_DISCARDED: /* The request or the reply was cut short. */
    case QS_WITHDRAWN:
        return may_end_at_the_server(call);
    default:
        return false;
    }
}
