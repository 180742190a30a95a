/* Opens and closes a volume's server, and checks each call before it goes to the disk. */
#include "services/volume/server.h"

#include "base/sized.h"

#include <inttypes.h>
#include <quiesce/peer.h>
#include <stdlib.h>

#define DEFAULT_DISK_THREADS 16
#define MAX_DISK_THREADS 256
#define DEFAULT_STALL_NS (30 * QS_SECOND)
#define DEFAULT_LOCK_TIMEOUT_NS (5 * QS_SECOND)

#define MALFORMED(fault) "the request is malformed: " fault "; use the library's client"

static qs_status check_request(const qs_volume_server *server, const qs_incoming *call,
                               const struct volume_request *request, struct failure *failure)
{
    const struct volume_rule *rule = &volume_rules[request->action];

    if (request->size > rule->max_bytes)
        return FAIL_INTO(failure, QS_INVALID, MALFORMED("its range is too long"));
    if (call->attachment_size != (request->action == VOLUME_WRITE ? request->size : 0))
        return FAIL_INTO(failure, QS_INVALID, MALFORMED("its attachment has the wrong size"));
    /* This room is what counts against the limit on bytes in flight. */
    if (request->action == VOLUME_READ && call->reply_attachment_capacity < request->size)
        return FAIL_INTO(failure, QS_INVALID, MALFORMED("it has no room for the data"));
    if (request->action != VOLUME_DESCRIBE && request->volume_size != server->image.size)
        return FAIL_INTO(failure, QS_STALE,
                         "the server now has a volume of %" PRIu64 " bytes, not %" PRIu64
                         "; serve the same image again, or restart the client",
                         server->image.size, request->volume_size);
    if (rule->is_change && server->read_only)
        return FAIL_INTO(failure, QS_READ_ONLY,
                         "cannot %s: the volume is read-only; serve it for writing", rule->verb);
    return volume_request_check(request, failure);
}

static bool is_for_this_volume(const qs_volume_server *server, const struct volume_request *request)
{
    return strcmp(request->id, server->description.id) == 0 ||
           (request->action == VOLUME_DESCRIBE && !request->id[0]);
}

static void take_call(qs_server *calls, const qs_incoming *call)
{
    const struct volume_method *method = call->user;
    qs_volume_server *server = method->server;
    const qs_peer peer = call->peer;
    struct failure failure;

    if (call->size != VOLUME_REQUEST_BYTES) {
        io_answer(server, call->request,
                  FAILURE(QS_INVALID, MALFORMED("its body has the wrong size")));
        return;
    }
    struct volume_request request = volume_request_decode(method->action, call->body);
    if (!is_for_this_volume(server, &request)) {
        io_answer(server, call->request, FAILURE(QS_NOT_FOUND, "%s", server->description.id));
        /* This ends the client's association, so that it looks its server's name up again. */
        qs_close(qs_server_worker(calls), peer, NULL, NULL);
    } else if (check_request(server, call, &request, &failure) != QS_OK) {
        io_answer(server, call->request, &failure);
    } else if (request.action == VOLUME_DESCRIBE) {
        io_answer(server, call->request, NULL);
    } else {
        io_start(server, call, &request);
    }
}

static void take_abandoned_call(qs_server *calls, const qs_incoming *call)
{
    const struct volume_method *method = call->user;

    (void)calls;
    io_abandon(method->server, call->request);
}

/* A stray client, such as `quiesce send`, leaves messages that would keep its peer for ever. */
static void take_event(qs_runner *runner, const qs_event *event, void *user)
{
    qs_worker *worker = NULL;

    (void)user;
    if (event->kind == QS_EVENT_PEER_DOWN && qs_runner_enter(runner, &worker) == QS_OK) {
        qs_close(worker, event->peer, &QS_OP_OPTIONS(.flags = QS_FORCE), NULL);
        qs_runner_leave(runner);
    }
}

static qs_status open_calls(qs_volume_server *server, const qs_worker_options *options)
{
    qs_worker *worker = NULL;
    qs_status status = qs_runner_open(&QS_RUNNER_OPTIONS(.worker = options, .on_event = take_event),
                                      &server->runner);

    if (status == QS_OK)
        status = qs_runner_enter(server->runner, &worker);
    if (status != QS_OK)
        return status;
    server->stall_ns = options && options->timeout_ns ? options->timeout_ns : DEFAULT_STALL_NS;
    status = qs_server_open(worker, NULL, &server->calls);
    for (unsigned action = 0; status == QS_OK && action < VOLUME_ACTIONS; action++) {
        server->methods[action] = (struct volume_method){server, action};
        status = qs_server_method(
            server->calls, volume_rules[action].method, take_call,
            &QS_METHOD_OPTIONS(.user = &server->methods[action], .abandoned = take_abandoned_call,
                               .max_body_bytes = VOLUME_REQUEST_BYTES,
                               .max_attachment_bytes = VOLUME_MAX_DATA_BYTES));
    }
    qs_runner_leave(server->runner);
    return status;
}

