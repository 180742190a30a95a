/*
 * A request's way through the server:
 *
 *   read      page cache, or else the disk -------------------------------> reply
 *   change    wait for earlier overlapping changes -> disk -+-------------> reply
 *   flush     ----------------------------------------------+> next sync -> reply
 *                                               write-through
 *   claim     wait for all earlier changes -> next record ----------------> reply
 *   describe  next measure -----------------------------------------------> reply
 */
#include "services/volume/server/io.h"

#include <quiesce/memory.h>
#include <quiesce/system.h>
#include <stdlib.h>

#define SWEEP_NS (100 * QS_MS)

#define NO_MEMORY FAILURE(QS_NO_RESOURCES, "the server is out of memory; free some there")

/* A request that has not been answered yet. */
struct disk_io {
    struct link link;
    struct disk_job job; /* Its data is a write's attachment, or a buffer of its own. */
    struct io_queue *queue;
    qs_request call;
    bool is_attached;  /* A read's data goes back as the attachment, and not as the response. */
    bool owns_pool;    /* The buffer is from qs_alloc(), */
    bool owns_heap;    /* or from malloc(). */
    unsigned blockers; /* Earlier changes that overlap this one and have not ended. */
};

static void give_to_disk(struct io_queue *queue, struct disk_job *job)
{
    if (queue->disk_job_count++ == 0)
        queue->disk_progress_ns = qs_now_ns();
    queue->disk->submit(queue->disk, job);
}

/* Here and below, a NULL failure is a success. */
static void note_disk_result(struct io_queue *queue, const struct failure *failure)
{
    queue->disk_job_count--;
    queue->disk_progress_ns = qs_now_ns();
    if (!failure || failure->status == QS_TIMED_OUT)
        return;
    queue->figures.disk_errors++;
    qs_log(qs_server_worker(queue->calls), QS_LOG_WARNING, failure->text);
}

/* The worker is NULL once it has closed, and its pool is gone. */
static void release_io(qs_worker *worker, struct disk_io *io)
{
    if (io->owns_heap)
        free(io->job.data);
    else if (io->owns_pool && worker)
        qs_free(worker, io->job.data);
    free(io);
}

static void release_sent_io(qs_worker *worker, const qs_event *event)
{
    release_io(worker, event->user);
}

void io_refuse(struct io_queue *queue, qs_request call, const struct failure *failure)
{
    queue->figures.fenced_requests += failure->status == QS_FENCED;
    qs_reply_error(queue->calls, call, volume_code_of_status(failure->status), failure->text);
}

static void respond(struct io_queue *queue, qs_request call, const void *bytes, uint64_t size)
{
    qs_reply(queue->calls, call, &QS_REPLY(.response = bytes, .response_size = size));
}

void io_describe(struct io_queue *queue, qs_request call)
{
    struct volume_description description = queue->description;
    const char *name = writer_name(queue->writer);
    uint8_t bytes[VOLUME_DESCRIPTION_BYTES];

    description.term = queue->writer->claim.term;
    memcpy(description.writer, name, strlen(name));
    volume_description_encode(&description, bytes);
    respond(queue, call, bytes, sizeof(bytes));
}

/* Returns whether the reply still uses the request's buffer. */
static bool send_success(struct disk_io *io)
{
    struct io_queue *queue = io->queue;
    const struct volume_request *request = &io->job.request;
    const qs_range data = {io->job.data, io->job.size};
    uint8_t epoch[VOLUME_EPOCH_BYTES];

    queue->figures.read_bytes += request->action == VOLUME_READ ? request->size : 0;
    queue->figures.written_bytes += request->action == VOLUME_WRITE ? request->size : 0;
    if (io->is_attached)
        return qs_reply(queue->calls, io->call,
                        &QS_REPLY(.attachment = &data, .attachment_count = 1,
                                  .done = release_sent_io, .user = io)) == QS_OK;
    if (volume_rules[request->action].is_change || request->action == VOLUME_FLUSH) {
        volume_epoch_encode(queue->description.epoch, epoch);
        respond(queue, io->call, epoch, sizeof(epoch));
    } else if (request->action == VOLUME_DESCRIBE || request->action == VOLUME_CLAIM ||
               request->action == VOLUME_RELEASE) {
        io_describe(queue, io->call);
    } else {
        respond(queue, io->call, data.address, data.size);
    }
    return false;
}

static void answer(struct disk_io *io, const struct failure *failure)
{
    if (failure)
        io_refuse(io->queue, io->call, failure);
    if (failure || !send_success(io))
        release_io(qs_server_worker(io->queue->calls), io);
}

/*
 * One runs at a time. Of two syncs at once, the kernel would tell only one about a failure. A claim
 * is recorded, and so answered, only when no earlier writer has a change left that could land.
 */
static void start_shared(struct shared_job *shared)
{
    struct io_queue *queue = shared->queue;

    if (!list_empty(&shared->served) || list_empty(&shared->waiting))
        return;
    if (shared == &queue->record) {
        if (!list_empty(&queue->changes))
            return;
        queue->recorded = queue->writer->claim;
    }
    list_take_all(&shared->served, &shared->waiting);
    give_to_disk(queue, &shared->job);
}

