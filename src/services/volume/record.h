/*
 * What one server of an image leaves for the next: its epoch, and a seal that says how it ended.
 * A record that is missing or not understood only ends the epoch, which is always safe.
 *
 * The format is 56 bytes: five little-endian words (the version, which is 2, the epoch's number and
 * flags, and the file's size and time) and the seal. docs/volume.md says where it is kept.
 */
#ifndef SERVICES_VOLUME_RECORD_H
#define SERVICES_VOLUME_RECORD_H

#include "services/volume/identity.h"
#include "services/volume/protocol.h"

struct record {
    struct volume_epoch epoch;
    struct digest seal;
    /* The file as a clean stop left it. Zero after any other ending, and for a device. */
    uint64_t size;
    uint64_t modified_ns;
};

/* Where an image's record is. */
struct record_place {
    int image_fd;
    char path[96]; /* In memory, so that it can be changed when the image's disk has failed. */
};

struct record_place record_place_of(int image_fd, const struct identity *identity);

bool record_load(const struct record_place *place, struct record *record);

/* Replaces the record with one in memory. Returns whether that is now the only one. */
bool record_store(const struct record_place *place, const struct record *record);

/* The same, but on the image itself if it can be, where a server in a new container finds it. */
void record_store_on_image(const struct record_place *place, const struct record *record);

#endif