static qs_status open_image(qs_volume_server *server, const char *path,
                            const qs_volume_server_options *options)
{
    struct volume_description *description = &server->description;
    qs_status status = options->id ? volume_id_read(description->id, options->id) : QS_OK;

    if (status == QS_OK)
        status = image_open(&server->image, path, server->read_only,
                            options->lock_timeout_ns ? options->lock_timeout_ns
                                                     : DEFAULT_LOCK_TIMEOUT_NS);
    if (status == QS_OK)
        status = identity_find(&server->identity, server->image.fd);
    if (status != QS_OK)
        return status;
    description->size = server->image.size;
    description->flags = options->flags;
    if (!options->id) {
        memcpy(description->id, server->identity.text, sizeof(server->identity.text));
        description->flags |= server->identity.is_temporary ? QS_VOLUME_TEMPORARY_ID : 0;
    }
    return QS_OK;
}

/* The epoch comes last, so that a server which cannot start leaves its record as it was. */
static qs_status start(qs_volume_server *server, const char *path, qs_volume_server_options options)
{
    unsigned thread_count = options.disk_threads ? options.disk_threads : DEFAULT_DISK_THREADS;
    qs_status status = open_image(server, path, &options);
    struct failure failure;

    if (status == QS_OK &&
        thread_pool_open_fixed(&server->disk_threads, thread_count, &failure) != QS_OK)
        status = fail_as(&failure);
    if (status == QS_OK)
        status = open_calls(server, options.worker);
    if (status == QS_OK) {
        epoch_open(&server->epochs, &server->image, &server->identity, !server->read_only);
        server->description.epoch = server->epochs.epoch;
    }
    return status;
}

/* No disk thread is at work. The lock on the image goes last, when nothing can write any more. */
static void free_server(qs_volume_server *server)
{
    volume_free_runner(server->runner);
    if (server->disk_threads)
        thread_pool_close(server->disk_threads);
    io_free_all(server);
    image_close(&server->image);
    free(server);
}

qs_status qs_volume_server_open(const char *path, const qs_volume_server_options *given,
                                qs_volume_server **result)
{
    qs_volume_server_options options;

    if (!path || !result)
        return FAIL(QS_INVALID, "the path or the place for the server is NULL; pass both");
    *result = NULL;
    if (sized_read(&options, sizeof(options), given, "qs_volume_server_options") != QS_OK)
        return QS_INVALID;
    if (options.reserved)
        return fail_reserved("qs_volume_server_options");
    if (options.flags & ~(uint32_t)QS_VOLUME_READ_ONLY)
        return FAIL(QS_INVALID,
                    "a volume server takes only the flag QS_VOLUME_READ_ONLY; clear the others");
    if (options.disk_threads > MAX_DISK_THREADS)
        return FAIL(QS_INVALID, "disk_threads is %u; give at most %d", options.disk_threads,
                    MAX_DISK_THREADS);
    qs_volume_server *server = calloc(1, sizeof(*server));
    if (!server)
        return fail_with(QS_NO_RESOURCES);
    server->read_only = options.flags & QS_VOLUME_READ_ONLY;
    server->image.fd = -1;
    io_init(server);
    qs_status status = start(server, path, options);
    if (status != QS_OK)
        free_server(server);
    else
        *result = server;
    return status;
}

qs_runner *qs_volume_server_runner(const qs_volume_server *server)
{
    return server ? server->runner : NULL;
}

qs_status qs_volume_server_query(const qs_volume_server *server, qs_volume_info *given)
{
    if (!server)
        return fail_null("the server");
    qs_volume_info info = {.flags = server->description.flags, .size = server->description.size};

    memcpy(info.id, server->description.id, sizeof(info.id));
    return sized_write(given, &info, sizeof(info), "qs_volume_info");
}

qs_status qs_volume_server_close(qs_volume_server *server)
{
    if (!server)
        return QS_OK;
    /* Disk threads use the worker's memory, so they stop first. */
    thread_pool_stop(server->disk_threads);
    bool is_stuck = qs_runner_close(server->runner) == QS_STUCK;
    int error = epoch_close(&server->epochs);
    if (is_stuck)
        return QS_STUCK;
    struct failure failure;
    qs_status status = error ? fail_as(image_sync_failure(&failure, error)) : QS_OK;
    free_server(server);
    return status;
}
