/*
 * Runs directory requests on a pool of one thread, so they reach Redis one at a time and in order.
 * Each request is also a task on the worker, so its deadline and its cancel do not wait for Redis.
 * The thread touches only the request's own copies, and its SIGPIPE is masked.
 */
#include "base/private_fd.h"
#include "os/thread_pool.h"
#include "services/cache/redis/redis.h"

#include <quiesce/task.h>

#include <stdatomic.h>
#include <stdlib.h>

#define CLOSE_TIMEOUT_NS (200 * QS_MS)
#define LOOKUP_ATTEMPTS 3

struct directory_request {
    struct thread_job job;
    struct directory *directory;
    qs_op task;                   /* Zero if nobody waits for the result. */
    bool is_back;                 /* The worker has taken it back from the pool. */
    unsigned timeouts;            /* The directory's count when it was submitted. */
    struct holders **destination; /* NULL for an update. */
    struct holders *holders;
    struct listing_update update;
    struct failure result;
    char address[QS_ADDRESS_BYTES];
    uint64_t digests[];
};

struct directory {
    qs_worker *worker;
    qs_op owner;
    struct thread_pool *pool;
    struct connection connection; /* Only the pool's thread uses it. */
    atomic_uint timeouts;         /* Requests that Redis did not answer in time. */
    struct thread_job closing;
};

static void request_free(struct directory_request *request)
{
    free(request->holders);
    free(request);
}

static struct directory_request *take_finished(struct directory *directory)
{
    struct thread_job *job = thread_pool_take(directory->pool);

    return job ? CONTAINER_OF(job, struct directory_request, job) : NULL;
}

static qs_status attempt(struct connection *connection, struct directory_request *request)
{
    qs_status status = connection_ready(connection);

    if (status != QS_OK)
        return status;
    return request->destination
               ? schema_find(connection, request->digests, request->update.count, &request->holders)
               : schema_update(connection, &request->update);
}

/*
 * A connection that has been idle may have been closed since. A silent one may be dead behind a
 * proxy, or have lost packets on a crowded link, so a lookup tries new ones. An update that timed
 * out may still land, so its node tries again itself, with a new listing.
 */
static qs_status attempt_with_retries(struct connection *connection,
                                      struct directory_request *request)
{
    bool was_connected = connection->context != NULL;
    qs_status status = attempt(connection, request);

    if (status == QS_UNREACHABLE && was_connected)
        status = attempt(connection, request);
    for (int i = 1; i < LOOKUP_ATTEMPTS && status == QS_TIMED_OUT && request->destination; i++)
        status = attempt(connection, request);
    return status;
}

/* A request that was queued behind one that timed out has waited as long, and fails with it. */
static void run_request(struct thread_job *job)
{
    struct directory_request *request = CONTAINER_OF(job, struct directory_request, job);
    struct directory *directory = request->directory;
    qs_status status = QS_TIMED_OUT;

    if (request->timeouts == directory->timeouts) {
        status = attempt_with_retries(&directory->connection, request);
        directory->timeouts += status == QS_TIMED_OUT;
    }
    if (status != QS_OK)
        request->result = directory->connection.failure;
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
        *request->destination = request->holders;
        request->holders = NULL;
    }
    request_free(request);
}

/* Copies the update, whose digests are all that a lookup uses. */
static qs_status submit(struct directory *directory, const struct listing_update *update,
                        struct holders **destination, const qs_op_options *options,
                        struct failure *failure)
{
    size_t count = update->count;
    struct directory_request *request =
        malloc(sizeof(*request) + count * (sizeof(uint64_t) + sizeof(bool)));

    if (!request)
        return out_of_memory(failure);
    *request = (struct directory_request){.job.run = run_request,
                                          .directory = directory,
                                          .timeouts = directory->timeouts,
                                          .destination = destination,
                                          .update = *update};
    copy_bytes(request->digests, update->digests, count * sizeof(uint64_t));
    request->update.digests = request->digests;
    request->update.address =
        memcpy(request->address, update->address, strlen(update->address) + 1);
    if (update->is_present)
        request->update.is_present =
            memcpy(request->digests + count, update->is_present, count * sizeof(bool));
    qs_status status =
        options ? qs_task(directory->worker, QS_ANY_PEER, finish, request, options, &request->task)
                : QS_OK;
    if (keep_refusal(failure, status) == QS_OK)
        thread_pool_submit(directory->pool, &request->job);
    else
        request_free(request);
    return status;
}

qs_status directory_find(struct directory *directory, const uint64_t *digests, size_t count,
                         struct holders **holders, const qs_op_options *options,
                         struct failure *failure)
{
    const struct listing_update keys = {.address = "", .digests = digests, .count = count};

    return submit(directory, &keys, holders, options, failure);
}

qs_status directory_update(struct directory *directory, const struct listing_update *update,
                           const qs_op_options *options, struct failure *failure)
{
    return submit(directory, update, NULL, options, failure);
}

/* The pool's last job. */
static void destroy(struct thread_job *job)
{
    struct directory *directory = CONTAINER_OF(job, struct directory, closing);

    for (struct directory_request *request = NULL; (request = take_finished(directory));)
        request_free(request);
    connection_drop(&directory->connection);
    private_fd_close(directory->connection.claim.liveness_socket);
    free(directory);
}

qs_status directory_open(qs_worker *worker, qs_op owner, const char *address, uint64_t timeout_ns,
                         struct directory **directory)
{
    struct directory *opened = malloc(sizeof(*opened));
    struct failure failure;

    if (!opened)
        return fail_with(QS_NO_RESOURCES);
    *opened =
        (struct directory){.worker = worker,
                           .owner = owner,
                           .connection = {.timeout_ns = timeout_ns, .claim.liveness_socket = -1},
                           .closing.run = destroy};
    qs_status status = redis_address_parse(address, &opened->connection.address);
    if (status == QS_OK && thread_pool_open_fixed(&opened->pool, 1, &failure) != QS_OK)
        status = fail_as(&failure);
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
