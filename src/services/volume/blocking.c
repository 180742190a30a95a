/* The blocking client: a qs_volume_client on a runner of its own. */
#include "base/service.h"
#include "base/sized.h"

#include <quiesce/volume.h>
#include <semaphore.h>
#include <stdlib.h>

struct qs_volume {
    qs_runner *runner;
    qs_volume_client *client; /* Used only while the runner is entered. */
};

static qs_status open_client(qs_volume *volume, const char *address, qs_volume_options options)
{
    qs_worker *worker = NULL;
    qs_op op;
    qs_status status =
        qs_runner_open(&QS_RUNNER_OPTIONS(.worker = options.worker), &volume->runner);

    if (status == QS_OK)
        status = qs_runner_enter(volume->runner, &worker);
    if (status != QS_OK)
        return status;
    options.struct_size = sizeof(options);
    options.worker = NULL;
    status = qs_volume_client_open(worker, address, &options, NULL, &volume->client, &op);
    if (status == QS_OK)
        status = qs_runner_await(volume->runner, op, NULL);
    qs_runner_leave(volume->runner);
    return status;
}

qs_status qs_volume_open(const char *address, const qs_volume_options *given, qs_volume **result)
{
    qs_volume_options options;

    if (!address || !result)
        return FAIL(QS_INVALID, "the address or the place for the volume is NULL; pass both");
    *result = NULL;
    if (sized_read(&options, sizeof(options), given, "qs_volume_options") != QS_OK)
        return QS_INVALID;
    qs_volume *volume = calloc(1, sizeof(*volume));
    if (!volume)
        return fail_with(QS_NO_RESOURCES);
    qs_status status = open_client(volume, address, options);
    if (status != QS_OK)
        qs_volume_close(volume);
    else
        *result = volume;
    return status;
}

void qs_volume_close(qs_volume *volume)
{
    const struct failure *last = FAILURE_OF_REFUSAL(QS_OK);
    qs_worker *worker = NULL;
    qs_op op;

    if (!volume)
        return;
    if (volume->client && qs_runner_enter(volume->runner, &worker) == QS_OK) {
        if (qs_volume_client_close(volume->client, NULL, &op) == QS_OK)
            qs_runner_await(volume->runner, op, NULL);
        qs_runner_leave(volume->runner);
    }
    qs_runner_free(volume->runner);
    free(volume);
    set_error("%s", last->text); /* It may say why the caller closes. */
}

static qs_status enter(qs_volume *volume)
{
    qs_worker *worker = NULL;

    if (!volume)
        return FAIL(QS_INVALID, "the volume is NULL; pass one from qs_volume_open()");
    return qs_runner_enter(volume->runner, &worker);
}

qs_status qs_volume_query(qs_volume *volume, qs_volume_info *info)
{
    qs_status status = enter(volume);

    if (status != QS_OK)
        return status;
    status = qs_volume_client_query(volume->client, info);
    qs_runner_leave(volume->runner);
    return status;
}

struct waiter {
    sem_t done;
    uint64_t size;
    struct failure outcome;
};

static void wake_waiter(qs_worker *worker, const qs_event *event)
{
    struct waiter *waiter = event->user;

    (void)worker;
    waiter->size = event->size;
    waiter->outcome.status = event->status;
    if (event->status != QS_OK)
        failure_format(&waiter->outcome, event->status, "%s", event->detail);
    sem_post(&waiter->done);
}

/*
 * Gives the completion's size, unless `size` is NULL. qs_runner_await() would enter the runner
 * again when it wakes, and queue behind the very thread that woke it.
 */
static qs_status perform(qs_volume *volume, const qs_volume_io *io, uint64_t *size)
{
    struct waiter waiter;
    qs_status status = enter(volume);

    if (status != QS_OK)
        return status;
    sem_init(&waiter.done, 0, 0);
    status = qs_volume_client_start(volume->client, io,
                                    &QS_OP_OPTIONS(.user = &waiter, .callback = wake_waiter), NULL);
    qs_runner_leave(volume->runner);
    while (status == QS_OK && sem_wait(&waiter.done) != 0)
        continue; /* A signal came. */
    sem_destroy(&waiter.done);
    if (status != QS_OK)
        return status;
    if (size)
        *size = waiter.size;
    return waiter.outcome.status == QS_OK ? QS_OK : fail_as(&waiter.outcome);
}

static qs_status perform_on_range(qs_volume *volume, qs_volume_action action, uint64_t offset,
                                  uint64_t size, void *buffer, uint32_t flags)
{
    return perform(volume,
                   &QS_VOLUME_IO(.action = action, .flags = flags, .offset = offset, .size = size,
                                 .buffer = buffer),
                   NULL);
}

qs_status qs_volume_read(qs_volume *volume, uint64_t offset, void *destination, size_t size,
                         uint32_t flags)
{
    return perform_on_range(volume, QS_VOLUME_READ, offset, size, destination, flags);
}

qs_status qs_volume_write(qs_volume *volume, uint64_t offset, const void *source, size_t size,
                          uint32_t flags)
{
    return perform_on_range(volume, QS_VOLUME_WRITE, offset, size, (void *)source, flags);
}

qs_status qs_volume_trim(qs_volume *volume, uint64_t offset, uint64_t size, uint32_t flags)
{
    return perform_on_range(volume, QS_VOLUME_TRIM, offset, size, NULL, flags);
}

qs_status qs_volume_zero(qs_volume *volume, uint64_t offset, uint64_t size, uint32_t flags)
{
    return perform_on_range(volume, QS_VOLUME_ZERO, offset, size, NULL, flags);
}

qs_status qs_volume_cache(qs_volume *volume, uint64_t offset, uint64_t size, uint32_t flags)
{
    return perform_on_range(volume, QS_VOLUME_CACHE, offset, size, NULL, flags);
}

qs_status qs_volume_flush(qs_volume *volume, uint32_t flags)
{
    return perform(volume, &QS_VOLUME_IO(.action = QS_VOLUME_FLUSH, .flags = flags), NULL);
}

qs_status qs_volume_refresh(qs_volume *volume)
{
    return perform(volume, &QS_VOLUME_IO(.action = QS_VOLUME_REFRESH), NULL);
}

qs_status qs_volume_extents(qs_volume *volume, uint64_t offset, uint64_t size,
                            qs_volume_extent *extents, size_t capacity, size_t *count)
{
    uint64_t found = 0;

    if (!count)
        return fail_null("the place for the count");
    qs_status status = perform(volume,
                               &QS_VOLUME_IO(.action = QS_VOLUME_EXTENTS, .offset = offset,
                                             .size = size, .buffer = extents, .capacity = capacity),
                               &found);
    *count = found;
    return status;
}
