/* A server's life. It is a task, and each call is a task within it. */
#include "services/rpc/server.h"

#include "base/sized.h"

#include <stdlib.h>

#define MAX_CALLS (UINT32_C(1) << 20)

static qs_status read_options(const qs_server_options *given, qs_server_options *options)
{
    if (sized_read(options, sizeof(*options), given, "qs_server_options") != QS_OK)
        return QS_INVALID;
    if (options->max_calls > MAX_CALLS || options->max_bytes > QS_MAX_SIZE)
        return FAIL(QS_INVALID, "max_calls is at most 2^20, and max_bytes 2^46; lower them");
    if (options->flags & ~(uint64_t)QS_SERVER_FOR_CACHE)
        return FAIL(QS_INVALID, "a server does not take these flags; clear them");
    if (options->max_wait_ns == 0)
        options->max_wait_ns = QS_FOREVER;
    if (options->max_calls == 0)
        options->max_calls = 1024;
    if (options->max_bytes == 0)
        options->max_bytes = 256 * MIB;
    if (options->transfer_timeout_ns == 0)
        options->transfer_timeout_ns = 30 * QS_SECOND;
    return QS_OK;
}

static void leave_sibling(qs_server *server)
{
    if (!server->sibling)
        return;
    server->sibling->sibling = NULL;
    intake_renew(server->sibling);
    server->sibling = NULL;
}

static void finish(qs_worker *worker, void *state, qs_event *event)
{
    qs_server *server = state;
    struct request *held = NULL;

    (void)worker;
    (void)event;
    server->is_closed = true;
    leave_sibling(server);
    for (uint32_t index = 0; (held = table_next(&server->requests, &index));)
        request_free(held);
    methods_free(server);
    table_destroy(&server->requests);
    map_destroy(&server->by_id);
    map_destroy(&server->schedule.arrivals);
    map_destroy(&server->schedule.turns);
    map_destroy(&server->callers.by_peer);
    free(server->callers.spare);
    recycler_destroy(&server->recycler);
    free(server);
}

/* A worker has at most one task with each of the two finish functions. */
static void finish_for_cache(qs_worker *worker, void *state, qs_event *event)
{
    finish(worker, state, event);
}

static void close_server(qs_server *server)
{
    request_track_held(server); /* So that its caller hears that it ended. */
    server->is_closed = true;
    qs_task_end(server->worker, server->task, QS_CLOSED, NULL);
    drain_end(server, QS_CLOSED);
    leave_sibling(server);
}

static qs_status start_task(qs_server *server)
{
    const qs_op_options service = service_options(QS_UNIQUE);
    bool is_for_cache = server->options.flags & QS_SERVER_FOR_CACHE;
    qs_server *last = is_for_cache ? NULL : qs_task_find(server->worker, finish);

    if (last && last->drain.is_remnant)
        close_server(last);
    qs_status status =
        qs_task(server->worker, QS_ANY_PEER, is_for_cache ? finish_for_cache : finish, server,
                &service, &server->task);

    if (status == QS_BUSY)
        return is_for_cache ? FAIL(QS_BUSY, "the worker has a cache node already; use that")
                            : FAIL(QS_BUSY, "the worker has a server already; add methods to that");
    if (status != QS_OK)
        return status;
    server->sibling = qs_task_find(server->worker, is_for_cache ? finish : finish_for_cache);
    if (server->sibling) {
        server->sibling->sibling = server;
        intake_renew(server->sibling);
    }
    return QS_OK;
}

static void init_state(qs_server *server)
{
    uint64_t seed = server->task.id ^ qs_now_ns() << 24 ^ (uintptr_t)server;

    table_init(&server->requests, HANDLE_REQUEST, sizeof(struct request),
               (uint32_t)(server->task.id >> HANDLE_INDEX_BITS));
    map_init(&server->methods.by_name, seed);
    map_init(&server->by_id, seed);
    map_init(&server->schedule.arrivals, seed);
    map_init(&server->schedule.turns, seed);
    map_init(&server->callers.by_peer, seed);
    list_init(&server->callers.all);
    budget_init(&server->calls, server->options.max_calls);
    budget_init(&server->bytes, server->options.max_bytes);
    list_init(&server->schedule.runnable);
}

static qs_status open_server(qs_worker *worker, const qs_server_options *options,
                             qs_server **server)
{
    qs_server *opened = calloc(1, sizeof(*opened));

    if (!opened)
        return fail_with(QS_NO_RESOURCES);
    opened->worker = worker;
    qs_status status = read_options(options, &opened->options);
    if (status == QS_OK)
        status = start_task(opened);
    if (status != QS_OK) {
        free(opened);
        return status;
    }
    init_state(opened);
    status = intake_start(opened);
    if (status == QS_OK)
        *server = opened;
    else
        close_server(opened);
    return status;
}

qs_status qs_server_open(qs_worker *worker, const qs_server_options *options, qs_server **server)
{
    qs_status status =
        server ? open_server(worker, options, server) : fail_null("the place for the server");

    if (status == QS_OK)
        drain_note_open(*server);
    return status;
}

/* With no server, calls would wait for one. After a drain their callers should go elsewhere. */
void qs_server_close(qs_server *server)
{
    qs_server *remnant = NULL;

    if (!server)
        return;
    close_server(server);
    if (server->drain.has_begun && open_server(server->worker, NULL, &remnant) == QS_OK)
        remnant->drain = (struct drain){.has_begun = true, .is_remnant = true};
}

qs_worker *qs_server_worker(const qs_server *server)
{
    return server ? server->worker : NULL;
}

qs_status qs_server_query(const qs_server *server, qs_server_stats *stats)
{
    if (!server)
        return fail_null("the server");
    qs_server_stats full = server->stats;
    full.calls = server->calls.active + (server->untracked != NULL);
    full.bytes = server->bytes.active + (server->untracked ? server->untracked->reserved_bytes : 0);
    full.slow_calls = server->calls.aside;
    full.slow_bytes = server->bytes.aside;
    return sized_write(stats, &full, sizeof(full), "qs_server_stats");
}
