/** @file `quiesce cache put`: stores a file as one block. */
#include "cache/request.h"
#include "common/commands.h"
#include "common/output.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

static bool read_to_end(int descriptor, const char *name, qs_range *block)
{
    while (block->size <= QS_MAX_BLOCK_BYTES) {
        ssize_t size = read(descriptor, (uint8_t *)block->address + block->size,
                            QS_MAX_BLOCK_BYTES + 1 - block->size);
        if (size > 0) {
            block->size += (size_t)size;
        } else if (size == 0) {
            return block->size > 0 || fail("%s is empty; a block has at least one byte", name);
        } else if (errno == EAGAIN) { /* Another process made it non-blocking. */
            poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, -1);
        } else if (errno != EINTR) {
            return fail_system(errno, "read", name);
        }
    }
    return fail("%s is too big, and can never fit: a block has at most %s; split it", name,
                format_size(QS_MAX_BLOCK_BYTES).text);
}

static bool load(const char *path, qs_range *block)
{
    if (is_standard_stream(path)) {
        return read_to_end(STDIN_FILENO, "standard input", block);
    }
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (descriptor < 0) {
        return fail_system(errno, "read", path);
    }
    bool loaded = read_to_end(descriptor, path, block);
    close(descriptor);
    return loaded;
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
