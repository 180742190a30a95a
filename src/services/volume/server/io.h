/* The requests that a volume's service has accepted and not yet answered, and their order. */
#ifndef SERVICES_VOLUME_SERVER_IO_H
#define SERVICES_VOLUME_SERVER_IO_H

#include "base/list.h"
#include "services/volume/server/writer.h"

#include <quiesce/rpc.h>

struct volume_figures {
    uint64_t size_bytes;
    uint64_t read_bytes;
    uint64_t written_bytes;
    uint64_t disk_errors;
    uint64_t claims;
    uint64_t fenced_requests;
};

/* A job that runs once for all the requests that came before it began. */
struct shared_job {
    struct disk_job job;
    struct io_queue *queue;
    struct list waiting;
    struct list served; /* Not empty exactly while the job is at the disk. */
};

struct io_queue {
    qs_server *calls;
    struct volume_disk *disk;
    const struct writer *writer;
    struct volume_description description; /* Less the term and the writer. */

    /* Each request is in one of these lists, or in a shared job's, in order of arrival. */
    struct list reads; /* With maps and hints. */
    struct list changes;
    struct shared_job sync;
    struct shared_job measure;
    struct shared_job record;
    struct volume_claim recorded; /* What `record` writes. */
    bool is_sweeping;             /* A timer will look for reads whose callers have gone. */

    struct volume_figures figures;
    uint64_t disk_job_count;
    uint64_t disk_progress_ns; /* When one last ended, or the first of these began. */
    uint8_t short_read[VOLUME_SHORT_READ_BYTES];
};

void io_init(struct io_queue *queue, struct volume_disk *disk, const struct writer *writer,
             const struct volume_description *description);

/* Answers a valid request, now or later. A claim or a release has been decided on already. */
void io_start(struct io_queue *queue, const qs_incoming *call,
              const struct volume_request *request);

/* Refuses the changes that the disk has not started, unless they have the writer's term. */
void io_fence(struct io_queue *queue);

/* Drops the request of a call that has ended, unless the disk has started it. */
void io_abandon(struct io_queue *queue, qs_request call);

/* Frees the requests that are left once the disk has stopped and the worker has closed. */
void io_free_all(struct io_queue *queue);

void io_refuse(struct io_queue *queue, qs_request call, const struct failure *failure);

/* Answers with the volume's description. */
void io_describe(struct io_queue *queue, qs_request call);

#endif
