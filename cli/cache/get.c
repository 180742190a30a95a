/** @file `quiesce cache get`: fetches one block into a file, which it touches only then. */
#include "cache/request.h"
#include "common/commands.h"
#include "common/endpoint.h"
#include "common/output.h"
#include "common/target.h"

static bool store(struct target *target, const uint8_t *bytes, uint64_t size)
{
    while (target->written_bytes < size) {
        if (endpoint_interrupted() || !target_ready(target)) {
            return false;
        }
        if (target->descriptor >= 0 &&
            target_write(target, bytes + target->written_bytes, size - target->written_bytes) < 0) {
            return false;
        }
    }
    return target_sync(target) && target_commit(target);
}

static bool run_get(const struct arguments *arguments)
{
    const char *path = arguments->operands[2];
    const qs_range room = {request_room(), QS_MAX_BLOCK_BYTES};
    struct outcome outcome;
    struct target target;

    if (!room.address || !request_check_key(arguments) ||
        !arguments_allow_output(arguments, path)) {
        return false;
    }
    bool stored = target_open(&target, path) &&
                  request_block(arguments, qs_cache_fetch, room, &outcome) &&
                  store(&target, room.address, outcome.size);
    target_close(&target);
    return stored && (!arguments->json || print_outcome(&outcome, "fetched"));
}

const struct command cache_get_command = {
    .name = "cache",
    .action = "get",
    .operands = {"ADDRESS", "KEY", "FILE"},
    .summary = "Fetch a block into a file, or to standard output for -",
    .rules = KEY_RULES,
    .run = run_get,
};
