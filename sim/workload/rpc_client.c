/* Making remote calls. */
#include "workload/rpc.h"

const char *const method_names[METHODS] = {"eager", "lazy.with/a-longer-name", "n", "missing"};

static struct rpc rpcs[MAX_CALLS];

static size_t random_attachment_size(void)
{
    if (sim_one_in(3))
        return random_between(INLINE_BYTES - 1,
                              sim_one_in(4) ? INLINE_BYTES + 1 : MAX_ATTACHMENT_BYTES);
    return random_scale(0, INLINE_BYTES);
}

static void open_buffers(struct rpc *rpc)
{
    struct call *call = rpc->call;

    if (sim_one_in(2)) {
        buffer_open(call->app, &call->buffer, random_attachment_size(), random_range_count());
        buffer_fill(&call->buffer, rpc_pattern(rpc, PART_ATTACHMENT));
    }
    if (!sim_one_in(4))
        buffer_open_on_host(call->app, &rpc->response, random_size(), 1);
    if (sim_one_in(2))
        buffer_open(call->app, &rpc->reply_room, random_attachment_size(), random_range_count());
}

static enum method random_method(void)
{
    if (sim_one_in(10))
        return sim_one_in(3) ? METHOD_MISSING : METHOD_NARROW;
    return sim_one_in(3) ? METHOD_LAZY : METHOD_EAGER;
}

static void call_at_random(struct connection *connection)
{
    enum method method = random_method();

    act_call(connection, method, random_timeout());
}

static void call_is_done(qs_worker *worker, const qs_event *event)
{
    struct call *call = event->user;
    struct connection *connection = call->connection;

    (void)worker;
    if (!call->rpc->owes_callback)
        broken(PROMISE_ONCE, "the callback of call %u ran twice", call_number(call));
    call->rpc->owes_callback = false;
    if (!call->app->worker)
        return;
    check_event(call->app, event);
    if (!run.finishing && connection->open && !connection->closing && sim_one_in(3))
        call_at_random(connection);
}

static qs_op_options choose_options(struct call *call, uint64_t timeout_ns)
{
    qs_op_options options = call_options(call, timeout_ns);

    call->rpc->owes_callback = sim_one_in(4);
    options.callback = call->rpc->owes_callback ? call_is_done : NULL;
    if (sim_one_in(4)) {
        options.timeout_ns = 0;
        options.deadline_ns = call->earliest_deadline_ns;
    }
    return options;
}

struct call *act_call(struct connection *connection, enum method method, uint64_t timeout_ns)
{
    struct app *app = connection->app;
    struct call *call = call_new(app, QS_EVENT_CALL, connection);
    uint32_t number = call_number(call);
    struct rpc *rpc = call->rpc = &rpcs[number];
    uint8_t request[NUMBER_BYTES + MAX_BUFFER_BYTES];

    *rpc =
        (struct rpc){.call = call, .method = method, .request_size = NUMBER_BYTES + random_size()};
    const struct buffer body = buffer_around(request, rpc->request_size);
    buffer_fill(&body, rpc_pattern(rpc, PART_REQUEST));
    memcpy(request, &number, NUMBER_BYTES);
    open_buffers(rpc);
    const qs_call_arguments arguments =
        QS_CALL(.method = method_names[method], .body = request, .body_size = body.size,
                .response = rpc->response.ranges[0].address,
                .response_capacity = rpc->response.size, .attachment = call->buffer.ranges,
                .attachment_count = call->buffer.count, .reply_attachment = rpc->reply_room.ranges,
                .reply_attachment_count = rpc->reply_room.count);
    sim_trace("call %u is to %s, with a request of %zu bytes and room for %zu and %zu", number,
              method_names[method], body.size, rpc->response.size, rpc->reply_room.size);
    qs_op_options options = choose_options(call, timeout_ns);
    qs_status status = qs_call(app->worker, connection->peer, &arguments, &options, &call->op);
    buffer_reuse(&body);
    if (!call_started(call, status, timeout_ns)) {
        buffer_close(app, &rpc->response);
        buffer_close(app, &rpc->reply_room);
    }
    return call;
}

void act_on_rpc(struct connection *connection)
{
    struct app *app = connection->app;

    if (!app->server.handle && sim_one_in(8))
        server_open(app);
    else if (app->server.handle && run.closes && sim_one_in(100))
        server_close(app);
    else
        call_at_random(connection);
}
