/* What a volume's service asks of its disk. The real one has threads; the simulator has its own. */
#ifndef SERVICES_VOLUME_SERVER_DISK_H
#define SERVICES_VOLUME_SERVER_DISK_H

#include "os/thread_pool.h"
#include "services/volume/protocol.h"

/* Copying more than this would hold up the network loop for longer than a handover takes. */
#define DISK_QUICK_READ_BYTES (64 * KIB)

/* The latest claim of a volume. With VOLUME_NO_TERM, there is none. */
struct volume_claim {
    uint64_t term;
    struct volume_claimant claimant;
};

/*
 * Work for the disk, by its request's action. Beside reads, changes and hints there are:
 *
 *   VOLUME_EXTENTS   encodes extents at `data`, which has `size` bytes, and sets `size`
 *   VOLUME_FLUSH     syncs, and sets `epoch` whether or not that fails
 *   VOLUME_DESCRIBE  sets `size` to the image's
 *   VOLUME_CLAIM     records the volume_claim at `data`. After a success no later server, even one
 *                    after a reboot, finds an earlier claim that was not released.
 *
 * Of each of the last three, the service has at most one at the disk.
 */
struct disk_job {
    struct volume_request request;
    uint64_t deadline_ns; /* After this the job must not start, and fails as QS_TIMED_OUT. */
    void *data;
    uint64_t size;
    struct volume_epoch epoch;
    /* Runs as a callback of the worker does. A NULL failure is a success. */
    void (*done)(struct disk_job *job, const struct failure *failure);

    /* The disk's own. */
    struct volume_disk *disk;
    struct thread_job on_thread;
};

/* None of these blocks. */
struct volume_disk {
    /* Starts a job. Its `done` runs later, and never in this call. */
    void (*submit)(struct volume_disk *disk, struct disk_job *job);
    /* Takes back a job that has not started. Returns false if it has. */
    bool (*withdraw)(struct volume_disk *disk, struct disk_job *job);
    /* Reads only if that needs no wait. */
    bool (*read_cached)(struct volume_disk *disk, void *data, uint64_t size, uint64_t offset);
};

#define DISK_EXPIRED                                                                               \
    FAILURE(QS_TIMED_OUT, "the request ended while it waited for the server's disk; check the "    \
                          "disk, or raise the timeout")

static inline const struct failure *disk_shrunk(struct failure *room, uint64_t size,
                                                uint64_t known_size)
{
    return failure_format(room, QS_STALE,
                          "the image has shrunk to %llu bytes from %llu; serve the whole image "
                          "again, or restart the client",
                          (unsigned long long)size, (unsigned long long)known_size);
}

#endif
