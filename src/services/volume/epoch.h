/*
 * A server's syncs, and the epoch that it gives its clients. An epoch is a time in which no
 * acknowledged change can have been lost. A server goes on with the epoch of the one before it only
 * on proof of that, since the kernel drops the data of a failed sync and reports the failure once.
 *
 * These calls block, and only one may run at a time.
 */
#ifndef SERVICES_VOLUME_EPOCH_H
#define SERVICES_VOLUME_EPOCH_H

#include "services/volume/error_tracker.h"
#include "services/volume/image.h"
#include "services/volume/record.h"

struct epoch_state {
    const struct image *image;
    const struct identity *identity;
    struct record_place place;
    struct error_tracker tracker;
    struct volume_epoch epoch;
    bool is_writer;
    bool is_unproven; /* The last server was killed, and its epoch is checked at the first sync. */
    int sync_error;   /* The first errno value. */
};

/* The image and its identity must outlive the state. */
void epoch_open(struct epoch_state *state, const struct image *image,
                const struct identity *identity, bool is_writer);

/* Syncs the image, which may begin a new epoch. Gives the errno value of any failure so far. */
int epoch_sync(struct epoch_state *state);

/* The same, for the last time. No change may follow it. */
int epoch_close(struct epoch_state *state);

#endif
