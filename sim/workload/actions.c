/* What an application does: messages, peers, cancels and the misuse of stale handles. */
#include "workload/rpc.h"

#define TAG_CLASSES (2 * TAG_NUMBERED)

uint64_t random_timeout(void)
{
    switch (sim_random_below(8)) {
    case 0:
        return random_scale(1, 200 * QS_US);
    case 4:
        return run.one_sided ? random_between(2 * QS_US, 100 * QS_US) : 0;
    case 1:
    case 2:
        return random_scale(10 * QS_US, 2 * LANE_TIMEOUT_NS);
    case 3:
        return QS_FOREVER;
    default:
        return 0;
    }
}

size_t random_size(void)
{
    return sim_one_in(3) ? sim_random_below(40) : random_scale(1, MAX_BUFFER_BYTES);
}

size_t random_range_count(void)
{
    return sim_one_in(4) ? random_between(2, MAX_BUFFER_RANGES) : 1;
}

struct connection *random_connection(struct app *app, const struct app *remote)
{
    struct connection *chosen = NULL;
    unsigned seen = 0;

    for (struct connection *it = run.connections; it < run.connections + run.connection_count;
         it++) {
        if (it->app == app && it->open && !it->closing && (!remote || it->remote == remote) &&
            sim_one_in(++seen))
            chosen = it;
    }
    return chosen;
}

static qs_peer peer_or_any(const struct connection *connection)
{
    return connection ? connection->peer : QS_ANY_PEER;
}

static struct call *send_new(struct connection *connection, uint64_t tag, size_t size,
                             uint32_t flags, size_t range_count)
{
    struct call *call = call_new(connection->app, QS_EVENT_SEND, connection);

    call->tag = tag < TAG_NUMBERED ? tag : tag | (uint64_t)call_number(call) << TAG_NUMBER_SHIFT;
    call->flags = flags | (tag < TAG_NUMBERED ? QS_WITH_DATA : 0);
    buffer_open(call->app, &call->buffer, size, range_count);
    buffer_fill(&call->buffer, call_number(call));
    return call;
}

struct call *act_inject(struct connection *connection, uint64_t tag, size_t size, uint32_t flags)
{
    struct call *call = send_new(connection, tag, size, flags, 1);
    qs_op_options options = call_options(call, 0);
    qs_status status = qs_inject(call->app->worker, connection->peer, call->tag,
                                 call->buffer.ranges[0].address, size, &options);

    call->is_injected = true;
    if (!call_started(call, status, 0))
        return call;
    sim_count("reached: a message was injected");
    call_forget(call);
    call->effect = QS_EFFECT_DONE;
    check_sent(call);
    buffer_quarantine(call->app, &call->buffer, call);
    return call;
}

struct call *act_send(struct connection *connection, uint64_t tag, size_t size, uint32_t flags,
                      uint64_t timeout_ns)
{
    struct app *app = connection->app;
    struct call *call = send_new(connection, tag, size, flags, random_range_count());
    const struct buffer *buffer = &call->buffer;
    qs_op_options options = call_options(call, timeout_ns);
    call_started(call,
                 buffer->count == 1 ? qs_send(app->worker, connection->peer, call->tag,
                                              buffer->ranges[0].address, size, &options, &call->op)
                                    : qs_sendv(app->worker, connection->peer, call->tag,
                                               buffer->ranges, buffer->count, &options, &call->op),
                 timeout_ns);
    return call;
}

struct call *act_receive(struct app *app, struct connection *connection, uint64_t tag,
                         uint64_t tag_ignore, size_t size, uint64_t timeout_ns)
{
    struct call *call = call_new(app, QS_EVENT_RECV, connection);
    const struct buffer *buffer = &call->buffer;

    call->tag = tag;
    call->tag_ignore = tag_ignore;
    buffer_open(app, &call->buffer, size, random_range_count());
    buffer_set(buffer, 0, size, UNTOUCHED);
    call->is_plain_receive = true;
    qs_op_options options = call_options(call, timeout_ns);
    call_started(call,
                 buffer->count == 1 ? qs_recv(app->worker, peer_or_any(connection), tag,
                                              buffer->ranges[0].address, size, &options, &call->op)
                                    : qs_recvv(app->worker, peer_or_any(connection), tag,
                                               buffer->ranges, buffer->count, &options, &call->op),
                 timeout_ns);
    return call;
}

static uint64_t random_mask(uint64_t tag)
{
    if (sim_one_in(2))
        return sim_one_in(2) ? UINT64_MAX : TAG_NUMBER_BITS | 3;
    return tag < TAG_NUMBERED ? 0 : TAG_NUMBER_BITS;
}

