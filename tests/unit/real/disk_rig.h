/*
 * A cache's disk file in a folder of its own, with a worker and queues to drive it. Blocks are
 * known by number, which gives their names and their bytes. The folder is in /var/tmp, since a file
 * system in memory would not check what O_DIRECT needs.
 */
#ifndef TESTS_UNIT_REAL_DISK_RIG_H
#define TESTS_UNIT_REAL_DISK_RIG_H

#include "fixture.h"
#include "services/cache/disk/private.h"

#define RIG_QUEUES 3
#define RIG_BLOCKS 4096
#define RIG_NAMESPACE "space"

/* What the last write of a block, or the last opening of the file, said of it. */
struct copy {
    uint64_t size;
    struct disk_place place;
};

struct rig {
    char folder[64];
    char path[80];
    uint64_t file_bytes;
    size_t name_bytes;  /* Of each block's name. */
    uint64_t run_bytes; /* Blocks lie in runs of this size. Zero for one run each. */
    qs_worker *worker;
    qs_op owner;
    struct disk *disk;
    struct disk_queue *queues[RIG_QUEUES];
    size_t visits;
    struct copy copies[RIG_BLOCKS];
};

/* A job, with the memory of its blocks. */
struct batch {
    struct disk_job job;
    struct rig *rig;
    unsigned completions;
    struct disk_item items[DISK_JOB_ITEMS];
};

/* Makes the folder and the worker, but no file. */
struct rig *rig_new(uint64_t file_bytes);
void rig_free(struct rig *rig);
/* Opens the file and the first queue, and learns the copies afresh. */
qs_status rig_open(struct rig *rig);
struct rig *rig_new_open(uint64_t file_bytes);
void rig_close(struct rig *rig);
void rig_reopen(struct rig *rig);
/* Opens the queue if need be. */
struct disk_queue *rig_queue(struct rig *rig, size_t index);

struct batch *rig_batch(struct rig *rig, bool writes);
void rig_add(struct batch *batch, unsigned number, uint64_t size);
/* Waits for the job. It notes the copies that were written, and checks the bytes that were read. */
void rig_await(struct batch *batch);
void rig_run(struct batch *batch);
void rig_discard(struct batch *batch);
/* Waits for the job, checks that every item succeeded, and frees it. */
void rig_finish(struct batch *batch);

/* Each submits one job for neighbouring numbers. A put with a size of zero deletes them. */
struct batch *rig_start_put(struct rig *rig, size_t queue, unsigned first, unsigned count,
                            uint64_t size);
struct batch *rig_start_get(struct rig *rig, size_t queue, unsigned first, unsigned count);
/* The same put on the first queue, which must succeed. */
void rig_put(struct rig *rig, unsigned first, unsigned count, uint64_t size);
/* Reads one block, and checks its bytes if that succeeds. */
qs_status rig_get(struct rig *rig, unsigned number);

/* These go round the library. A write makes the file if there is none. */
void rig_write_file(const struct rig *rig, const void *bytes, size_t size, uint64_t offset);
void rig_read_file(const struct rig *rig, void *bytes, size_t size, uint64_t offset);
void rig_flip_bit(const struct rig *rig, uint64_t offset);

#endif
