/*
 * A request's way through the server:
 *
 *   read    page cache, or else a disk thread ---------------------------------> reply
 *   change  wait for earlier overlapping changes -> disk thread -+-------------> reply
 *   flush   -----------------------------------------------------+> next sync -> reply
 *                                                    write-through
 */
#include "services/volume/server.h"

#include <quiesce/memory.h>
#include <quiesce/system.h>
#include <stdlib.h>

/* Copying more than this would hold up the network loop for longer than a handover takes. */
#define MAX_INLINE_READ_BYTES (64 * KIB)

#define NO_MEMORY FAILURE(QS_NO_RESOURCES, "the server is out of memory; free some there")

/* A request that has not been answered yet. */
struct disk_io {
    struct link link;
    struct thread_job job;
    qs_volume_server *server;
    qs_request call;
    uint64_t deadline_ns;
    struct volume_request request;
    void *data;        /* A write's attachment, or a read's own buffer. */
    bool owns_heap;    /* The buffer is from malloc(), since the pool was full. */
    unsigned blockers; /* Earlier changes that overlap this one and have not ended. */
};

static void give_to_disk(qs_volume_server *server, struct thread_job *job)
{
    if (server->disk_job_count++ == 0)
        server->disk_progress_ns = qs_now_ns();
    thread_pool_submit(server->disk_threads, job);
}

/* Call it entered, when a disk thread has done a job. The failure may be NULL. */
static void note_disk_result(qs_volume_server *server, const struct failure *failure)
{
    server->disk_job_count--;
    server->disk_progress_ns = qs_now_ns();
    server->figures.disk_errors += failure != NULL;
    if (failure)
        qs_log(qs_server_worker(server->calls), QS_LOG_WARNING, failure->text);
}

/* The worker is NULL once it has closed, and its pool is gone. */
static void release_io(qs_worker *worker, struct disk_io *io)
{
    if (io->owns_heap)
        free(io->data);
    else if (io->request.action == VOLUME_READ && worker)
        qs_free(worker, io->data);
    free(io);
}

static void release_sent_io(qs_worker *worker, const qs_event *event)
{
    release_io(worker, event->user);
}

void io_answer(qs_volume_server *server, qs_request call, const struct failure *failure)
{
    uint8_t reply[VOLUME_DESCRIPTION_BYTES];

    if (failure) {
        qs_reply_error(server->calls, call, volume_code_of_status(failure->status), failure->text);
        return;
    }
    volume_description_encode(&server->description, reply);
    qs_reply(server->calls, call, &QS_REPLY(.response = reply, .response_size = sizeof(reply)));
}

/* Here and below, a NULL failure is a success. */
static void answer(struct disk_io *io, const struct failure *failure)
{
    qs_server *calls = io->server->calls;
    const qs_range data = {io->data, io->request.size};

    if (!failure && io->request.action == VOLUME_READ)
        io->server->figures.read_bytes += io->request.size;
    if (!failure && io->request.action == VOLUME_WRITE)
        io->server->figures.written_bytes += io->request.size;
    if (failure || io->request.action != VOLUME_READ)
        io_answer(io->server, io->call, failure);
    else if (qs_reply(calls, io->call,
                      &QS_REPLY(.attachment = &data, .attachment_count = 1, .done = release_sent_io,
                                .user = io)) == QS_OK)
        return;
    release_io(qs_server_worker(calls), io);
}

/*
 * One sync runs at a time, for all who asked before it began. Of two at once, the kernel would tell
 * only one about a failure.
 */
static void start_sync(qs_volume_server *server)
{
    if (!list_empty(&server->this_sync) || list_empty(&server->next_sync))
        return;
    list_take_all(&server->this_sync, &server->next_sync);
    give_to_disk(server, &server->sync);
}

static void await_sync(struct disk_io *io)
{
    list_append(&io->server->next_sync, &io->link);
    start_sync(io->server);
}

/* The runner closes only after the disk threads have stopped, so entering cannot fail. */
static void enter(qs_volume_server *server)
{
    qs_worker *worker = NULL;

    (void)qs_runner_enter(server->runner, &worker);
}

static void run_sync(struct thread_job *job)
{
    qs_volume_server *server = CONTAINER_OF(job, qs_volume_server, sync);
    int error = epoch_sync(&server->epochs);
    struct failure room;
    const struct failure *failure = error ? image_sync_failure(&room, error) : NULL;

    enter(server);
    note_disk_result(server, failure);
    server->sync_error = error;
    server->description.epoch = server->epochs.epoch;
    LIST_FOR_EACH (io, &server->this_sync, struct disk_io, link) {
        list_remove(&io->link);
        answer(io, failure);
    }
    start_sync(server);
    qs_runner_leave(server->runner);
}

