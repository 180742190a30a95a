/*
 * A request's way through the server:
 *
 *   read    page cache, or else the crew ---------------------------------> reply
 *   change  wait for earlier overlapping changes -> crew -+---------------> reply
 *   flush   ---------------------------------------------+-> next sync --> reply
 *                                            write-through
 */
#include "volume/server.h"

#include <quiesce/memory.h>
#include <quiesce/system.h>
#include <stdlib.h>

/* Copying more than this would hold up the network loop for longer than a handover takes. */
#define MAX_INLINE_READ_BYTES (64 * KIB)

struct job {
    struct link link;
    struct chore chore;
    qs_volume_server *server;
    qs_request call;
    uint64_t deadline_ns;
    struct volume_request request;
    void *data;        /* A write's attachment, or a read's own buffer. */
    bool owns_heap;    /* The buffer is from malloc(), since the pool was full. */
    unsigned blockers; /* Earlier changes that overlap this one and have not ended. */
};

static void free_job(struct job *job)
{
    if (job->owns_heap)
        free(job->data);
    free(job);
}

static void release_job(qs_worker *worker, struct job *job)
{
    if (job->request.action == VOLUME_READ && !job->owns_heap)
        qs_free(worker, job->data);
    free_job(job);
}

static void release_sent_job(qs_worker *worker, const qs_event *event)
{
    release_job(worker, event->user);
}

static void answer(struct job *job, qs_status status)
{
    qs_server *calls = job->server->calls;
    const qs_range data = {job->data, job->request.size};

    if (status != QS_OK || job->request.action != VOLUME_READ)
        server_answer(job->server, job->call, status);
    else if (qs_reply(calls, job->call,
                      &QS_REPLY(.attachment = &data, .attachment_count = 1,
                                .done = release_sent_job, .user = job)) == QS_OK)
        return;
    release_job(qs_server_worker(calls), job);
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
    crew_add(&server->crew, &server->sync);
}

static void await_sync(struct job *job)
{
    list_append(&job->server->next_sync, &job->link);
    start_sync(job->server);
}

/* The runner closes only after the crew has stopped, so entering cannot fail. */
static void enter(qs_volume_server *server)
{
    qs_worker *worker = NULL;

    (void)qs_runner_enter(server->runner, &worker);
}

static void run_sync(struct chore *chore)
{
    qs_volume_server *server = CONTAINER_OF(chore, qs_volume_server, sync);
    int error = epoch_sync(&server->keeper);

    enter(server);
    server->description.epoch = server->keeper.epoch;
    LIST_FOR_EACH (job, &server->this_sync, struct job, link) {
        list_remove(&job->link);
        answer(job, server_sync_result(error));
    }
    start_sync(server);
    qs_runner_leave(server->runner);
}

static bool overlap(const struct volume_request *a, const struct volume_request *b)
{
    return a->offset < b->offset + b->size && b->offset < a->offset + a->size;
}

static void unblock_later_changes(struct job *job)
{
    qs_volume_server *server = job->server;

    for (struct job *later = LIST_NEXT(&server->changes, job, struct job, link); later;
         later = LIST_NEXT(&server->changes, later, struct job, link)) {
        if (overlap(&job->request, &later->request) && --later->blockers == 0)
            crew_add(&server->crew, &later->chore);
    }
}

/* Takes a read or a change that the disk is done with, or will never see. */
static void finish(struct job *job, qs_status status)
{
    if (job->request.action != VOLUME_READ)
        unblock_later_changes(job);
    list_remove(&job->link);
    if (status == QS_OK && (job->request.flags & QS_VOLUME_WRITE_THROUGH))
        await_sync(job);
    else
        answer(job, status);
}

static qs_status fail_expired(void)
{
    return FAIL(QS_TIMED_OUT, "the request ended while it waited for the server's disk; check the "
                              "disk, or raise the timeout");
}

static void run_job(struct chore *chore)
{
    struct job *job = CONTAINER_OF(chore, struct job, chore);
    qs_volume_server *server = job->server;
    /* After a freeze, this thread can run before the network loop has seen the deadline pass. */
    bool expired = qs_now_ns() >= job->deadline_ns;
    int error = expired ? 0 : image_apply(&server->image, &job->request, job->data);

    enter(server);
    if (error)
        finish(job,
               image_fail(error, volume_rules[job->request.action].verb, "the server's image"));
    else
        finish(job, expired ? fail_expired() : QS_OK);
    qs_runner_leave(server->runner);
}

static qs_status fail_no_memory(void)
{
    return FAIL(QS_NO_RESOURCES, "the server is out of memory; free some there");
}

static void start_read(struct job *job)
{
    qs_volume_server *server = job->server;
    uint64_t size = job->request.size;

    if (qs_alloc(qs_server_worker(server->calls), size, &job->data) != QS_OK) {
        job->owns_heap = true;
        job->data = malloc(max_u64(size, 1));
    }
    if (!job->data) {
        answer(job, fail_no_memory());
    } else if (size <= MAX_INLINE_READ_BYTES &&
               image_read_cached(&server->image, job->data, size, job->request.offset)) {
        answer(job, QS_OK);
    } else {
        list_append(&server->reads, &job->link);
        crew_add(&server->crew, &job->chore);
    }
}

/* The limit on calls in flight keeps the list short enough to search. */
static void start_change(struct job *job)
{
    qs_volume_server *server = job->server;

    LIST_FOR_EACH (earlier, &server->changes, struct job, link)
        job->blockers += overlap(&earlier->request, &job->request);
    list_append(&server->changes, &job->link);
    if (job->blockers == 0)
        crew_add(&server->crew, &job->chore);
}

void job_start(qs_volume_server *server, const qs_incoming *call,
               const struct volume_request *request)
{
    struct job *job = malloc(sizeof(*job));

    if (!job) {
        server_answer(server, call->request, fail_no_memory());
        return;
    }
    *job = (struct job){
        .chore.run = run_job,
        .server = server,
        .call = call->request,
        .deadline_ns = call->deadline_ns,
        .request = *request,
        .data = call->attachment,
    };
    if (request->action == VOLUME_READ)
        start_read(job);
    else if (request->action == VOLUME_FLUSH)
        await_sync(job);
    else
        start_change(job);
}

static struct job *find(struct list *jobs, qs_request call)
{
    LIST_FOR_EACH (job, jobs, struct job, link) {
        if (job->call.id == call.id)
            return job;
    }
    return NULL;
}

void job_abandon(qs_volume_server *server, qs_request call)
{
    struct job *job = find(&server->next_sync, call);

    if (job) {
        list_remove(&job->link);
        answer(job, fail_expired());
        return;
    }
    job = find(&server->changes, call);
    job = job ? job : find(&server->reads, call);
    if (job && (job->blockers > 0 || crew_withdraw(&server->crew, &job->chore)))
        finish(job, fail_expired());
}

void jobs_init(qs_volume_server *server)
{
    list_init(&server->reads);
    list_init(&server->changes);
    list_init(&server->next_sync);
    list_init(&server->this_sync);
    server->sync.run = run_sync;
}

void jobs_free(qs_volume_server *server)
{
    struct list *lists[] = {&server->reads, &server->changes, &server->next_sync,
                            &server->this_sync};

    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        LIST_FOR_EACH (job, lists[i], struct job, link)
            free_job(job);
    }
}
