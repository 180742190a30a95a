/*
 * Reads through io_uring, on the worker's thread: hundreds can be at the disk with no thread for
 * each. Changes and syncs stay with the disk threads, since the kernel would hand most of them to
 * threads of its own. Only the holder of the worker may call these.
 */
#ifndef SERVICES_VOLUME_READ_RING_H
#define SERVICES_VOLUME_READ_RING_H

#include "services/volume/server/disk.h"

#include <liburing.h>

/* Takes a read that has left the ring. One that is not whole must be made again some other way. */
typedef void read_ring_function(struct disk_job *job, bool is_whole);

struct read_ring {
    struct io_uring uring;
    bool is_open;
    qs_worker *worker; /* NULL unless the ring takes reads. */
    int image_fd;
    read_ring_function *ended;
    unsigned read_count;
    bool is_watched;
};

/* Returns 0, or the errno value with which the system refuses io_uring. */
int read_ring_open(struct read_ring *ring, qs_worker *worker, int image_fd,
                   read_ring_function *ended);

/* Starts a read, unless the ring is closed, full or failing. Returns whether it did. */
bool read_ring_add(struct read_ring *ring, struct disk_job *job);

/* Takes no more reads, and blocks until the kernel has let go of the rest, which are not passed on.
 */
void read_ring_stop(struct read_ring *ring);

/* Call it once the worker has closed. */
void read_ring_close(struct read_ring *ring);

#endif
