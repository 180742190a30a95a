/*
 * Runs directory requests on a pool of one thread, so they reach Redis one at a time and in order.
 * Each request is also a task on the worker, so its deadline and its cancel do not wait for Redis.
 * The thread touches only the request's own copies, and its SIGPIPE is masked.
 */
#include "os/thread_pool.h"
#include "services/cache/redis/index.h"
#include "services/cache/redis/session.h"

#include <quiesce/task.h>

#include <stdatomic.h>
#include <stdlib.h>

#define CLOSE_TIMEOUT_NS (200 * QS_MS)

struct directory_request {
    struct thread_job job;
    struct directory *directory;
    qs_op task;        /* Zero if nobody waits for the result. */
    bool is_back;      /* The worker has taken it back from the pool. */
    bool is_lookup;    /* Of `update`, it uses only `known` and the digests. */
    unsigned timeouts; /* The directory's count when it was submitted. */
    struct directory_answer **destination;
    struct directory_answer *answer;
    struct directory_update update;
    struct failure result;
    uint64_t digests[]; /* Then `is_present`, and then the node's address. */
};

struct directory {
    qs_worker *worker;
    qs_op owner;
    struct thread_pool *pool;
    struct thread_job closing;
    atomic_uint timeouts; /* Requests that Redis did not answer in time. */
    /* Only the pool's thread uses these. */
    struct session session;
    struct failure last_timeout;
};

static void request_free(struct directory_request *request)
{
    if (request->answer)
        free(request->answer->roster);
    free(request->answer);
    free(request);
}

static struct directory_request *take_finished(struct directory *directory)
{
    struct thread_job *job = thread_pool_take(directory->pool);

    return job ? CONTAINER_OF(job, struct directory_request, job) : NULL;
}

/* A request that was queued behind one that timed out has waited as long, and fails with it. */
static void run_request(struct thread_job *job)
{
    struct directory_request *request = CONTAINER_OF(job, struct directory_request, job);
    struct directory *directory = request->directory;
    const struct directory_update *update = &request->update;
    struct failure failure;

    if (request->timeouts != directory->timeouts) {
        request->result = directory->last_timeout;
        return;
    }
    qs_status status =
        request->is_lookup
            ? session_find(&directory->session, update->known, update->digests, update->count,
                           &request->answer, &failure)
            : session_update(&directory->session, update, &request->answer, &failure);
    if (status != QS_OK)
        request->result = failure;
    if (status == QS_TIMED_OUT) {
        directory->last_timeout = failure;
        directory->timeouts++;
    }
}

static qs_status watch_pool(struct directory *directory);

static void requests_finished(qs_worker *worker, const qs_event *event)
{
    struct directory *directory = event->user;

    for (struct directory_request *request = NULL; (request = take_finished(directory));) {
        request->is_back = true;
        if (request->task.id == 0)
            request_free(request);
        else
            qs_task_end(worker, request->task, request->result.status, request->result.text);
    }
    if (watch_pool(directory) == QS_NO_RESOURCES)
        qs_timer(worker,
                 &QS_OP_OPTIONS(.timeout_ns = QS_MS, .user = directory,
                                .callback = requests_finished, .task = directory->owner),
                 NULL);
}

static qs_status watch_pool(struct directory *directory)
{
    return qs_watch(
        directory->worker, thread_pool_fd(directory->pool),
        &QS_OP_OPTIONS(.user = directory, .callback = requests_finished, .task = directory->owner),
        NULL);
}

/* A request that the thread has started is freed when it is taken back. */
static void finish(qs_worker *worker, void *state, qs_event *event)
{
    struct directory_request *request = state;

    (void)worker;
    request->task.id = 0;
    if (!request->is_back && !thread_pool_withdraw(request->directory->pool, &request->job))
        return;
    if (event->status == QS_OK && request->destination) {
        *request->destination = request->answer;
        request->answer = NULL;
    }
    request_free(request);
}

