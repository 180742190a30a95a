/* A service's disk in a real server: an image and its records, with threads and io_uring. */
#ifndef SERVICES_VOLUME_REAL_DISK_H
#define SERVICES_VOLUME_REAL_DISK_H

#include "services/volume/claim_store.h"
#include "services/volume/epoch.h"
#include "services/volume/read_ring.h"

struct real_disk {
    struct volume_disk calls;
    qs_runner *runner;
    struct image image;
    struct identity identity;
    struct claim_store claims;
    struct epoch_state epochs; /* It belongs to the thread that syncs. */
    struct thread_pool *threads;
    struct read_ring ring;
    int sync_error; /* As of the last sync. It changes only while the runner is entered. */
};

/* Opens the image, and fills in all of the description but the epoch. Close it even if this fails.
 */
qs_status real_disk_open(struct real_disk *disk, const char *path,
                         const qs_volume_server_options *options,
                         struct volume_description *description);

/*
 * Takes up what the last server left, and starts taking jobs. Call it entered, and late, so that a
 * server which cannot start leaves the records as they were.
 */
qs_status real_disk_start(struct real_disk *disk, qs_runner *runner, qs_worker *worker,
                          struct volume_description *description, struct volume_claim *claim);

/* Waits for the jobs that have started, which use the worker's memory. No other ever runs. */
void real_disk_stop(struct real_disk *disk);

/* Syncs for the last time, and gives the errno value of any sync that has failed. */
int real_disk_finish(struct real_disk *disk);

/* Call it once the runner has closed. */
void real_disk_close(struct real_disk *disk);

#endif
