/*
 * Requests to the directory's thread. Each is a task on the worker, so its deadline and its cancel
 * do not wait for Redis. The thread touches only the request's own copies, and its SIGPIPE is
 * masked.
 */
#include "base/private_fd.h"
#include "base/thread.h"
#include "cache/redis/redis.h"

#include <quiesce/task.h>

#include <stdlib.h>
#include <sys/eventfd.h>
#include <time.h>

#define CLOSE_PATIENCE_NS (200 * QS_MS)
#define SILENT_ATTEMPTS 3

struct errand {
    struct link link; /* In `waiting` or `done`; in neither while it runs. */
    struct directory *directory;
    qs_op task;
    bool is_abandoned; /* Then the thread frees it. */
    bool is_done;
    struct holders **destination; /* NULL for an update. */
    struct holders *holders;
    struct listing_update update;
    qs_status status;
    char cause[QS_TEXT_BYTES];
    char address[QS_ADDRESS_BYTES];
    uint64_t digests[];
};

struct directory {
    qs_worker *worker;
    qs_op owner;
    int doorbell;
    struct connection connection;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct list waiting;
    struct list done;
    bool is_closing;
    bool has_ended;
    bool frees_itself;
};

static void errand_free(struct errand *errand)
{
    free(errand->holders);
    free(errand);
}

static qs_status attempt(struct connection *connection, struct errand *errand)
{
    qs_status status = connection_ready(connection);

    if (status != QS_OK)
        return status;
    return errand->destination
               ? schema_find(connection, errand->digests, errand->update.count, &errand->holders)
               : schema_update(connection, &errand->update);
}

/*
 * A connection that has been idle may have been closed since. A silent one may be dead behind a
 * proxy, or have lost packets on a crowded link, so a lookup tries new ones. An update that timed
 * out may still land, so its node tries again itself, with a new listing.
 */
static qs_status perform(struct connection *connection, struct errand *errand)
{
    bool was_connected = connection->context != NULL;
    qs_status status = attempt(connection, errand);

    if (status == QS_UNREACHABLE && was_connected)
        status = attempt(connection, errand);
    for (int i = 1; i < SILENT_ATTEMPTS && status == QS_TIMED_OUT && errand->destination; i++)
        status = attempt(connection, errand);
    return status;
}

static void report(struct directory *directory, struct errand *errand, qs_status status)
{
    errand->status = status;
    errand->is_done = true;
    memcpy(errand->cause, qs_last_error(), sizeof(errand->cause));
    if (errand->is_abandoned) {
        errand_free(errand);
        return;
    }
    list_append(&directory->done, &errand->link);
    eventfd_write(directory->doorbell, 1);
}

static void fail_waiting(struct directory *directory, qs_status status)
{
    LIST_FOR_EACH (errand, &directory->waiting, struct errand, link) {
        list_remove(&errand->link);
        report(directory, errand, status);
    }
}

static void destroy(struct directory *directory)
{
    private_fd_close(directory->doorbell);
    claim_close(&directory->connection.claim);
    pthread_cond_destroy(&directory->changed);
    pthread_mutex_destroy(&directory->lock);
    free(directory);
}

static void *run(void *argument)
{
    struct directory *directory = argument;

    pthread_mutex_lock(&directory->lock);
    while (!directory->is_closing || !list_empty(&directory->waiting)) {
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see a freed one leave the list. */
        struct errand *errand = LIST_FIRST(&directory->waiting, struct errand, link);

        if (!errand) {
            pthread_cond_wait(&directory->changed, &directory->lock);
            continue;
        }
        list_remove(&errand->link);
        pthread_mutex_unlock(&directory->lock);
        qs_status status = perform(&directory->connection, errand);
        pthread_mutex_lock(&directory->lock);
        report(directory, errand, status);
        /* Those behind it have waited as long. */
        if (status == QS_TIMED_OUT)
            fail_waiting(directory, status);
    }
    connection_drop(&directory->connection);
    directory->has_ended = true;
    bool frees_itself = directory->frees_itself;
    pthread_cond_broadcast(&directory->changed);
    pthread_mutex_unlock(&directory->lock);
    if (frees_itself)
        destroy(directory);
    return NULL;
}

static qs_status listen_for_reports(struct directory *directory);

static void reports_came(qs_worker *worker, const qs_event *event)
{
    struct directory *directory = event->user;
    eventfd_t count = 0;

    eventfd_read(directory->doorbell, &count);
    pthread_mutex_lock(&directory->lock);
    LIST_DRAIN (errand, &directory->done, struct errand, link) {
        list_remove(&errand->link);
        qs_task_end(worker, errand->task, errand->status, errand->cause);
    }
    pthread_mutex_unlock(&directory->lock);
    if (listen_for_reports(directory) == QS_NO_RESOURCES)
        qs_timer(worker,
                 &QS_OP_OPTIONS(.timeout_ns = QS_MS, .user = directory, .callback = reports_came,
                                .task = directory->owner),
                 NULL);
}

