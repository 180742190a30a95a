/* A disk of two threads that takes its time. It keeps no data: the checks see each write land. */
#include "volume/model.h"

#include <quiesce/system.h>

#define THREADS 2
#define MAX_JOBS 128

enum stage {
    QUEUED,
    STARTED,
    APPLIED
};

static struct {
    struct slot_of_job {
        struct disk_job *job;
        enum stage stage;
        uint64_t due_ns;
    } jobs[MAX_JOBS]; /* In order of arrival. */
    unsigned count;
    bool is_stalled;
    struct volume_claim record;
    unsigned records_written;
} disk;

static uint64_t some_time_ns(void)
{
    return sim_random_below(sim_one_in(12) ? 600 * QS_MS : 2 * QS_MS);
}

static void submit(struct volume_disk *calls, struct disk_job *job)
{
    (void)calls;
    if (disk.count == MAX_JOBS)
        sim_fail("the stand-in disk has too many jobs");
    disk.jobs[disk.count++] = (struct slot_of_job){job, QUEUED, sim_now_ns()};
}

static void remove_job(unsigned index)
{
    disk.count--;
    memmove(disk.jobs + index, disk.jobs + index + 1, (disk.count - index) * sizeof(disk.jobs[0]));
}

static bool withdraw(struct volume_disk *calls, struct disk_job *job)
{
    (void)calls;
    for (unsigned i = 0; i < disk.count; i++) {
        if (disk.jobs[i].job == job && disk.jobs[i].stage == QUEUED) {
            remove_job(i);
            return true;
        }
    }
    return false;
}

static bool read_cached(struct volume_disk *calls, void *data, uint64_t size, uint64_t offset)
{
    (void)calls;
    (void)offset;
    memset(data, 0, size);
    return true;
}

static void land(const struct disk_job *job)
{
    struct stamp stamp;

    memcpy(&stamp, job->data, sizeof(stamp));
    if (memcmp(job->data, (char *)job->data + sizeof(stamp), job->request.size - sizeof(stamp)))
        BROKEN("a write reached the disk with the bytes of two");
    check_write_landed(stamp);
}

static void apply(struct disk_job *job)
{
    if (job->request.action == VOLUME_WRITE)
        land(job);
    if (job->request.action == VOLUME_DESCRIBE)
        job->size = BLOCKS * BLOCK_BYTES;
    if (job->request.action == VOLUME_CLAIM) {
        disk.record = *(const struct volume_claim *)job->data;
        disk.records_written++;
        sim_trace("the disk records the writer '%s'", disk.record.claimant.name);
    }
}

static bool can_move(const struct slot_of_job *slot)
{
    unsigned busy = 0;

    for (unsigned i = 0; i < disk.count; i++)
        busy += disk.jobs[i].stage != QUEUED;
    if (slot->stage == QUEUED)
        return busy < THREADS;
    return slot->stage == APPLIED || !disk.is_stalled || slot->job->request.action != VOLUME_WRITE;
}

uint64_t disk_next_ns(void)
{
    uint64_t next_ns = UINT64_MAX;

    for (unsigned i = 0; i < disk.count; i++) {
        if (can_move(&disk.jobs[i]))
            next_ns = min_u64(next_ns, disk.jobs[i].due_ns);
    }
    return next_ns;
}

bool disk_advance(void)
{
    for (unsigned i = 0; i < disk.count; i++) {
        struct slot_of_job *slot = &disk.jobs[i];
        struct disk_job *job = slot->job;

        if (slot->due_ns > sim_now_ns() || !can_move(slot))
            continue;
        bool is_late = slot->stage == QUEUED && qs_now_ns() >= job->deadline_ns;
        if (is_late || slot->stage == APPLIED) {
            remove_job(i);
            job->done(job, is_late ? DISK_EXPIRED : NULL);
            return true;
        }
        if (slot->stage == STARTED)
            apply(job);
        slot->due_ns = sim_now_ns() + (slot->stage == QUEUED ? some_time_ns() : 0);
        slot->stage = slot->stage == QUEUED ? STARTED : APPLIED;
    }
    return false;
}

void disk_reset(void)
{
    memset(&disk, 0, sizeof(disk));
}

struct volume_disk *disk_attach(struct volume_claim *recorded)
{
    static struct volume_disk calls = {submit, withdraw, read_cached};

    *recorded = disk.record;
    return &calls;
}

void disk_detach(void)
{
    for (unsigned i = 0; i < disk.count; i++) {
        if (disk.jobs[i].stage == STARTED && sim_one_in(2))
            apply(disk.jobs[i].job);
    }
    disk.count = 0;
}

void disk_stall(bool is_stalled)
{
    disk.is_stalled = is_stalled;
}

void disk_lose_record(void)
{
    sim_count("fault: the record of the writer is lost");
    disk.record = (struct volume_claim){VOLUME_NO_TERM};
    check_record_lost();
}

unsigned disk_started_writes(void)
{
    unsigned count = 0;

    for (unsigned i = 0; i < disk.count; i++)
        count += disk.jobs[i].stage == STARTED && disk.jobs[i].job->request.action == VOLUME_WRITE;
    return count;
}

unsigned disk_records_written(void)
{
    return disk.records_written;
}
