#include "services/volume/real_disk.h"

#include <quiesce/system.h>

#define DEFAULT_DISK_THREADS 16
#define DEFAULT_LOCK_TIMEOUT_NS (5 * QS_SECOND)

static struct real_disk *real(struct volume_disk *calls)
{
    return CONTAINER_OF(calls, struct real_disk, calls);
}

static const struct failure *failure_of(int error, const char *verb, struct failure *room)
{
    return error ? image_failure(room, error, verb, "the server's image") : NULL;
}

static const struct failure *sync_image(struct real_disk *disk, struct disk_job *job,
                                        struct failure *room)
{
    int error = epoch_sync(&disk->epochs);

    job->epoch = disk->epochs.epoch;
    if (error)
        return image_sync_failure(room, error);
    claim_store_sync(&disk->claims);
    return NULL;
}

/* In a file that has shrunk, a write would make it longer again and a map would show a hole. */
static const struct failure *work_on_range(struct real_disk *disk, struct disk_job *job,
                                           struct failure *room)
{
    const struct volume_request *request = &job->request;
    uint64_t size = request->volume_size;
    int error = request->action == VOLUME_READ ? 0 : image_measure(&disk->image, &size);

    if (size < request->volume_size)
        return disk_shrunk(room, size, request->volume_size);
    if (!error && request->action == VOLUME_EXTENTS)
        job->size = image_map(&disk->image, request, job->data, job->size);
    else if (!error)
        error = image_apply(&disk->image, request, job->data);
    if (error && image_measure(&disk->image, &size) == 0 && size < request->offset + request->size)
        return failure_format(room, QS_IO_ERROR, "cannot %s: %s",
                              volume_rules[request->action].verb,
                              disk_shrunk(room, size, request->volume_size)->text);
    return failure_of(error, volume_rules[request->action].verb, room);
}

static const struct failure *work(struct real_disk *disk, struct disk_job *job,
                                  struct failure *room)
{
    /* After a freeze, this thread can run before the network loop has seen the deadline pass. */
    if (qs_now_ns() >= job->deadline_ns) {
        *room = *DISK_EXPIRED;
        return room;
    }
    switch (job->request.action) {
    case VOLUME_FLUSH:
        return sync_image(disk, job, room);
    case VOLUME_DESCRIBE:
        return failure_of(image_measure(&disk->image, &job->size), "measure", room);
    case VOLUME_CLAIM:
        return claim_store_save(&disk->claims, job->data, room) == QS_OK ? NULL : room;
    default:
        return work_on_range(disk, job, room);
    }
}

static void run_on_thread(struct thread_job *on_thread)
{
    struct disk_job *job = CONTAINER_OF(on_thread, struct disk_job, on_thread);
    struct real_disk *disk = real(job->disk);
    struct failure room;
    const struct failure *failure = work(disk, job, &room);
    qs_worker *worker = NULL;

    /* The runner closes only after the disk threads have stopped, so entering cannot fail. */
    (void)qs_runner_enter(disk->runner, &worker);
    if (job->request.action == VOLUME_FLUSH)
        disk->sync_error = disk->epochs.sync_error;
    /* A claim that could not be recorded still holds, for as long as this server runs. */
    if (failure && failure->status == QS_UNCONFIRMED) {
        qs_log(worker, QS_LOG_WARNING, failure->text);
        failure = NULL;
    }
    job->done(job, failure);
    qs_runner_leave(disk->runner);
}

static void give_to_thread(struct disk_job *job)
{
    job->on_thread = (struct thread_job){.run = run_on_thread, .is_detached = true};
    thread_pool_submit(real(job->disk)->threads, &job->on_thread);
}

/* A thread repeats a read that failed or fell short, and so finds out why. */
static void left_ring(struct disk_job *job, bool is_whole)
{
    if (is_whole)
        job->done(job, NULL);
    else
        give_to_thread(job);
}

/* The ring copies on the network loop, so long reads are for the threads. */
static void submit(struct volume_disk *calls, struct disk_job *job)
{
    job->disk = calls;
    job->on_thread = (struct thread_job){0};
    if (job->request.action != VOLUME_READ || job->size > DISK_QUICK_READ_BYTES ||
        !read_ring_add(&real(calls)->ring, job))
        give_to_thread(job);
}