static void receive_at_random(struct app *app)
{
    uint64_t tag = sim_random_below(TAG_CLASSES);
    struct connection *source = sim_one_in(2) ? random_connection(app, NULL) : NULL;
    uint64_t mask = random_mask(tag);
    size_t size = sim_one_in(6) ? random_size() : MAX_BUFFER_BYTES;

    if (sim_one_in(8))
        act_receive_many(app, source, tag, mask);
    else
        act_receive(app, source, tag, mask, size, random_timeout());
}

static void send_at_random(struct connection *connection)
{
    uint64_t tag = sim_random_below(TAG_CLASSES);
    size_t size = random_size();
    uint32_t flags = sim_one_in(4) ? (sim_one_in(2) ? QS_NOW : QS_MORE) : 0;

    if (sim_one_in(5))
        act_inject(connection, tag, size, flags);
    else
        act_send(connection, tag, size, flags | (sim_one_in(6) ? QS_CONFIRM : 0), random_timeout());
}

/* Plain short messages and their receives, with one timeout, which the library keeps as runs. */
static void act_in_a_run(struct connection *connection, bool sends)
{
    uint64_t tag = random_between(TAG_NUMBERED, TAG_CLASSES - 1);
    uint64_t timeout_ns = random_timeout();

    for (uint64_t left = random_between(2, 6); left > 0; left--) {
        if (sends)
            act_send(connection, tag, random_between(sizeof(uint64_t), 100), 0, timeout_ns);
        else
            act_receive(connection->app, sim_one_in(2) ? connection : NULL, tag, UINT64_MAX, 100,
                        timeout_ns);
    }
}

static void probe_at_random(struct app *app)
{
    struct connection *source = sim_one_in(2) ? random_connection(app, NULL) : NULL;
    struct call *call = call_new(app, QS_EVENT_PROBE, source);
    uint64_t timeout_ns = random_timeout();
    qs_event found;

    call->tag = sim_random_below(TAG_CLASSES);
    call->tag_ignore = random_mask(call->tag);
    call->flags = sim_one_in(2) ? QS_CLAIM : 0;
    qs_op_options options = call_options(call, timeout_ns);
    if (sim_one_in(2)) {
        call_started(call,
                     qs_probe(app->worker, peer_or_any(source), call->tag, &options, &call->op),
                     timeout_ns);
        return;
    }
    call->done = true;
    if (qs_peek(app->worker, peer_or_any(source), call->tag, &options, &found) == QS_OK)
        check_match(call, &found);
}

bool act_on_claim(struct app *app)
{
    struct call *probe = LIST_FIRST(&app->claims, struct call, link);

    if (!probe)
        return false;
    qs_message claim = probe->claim;
    qs_status status = QS_OK;
    if (sim_one_in(4)) {
        qs_discard(app->worker, claim);
    } else {
        struct call *call = call_new(app, QS_EVENT_RECV, NULL);
        uint64_t timeout_ns = random_timeout();

        call->claimed = probe->claimed;
        buffer_open(app, &call->buffer, MAX_BUFFER_BYTES, random_range_count());
        qs_op_options options = call_options(call, timeout_ns);
        status = qs_recv_claimed(app->worker, claim, call->buffer.ranges, call->buffer.count,
                                 &options, &call->op);
        call->connection = probe->connection; /* Its closing may have dropped the message. */
        if (!call_started(call, status, timeout_ns) && status != QS_STALE)
            return true;
    }
    list_remove(&probe->link);
    if (qs_discard(app->worker, claim) != QS_STALE)
        broken(PROMISE_STALE, "the claim of probe %u works twice", call_number(probe));
    return true;
}

struct connection *act_connect(struct app *app, uint64_t timeout_ns)
{
    struct call *call = call_new(app, QS_EVENT_CONNECT, NULL);
    qs_op_options options = call_options(call, timeout_ns);
    struct app *next = &run.apps[(app->number + 1) % run.app_count];
    qs_peer peer;

    if (call_started(call, qs_connect(app->worker, next->address, &options, &peer, &call->op),
                     timeout_ns)) {
        call->connection = connection_add(app, peer, next, true);
        call->connection->dials = call->connection->connecting = call->connection->kept = true;
    }
    if (!run.edges[app->number].first_dial_ns)
        run.edges[app->number].first_dial_ns = call->started_ns;
    run.dialled++;
    return call->connection;
}

static void connect_if_few(struct app *app)
{
    unsigned open = 0;

    for (unsigned i = 0; i < run.connection_count; i++)
        open +=
            run.connections[i].app == app && run.connections[i].dials && run.connections[i].open;
    if (open < (run.crowded ? 4 : 1U + sim_one_in(8)) && run.dialled < MAX_DIALLED)
        act_connect(app, random_timeout());
}

bool act_flush(struct connection *connection, uint64_t timeout_ns)
{
    struct call *call = call_new(connection->app, QS_EVENT_FLUSH, connection);
    qs_op_options options = call_options(call, timeout_ns);

    return call_started(call, qs_flush(call->app->worker, connection->peer, &options, &call->op),
                        timeout_ns);
}

