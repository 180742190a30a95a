/** @file `quiesce cache delete`: removes one block from every node. */
#include "cache/request.h"
#include "common/commands.h"

static bool run_delete(const struct arguments *arguments)
{
    struct outcome outcome;

    return request_check_key(arguments) &&
           request_block(arguments, qs_cache_delete, (qs_range){0}, &outcome) &&
           (!arguments->json || print_outcome(&outcome, "deleted"));
}

const struct command cache_delete_command = {
    .name = "cache",
    .action = "delete",
    .operands = {"ADDRESS", "KEY"},
    .summary = "Remove a block from every node",
    .rules = KEY_RULES,
    .run = run_delete,
};