static bool withdraw(struct volume_disk *calls, struct disk_job *job)
{
    return thread_pool_withdraw(real(calls)->threads, &job->on_thread);
}

static bool read_cached(struct volume_disk *calls, void *data, uint64_t size, uint64_t offset)
{
    return image_read_cached(&real(calls)->image, data, size, offset);
}

qs_status real_disk_open(struct real_disk *disk, const char *path,
                         const qs_volume_server_options *options,
                         struct volume_description *description)
{
    bool read_only = options->flags & QS_VOLUME_READ_ONLY;
    struct failure failure;

    *disk = (struct real_disk){
        .calls = {submit, withdraw, read_cached}, .image.fd = -1, .claims.image_fd = -1};
    *description = (struct volume_description){.flags = options->flags};
    qs_status status = options->id ? volume_id_read(description->id, options->id) : QS_OK;
    if (status == QS_OK)
        status = image_open(&disk->image, path, read_only,
                            options->lock_timeout_ns ? options->lock_timeout_ns
                                                     : DEFAULT_LOCK_TIMEOUT_NS);
    if (status == QS_OK)
        status = identity_find(&disk->identity, disk->image.fd);
    if (status != QS_OK)
        return status;
    if (!options->id) {
        memcpy(description->id, disk->identity.text, sizeof(disk->identity.text));
        description->flags |= disk->identity.is_temporary ? QS_VOLUME_TEMPORARY_ID : 0;
    }
    if (failure_of(image_measure(&disk->image, &description->size), "measure", &failure) ||
        thread_pool_open_fixed(&disk->threads,
                               options->disk_threads ? options->disk_threads : DEFAULT_DISK_THREADS,
                               &failure) != QS_OK)
        return fail_as(&failure);
    return read_only
               ? QS_OK
               : claim_store_open(&disk->claims, path, disk->image.fd, &disk->identity, options);
}

qs_status real_disk_start(struct real_disk *disk, qs_runner *runner, qs_worker *worker,
                          struct volume_description *description, struct volume_claim *claim)
{
    bool is_writer = !(description->flags & QS_VOLUME_READ_ONLY);
    struct failure failure;
    char cause[128];

    disk->runner = runner;
    *claim = is_writer ? claim_store_load(&disk->claims) : (struct volume_claim){VOLUME_NO_TERM};
    /* Others are about to write, so the last writer must not go on under a later server. */
    if (description->flags & QS_VOLUME_SHARED) {
        *claim = (struct volume_claim){VOLUME_NO_TERM};
        if (claim_store_revoke(&disk->claims, &failure) != QS_OK)
            return fail_as(&failure);
    }
    epoch_open(&disk->epochs, &disk->image, &disk->identity, is_writer);
    description->epoch = disk->epochs.epoch;
    int error = read_ring_open(&disk->ring, worker, disk->image.fd, left_ring);
    if (error)
        qs_log(worker, QS_LOG_INFO,
               failure_format(&failure, QS_OK, "cannot use io_uring (%s), so threads do all reads",
                              strerror_r(error, cause, sizeof(cause)))
                   ->text);
    return QS_OK;
}

void real_disk_stop(struct real_disk *disk)
{
    qs_worker *worker = NULL;

    thread_pool_stop(disk->threads);
    if (qs_runner_enter(disk->runner, &worker) != QS_OK)
        return; /* An earlier close got stuck, after this. */
    read_ring_stop(&disk->ring);
    qs_runner_leave(disk->runner);
}

int real_disk_finish(struct real_disk *disk)
{
    int error = epoch_close(&disk->epochs);

    claim_store_sync(&disk->claims);
    return error;
}

/* The lock on the image goes last, when nothing can write any more. */
void real_disk_close(struct real_disk *disk)
{
    if (disk->threads)
        thread_pool_close(disk->threads);
    read_ring_close(&disk->ring);
    claim_store_close(&disk->claims);
    image_close(&disk->image);
}
