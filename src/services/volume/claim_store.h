/*
 * Keeps a volume's latest claim from one server to the next, through kills and reboots. The record
 * is an extended attribute of the image, or else a file in a state folder. One that is missing or
 * not understood fences every client, which is always safe. An old one is not, so a claim fails
 * unless the record before it is surely gone.
 *
 * The format is 160 bytes: the version, which is 1, and the term, as little-endian words, then the
 * claimant as on the wire, and 8 bytes of a hash of all that and the store's scope.
 *
 * These calls block. claim_store_sync() may run beside another, and the rest one at a time.
 */
#ifndef SERVICES_VOLUME_CLAIM_STORE_H
#define SERVICES_VOLUME_CLAIM_STORE_H

#include "services/volume/identity.h"
#include "services/volume/server/disk.h"

#include <limits.h>
#include <stdatomic.h>

struct claim_store {
    /* The image, if it takes the attribute, or else -1. A failed fsync() of this descriptor leaves
     * the failure for the image's own to report too. */
    int image_fd;
    char folder[PATH_MAX]; /* Otherwise. It is made at the first claim. */
    char name[QS_VOLUME_ID_BYTES + 16];
    struct digest scope; /* What a record holds for: the volume's id, and perhaps one boot. */
    bool may_exist;
    atomic_bool is_unsynced;
};

/* Finds the place of the record for the image at `path`, which is open as `fd`. */
qs_status claim_store_open(struct claim_store *store, const char *path, int fd,
                           const struct identity *identity,
                           const qs_volume_server_options *options);
void claim_store_close(struct claim_store *store);

/* Gives the recorded claim, or none. */
struct volume_claim claim_store_load(struct claim_store *store);

/*
 * Records a claim, or removes the record if that has no term. QS_UNCONFIRMED means that there is no
 * record now and none could be made, which is safe. Any other failure may leave the old one.
 */
qs_status claim_store_save(struct claim_store *store, const struct volume_claim *claim,
                           struct failure *failure);

/* Makes sure that no later server finds the recorded claim. */
qs_status claim_store_revoke(struct claim_store *store, struct failure *failure);

/* Call it after a sync of the image, so that a writer's claim lasts as long as its data does. */
void claim_store_sync(struct claim_store *store);

#endif