static void await_shared(struct shared_job *shared, struct disk_io *io)
{
    list_append(&shared->waiting, &io->link);
    start_shared(shared);
}

/* What may have become of a request while it waited for a shared job that succeeded. */
static const struct failure *check_again(const struct disk_io *io, struct failure *room)
{
    const struct io_queue *queue = io->queue;
    const struct volume_request *request = &io->job.request;

    if (request->action == VOLUME_DESCRIBE && request->volume_size > queue->description.size)
        return disk_shrunk(room, queue->description.size, request->volume_size);
    if (request->action == VOLUME_CLAIM && request->term != queue->writer->claim.term)
        return writer_refuse(queue->writer, room);
    return NULL;
}

static void shared_job_done(struct disk_job *job, const struct failure *failure)
{
    struct shared_job *shared = CONTAINER_OF(job, struct shared_job, job);
    struct io_queue *queue = shared->queue;
    struct failure room;

    note_disk_result(queue, failure);
    if (shared == &queue->sync)
        queue->description.epoch = job->epoch;
    if (shared == &queue->measure && !failure)
        queue->description.size = job->size;
    LIST_FOR_EACH (io, &shared->served, struct disk_io, link) {
        list_remove(&io->link);
        answer(io, failure ? failure : check_again(io, &room));
    }
    start_shared(shared);
}

static bool overlap(const struct disk_io *first, const struct disk_io *second)
{
    const struct volume_request *a = &first->job.request;
    const struct volume_request *b = &second->job.request;

    return a->offset < b->offset + b->size && b->offset < a->offset + a->size;
}

static void unblock_later_changes(struct disk_io *io)
{
    struct io_queue *queue = io->queue;

    for (struct disk_io *later = LIST_NEXT(&queue->changes, io, struct disk_io, link); later;
         later = LIST_NEXT(&queue->changes, later, struct disk_io, link)) {
        if (overlap(io, later) && --later->blockers == 0)
            give_to_disk(queue, &later->job);
    }
}

/* Takes a read or a change that the disk is done with, or will never see. */
static void finish(struct disk_io *io, const struct failure *failure)
{
    struct io_queue *queue = io->queue;

    if (volume_rules[io->job.request.action].is_change)
        unblock_later_changes(io);
    list_remove(&io->link);
    if (!failure && (io->job.request.flags & QS_VOLUME_WRITE_THROUGH))
        await_shared(&queue->sync, io);
    else
        answer(io, failure);
    start_shared(&queue->record);
}

static void own_job_done(struct disk_job *job, const struct failure *failure)
{
    struct disk_io *io = CONTAINER_OF(job, struct disk_io, job);

    note_disk_result(io->queue, failure);
    finish(io, failure);
}

/* Fails a read or a change, unless the disk has started it. */
static void drop_if_waiting(struct disk_io *io, const struct failure *failure)
{
    struct io_queue *queue = io->queue;

    if (io->blockers == 0 && !queue->disk->withdraw(queue->disk, &io->job))
        return;
    queue->disk_job_count -= io->blockers == 0;
    finish(io, failure);
}

/* The newest go first, so that dropping one lets no other start. */
void io_fence(struct io_queue *queue)
{
    struct failure failure;

    for (struct link *link = queue->changes.ends.previous; link != &queue->changes.ends;) {
        struct disk_io *io = CONTAINER_OF(link, struct disk_io, link);

        link = link->previous;
        if (writer_check(queue->writer, io->job.request.term, &failure) != QS_OK)
            drop_if_waiting(io, &failure);
    }
}

static void sweep_soon(struct io_queue *queue);

static void sweep(qs_worker *worker, const qs_event *event)
{
    struct io_queue *queue = event->user;

    (void)worker;
    if (event->status != QS_OK)
        return; /* The worker is closing. */
    queue->is_sweeping = false;
    LIST_FOR_EACH (io, &queue->reads, struct disk_io, link) {
        if (qs_request_status(queue->calls, io->call) != QS_OK)
            drop_if_waiting(io, DISK_EXPIRED);
    }
    sweep_soon(queue);
}

/* Nothing tells when a read's call ends: an `abandoned` function would slow every cached read. */
static void sweep_soon(struct io_queue *queue)
{
    if (queue->is_sweeping || list_empty(&queue->reads))
        return;
    queue->is_sweeping =
        qs_timer(qs_server_worker(queue->calls),
                 &QS_OP_OPTIONS(.timeout_ns = SWEEP_NS, .user = queue, .callback = sweep),
                 NULL) == QS_OK;
}

static bool allocate(struct disk_io *io)
{
    qs_worker *worker = qs_server_worker(io->queue->calls);

    io->owns_pool = io->is_attached && qs_alloc(worker, io->job.size, &io->job.data) == QS_OK;
    io->owns_heap = !io->owns_pool;
    if (io->owns_heap)
        io->job.data = malloc(max_u64(io->job.size, 1));
    return io->job.data != NULL;
}