void act_close(struct connection *connection, uint32_t flags, uint64_t timeout_ns)
{
    struct call *call = call_new(connection->app, QS_EVENT_CLOSE, connection);

    call->flags = flags;
    qs_op_options options = call_options(call, timeout_ns);
    if (!call_started(call, qs_close(call->app->worker, connection->peer, &options, &call->op),
                      timeout_ns))
        return;
    connection->closing = true;
    run.edges[connection->edge].disturbed = true;
    if (flags & QS_FORCE)
        call_hurry(call);
}

void act_cancel(struct call *call)
{
    qs_status status =
        (call->kind == QS_EVENT_GRANT ? qs_revoke : qs_cancel)(call->app->worker, call->op);

    sim_trace("app %u cancels %s %u", call->app->number, kind_name(call->kind), call_number(call));
    if (status != QS_OK)
        broken(PROMISE_ON_TIME, "pending %s %u cannot be cancelled: %s", kind_name(call->kind),
               call_number(call), qs_status_name(status));
    call->cancelled = true;
    call_hurry(call);
}

/* The newest are the likeliest to be in flight. */
static struct call *random_pending(struct app *app)
{
    struct link *link = &app->pending.ends;

    if (app->pending_count == 0)
        return NULL;
    for (uint64_t steps = random_scale(1, app->pending_count); steps > 0; steps--)
        link = link->previous;
    return CONTAINER_OF(link, struct call, link);
}

static void expect_stale(qs_status status, const char *what)
{
    sim_count("reached: a stale handle was used");
    if (status != QS_STALE)
        broken(PROMISE_STALE, "%s with a stale handle gave: %s", what, qs_status_name(status));
}

static void use_stale_handles(struct app *app)
{
    const struct call *old = &run.calls[sim_random_below(run.call_count)];

    if (old->app != app || !old->done || !old->op.id)
        return;
    expect_stale(qs_cancel(app->worker, old->op), "a cancel");
    expect_stale(qs_grant_renew(app->worker, old->op, QS_MS), "a renewal");
    if (old->buffer.region.id && !old->buffer.base)
        expect_stale(qs_deregister(app->worker, old->buffer.region), "a deregistration");
    if (old->connection && !old->connection->open && (old->connection->kept || !call_is_alive(old)))
        expect_stale(qs_send(app->worker, old->connection->peer, 0, "", 1, NULL, NULL), "a send");
}

/* A grant is known to hold its memory for as long as nothing has ended it. */
static void free_too_early(const struct call *call)
{
    const struct buffer *buffer = &call->buffer;
    qs_worker *worker = call->app->worker;

    if (call->kind != QS_EVENT_GRANT || call->connection || call->due_ns != QS_FOREVER ||
        buffer->kind == MEMORY_HEAP)
        return;
    qs_status status = buffer->kind == MEMORY_POOL ? qs_free(worker, buffer->base)
                                                   : qs_deregister(worker, buffer->region);
    if (status != QS_BUSY)
        broken(PROMISE_QUIET, "memory was freed under grant %u", call_number(call));
}

static void act_on_pending(struct app *app)
{
    struct call *call = random_pending(app);

    if (!call)
        return;
    free_too_early(call);
    if (call->kind == QS_EVENT_GRANT && sim_one_in(3))
        act_renew(call);
    else
        act_cancel(call);
}

static void act_on_old(struct app *app)
{
    if (!act_on_claim(app))
        use_stale_handles(app);
}

void act_at_random(struct app *app)
{
    if (run.closes && run.one_sided && sim_one_in(10))
        act_strand_write(app);
    struct connection *connection = random_connection(app, NULL);
    uint64_t roll = run.one_sided && sim_one_in(2) ? random_between(59, 91) : sim_random_below(100);

    if (roll < (run.crowded ? 8U : 4U) || !connection)
        (run.named ? act_add : connect_if_few)(app);
    else if (roll >= 59 && roll < 84 && sim_one_in(run.one_sided ? 4 : 8))
        act_atomic(app);
    else if (run.rpc && roll < 84 && !sim_one_in(3))
        act_on_rpc(connection);
    else if (roll < 54 && sim_one_in(8))
        act_in_a_run(connection, roll < 30);
    else if (roll < 30)
        send_at_random(connection);
    else if (roll < 54)
        receive_at_random(app);
    else if (roll < 59)
        probe_at_random(app);
    else if (roll < 65)
        act_grant(app);
    else if (roll < 84)
        act_access(app, roll < 74 ? QS_EVENT_READ : QS_EVENT_WRITE);
    else if (roll < 92)
        act_on_pending(app);
    else if (roll < 97)
        act_on_old(app);
    else if (roll < 99 || !run.closes)
        act_flush(connection, random_timeout());
    else if (sim_one_in(2))
        act_close(connection, QS_FORCE, 0);
    else
        act_close(connection, 0, random_timeout());
}