static bool overlap(const struct volume_request *a, const struct volume_request *b)
{
    return a->offset < b->offset + b->size && b->offset < a->offset + a->size;
}

static void unblock_later_changes(struct disk_io *io)
{
    qs_volume_server *server = io->server;

    for (struct disk_io *later = LIST_NEXT(&server->changes, io, struct disk_io, link); later;
         later = LIST_NEXT(&server->changes, later, struct disk_io, link)) {
        if (overlap(&io->request, &later->request) && --later->blockers == 0)
            give_to_disk(server, &later->job);
    }
}

/* Takes a read or a change that the disk is done with, or will never see. */
static void finish(struct disk_io *io, const struct failure *failure)
{
    if (io->request.action != VOLUME_READ)
        unblock_later_changes(io);
    list_remove(&io->link);
    if (!failure && (io->request.flags & QS_VOLUME_WRITE_THROUGH))
        await_sync(io);
    else
        answer(io, failure);
}

static const struct failure expired = {QS_TIMED_OUT,
                                       "the request ended while it waited for the server's disk; "
                                       "check the disk, or raise the timeout"};

static void run_io(struct thread_job *job)
{
    struct disk_io *io = CONTAINER_OF(job, struct disk_io, job);
    qs_volume_server *server = io->server;
    /* After a freeze, this thread can run before the network loop has seen the deadline pass. */
    bool is_late = qs_now_ns() >= io->deadline_ns;
    int error = is_late ? 0 : image_apply(&server->image, &io->request, io->data);
    const char *verb = volume_rules[io->request.action].verb;
    struct failure room;
    const struct failure *failure =
        error ? image_failure(&room, error, verb, "the server's image") : NULL;

    enter(server);
    note_disk_result(server, failure);
    finish(io, is_late ? &expired : failure);
    qs_runner_leave(server->runner);
}

static void start_read(struct disk_io *io)
{
    qs_volume_server *server = io->server;
    uint64_t size = io->request.size;

    if (qs_alloc(qs_server_worker(server->calls), size, &io->data) != QS_OK) {
        io->owns_heap = true;
        io->data = malloc(max_u64(size, 1));
    }
    if (!io->data) {
        answer(io, NO_MEMORY);
    } else if (size <= MAX_INLINE_READ_BYTES &&
               image_read_cached(&server->image, io->data, size, io->request.offset)) {
        answer(io, NULL);
    } else {
        list_append(&server->reads, &io->link);
        give_to_disk(server, &io->job);
    }
}

/* The limit on calls in flight keeps the list short enough to search. */
static void start_change(struct disk_io *io)
{
    qs_volume_server *server = io->server;

    LIST_FOR_EACH (earlier, &server->changes, struct disk_io, link)
        io->blockers += overlap(&earlier->request, &io->request);
    list_append(&server->changes, &io->link);
    if (io->blockers == 0)
        give_to_disk(server, &io->job);
}

void io_start(qs_volume_server *server, const qs_incoming *call,
              const struct volume_request *request)
{
    struct disk_io *io = malloc(sizeof(*io));

    if (!io) {
        io_answer(server, call->request, NO_MEMORY);
        return;
    }
    *io = (struct disk_io){
        .job = {.run = run_io, .is_detached = true},
        .server = server,
        .call = call->request,
        .deadline_ns = call->deadline_ns,
        .request = *request,
        .data = call->attachment,
    };
    if (request->action == VOLUME_READ)
        start_read(io);
    else if (request->action == VOLUME_FLUSH)
        await_sync(io);
    else
        start_change(io);
}

static struct disk_io *find(struct list *list, qs_request call)
{
    LIST_FOR_EACH (io, list, struct disk_io, link) {
        if (io->call.id == call.id)
            return io;
    }
    return NULL;
}

void io_abandon(qs_volume_server *server, qs_request call)
{
    struct disk_io *io = find(&server->next_sync, call);

    if (io) {
        list_remove(&io->link);
        answer(io, &expired);
        return;
    }
    io = find(&server->changes, call);
    io = io ? io : find(&server->reads, call);
    if (!io || (io->blockers == 0 && !thread_pool_withdraw(server->disk_threads, &io->job)))
        return;
    server->disk_job_count -= io->blockers == 0;
    finish(io, &expired);
}

void io_init(qs_volume_server *server)
{
    list_init(&server->reads);
    list_init(&server->changes);
    list_init(&server->next_sync);
    list_init(&server->this_sync);
    server->sync = (struct thread_job){.run = run_sync, .is_detached = true};
}

void io_free_all(qs_volume_server *server)
{
    struct list *lists[] = {&server->reads, &server->changes, &server->next_sync,
                            &server->this_sync};

    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        LIST_FOR_EACH (io, lists[i], struct disk_io, link)
            release_io(NULL, io);
    }
}