static qs_status listen_for_reports(struct directory *directory)
{
    return qs_watch(
        directory->worker, directory->doorbell,
        &QS_OP_OPTIONS(.user = directory, .callback = reports_came, .task = directory->owner),
        NULL);
}

static void finish(qs_worker *worker, void *state, qs_event *event)
{
    struct errand *errand = state;
    struct directory *directory = errand->directory;

    (void)worker;
    pthread_mutex_lock(&directory->lock);
    bool is_running = !errand->is_done && !is_linked(&errand->link);
    errand->is_abandoned = true;
    list_remove_if_linked(&errand->link);
    pthread_mutex_unlock(&directory->lock);
    if (is_running)
        return;
    if (event->status == QS_OK && errand->destination) {
        *errand->destination = errand->holders;
        errand->holders = NULL;
    }
    errand_free(errand);
}

static struct errand *errand_new(struct directory *directory, const uint64_t *digests, size_t count)
{
    struct errand *errand = malloc(sizeof(*errand) + count * (sizeof(*digests) + sizeof(bool)));

    if (errand) {
        *errand = (struct errand){.directory = directory, .update.count = count};
        copy_bytes(errand->digests, digests, count * sizeof(*digests));
    }
    return errand;
}

static qs_status submit(struct errand *errand, const qs_op_options *options)
{
    struct directory *directory = errand->directory;
    qs_status status =
        options ? qs_task(directory->worker, QS_ANY_PEER, finish, errand, options, &errand->task)
                : QS_OK;

    if (status != QS_OK) {
        errand_free(errand);
        return status;
    }
    errand->is_abandoned = !options;
    pthread_mutex_lock(&directory->lock);
    list_append(&directory->waiting, &errand->link);
    pthread_cond_broadcast(&directory->changed);
    pthread_mutex_unlock(&directory->lock);
    return QS_OK;
}

qs_status directory_find(struct directory *directory, const uint64_t *digests, size_t count,
                         struct holders **holders, const qs_op_options *options)
{
    struct errand *errand = errand_new(directory, digests, count);

    if (!errand)
        return fail_with(QS_NO_RESOURCES);
    errand->destination = holders;
    return submit(errand, options);
}

qs_status directory_update(struct directory *directory, const struct listing_update *update,
                           const qs_op_options *options)
{
    struct errand *errand = errand_new(directory, update->digests, update->count);

    if (!errand)
        return fail_with(QS_NO_RESOURCES);
    errand->update = *update;
    errand->update.digests = errand->digests;
    errand->update.address = memcpy(errand->address, update->address, strlen(update->address) + 1);
    if (update->is_present)
        errand->update.is_present = memcpy(errand->digests + update->count, update->is_present,
                                           update->count * sizeof(bool));
    return submit(errand, options);
}

qs_status directory_open(qs_worker *worker, qs_op owner, const char *address, uint64_t timeout_ns,
                         struct directory **directory)
{
    struct directory *opened = malloc(sizeof(*opened));

    if (!opened)
        return fail_with(QS_NO_RESOURCES);
    *opened = (struct directory){.worker = worker,
                                 .owner = owner,
                                 .doorbell = PRIVATE_FD(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
                                 .connection = {.timeout_ns = timeout_ns, .claim.life_sign = -1},
                                 .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .changed = PTHREAD_COND_INITIALIZER};
    list_init(&opened->waiting);
    list_init(&opened->done);
    qs_status status = opened->doorbell < 0
                           ? fail_with(QS_NO_RESOURCES)
                           : redis_address_parse(address, &opened->connection.address);
    if (status == QS_OK)
        status = thread_start(&opened->thread, NULL, run, opened);
    if (status != QS_OK) {
        destroy(opened);
        return status;
    }
    status = listen_for_reports(opened);
    if (status == QS_OK)
        *directory = opened;
    else
        directory_close(opened);
    return status;
}

void directory_close(struct directory *directory)
{
    struct timespec until;

    if (!directory)
        return;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += (long)CLOSE_PATIENCE_NS;
    until.tv_sec += until.tv_nsec / (long)QS_SECOND;
    until.tv_nsec %= (long)QS_SECOND;
    pthread_mutex_lock(&directory->lock);
    directory->is_closing = true;
    pthread_cond_broadcast(&directory->changed);
    while (!directory->has_ended &&
           pthread_cond_timedwait(&directory->changed, &directory->lock, &until) == 0)
        continue;
    pthread_t thread = directory->thread;
    bool has_ended = directory->has_ended;
    directory->frees_itself = !has_ended;
    pthread_mutex_unlock(&directory->lock);
    if (has_ended) {
        pthread_join(thread, NULL);
        destroy(directory);
    } else {
        pthread_detach(thread);
    }
}
