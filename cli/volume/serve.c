/** @file `quiesce volume serve`: exports a file or a block device, until a signal comes. */
#include "common/commands.h"
#include "common/endpoint.h"
#include "common/output.h"
#include "common/signals.h"
#include "server/http.h"

#include <quiesce/volume.h>
#include <sys/param.h>

/** How long to wait for another server's lock on the file. One that is exiting needs far less. */
#define LOCK_TIMEOUT_NS (5 * QS_SECOND)

static bool read_only;
static bool is_shared;
static const char *id;
static const char *state_folder;
static const char *metrics_address;

static const struct option_rule rules[] = {
    {.name = "read-only", .help = "refuse writes, trims and zeroes", .flag = &read_only},
    {.name = "shared", .help = "let every client write (default one writer)", .flag = &is_shared},
    {"id", "ID", "the id that clients know it by, as after a move (default the image's own)",
     .text = &id},
    {"state-dir", "FOLDER", "where to record a device's writer (default /var/lib/quiesce)",
     .text = &state_folder},
    METRICS_OPTION(&metrics_address),
    {0},
};

static void say_id(const qs_volume_info *volume)
{
    say("volume id %s", volume->id);
    if (volume->flags & QS_VOLUME_TEMPORARY_ID) {
        say("this device has no serial number or UUID, so its id changes at a reboot; give --id "
            "to keep one");
    }
}

static qs_status add_metrics(qs_metrics *metrics, void *server)
{
    return qs_metrics_add_volume_server(metrics, server);
}

static qs_status check_health(void *server)
{
    return qs_volume_server_health(server);
}

static bool serve(qs_runner *runner, const char *address, const qs_volume_info *volume,
                  const struct http *http, qs_worker_stats *stats)
{
    char bound[QS_ADDRESS_BYTES];
    qs_worker *worker = NULL;

    qs_runner_enter(runner, &worker);
    bool listens = endpoint_bind(worker, address, bound);
    qs_runner_leave(runner);
    if (!listens) {
        return false;
    }
    endpoint_announce(bound);
    http_announce(http);
    say_id(volume);
    endpoint_start_serving();
    while (!signals_await_for(QS_FOREVER)) {
        if (signals_take_reload()) {
            qs_runner_enter(runner, &worker);
            endpoint_reload_key(worker);
            qs_runner_leave(runner);
        }
    }
    qs_runner_enter(runner, &worker);
    qs_worker_query(worker, stats);
    qs_runner_leave(runner);
    return true;
}

static bool report(const qs_volume_info *volume, const qs_worker_stats *stats)
{
    cJSON *object = cJSON_CreateObject();

    cJSON_AddStringToObject(object, "id", volume->id);
    cJSON_AddNumberToObject(object, "lane_failures", (double)stats->lane_failures);
    cJSON_AddNumberToObject(object, "refused_lanes", (double)stats->refused_lanes);
    return print_json(object);
}

static bool run_server(const struct arguments *arguments)
{
    const qs_worker_options worker = endpoint_options(arguments, QS_WORKER_OPTIONS());
    const uint32_t flags =
        (read_only ? QS_VOLUME_READ_ONLY : 0U) | (is_shared ? QS_VOLUME_SHARED : 0U);
    const qs_volume_server_options options =
        QS_VOLUME_SERVER_OPTIONS(.flags = flags, .worker = &worker,
                                 .lock_timeout_ns = MIN(LOCK_TIMEOUT_NS, arguments->timeout_ns),
                                 .id = id, .state_folder = state_folder);
    qs_worker_stats stats = QS_INIT(qs_worker_stats);
    qs_volume_info volume = QS_INIT(qs_volume_info);
    qs_volume_server *server = NULL;
    struct http http = {0};

    if (is_standard_stream(arguments->operands[1])) {
        return fail_usage("FILE cannot be '-' here; name a regular file or a block device");
    }
    if (!http_open(&http, metrics_address)) {
        return false;
    }
    if (qs_volume_server_open(arguments->operands[1], &options, &server) != QS_OK) {
        return fail_refused();
    }
    qs_volume_server_query(server, &volume);
    bool served =
        http_start(&http, (struct subject){server, add_metrics, check_health}) &&
        serve(qs_volume_server_runner(server), arguments->operands[0], &volume, &http, &stats);
    http_close(&http);
    if (qs_volume_server_close(server) != QS_OK) {
        return fail_refused();
    }
    return served && (!arguments->json || report(&volume, &stats));
}

const struct command volume_serve_command = {
    .name = "volume",
    .action = "serve",
    .operands = {"ADDRESS", "FILE"},
    .summary = "Export a file or a block device as a volume, until SIGTERM",
    .rules = rules,
    .run = run_server,
};
