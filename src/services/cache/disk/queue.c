/*
 * Passes jobs from a worker to threads and back. There is a slot, with a ring, for each job that
 * may run, and as many threads as slots. So no job waits for another, and the worker for none.
 */
#include "os/thread_pool.h"
#include "services/cache/disk/private.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>

#define WRITE_SLOT DISK_READ_JOBS
#define SLOTS (DISK_READ_JOBS + 1)
#define HUGE_PAGE_BYTES (2 * MIB)
/* With room to start at a huge page. */
#define MAPPING_BYTES (SLOTS * DISK_RING_BYTES + HUGE_PAGE_BYTES)

struct slot {
    struct thread_job work;
    struct disk *disk;
    struct disk_job *job;   /* NULL while the slot is free. */
    atomic_bool is_running; /* From the submission until the thread has finished. */
    struct disk_ring ring;
};

struct disk_queue {
    qs_worker *worker;
    qs_op owner;
    qs_op watch; /* Of the pool's descriptor, or the timer that stands in. Zero if neither. */
    struct disk *disk;
    struct thread_pool *pool;
    void *mapping;
    uint8_t *buffers; /* The rings', end to end within the mapping. */
    size_t ring_count;
    size_t job_count;
    struct slot slots[SLOTS];
};

static void run_job(struct thread_job *work)
{
    struct slot *slot = CONTAINER_OF(work, struct slot, work);

    slot->job->failure = (struct failure){QS_OK};
    if (slot->job->writes)
        disk_run_write(slot->disk, &slot->ring, slot->job);
    else
        disk_run_read(slot->disk, &slot->ring, slot->job);
    slot->is_running = false;
}

/* It takes the jobs first, so that one which is submitted again cannot keep the worker here. */
static void deliver_finished(struct disk_queue *queue)
{
    struct slot *finished[SLOTS];
    size_t count = 0;

    for (struct thread_job *work = NULL; (work = thread_pool_take(queue->pool));)
        finished[count++] = CONTAINER_OF(work, struct slot, work);
    for (size_t i = 0; i < count; i++) {
        struct disk_job *job = finished[i]->job;

        finished[i]->job = NULL;
        queue->job_count--;
        job->done(job);
    }
}

static qs_status watch_pool(struct disk_queue *queue);

/* Once the worker has stopped or the owner has ended, the watch is refused for good. */
static void pool_is_ready(qs_worker *worker, const qs_event *event)
{
    struct disk_queue *queue = event->user;

    deliver_finished(queue);
    queue->watch.id = 0;
    if (watch_pool(queue) == QS_NO_RESOURCES)
        qs_timer(worker,
                 &QS_OP_OPTIONS(.timeout_ns = QS_MS, .user = queue, .callback = pool_is_ready,
                                .task = queue->owner),
                 &queue->watch);
}

static qs_status watch_pool(struct disk_queue *queue)
{
    return qs_watch(queue->worker, thread_pool_fd(queue->pool),
                    &QS_OP_OPTIONS(.user = queue, .callback = pool_is_ready, .task = queue->owner),
                    &queue->watch);
}

/* Takes the first free slot, so that a light load touches few of the buffers. */
void disk_submit(struct disk_queue *queue, struct disk_job *job)
{
    struct slot *slot = &queue->slots[job->writes ? WRITE_SLOT : 0];

    while (slot->job && slot < &queue->slots[DISK_READ_JOBS - 1])
        slot++;
    assert(!slot->job && job->count <= DISK_JOB_ITEMS);
    slot->job = job;
    slot->ring.progress_ns = qs_now_ns();
    slot->is_running = true;
    queue->job_count++;
    thread_pool_submit(queue->pool, &slot->work);
}

/* Of several jobs it gives the longest silence, so one that is stuck shows while others move. */
uint64_t disk_silent_ns(const struct disk_queue *queue, bool writes)
{
    uint64_t now_ns = qs_now_ns();
    uint64_t since_ns = now_ns;

    for (size_t i = 0; i < SLOTS; i++) {
        if ((i == WRITE_SLOT) == writes && queue->slots[i].is_running)
            since_ns = min_u64(since_ns, queue->slots[i].ring.progress_ns);
    }
    return now_ns - since_ns;
}

/* In huge pages, a request is one piece for the kernel to pin and for the device to fill. */
static qs_status map_buffers(struct disk_queue *queue, struct failure *failure)
{
    uint8_t *mapping =
        mmap(NULL, MAPPING_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (mapping == MAP_FAILED)
        return out_of_memory(failure);
    queue->mapping = mapping;
    queue->buffers = mapping + (round_up((uintptr_t)mapping, HUGE_PAGE_BYTES) - (uintptr_t)mapping);
    (void)madvise(queue->buffers, SLOTS * DISK_RING_BYTES, MADV_HUGEPAGE);
    /* After a fork, a read in flight could land in the child's copy of a page. */
    (void)madvise(mapping, MAPPING_BYTES, MADV_DONTFORK);
    return QS_OK;
}

static qs_status equip(struct disk_queue *queue, struct failure *failure)
{
    if (map_buffers(queue, failure) != QS_OK)
        return failure->status;
    for (; queue->ring_count < SLOTS; queue->ring_count++) {
        struct slot *slot = &queue->slots[queue->ring_count];

        slot->work.run = run_job;
        slot->disk = queue->disk;
        if (disk_ring_open(&slot->ring, &queue->disk->file,
                           queue->buffers + queue->ring_count * DISK_RING_BYTES, failure) != QS_OK)
            return failure->status;
    }
    if (thread_pool_open_fixed(&queue->pool, SLOTS, failure) != QS_OK)
        return failure->status;
    return keep_refusal(failure, watch_pool(queue));
}

qs_status disk_queue_open(qs_worker *worker, qs_op owner, struct disk *disk,
                          struct disk_queue **queue)
{
    struct disk_queue *opened = malloc(sizeof(*opened));
    struct failure failure;

    if (!opened)
        return fail_with(QS_NO_RESOURCES);
    *opened = (struct disk_queue){.worker = worker, .owner = owner, .disk = disk};
    disk->references++;
    if (equip(opened, &failure) != QS_OK) {
        disk_queue_close(opened);
        return fail_as(&failure);
    }
    *queue = opened;
    return QS_OK;
}

void disk_queue_close(struct disk_queue *queue)
{
    /* If the owner goes on, so does the watch. Its completion must not reach the freed queue. */
    if (queue->watch.id != 0) {
        qs_redirect(queue->worker, queue->watch, ignore_completion, NULL);
        qs_cancel(queue->worker, queue->watch);
    }
    while (queue->job_count > 0) {
        (void)poll(&(struct pollfd){thread_pool_fd(queue->pool), POLLIN}, 1, -1);
        deliver_finished(queue);
    }
    if (queue->pool)
        thread_pool_close(queue->pool);
    for (size_t i = 0; i < queue->ring_count; i++)
        disk_ring_close(&queue->slots[i].ring);
    if (queue->mapping)
        munmap(queue->mapping, MAPPING_BYTES);
    disk_release(queue->disk);
    free(queue);
}
