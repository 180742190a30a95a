/** @file `quiesce volume serve`: exports a file or a block device, until a signal comes. */
#include "commands.h"
#include "common/endpoint.h"
#include "common/output.h"

#include <quiesce/volume.h>
#include <signal.h>
#include <sys/param.h>

/** A server that is dying lets go of the file well within this, and one that lives never does. */
#define LOCK_TIMEOUT_NS (5 * QS_SECOND)

static bool read_only;

static const struct option_rule rules[] = {
    {.name = "read-only", .help = "refuse writes, trims and zeroes", .flag = &read_only},
    {0},
};

static bool serve(qs_runner *runner, const char *address, qs_worker_stats *stats)
{
    const sigset_t signals = endpoint_stop_signals();
    qs_worker *worker = NULL;
    int number = 0;

    /* The server's own threads mask every signal, so these wait for sigwait(). */
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    qs_runner_enter(runner, &worker);
    bool listens = endpoint_listen(worker, address);
    qs_runner_leave(runner);
    if (!listens) {
        return false;
    }
    sigwait(&signals, &number);
    /* A second signal ends a server whose disk is stuck. */
    pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
    qs_runner_enter(runner, &worker);
    qs_worker_query(worker, stats);
    qs_runner_leave(runner);
    return true;
}

static bool report(const qs_worker_stats *stats)
{
    cJSON *object = cJSON_CreateObject();

    cJSON_AddNumberToObject(object, "lane_failures", (double)stats->lane_failures);
    cJSON_AddNumberToObject(object, "refused_lanes", (double)stats->refused_lanes);
    return print_json(object);
}

static bool run_server(const struct arguments *arguments)
{
    const qs_worker_options worker = endpoint_options(arguments, QS_WORKER_OPTIONS());
    const qs_volume_server_options options =
        QS_VOLUME_SERVER_OPTIONS(.flags = read_only ? QS_VOLUME_READ_ONLY : 0, .worker = &worker,
                                 .lock_timeout_ns = MIN(LOCK_TIMEOUT_NS, arguments->timeout_ns));
    qs_worker_stats stats = QS_INIT(qs_worker_stats);
    qs_volume_server *server = NULL;

    if (is_standard_stream(arguments->operands[1])) {
        return fail_usage("FILE cannot be '-' here; name a regular file or a block device");
    }
    if (qs_volume_server_open(arguments->operands[1], &options, &server) != QS_OK) {
        return fail_refused();
    }
    bool served = serve(qs_volume_server_runner(server), arguments->operands[0], &stats);
    if (qs_volume_server_close(server) != QS_OK) {
        return fail_refused();
    }
    return served && (!arguments->json || report(&stats));
}

const struct command volume_serve_command = {
    .name = "volume",
    .action = "serve",
    .operands = {"ADDRESS", "FILE"},
    .summary = "Export a file or a block device as a volume, until SIGTERM",
    .rules = rules,
    .run = run_server,
};