/* Copies the update and all that it points to. NULL if out of memory. */
static struct directory_request *request_new(const struct directory_update *update, bool is_lookup)
{
    size_t flag_count = is_lookup ? 0 : update->count;
    const char *address = update->self.address ? update->self.address : "";
    struct directory_request *request = malloc(sizeof(*request) + update->count * sizeof(uint64_t) +
                                               flag_count * sizeof(bool) + strlen(address) + 1);

    if (!request)
        return NULL;
    bool *flags = (bool *)(request->digests + update->count);
    *request = (struct directory_request){
        .job.run = run_request, .is_lookup = is_lookup, .update = *update};
    copy_bytes(request->digests, update->digests, update->count * sizeof(uint64_t));
    copy_bytes(flags, update->is_present, flag_count * sizeof(bool));
    request->update.digests = request->digests;
    request->update.is_present = flags;
    request->update.self.address = memcpy(flags + flag_count, address, strlen(address) + 1);
    return request;
}

static qs_status submit(struct directory *directory, struct directory_request *request,
                        struct directory_answer **destination, const qs_op_options *options,
                        struct failure *failure)
{
    if (!request)
        return out_of_memory(failure);
    request->directory = directory;
    request->timeouts = directory->timeouts;
    request->destination = destination;
    qs_status status =
        options ? qs_task(directory->worker, QS_ANY_PEER, finish, request, options, &request->task)
                : QS_OK;
    if (keep_refusal(failure, status) == QS_OK)
        thread_pool_submit(directory->pool, &request->job);
    else
        request_free(request);
    return status;
}

qs_status directory_find(struct directory *directory, struct roster_version known,
                         const uint64_t *digests, size_t count, struct directory_answer **answer,
                         const qs_op_options *options, struct failure *failure)
{
    const struct directory_update lookup = {.known = known, .digests = digests, .count = count};

    if (count > INDEX_MAX_LOOKUP)
        return FAIL_INTO(failure, QS_TOO_BIG, "a lookup has at most %d keys; split it",
                         INDEX_MAX_LOOKUP);
    return submit(directory, request_new(&lookup, true), answer, options, failure);
}

qs_status directory_update(struct directory *directory, const struct directory_update *update,
                           struct directory_answer **answer, const qs_op_options *options,
                           struct failure *failure)
{
    if (update->lifetime_ns != 0 && !update->withdraws && !member_is_valid(&update->self))
        return FAIL_INTO(failure, QS_INVALID,
                         "the directory cannot list this node; give it an address, some memory "
                         "and from 1 to %d workers",
                         RECORD_MAX_WORKERS);
    return submit(directory, request_new(update, false), answer, options, failure);
}

/* The pool's last job. */
static void destroy(struct thread_job *job)
{
    struct directory *directory = CONTAINER_OF(job, struct directory, closing);

    for (struct directory_request *request = NULL; (request = take_finished(directory));)
        request_free(request);
    session_close(&directory->session);
    free(directory);
}

qs_status directory_open(qs_worker *worker, qs_op owner, const struct directory_options *options,
                         struct directory **directory)
{
    struct directory *opened = malloc(sizeof(*opened));
    struct failure failure;

    if (!opened)
        return fail_with(QS_NO_RESOURCES);
    *opened = (struct directory){.worker = worker, .owner = owner, .closing.run = destroy};
    qs_status status = session_open(&opened->session, options);
    if (status == QS_OK && thread_pool_open_fixed(&opened->pool, 1, &failure) != QS_OK) {
        session_close(&opened->session);
        status = fail_as(&failure);
    }
    if (status != QS_OK) {
        free(opened);
        return status;
    }
    status = watch_pool(opened);
    if (status == QS_OK)
        *directory = opened;
    else
        directory_close(opened);
    return status;
}

void directory_close(struct directory *directory)
{
    if (directory)
        thread_pool_close_after(directory->pool, &directory->closing, CLOSE_TIMEOUT_NS);
}
