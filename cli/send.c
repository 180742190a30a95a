/** @file `quiesce send`: reads a file or a pipe into a transfer. */
#include "commands.h"
#include "transfer/transfer.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct source {
    const char *name;
    int descriptor;
    uint64_t size; /**< Or SIZE_UNKNOWN. */
    bool ended;
};

static bool source_open(struct source *source, const char *path)
{
    bool is_standard = is_standard_stream(path);
    struct stat status;

    source->name = is_standard ? "standard input" : path;
    source->descriptor = is_standard ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (source->descriptor < 0 || fstat(source->descriptor, &status) != 0) {
        return fail_system(errno, "read", source->name);
    }
    /* Found now, these do not use up the receiver's one transfer. */
    if (S_ISDIR(status.st_mode)) {
        return fail_system(EISDIR, "read", source->name);
    }
    if ((fcntl(source->descriptor, F_GETFL) & O_ACCMODE) == O_WRONLY) {
        return fail_system(EBADF, "read", source->name);
    }
    source->size = S_ISREG(status.st_mode) ? (uint64_t)status.st_size : SIZE_UNKNOWN;
    posix_fadvise(source->descriptor, 0, 0, POSIX_FADV_SEQUENTIAL);
    return true;
}

static bool source_is_readable(const struct source *source, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = source->descriptor, .events = POLLIN}, 1, timeout_ms) > 0;
}

/** Waits for the first byte only, so that what trickles out of a pipe is passed on at once. */
static bool fill(struct pump *pump, struct source *source, struct slot *slot)
{
    slot->size = 0;
    while (!source->ended && slot->size < SLOT_BYTES &&
           (slot->size == 0 || source_is_readable(source, 0))) {
        ssize_t size = read(source->descriptor, slot->bytes + slot->size, SLOT_BYTES - slot->size);
        if (size >= 0) {
            slot->size += (size_t)size;
            source->ended = size == 0;
        } else if (errno == EAGAIN) { /* Whoever shares the descriptor made it non-blocking. */
            source_is_readable(source, -1);
        } else if (errno != EINTR) {
            return fail_system(errno, "read", source->name);
        }
        if (pump->stopping) {
            return false;
        }
    }
    pump->moved_bytes += slot->size;
    return true;
}

static bool read_source(struct pump *pump, void *file)
{
    struct slot *slot = NULL;

    while ((slot = pump_take(pump)) && fill(pump, file, slot)) {
        if (slot->size == 0) {
            pump_seal(pump);
            memcpy(slot->bytes, &pump->checksum, sizeof pump->checksum);
            slot->size = sizeof pump->checksum;
            slot->is_last = true;
            pump_return(pump, slot);
            return true;
        }
        pump_return(pump, slot);
    }
    return false;
}

static bool run_send(const struct arguments *arguments)
{
    struct transfer transfer = {0};
    struct transfer_terms terms;
    struct source source = {0};

    if (!source_open(&source, arguments->operands[1]) ||
        !transfer_open(&transfer, arguments, source.size)) {
        return false;
    }
    if (pump_prepare(&transfer.pump, transfer.worker, HELD_BY_FILE) &&
        greet(transfer.worker, arguments->operands[0], &transfer_service, &transfer.own_terms,
              &terms, &transfer.peer) &&
        pump_start(&transfer.pump, read_source, &source)) {
        transfer_run(&transfer, &terms, !isatty(source.descriptor));
    }
    return transfer_close(&transfer);
}

const struct command send_command = {
    .name = "send",
    .operands = {"ADDRESS", "FILE"},
    .summary = "Send a file, or standard input for -, to 'quiesce recv'",
    .run = run_send,
};
