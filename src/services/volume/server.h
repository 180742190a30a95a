/* A volume's server. Whatever changes here is changed only while its runner is entered. */
#ifndef SERVICES_VOLUME_SERVER_H
#define SERVICES_VOLUME_SERVER_H

#include "base/list.h"
#include "os/thread_pool.h"
#include "services/volume/epoch.h"

#include <quiesce/rpc.h>

/* A method's `user`. */
struct volume_method {
    qs_volume_server *server;
    enum volume_action action;
};

struct volume_figures {
    uint64_t size_bytes;
    uint64_t read_bytes;
    uint64_t written_bytes;
    uint64_t disk_errors;
};

struct qs_volume_server {
    qs_runner *runner;
    qs_server *calls;
    struct volume_method methods[VOLUME_ACTIONS];
    struct image image;
    struct identity identity;
    bool read_only;
    struct volume_description description;
    struct thread_pool *disk_threads;

    /* Each request that is not yet answered is in one of these lists, in order of arrival. */
    struct list reads;
    struct list changes;
    struct list next_sync;
    struct list this_sync; /* Not empty exactly while `sync` is queued or running. */

    struct volume_figures figures;
    int sync_error;            /* As of the last sync. */
    uint64_t disk_job_count;   /* With the disk threads now. */
    uint64_t disk_progress_ns; /* When one last ended, or the first of these began. */
    uint64_t stall_ns;         /* How long the disk may go without that. */

    struct thread_job sync;
    struct epoch_state epochs; /* It belongs to the thread that runs `sync`, entered or not. */
};

void io_init(qs_volume_server *server);

/* Answers a valid read, change or flush, now or later. */
void io_start(qs_volume_server *server, const qs_incoming *call,
              const struct volume_request *request);

/* Drops the request of a call that has ended, unless a disk thread has started it. */
void io_abandon(qs_volume_server *server, qs_request call);

/* Frees the requests that are left once the disk threads have stopped and the runner has closed. */
void io_free_all(qs_volume_server *server);

/* Answers with the failure, or with the volume's description if that is NULL. */
void io_answer(qs_volume_server *server, qs_request call, const struct failure *failure);

#endif
