/* Opens and closes a volume's server, and checks each call before it becomes a job. */
#include "volume/server.h"

#include "base/sized.h"

#include <inttypes.h>
#include <quiesce/peer.h>
#include <stdio.h>
#include <stdlib.h>

#define DEFAULT_DISK_THREADS 16
#define DEFAULT_LOCK_TIMEOUT_NS (5 * QS_SECOND)

void server_answer(qs_volume_server *server, qs_request call, qs_status status)
{
    char text[QS_TEXT_BYTES];
    uint8_t reply[VOLUME_DESCRIPTION_BYTES];

    if (status != QS_OK) {
        (void)snprintf(text, sizeof(text), "%s", qs_last_error());
        qs_reply_error(server->calls, call, volume_code_of_status(status), text);
    } else {
        volume_description_encode(&server->description, reply);
        qs_reply(server->calls, call, &QS_REPLY(.response = reply, .response_size = sizeof(reply)));
    }
}

qs_status server_sync_result(int error)
{
    char cause[128];

    if (!error)
        return QS_OK;
    return FAIL(image_status(error),
                "the server's disk failed a sync (%s), so acknowledged writes may be lost; mend "
                "the disk, restart the server and check the data",
                strerror_r(error, cause, sizeof(cause)));
}

static qs_status fail_malformed(const char *fault)
{
    return FAIL(QS_INVALID, "the request is malformed: %s; use the library's client", fault);
}

static qs_status check_request(const qs_volume_server *server, const qs_incoming *call,
                               const struct volume_request *request)
{
    const struct volume_rule *rule = &volume_rules[request->action];

    if (request->size > rule->max_bytes)
        return fail_malformed("its range is too long");
    if (call->attachment_size != (request->action == VOLUME_WRITE ? request->size : 0))
        return fail_malformed("its attachment has the wrong size");
    /* This room is what counts against the limit on bytes in flight. */
    if (request->action == VOLUME_READ && call->reply_attachment_capacity < request->size)
        return fail_malformed("it has no room for the data");
    if (request->action != VOLUME_DESCRIBE && request->volume_size != server->image.size)
        return FAIL(QS_STALE,
                    "the server now has a volume of %" PRIu64 " bytes, not %" PRIu64
                    "; serve the same image again, or restart the client",
                    server->image.size, request->volume_size);
    if (rule->is_change && server->read_only)
        return FAIL(QS_READ_ONLY, "cannot %s: the volume is read-only; serve it for writing",
                    rule->verb);
    return volume_request_check(request);
}

static bool is_for_this_volume(const qs_volume_server *server, const struct volume_request *request)
{
    return strcmp(request->id, server->description.id) == 0 ||
           (request->action == VOLUME_DESCRIBE && !request->id[0]);
}

/* The close ends the client's association, so that it looks its server's name up again. */
static void turn_away(qs_volume_server *server, const qs_incoming *call)
{
    const qs_peer peer = call->peer;

    server_answer(server, call->request, FAIL(QS_NOT_FOUND, "%s", server->description.id));
    qs_close(qs_server_worker(server->calls), peer, NULL, NULL);
}

static void take_call(qs_server *calls, const qs_incoming *call)
{
    const struct volume_method *method = call->user;
    qs_volume_server *server = method->server;

    (void)calls;
    if (call->size != VOLUME_REQUEST_BYTES) {
        server_answer(server, call->request, fail_malformed("its body has the wrong size"));
        return;
    }
    struct volume_request request = volume_request_decode(method->action, call->body);
    if (!is_for_this_volume(server, &request)) {
        turn_away(server, call);
        return;
    }
    qs_status status = check_request(server, call, &request);
    if (status == QS_OK && request.action != VOLUME_DESCRIBE)
        job_start(server, call, &request);
    else
        server_answer(server, call->request, status);
}

static void take_abandoned_call(qs_server *calls, const qs_incoming *call)
{
    const struct volume_method *method = call->user;

    (void)calls;
    job_abandon(method->server, call->request);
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

static qs_status add_methods(qs_volume_server *server, qs_worker *worker)
{
    qs_status status = qs_server_open(worker, NULL, &server->calls);

    for (unsigned action = 0; status == QS_OK && action < VOLUME_ACTIONS; action++) {
        server->methods[action] = (struct volume_method){server, action};
        status = qs_server_method(
            server->calls, volume_rules[action].method, take_call,
            &QS_METHOD_OPTIONS(.user = &server->methods[action], .abandoned = take_abandoned_call,
                               .max_body_bytes = VOLUME_REQUEST_BYTES,
                               .max_attachment_bytes = VOLUME_MAX_DATA_BYTES));
    }
    return status;
}

static qs_status open_runner(qs_volume_server *server, const qs_worker_options *options)
{
    qs_worker *worker = NULL;
    qs_status status = qs_runner_open(&QS_RUNNER_OPTIONS(.worker = options, .on_event = take_event),
                                      &server->runner);

    if (status == QS_OK)
        status = qs_runner_enter(server->runner, &worker);
    if (status == QS_OK) {
        status = add_methods(server, worker);
        qs_runner_leave(server->runner);
    }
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
    qs_status status = open_image(server, path, &options);

    if (status == QS_OK)
        status = crew_start(&server->crew,
                            options.disk_threads ? options.disk_threads : DEFAULT_DISK_THREADS);
    if (status == QS_OK)
        status = open_runner(server, options.worker);
    if (status == QS_OK) {
        epoch_open(&server->keeper, &server->image, &server->identity, !server->read_only);
        server->description.epoch = server->keeper.epoch;
    }
    return status;
}

/* The lock on the image goes last, when nothing here can write any more. */
static void free_server(qs_volume_server *server)
{
    crew_stop(&server->crew);
    volume_free_runner(server->runner);
    jobs_free(server);
    crew_destroy(&server->crew);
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
    if (options.disk_threads > CREW_MAX_THREADS)
        return FAIL(QS_INVALID, "disk_threads is %u; give at most %d", options.disk_threads,
                    CREW_MAX_THREADS);
    qs_volume_server *server = calloc(1, sizeof(*server));
    if (!server)
        return fail_with(QS_NO_RESOURCES);
    server->read_only = options.flags & QS_VOLUME_READ_ONLY;
    server->image.fd = -1;
    crew_init(&server->crew);
    jobs_init(server);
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
    crew_stop(&server->crew);
    bool is_stuck = qs_runner_close(server->runner) == QS_STUCK;
    int error = epoch_close(&server->keeper);
    if (is_stuck)
        return QS_STUCK;
    qs_status status = server_sync_result(error);
    free_server(server);
    return status;
}
