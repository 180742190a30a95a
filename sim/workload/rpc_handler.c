/* What a server does with a request: it answers at once, later, or when the caller has gone. */
#include "workload/rpc.h"

static void answer_at(struct rpc *rpc, uint64_t time_ns)
{
    struct server *server = &rpc->server->server;

    rpc->answer_ns = time_ns;
    server->next_answer_ns = min_u64(server->next_answer_ns, time_ns);
}

static uint64_t soon(void)
{
    return sim_now_ns() + random_scale(0, 300 * QS_US);
}

/* A worker that is closing takes its pool along, so its buffers are left to server_forget(). */
static void hand_back(struct rpc *rpc, struct buffer *buffer)
{
    if (!rpc->server->worker)
        return;
    buffer_quarantine(rpc->server, buffer, rpc->call);
    if (!rpc->incoming)
        list_remove(&rpc->link);
}

static void reply_is_done(qs_worker *worker, const qs_event *event)
{
    struct rpc *rpc = event->user;

    (void)worker;
    sim_trace("the reply to call %u is done: %s", call_number(rpc->call),
              qs_status_name(event->status));
    if (!rpc->replying || run.in_reply)
        broken(PROMISE_ONCE, "the reply to call %u is done twice, too soon or though refused",
               call_number(rpc->call));
    if (event->status != QS_OK) {
        sim_count("reached: a call ended during its reply");
        check_call_ended(rpc, event->status);
    }
    rpc->replying = false;
    hand_back(rpc, &rpc->reply);
}

static size_t random_fit(size_t room, bool overflows)
{
    if (overflows)
        return room + 1;
    return sim_one_in(2) ? room : random_between(0, room);
}

/* Returns the attachment: a buffer of the server's, the request's own memory, or none. */
static struct buffer choose_attachment(struct rpc *rpc, bool overflows)
{
    const qs_incoming *incoming = rpc->incoming;
    size_t size = random_fit(incoming->reply_attachment_capacity, overflows);

    if (incoming->attachment && !overflows && sim_one_in(3)) {
        sim_count("reached: a reply used its request's memory");
        rpc->reply_part = PART_ATTACHMENT;
        return buffer_around(incoming->attachment, min_u64(size, incoming->attachment_size));
    }
    rpc->reply_part = PART_REPLY_ATTACHMENT;
    if (size > 0) {
        buffer_open(rpc->server, &rpc->reply, size, random_range_count());
        buffer_fill(&rpc->reply, rpc_pattern(rpc, PART_REPLY_ATTACHMENT));
    }
    return rpc->reply;
}

static qs_status reply(struct rpc *rpc, bool too_long)
{
    uint8_t response[MAX_BUFFER_BYTES + 1];
    bool response_overflows = too_long && sim_one_in(2);
    const struct buffer body =
        buffer_around(response, random_fit(rpc->incoming->response_capacity, response_overflows));
    const struct buffer attachment = choose_attachment(rpc, too_long && !response_overflows);
    bool wants_done = rpc->reply.base || sim_one_in(2);

    buffer_fill(&body, rpc_pattern(rpc, PART_RESPONSE));
    rpc->response_size = body.size;
    rpc->reply_size = attachment.size;
    run.in_reply = true;
    qs_status status =
        qs_reply(rpc->server->server.handle, rpc->incoming->request,
                 &QS_REPLY(.response = response, .response_size = body.size,
                           .attachment = attachment.ranges, .attachment_count = attachment.count,
                           .done = wants_done ? reply_is_done : NULL, .user = rpc));
    run.in_reply = false;
    buffer_reuse(&body);
    rpc->replying = wants_done && status == QS_OK;
    if (status != QS_OK)
        buffer_quarantine(rpc->server, &rpc->reply, rpc->call);
    return status;
}

static enum answer random_answer(void)
{
    if (run.calm || !sim_one_in(6))
        return ANSWER_REPLY;
    return sim_one_in(3) ? ANSWER_TOO_LONG : ANSWER_ERROR;
}

static void answer(struct rpc *rpc)
{
    qs_server *server = rpc->server->server.handle;
    qs_request request = rpc->incoming->request;
    unsigned number = call_number(rpc->call);

    check_request_bytes(rpc);
    rpc->answer = random_answer();
    qs_status status = rpc->answer == ANSWER_ERROR
                           ? qs_reply_error(server, request, number, ERROR_TEXT)
                           : reply(rpc, rpc->answer == ANSWER_TOO_LONG);
    sim_trace("app %u gives call %u answer %d, of %zu and %zu bytes: %s", rpc->server->number,
              number, rpc->answer, rpc->response_size, rpc->reply_size, qs_status_name(status));
    if (status != (rpc->answer == ANSWER_TOO_LONG ? QS_TRUNCATED : QS_OK))
        check_call_ended(rpc, status);
    else if (status == QS_OK && rpc->call->done)
        sim_count("reached: a reply left after its call had ended");
    rpc->incoming = NULL;
    if (!rpc->replying)
        list_remove(&rpc->link);
    if (qs_request_status(server, request) != QS_STALE ||
        qs_reply(server, request, NULL) != QS_STALE)
        broken(PROMISE_STALE, "the request of call %u can be answered twice", number);
}

