/* Opens and closes a volume's server. */
#include "services/volume/server.h"

#include "base/service.h"
#include "base/sized.h"

#include <quiesce/peer.h>
#include <stdlib.h>

#define MAX_DISK_THREADS 256
#define DEFAULT_STALL_NS (30 * QS_SECOND)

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

static qs_status start(qs_volume_server *server, const char *path,
                       const qs_volume_server_options *options)
{
    const qs_runner_options runner =
        QS_RUNNER_OPTIONS(.worker = options->worker, .on_event = take_event);
    struct volume_claim recorded;
    qs_worker *worker = NULL;
    qs_status status = real_disk_open(&server->disk, path, options, &server->description);

    if (status == QS_OK)
        status = qs_runner_open(&runner, &server->runner);
    if (status == QS_OK)
        status = qs_runner_enter(server->runner, &worker);
    if (status != QS_OK)
        return status;
    server->stall_ns = options->worker && options->worker->timeout_ns ? options->worker->timeout_ns
                                                                      : DEFAULT_STALL_NS;
    status =
        real_disk_start(&server->disk, server->runner, worker, &server->description, &recorded);
    if (status == QS_OK)
        status = volume_service_open(&server->service, worker, &server->disk.calls,
                                     &server->description, &recorded);
    qs_runner_leave(server->runner);
    return status;
}

/* The disk has no job. The text of the failure that led here stays. */
static void free_server(qs_volume_server *server)
{
    const struct failure *last = FAILURE_OF_REFUSAL(QS_OK);

    qs_runner_free(server->runner);
    volume_service_free(&server->service);
    real_disk_close(&server->disk);
    free(server);
    set_error("%s", last->text);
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
    if (options.flags & ~(uint32_t)(QS_VOLUME_READ_ONLY | QS_VOLUME_SHARED))
        return FAIL(QS_INVALID, "a volume server takes only the flags QS_VOLUME_READ_ONLY and "
                                "QS_VOLUME_SHARED; clear the others");
    if (options.disk_threads > MAX_DISK_THREADS)
        return FAIL(QS_INVALID, "disk_threads is %u; give at most %d", options.disk_threads,
                    MAX_DISK_THREADS);
    qs_volume_server *server = calloc(1, sizeof(*server));
    if (!server)
        return fail_with(QS_NO_RESOURCES);
    qs_status status = start(server, path, &options);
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

    (void)image_measure(&server->disk.image, &info.size);
    memcpy(info.id, server->description.id, sizeof(info.id));
    return sized_write(given, &info, sizeof(info), "qs_volume_info");
}

qs_status qs_volume_server_close(qs_volume_server *server)
{
    if (!server)
        return QS_OK;
    real_disk_stop(&server->disk);
    bool is_stuck = qs_runner_close(server->runner) == QS_STUCK;
    int error = real_disk_finish(&server->disk);
    if (is_stuck)
        return QS_STUCK;
    struct failure failure;
    qs_status status = error ? fail_as(image_sync_failure(&failure, error)) : QS_OK;
    free_server(server);
    return status;
}