static bool is_short_read(const qs_incoming *call, const struct volume_request *request)
{
    return request->action == VOLUME_READ && call->reply_attachment_capacity == 0;
}

static void start_read(struct disk_io *io, const qs_incoming *call)
{
    struct io_queue *queue = io->queue;
    struct disk_job *job = &io->job;

    if (job->request.action == VOLUME_EXTENTS)
        job->size = min_u64(call->response_capacity, QS_VOLUME_MAX_EXTENTS * VOLUME_EXTENT_BYTES);
    if (job->request.action == VOLUME_READ) {
        job->size = job->request.size;
        io->is_attached = !is_short_read(call, &job->request);
    }
    if (!allocate(io)) {
        answer(io, NO_MEMORY);
    } else if (io->is_attached && job->size <= DISK_QUICK_READ_BYTES &&
               queue->disk->read_cached(queue->disk, job->data, job->size, job->request.offset)) {
        answer(io, NULL);
    } else {
        list_append(&queue->reads, &io->link);
        give_to_disk(queue, job);
        sweep_soon(queue);
    }
}

/* The limit on calls in flight keeps the list short enough to search. */
static void start_change(struct disk_io *io)
{
    struct io_queue *queue = io->queue;

    LIST_FOR_EACH (earlier, &queue->changes, struct disk_io, link)
        io->blockers += overlap(earlier, io);
    list_append(&queue->changes, &io->link);
    if (io->blockers == 0)
        give_to_disk(queue, &io->job);
}

/* The fast case: a short read that the page cache has. Returns whether it answered. */
static bool read_at_once(struct io_queue *queue, const qs_incoming *call,
                         const struct volume_request *request)
{
    if (!is_short_read(call, request) ||
        !queue->disk->read_cached(queue->disk, queue->short_read, request->size, request->offset))
        return false;
    queue->figures.read_bytes += request->size;
    respond(queue, call->request, queue->short_read, request->size);
    return true;
}

void io_start(struct io_queue *queue, const qs_incoming *call, const struct volume_request *request)
{
    if (read_at_once(queue, call, request))
        return;
    struct disk_io *io = malloc(sizeof(*io));
    if (!io) {
        io_refuse(queue, call->request, NO_MEMORY);
        return;
    }
    *io = (struct disk_io){
        .job = {*request, call->deadline_ns, call->attachment, .done = own_job_done},
        .queue = queue,
        .call = call->request,
    };
    if (volume_rules[request->action].is_change)
        start_change(io);
    else if (request->action == VOLUME_FLUSH)
        await_shared(&queue->sync, io);
    else if (request->action == VOLUME_DESCRIBE)
        await_shared(&queue->measure, io);
    else if (request->action == VOLUME_CLAIM || request->action == VOLUME_RELEASE)
        await_shared(&queue->record, io);
    else
        start_read(io, call);
}

static struct disk_io *find(struct list *list, qs_request call)
{
    LIST_FOR_EACH (io, list, struct disk_io, link) {
        if (io->call.id == call.id)
            return io;
    }
    return NULL;
}

void io_abandon(struct io_queue *queue, qs_request call)
{
    struct list *waiting[] = {&queue->sync.waiting, &queue->measure.waiting,
                              &queue->record.waiting};
    struct disk_io *io = find(&queue->changes, call);

    if (io) {
        drop_if_waiting(io, DISK_EXPIRED);
        return;
    }
    for (size_t i = 0; !io && i < COUNT_OF(waiting); i++)
        io = find(waiting[i], call);
    if (io) {
        list_remove(&io->link);
        answer(io, DISK_EXPIRED);
    }
}

static void init_shared(struct io_queue *queue, struct shared_job *shared,
                        enum volume_action action)
{
    shared->job = (struct disk_job){{action}, QS_FOREVER, .done = shared_job_done};
    shared->queue = queue;
    LISTS_INIT(&shared->waiting, &shared->served);
}

void io_init(struct io_queue *queue, struct volume_disk *disk, const struct writer *writer,
             const struct volume_description *description)
{
    *queue = (struct io_queue){.disk = disk, .writer = writer, .description = *description};
    LISTS_INIT(&queue->reads, &queue->changes);
    init_shared(queue, &queue->sync, VOLUME_FLUSH);
    init_shared(queue, &queue->measure, VOLUME_DESCRIBE);
    init_shared(queue, &queue->record, VOLUME_CLAIM);
    queue->record.job.data = &queue->recorded;
}

void io_free_all(struct io_queue *queue)
{
    struct list *lists[] = {&queue->reads,          &queue->changes,         &queue->sync.waiting,
                            &queue->sync.served,    &queue->measure.waiting, &queue->measure.served,
                            &queue->record.waiting, &queue->record.served};

    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        LIST_FOR_EACH (io, lists[i], struct disk_io, link)
            release_io(NULL, io);
    }
}
