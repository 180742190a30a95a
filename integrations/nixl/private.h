/*
 * What the backend's files share. Entering the runner is the one lock: it guards all of this state,
 * callbacks hold it, and the functions here need it unless they say otherwise.
 */
#ifndef NIXL_PRIVATE_H
#define NIXL_PRIVATE_H

#include "backend.h"
#include "report.h"

#include <pthread.h>
#include <sys/queue.h>

#define MAX_AGENT_NAME_BYTES 4096
#define MAX_NOTIFICATION_BYTES (16 << 20)
#define CONTACT_BYTES (QS_ADDRESS_BYTES + 32)

struct region_table {
    struct region_slot *slots;
    uint32_t count;
    uint32_t first_free; /* Equal to `count` when no slot is free. */
};

struct inbox {
    LIST_HEAD(, sender) senders; /* Those that have messages still to be received. */
    STAILQ_HEAD(arrivals, arrival) ready;
    size_t ready_bytes;
    bool is_probing; /* False after a probe was refused, until inbox_take() tries again. */
};

struct backend {
    qs_runner *runner;
    qs_worker *worker;
    char name[MAX_AGENT_NAME_BYTES];
    size_t name_size;
    /* A random number that tells this backend from others that have had its address. */
    uint64_t instance;
    char contact[CONTACT_BYTES];

    struct region_table regions;   /* regions.c */
    LIST_HEAD(, remote) remotes;   /* remotes.c */
    LIST_HEAD(, transfer) running; /* transfers.c */
    struct inbox inbox;            /* inbox.c */

    /* Counts the transfers and grants that have ended, for threads that wait for one. */
    uint64_t endings;
    pthread_mutex_t endings_lock;
    pthread_cond_t endings_changed;
};

/* backend.c */

void backend_enter(struct backend *backend);
void backend_leave(struct backend *backend);

/* Leaves the runner, sleeps until a transfer or a grant has ended, and enters again. */
void backend_await_ending(struct backend *backend);
void backend_announce_ending(struct backend *backend);

/* regions.c */

struct region {
    struct memory memory;
    qs_remote remote; /* Its grant, as a holder sees it. */
    /* The rest is for this agent's own memory. */
    bool is_local;
    struct backend *backend;
    qs_region registration; /* Zero if the memory is empty. */
    qs_op grant;            /* Zero once it has ended. */
};

/* Gives NULL for an id that is stale. */
struct region *region_find(const struct backend *backend, region_id id);

/* Call once the runner has closed. */
void regions_free(struct backend *backend);

/* remotes.c */

/* An agent that this one can reach, which may be itself. */
struct remote {
    LIST_ENTRY(remote) link;
    unsigned references; /* From the list, its connect, and the notifications in its outbox. */
    qs_peer peer;        /* Zero until it is dialled, and again if connecting fails. */
    qs_status departure; /* QS_OK until it is known to have closed or restarted. */
    uint64_t instance;
    size_t outbox_bytes; /* outbox.c */
    char address[QS_ADDRESS_BYTES];
    size_t name_size;
    char name[]; /* With a terminator, for reports. */
};

/* Writes the backend's contact, and adds it to its own remotes. */
qs_status remotes_open(struct backend *backend, const char *address);

/* Finds an agent, and starts connecting to it if need be. */
qs_status remote_reach(struct backend *backend, struct bytes agent, struct remote **remote);
void remote_release(struct remote *remote);
void remotes_note_down(struct backend *backend, const qs_event *down);

/* Call once the runner has closed. */
void remotes_free(struct backend *backend);

/* transfers.c. These return once the transfers have ended, and leave the runner meanwhile. */

void transfers_stop_in_region(struct backend *backend, region_id local_region);
void transfers_stop_with_remote(struct backend *backend, const struct remote *remote);

/* outbox.c */

/*
 * A notification as it is sent: the sender's name and then the message. The name's size goes in the
 * message's `data`, and the receiver's instance is the tag.
 */
struct notification {
    struct remote *remote;
    size_t size;
    char bytes[];
};

/* The caller frees it. */
qs_status notification_new(const struct backend *backend, struct remote *remote,
                           struct bytes message, struct notification **notification);

/* Starts its send, with the callback, user and task of @p options. */
qs_status notification_start(struct backend *backend, const struct notification *notification,
                             qs_op_options options);

/* inbox.c */

qs_status inbox_open(struct backend *backend);

/* Call once the runner has closed. */
void inbox_free(struct backend *backend);

#endif
