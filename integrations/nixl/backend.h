/*
 * The NIXL backend, in C and with none of NIXL's types. plugin.cpp translates NIXL's calls to
 * these.
 *
 * Any thread may call any function, except that one transfer takes one call at a time. NIXL passes
 * on only a status, so the cause of each failure is written to standard error.
 */
#ifndef NIXL_BACKEND_H
#define NIXL_BACKEND_H

#include "settings.h"

#include <quiesce/quiesce.h>
#include <stdbool.h>

QS_BEGIN_DECLS

/* Names and notifications may hold any bytes, null included. */
struct bytes {
    const char *start;
    size_t size;
};

/* What one NIXL agent has: a worker, and a thread that polls it. */
struct backend;

qs_status backend_open(struct bytes agent, const char *const settings[SETTING_COUNT],
                       struct backend **backend);

/* Waits, for at most the timeout, until the notifications that were accepted are delivered. */
void backend_close(struct backend *backend);

/* The text that another agent passes to remote_add() to reach this one. */
const char *backend_contact(const struct backend *backend);

/* Starts connecting to another agent. It replaces any earlier agent of that name. */
qs_status remote_add(struct backend *backend, struct bytes agent, struct bytes contact);

/* Succeeds if the agent has been added, or is this one, and is not known to have gone. */
qs_status remote_check(struct backend *backend, struct bytes agent);

/* Stops the transfers with an agent, and returns once their memory is quiet. */
qs_status remote_remove(struct backend *backend, struct bytes agent);

/*
 * Names memory that this agent or another has registered. NIXL keeps these in descriptor lists that
 * can outlive the memory, so an id is never issued twice and an old one gives QS_STALE.
 */
typedef uint64_t region_id;

struct memory {
    uintptr_t address;
    size_t size;
    qs_memory_kind kind;
    uint64_t device; /* The GPU's number, for QS_MEMORY_CUDA. */
};

/* Registers this agent's memory, and lets whoever has its exported form read and write it. */
qs_status region_register(struct backend *backend, struct memory memory, region_id *id);

/* Stops every access to the memory, by this agent or another, and returns once it is quiet. */
qs_status region_deregister(struct backend *backend, region_id id);

qs_status region_export(struct backend *backend, region_id id, uint8_t exported[QS_GRANT_BYTES]);

/* Loads what another agent exported for @p memory. */
qs_status region_import(struct backend *backend, struct memory memory, struct bytes exported,
                        region_id *id);

/* Undoes region_import(). It leaves this agent's own regions as they are. */
void region_forget(struct backend *backend, region_id id);

/* One run of bytes to move: a pair of NIXL's descriptors. */
struct span {
    region_id local_region;
    region_id remote_region;
    uintptr_t local_address;
    uintptr_t remote_address;
    size_t size;
};

/* A list of spans to read or write. It can be posted again each time that it has ended. */
struct transfer;

qs_status transfer_prepare(struct backend *backend, bool is_write, const struct span *spans,
                           size_t count, struct transfer **transfer);

/* Starts it. The @p notification, unless NULL, is sent once all of the bytes are in place. */
qs_status transfer_post(struct transfer *transfer, struct bytes agent,
                        const struct bytes *notification);

/* Whether it has ended, and if so how. Its local memory is then quiet. Never blocks. */
bool transfer_has_ended(const struct transfer *transfer, qs_status *status);

/* Stops it if it is running, waits until its local memory is quiet, and frees it. */
void transfer_release(struct transfer *transfer);

/* Starts sending a notification that belongs to no transfer. A later failure is only logged. */
qs_status notification_send(struct backend *backend, struct bytes agent, struct bytes message);

/* Takes one notification. The bytes are valid until it returns. */
typedef void (*notification_handler)(void *user, struct bytes agent, struct bytes message);

/* Hands over the notifications that have arrived, in each sender's order. */
void inbox_take(struct backend *backend, notification_handler handler, void *user);

QS_END_DECLS

#endif
