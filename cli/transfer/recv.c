/** @file `quiesce recv`: takes one transfer, and stores it only if it is whole. */
#include "common/commands.h"
#include "common/endpoint.h"
#include "common/log.h"
#include "common/target.h"
#include "transfer/transfer.h"

#include <string.h>
#include <unistd.h>

static bool drain(struct pump *pump, struct target *target, const struct slot *slot)
{
    for (size_t done = 0; done < slot->size;) {
        ssize_t size =
            pump->stopping ? -1 : target_write(target, slot->bytes + done, slot->size - done);
        if (size < 0) {
            return false;
        }
        done += (size_t)size;
        pump->moved_bytes += (size_t)size;
    }
    return true;
}

static bool store(struct pump *pump, struct target *target, const struct slot *last)
{
    pump_seal(pump);
    if (last->size != sizeof pump->checksum ||
        memcmp(last->bytes, &pump->checksum, sizeof pump->checksum) != 0) {
        return fail("the data does not match its checksum, so it was damaged on the way; send it "
                    "again, and check both machines' memory and the network");
    }
    pump->storing = true;
    return target_sync(target) && !pump->stopping && target_commit(target);
}

static bool write_target(struct pump *pump, void *file)
{
    struct target *target = file;
    struct slot *slot = NULL;

    while (target->descriptor < 0) {
        if (pump->stopping || !target_ready(target)) {
            return false;
        }
    }
    while ((slot = pump_take(pump)) && !slot->is_last) {
        if (!drain(pump, target, slot)) {
            return false;
        }
        pump_return(pump, slot);
    }
    return slot && store(pump, target, slot);
}

/** Waits, for any time, for the first client that asks for a transfer. */
static bool admit_sender(struct transfer *transfer, struct transfer_terms *terms)
{
    struct acceptor *acceptor = transfer->acceptor;
    bool admitted = false;
    qs_event event;

    if (!acceptor_post(acceptor)) {
        return false;
    }
    while (!admitted && !endpoint_interrupted()) {
        if (qs_wait(transfer->worker, &event, 1, QS_FOREVER) != 1 || event.user != acceptor) {
            continue;
        }
        admitted = acceptor_has_client(acceptor, &event) &&
                   acceptor_accept(acceptor, event.peer, &transfer->own_terms, transfer);
        transfer->peer = event.peer;
        memcpy(terms, acceptor->request, sizeof *terms);
        if (!acceptor_post(acceptor)) {
            return false;
        }
    }
    return admitted;
}

static bool run_recv(const struct arguments *arguments)
{
    const char *path = arguments->operands[1];
    struct transfer_terms request = {0};
    struct transfer_terms terms;
    struct acceptor acceptor = {.service = &transfer_service, .request = &request};
    struct transfer transfer = {.acceptor = &acceptor};
    struct target target;

    if (!arguments_allow_output(arguments, path) ||
        !transfer_open(&transfer, arguments, SIZE_UNKNOWN)) {
        return false;
    }
    acceptor.worker = transfer.worker;
    if (target_open(&target, path) &&
        pump_prepare(&transfer.pump, transfer.worker, HELD_BY_WORKER)) {
        bool shows_data = target.descriptor >= 0 && isatty(target.descriptor);
        if (pump_start(&transfer.pump, write_target, &target) &&
            endpoint_listen(transfer.worker, arguments->operands[0]) &&
            admit_sender(&transfer, &terms)) {
            /* From here on a failure is one line, unless a log was asked for. */
            if (arguments->log_level == NOT_GIVEN) {
                log_configure((enum log_format)arguments->log_format, 0);
            }
            transfer_run(&transfer, &terms, !shows_data);
        }
    }
    bool stored = transfer_close(&transfer);
    target_close(&target);
    return stored;
}

const struct command recv_command = {
    .name = "recv",
    .operands = {"ADDRESS", "FILE"},
    .summary = "Listen, take one transfer into a file, or standard output for -, and exit",
    .run = run_recv,
};
