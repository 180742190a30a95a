/** @file Many small nodes of a cache in one process, each with a worker and a port of its own. */
#include "common/descriptors.h"
#include "common/endpoint.h"
#include "common/output.h"
#include "common/signals.h"

#define MAX_NODES 1024
#define MEMORY_BYTES (256 * KIB)
#define MAX_OPERATIONS 1024

static uint64_t node_count = 1;
static qs_runner *runners[MAX_NODES];

static bool open_server(qs_worker *worker, const char *directory)
{
    char bound[QS_ADDRESS_BYTES];
    const qs_cache_server_options options =
        QS_CACHE_SERVER_OPTIONS(.memory_bytes = MEMORY_BYTES, .directory = directory,
                                .address = bound);
    qs_cache_server *server = NULL;

    return is_accepted(qs_cache_listen(worker, "tcp://127.0.0.1:0", directory, bound)) &&
           is_accepted(qs_cache_server_open(worker, &options, &server));
}

static bool open_node(const struct arguments *arguments, qs_runner **runner)
{
    /* So many threads share the cores that none should spin. */
    const qs_worker_options options = endpoint_options(
        arguments, QS_WORKER_OPTIONS(.pool_step_bytes = MEMORY_BYTES,
                                     .max_operations = MAX_OPERATIONS, .spin_ns = 1));
    qs_worker *worker = NULL;

    if (!is_accepted(qs_runner_open(&QS_RUNNER_OPTIONS(.worker = &options), runner)) ||
        !is_accepted(qs_runner_enter(*runner, &worker))) {
        return false;
    }
    bool is_open = open_server(worker, arguments->operands[0]);
    qs_runner_leave(*runner);
    return is_open;
}

static bool run_crowd(const struct arguments *arguments)
{
    bool is_well = true;

    descriptors_raise_limit();
    signals_catch_for_server();
    for (size_t index = 0; index < node_count && is_well; index++) {
        is_well = open_node(arguments, &runners[index]);
    }
    if (is_well) {
        while (!signals_await_for(QS_FOREVER)) {
        }
    }
    for (size_t index = 0; index < node_count; index++) {
        qs_runner_free(runners[index]);
    }
    return is_well;
}

static const struct option_rule rules[] = {
    {"nodes", "N", "how many (default 1)", .number = &node_count, .least = 1, .most = MAX_NODES},
    {0},
};

static const struct command crowd_command = {
    .name = "cache-crowd",
    .operands = {"DIRECTORY"},
    .summary = "Run many small nodes of a cache on loopback, until SIGTERM",
    .rules = rules,
};

int main(int count, char **words)
{
    struct arguments arguments;

    if (!arguments_parse(&arguments, &crowd_command, count, words)) {
        return failure_report();
    }
    if (arguments.help) {
        command_print_help(&crowd_command);
        return 0;
    }
    return run_crowd(&arguments) ? 0 : failure_report();
}
