/* An application's server, from opening to closing. */
#include "workload/rpc.h"

static qs_status add_method(struct app *app, enum method method)
{
    qs_method_options options = QS_METHOD_OPTIONS(.user = app, .abandoned = note_abandoned);

    if (method == METHOD_LAZY) {
        options.flags = QS_LAZY_ATTACHMENT;
        options.max_attachment_bytes = MAX_ATTACHMENT_BYTES;
    } else if (method == METHOD_NARROW) {
        options.max_body_bytes = NARROW_REQUEST_BYTES;
        options.max_attachment_bytes = NARROW_ATTACHMENT_BYTES;
    }
    return qs_server_method(app->server.handle, method_names[method], handle_request, &options);
}

void server_open(struct app *app)
{
    struct server *server = &app->server;

    if (server->handle)
        return;
    server->options = QS_SERVER_OPTIONS();
    server->options.max_calls = (uint32_t)random_scale(1, 32);
    server->options.max_bytes = random_scale(NARROW_ATTACHMENT_BYTES, 128 * KIB);
    if (sim_one_in(4) && !run.finishing)
        server->options.transfer_timeout_ns = random_scale(QS_MS, 2 * LANE_TIMEOUT_NS);
    server->handled = 0;
    qs_status status = qs_server_open(app->worker, &server->options, &server->handle);
    app->unseen_operations += status != QS_AGAIN;
    for (enum method method = 0; method < METHOD_MISSING && status == QS_OK; method++)
        status = add_method(app, method);
    sim_trace("app %u opens a server for %u calls and %llu bytes: %s", app->number,
              server->options.max_calls, (unsigned long long)server->options.max_bytes,
              qs_status_name(status));
    if (status == QS_OK)
        return;
    if (status == QS_NO_RESOURCES ? !run.calls_have_failed
                                  : status != QS_AGAIN || !app_may_be_full(app))
        broken(PROMISE_ALONE, "app %u cannot open a server: %s", app->number, qs_last_error());
    server_close(app);
}

qs_server_stats server_stats_of(const struct app *app)
{
    qs_server_stats stats = {.struct_size = sizeof(stats)};

    qs_server_query(app->server.handle, &stats);
    return stats;
}

/* Requests end with the server. Those that are moving bytes keep their record until they stop. */
void server_close(struct app *app)
{
    qs_server *handle = app->server.handle;

    if (!handle)
        return;
    sim_trace("app %u closes its server", app->number);
    for (uint64_t skipped = server_stats_of(app).skipped; skipped > 0; skipped--)
        sim_count("reached: a call was skipped");
    app->server.handle = NULL;
    app->server.closed_ns = sim_now_ns();
    LIST_FOR_EACH (rpc, &app->server.serving, struct rpc, link) {
        if (rpc->incoming)
            sim_count("reached: a server closed with a request held");
        rpc->incoming = NULL;
        if (!rpc->fetching && !rpc->replying)
            list_remove(&rpc->link);
    }
    qs_server_close(handle);
}

void server_forget(struct app *app)
{
    LIST_DRAIN (rpc, &app->server.serving, struct rpc, link) {
        list_remove(&rpc->link);
        buffer_discard(&rpc->fetched);
        buffer_discard(&rpc->reply);
    }
    app->server.handle = NULL;
    app->server.closed_ns = sim_now_ns();
}
