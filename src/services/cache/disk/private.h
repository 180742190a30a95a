/* What the queues of one file share, and the work that their threads do. */
#ifndef SERVICES_CACHE_DISK_PRIVATE_H
#define SERVICES_CACHE_DISK_PRIVATE_H

#include "services/cache/disk/journal.h"
#include "services/cache/disk/ring.h"

struct disk {
    struct disk_file file;
    struct journal journal;
    _Atomic uint64_t next_position; /* The head of the data log, at the start of a page. */
    atomic_uint references;         /* The opener's, and one for each queue. */
};

/* Each blocks until the job has ended, and sets its failure and its items' results. */
void disk_run_read(const struct disk *disk, struct disk_ring *ring, struct disk_job *job);
void disk_run_write(struct disk *disk, struct disk_ring *ring, struct disk_job *job);

/* Gives a job the cause of its QS_IO_ERROR, unless it has one. */
static inline void disk_job_fail(const struct disk *disk, struct disk_job *job, int error,
                                 const char *verb)
{
    if (job->failure.status != QS_OK)
        return;
    disk_file_fail(&disk->file, error, verb, &job->failure);
    job->failure.status = QS_IO_ERROR;
}

#endif