static void fetch_is_done(qs_worker *worker, const qs_event *event)
{
    struct rpc *rpc = event->user;
    const struct call *call = rpc->call;

    (void)worker;
    sim_trace("the attachment of call %u has moved: %s", call_number(call),
              qs_status_name(event->status));
    if (!rpc->fetching)
        broken(PROMISE_ONCE, "the attachment of call %u moved twice", call_number(call));
    rpc->fetching = false;
    rpc->server->unseen_operations--;
    if (event->status != QS_OK) {
        sim_count("reached: a call ended while its lazy attachment moved");
        check_call_ended(rpc, event->status);
    } else if (event->size != call->buffer.size ||
               !buffer_holds(&rpc->fetched, 0, event->size, rpc_pattern(rpc, PART_ATTACHMENT), 0)) {
        broken(PROMISE_TRUE, "the lazy attachment of call %u has bytes that were not sent",
               call_number(call));
    }
    hand_back(rpc, &rpc->fetched);
    if (rpc->incoming && rpc->server->worker && sim_one_in(2))
        answer(rpc);
    else
        answer_at(rpc, soon());
}

static void fetch(struct rpc *rpc)
{
    struct app *app = rpc->server;
    size_t size = rpc->incoming->attachment_size + sim_random_below(2);

    buffer_open(app, &rpc->fetched, size, random_range_count());
    qs_status status = qs_request_receive(
        app->server.handle, rpc->incoming->request, rpc->fetched.ranges, rpc->fetched.count,
        &QS_OP_OPTIONS(.callback = fetch_is_done, .user = rpc), NULL);
    sim_trace("app %u takes the attachment of call %u: %s", app->number, call_number(rpc->call),
              qs_status_name(status));
    rpc->fetch_first = false;
    rpc->fetching = status == QS_OK;
    rpc->answer_ns = QS_FOREVER;
    bool is_full = status == QS_AGAIN && app_may_be_full(app);
    app->unseen_operations += !is_full;
    if (status == QS_OK)
        return;
    if (!is_full)
        check_call_ended(rpc, status);
    buffer_close(app, &rpc->fetched);
    answer(rpc);
}

static void proceed(struct rpc *rpc)
{
    (rpc->fetch_first ? fetch : answer)(rpc);
}

/* A call with no deadline is cancelled when the run finishes, and that takes memory. */
static bool will_be_abandoned(const qs_incoming *incoming)
{
    return incoming->deadline_ns != QS_FOREVER ||
           (!run.finishing && !(run.allowed_faults >> FAULT_FAILING_CALLS & 1));
}

void handle_request(qs_server *server, const qs_incoming *incoming)
{
    struct app *app = incoming->user;

    if (server != app->server.handle || !app->worker)
        broken(PROMISE_STALE, "a handler ran for a server that app %u had closed", app->number);
    struct rpc *rpc = check_request(app, incoming);
    list_append(&app->server.serving, &rpc->link);
    app->server.handled++;
    check_server_limits(app);
    rpc->fetch_first =
        rpc->method == METHOD_LAZY && incoming->attachment_size > 0 && !sim_one_in(8);
    if (run.calm || sim_one_in(2))
        proceed(rpc);
    else if (!sim_one_in(12) || !will_be_abandoned(incoming))
        answer_at(rpc, soon());
    else if (sim_one_in(2))
        answer_at(rpc, sim_now_ns() + random_scale(QS_MS, 2 * LANE_TIMEOUT_NS));
    else
        answer_at(rpc, QS_FOREVER); /* Only `abandoned` ends this wait. */
}

void note_abandoned(qs_server *server, const qs_incoming *incoming)
{
    struct app *app = incoming->user;

    LIST_FOR_EACH (rpc, &app->server.serving, struct rpc, link) {
        if (!rpc->incoming || rpc->incoming->request.id != incoming->request.id || rpc->abandoned)
            continue;
        qs_status status = qs_request_status(server, incoming->request);
        sim_trace("call %u is abandoned: %s", call_number(rpc->call), qs_status_name(status));
        sim_count(status == QS_CANCELLED ? "reached: a held request was cancelled"
                                         : "reached: a held request expired or lost its peer");
        check_call_ended(rpc, status);
        rpc->abandoned = true;
        if (rpc->fetching || !app->worker)
            return;
        if (sim_one_in(2))
            proceed(rpc);
        else
            answer_at(rpc, soon());
        return;
    }
    broken(PROMISE_ONCE,
           "app %u was told twice, or when not holding it, that a request is abandoned",
           app->number);
}

void answer_held(struct app *app)
{
    if (!app_runs(app) || sim_now_ns() < app->server.next_answer_ns)
        return;
    sim_enter(app->process);
    app->server.next_answer_ns = QS_FOREVER;
    LIST_FOR_EACH (rpc, &app->server.serving, struct rpc, link) {
        if (!rpc->incoming || rpc->fetching)
            continue;
        if (rpc->answer_ns <= sim_now_ns())
            proceed(rpc);
        else
            answer_at(rpc, rpc->answer_ns);
    }
    sim_enter(NULL);
}
