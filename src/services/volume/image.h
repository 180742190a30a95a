/*
 * The file or block device behind a volume. Calls block, may come from any thread, and give zero or
 * an errno value unless they give a status.
 */
#ifndef SERVICES_VOLUME_IMAGE_H
#define SERVICES_VOLUME_IMAGE_H

#include "services/volume/protocol.h"

struct image {
    int fd;
    /* A device erases only whole units of this size. Zero for a file. */
    uint64_t unit_bytes;
    bool is_in_memory; /* It is a file of tmpfs, so no read waits for a disk. */
};

/* A writer holds a lock until it closes or dies, so no write of its can follow the next one's. */
qs_status image_open(struct image *image, const char *path, bool read_only,
                     uint64_t lock_timeout_ns);
void image_close(struct image *image);

/* Its size now. */
int image_measure(const struct image *image, uint64_t *size);

/* Reads only if the page cache has it all, and so never waits for the disk. */
bool image_read_cached(const struct image *image, void *data, uint64_t size, uint64_t offset);

/* Carries out a read, write, trim, zero or cache hint, and does not sync. */
int image_apply(const struct image *image, const struct volume_request *request, void *data);

/* Encodes the range's first extents, as many as fit in `room` bytes, and gives their bytes. */
uint64_t image_map(const struct image *image, const struct volume_request *request,
                   uint8_t *extents, uint64_t room);

int image_sync(const struct image *image);

/* These fill in a failure from a disk's errno value, and return it. */
struct failure *image_failure(struct failure *failure, int error, const char *verb,
                              const char *object);
struct failure *image_sync_failure(struct failure *failure, int error);

#endif
