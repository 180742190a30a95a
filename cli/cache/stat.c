/** @file `quiesce cache stat`: shows the figures of one node, or the sum over a directory's. */
#include "cache/report.h"
#include "cache/request.h"
#include "common/commands.h"

static bool run_stat(const struct arguments *arguments)
{
    qs_cache_stats stats = QS_INIT(qs_cache_stats);

    return request_stats(arguments, &stats) && print_cache_stats(&stats, arguments->json);
}

const struct command cache_stat_command = {
    .name = "cache",
    .action = "stat",
    .operands = {"ADDRESS"},
    .summary = "Show a node's figures, or the sum over a directory's nodes",
    .rules = KEYLESS_RULES,
    .run = run_stat,
};
