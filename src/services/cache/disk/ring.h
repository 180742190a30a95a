/*
 * An io_uring with a bounce buffer. It keeps many requests in flight, and hands them back in the
 * order in which they were added. The kernel touches only the bounce buffer, never a block's
 * memory. One thread uses it at a time.
 */
#ifndef SERVICES_CACHE_DISK_RING_H
#define SERVICES_CACHE_DISK_RING_H

#include "services/cache/disk/file.h"

#include <liburing.h>
#include <stdatomic.h>

#define DISK_RING_REQUESTS 32
#define DISK_RING_BYTES MIB
#define DISK_REQUEST_BYTES (512 * KIB)

/* A read or a write of whole pages of the data log, which does not pass the log's end. */
struct disk_request {
    uint64_t position;
    uint64_t size;
    uint8_t *bytes;
    int error; /* An errno value, or 0. */
    /* The rest is the ring's own. */
    bool writes;
    bool has_ended;
    uint64_t moved_bytes;
    uint64_t buffer_start;
};

struct disk_ring {
    struct io_uring uring;
    const struct disk_file *file;
    uint8_t *buffer;
    uint64_t buffer_end; /* Like each request's start, it counts on past the buffer's size. */
    uint64_t added;
    uint64_t taken;
    int error;                    /* Set once the io_uring itself fails. Every request then does. */
    _Atomic uint64_t progress_ns; /* When a request last ended. Any thread may read it. */
    struct disk_request requests[DISK_RING_REQUESTS];
};

/* The buffer is DISK_RING_BYTES of whole pages, and stays the caller's. */
qs_status disk_ring_open(struct disk_ring *ring, const struct disk_file *file, uint8_t *buffer,
                         struct failure *failure);
void disk_ring_close(struct disk_ring *ring);
/* Fails as disk_ring_open() would if this process may not use io_uring. */
qs_status disk_ring_probe(struct failure *failure);

/*
 * Adds a request of at most DISK_REQUEST_BYTES, or returns NULL if older ones must be taken first.
 * It starts at the next disk_ring_take(), so the caller fills a write's bytes before that.
 */
struct disk_request *disk_ring_add(struct disk_ring *ring, bool writes, uint64_t position,
                                   uint64_t size);
/* Waits for the oldest request, which is valid until the next is added. NULL if there is none. */
const struct disk_request *disk_ring_take(struct disk_ring *ring);

#endif
