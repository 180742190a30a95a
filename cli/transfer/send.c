/** @file `quiesce send`: reads a file or a pipe into a transfer. */
#include "common/commands.h"
#include "common/source.h"
#include "transfer/transfer.h"

#include <string.h>
#include <unistd.h>

/** Waits for the first byte only, so that what trickles out of a pipe is passed on at once. */
static bool fill(struct pump *pump, struct source *source, struct slot *slot)
{
    slot->size = 0;
    while (!source->ended && slot->size < SLOT_BYTES &&
           (slot->size == 0 || source_is_readable(source))) {
        ssize_t size = source_read(source, slot->bytes + slot->size, SLOT_BYTES - slot->size);
        if (size < 0 || pump->stopping) {
            return false;
        }
        slot->size += (size_t)size;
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
            /* The receiver stores nothing until it has the checksum. */
            if (!source_confirm(file, XXH128_hashFromCanonical(&pump->checksum), &pump->stopping)) {
                return false;
            }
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

    /* A bad source is found first, so that it does not use up the receiver's one transfer. */
    if (!source_open(&source, arguments->operands[1]) ||
        !transfer_open(&transfer, arguments, source.is_file ? source.size : SIZE_UNKNOWN)) {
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
