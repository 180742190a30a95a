/*
 * A node's disk: one file, in which new blocks overwrite the oldest. It knows nothing of which
 * blocks are wanted; tier.h decides that. Every read is checked against the block's checksum, so a
 * block that was overwritten, torn or damaged is never taken for whole. The implementation is in
 * src/services/cache/disk/.
 */
#ifndef SERVICES_CACHE_DISK_H
#define SERVICES_CACHE_DISK_H

#include "base/arena.h"
#include "services/cache/wire.h"

#define DISK_LEAST_BYTES MIB
#define DISK_MOST_BYTES (UINT64_C(1) << 50)
/* A queue takes this many jobs that read at a time, and one that writes. */
#define DISK_READ_JOBS 4
#define DISK_JOB_ITEMS 1024

/* The file, which all of a node's workers share. */
struct disk;
/* One worker's way to the file. */
struct disk_queue;

/* Where a copy of a block lies. Both places count from the file's making, and never wrap. */
struct disk_place {
    uint64_t position; /* Of its bytes. */
    uint64_t page;     /* Of its entry in the journal. */
    uint64_t checksum;
};

struct disk_item {
    struct key key;
    uint64_t size;           /* In a job that writes, zero records that the key was deleted. */
    const struct run *runs;  /* The block's memory. The last run may be longer than it needs. */
    struct disk_place place; /* Given for a read. Set by a write. */
    /* QS_OK, QS_IO_ERROR, or for a read QS_NOT_FOUND if the bytes are not the block's. */
    qs_status status;
    void *user;
};

/* From its submission until `done`, the job and all that it points to are the queue's. */
struct disk_job {
    bool writes;
    bool syncs; /* It ends once all that the queue has written would outlast a loss of power. */
    struct disk_item *items;
    size_t count;           /* May be zero. */
    struct failure failure; /* QS_OK, or the cause of a QS_IO_ERROR. */
    /* Runs as a callback does, or within disk_queue_close(). It may submit the job again. */
    void (*done)(struct disk_job *job);
};

/* Takes one entry of the journal. A size of zero says that the key has no block any more. */
typedef qs_status disk_visit(void *user, const struct key *key, uint64_t size,
                             const struct disk_place *place);

/*
 * Opens the file or makes it, locks it, and visits its entries, oldest first. A later entry for a
 * key replaces an earlier one, and one whose bytes have been overwritten comes with a size of zero.
 * It blocks, and sets qs_last_error() if it fails.
 */
qs_status disk_open(const char *path, uint64_t size, disk_visit *visit, void *user,
                    struct disk **disk);
/* The file closes once this has been called and every queue has closed. NULL is allowed. */
void disk_release(struct disk *disk);
/* A number that tells this file from others. Never zero. */
uint64_t disk_id(const struct disk *disk);
/* The room for blocks' bytes. No job may write more than half of that. */
uint64_t disk_capacity(const struct disk *disk);
/* About how many more bytes can be written before this copy is lost. Zero once it is. */
uint64_t disk_life_left(const struct disk *disk, const struct disk_place *place);

/* The queue's own operations are parts of `owner`. It sets qs_last_error() if it fails. */
qs_status disk_queue_open(qs_worker *worker, qs_op owner, struct disk *disk,
                          struct disk_queue **queue);
/* Blocks until every job has ended, and runs their `done`, which must submit nothing. */
void disk_queue_close(struct disk_queue *queue);
/* Never fails and never blocks. A read does not wait for a write. */
void disk_submit(struct disk_queue *queue, struct disk_job *job);
/* How long the jobs that write, or those that read, have got nowhere. Zero if there are none. */
uint64_t disk_silent_ns(const struct disk_queue *queue, bool writes);

#endif
