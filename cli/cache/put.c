/** @file `quiesce cache put`: stores a file as one block. */
#include "cache/request.h"
#include "common/commands.h"
#include "common/output.h"
#include "common/source.h"

/** A block never changes once it is stored, so it must not be a mix of two versions of a file. */
static bool load(const char *path, qs_range *block)
{
    struct source source;

    if (!source_open(&source, path)) {
        return false;
    }
    while (!source.ended) {
        ssize_t size = source_read(&source, (uint8_t *)block->address + block->size,
                                   QS_MAX_BLOCK_BYTES + 1 - block->size);
        if (size < 0) {
            return false;
        }
        block->size += (size_t)size;
        if (block->size > QS_MAX_BLOCK_BYTES) {
            return fail("%s is too big, and can never fit: a block has at most %s; split it",
                        source.name, format_size(QS_MAX_BLOCK_BYTES).text);
        }
    }
    return source_confirm(&source, XXH3_128bits(block->address, block->size), NULL) &&
           (block->size > 0 || fail("%s is empty; a block has at least one byte", source.name));
}

static bool run_put(const struct arguments *arguments)
{
    qs_range block = {request_room(), 0};
    struct outcome outcome;

    if (!block.address || !request_check_key(arguments) || !load(arguments->operands[2], &block) ||
        !request_block(arguments, qs_cache_put, block, &outcome)) {
        return false;
    }
    if (arguments->json) {
        return print_outcome(&outcome, outcome.status == QS_EXISTS ? "exists" : "stored");
    }
    say("%s %s on %s",
        outcome.status == QS_EXISTS ? "the key already exists: kept its first block of" : "stored",
        format_size(outcome.size).text, outcome.holder);
    if (outcome.copies > 1) {
        say("%u nodes have it", outcome.copies);
    }
    return true;
}

const struct command cache_put_command = {
    .name = "cache",
    .action = "put",
    .operands = {"ADDRESS", "KEY", "FILE"},
    .summary = "Store a file, or standard input for -, unless the key exists",
    .rules = put_rules,
    .run = run_put,
};
