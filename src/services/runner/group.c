/*
 * A group of runners. A thread never waits for one runner while it has entered a later one, so two
 * threads that both want all of them cannot wait for each other.
 */
#include "base/service.h"
#include "base/sized.h"
#include "services/runner/numa.h"
#include "services/runner/runner.h"

#include <quiesce/quiesce.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>

struct qs_group {
    unsigned count;
    qs_server *servers[QS_MAX_SHARING_WORKERS]; /* Changed only with every runner entered. */
    qs_runner *runners[];
};

static qs_status open_runners(qs_group *group, unsigned count, const qs_runner_options *given)
{
    unsigned nodes[QS_MAX_SHARING_WORKERS];
    qs_runner_options options;
    qs_worker_options worker;
    qs_status status = runner_read_options(given, &options, &worker);

    if (status != QS_OK)
        return status;
    unsigned node_count = worker.numa_node == 0 ? numa_usable_nodes(nodes, count) : 0;
    while (group->count < count && status == QS_OK) {
        if (node_count > 1)
            worker.numa_node = QS_NUMA_NODE(nodes[group->count % node_count]);
        status = qs_runner_open(&options, &group->runners[group->count]);
        group->count += status == QS_OK;
    }
    return status;
}

qs_status qs_group_open(const qs_group_options *options, qs_group **group)
{
    qs_group_options full;
    struct failure failure;
    qs_status status = group ? sized_read(&full, sizeof(full), options, "qs_group_options")
                             : fail_null("the place for the group");

    if (status != QS_OK)
        return status;
    if (full.count > QS_MAX_SHARING_WORKERS)
        return FAIL(QS_INVALID, "count is %u; give from 1 to %d, or 0 for the default", full.count,
                    QS_MAX_SHARING_WORKERS);
    unsigned count = full.count == 0 ? 1 : full.count;
    qs_group *opened = calloc(1, sizeof(*opened) + count * sizeof(qs_runner *));
    if (!opened)
        return fail_with(QS_NO_RESOURCES);
    if (keep_refusal(&failure, open_runners(opened, count, full.runner)) != QS_OK) {
        qs_group_free(opened);
        return fail_as(&failure);
    }
    *group = opened;
    return QS_OK;
}

qs_runner *qs_group_runner(qs_group *group, unsigned number)
{
    return group && number < group->count ? group->runners[number] : NULL;
}

/* Lets go of the runners from `first` on, and notes how deeply each was entered. */
static void suspend_from(qs_group *group, unsigned first, unsigned *entries)
{
    for (unsigned i = 0; i < group->count; i++)
        entries[i] = i < first ? 0 : runner_suspend(group->runners[i]);
}

qs_status qs_group_enter(qs_group *group, qs_worker **workers)
{
    unsigned entries[QS_MAX_SHARING_WORKERS];
    qs_status status = QS_OK;
    unsigned first_to_wait_for = 0;
    unsigned entered = 0;

    if (!group || !workers)
        return fail_null("the group, or the place for its workers,");
    while (first_to_wait_for < group->count && runner_is_entered(group->runners[first_to_wait_for]))
        first_to_wait_for++;
    suspend_from(group, first_to_wait_for, entries);
    for (unsigned i = 0; i < group->count; i++) {
        runner_resume(group->runners[i], entries[i]);
        if (status == QS_OK)
            status = qs_runner_enter(group->runners[i], &workers[i]);
        entered += status == QS_OK;
    }
    while (status != QS_OK && entered > 0)
        qs_runner_leave(group->runners[--entered]);
    return status;
}

/* Runner 0 is left last, since a close starts there, and a free may follow it. */
void qs_group_leave(qs_group *group)
{
    for (unsigned left = group ? group->count : 0; left > 0; left--)
        qs_runner_leave(group->runners[left - 1]);
}

qs_status qs_group_listen(qs_group *group, const char *address, char *bound)
{
    qs_worker *workers[QS_MAX_SHARING_WORKERS];
    qs_status status = group ? qs_group_enter(group, workers) : fail_null("the group");

    if (status != QS_OK)
        return status;
    status = qs_listen_shared(workers, group->count, address, NULL, bound);
    qs_group_leave(group);
    return status;
}

static qs_status open_servers(qs_group *group, qs_worker **workers,
                              const qs_server_options *options)
{
    qs_server *servers[QS_MAX_SHARING_WORKERS] = {0};
    struct failure failure = {QS_OK};

    for (unsigned i = 0; i < group->count && failure.status == QS_OK; i++)
        keep_refusal(&failure, qs_server_open(workers[i], options, &servers[i]));
    if (failure.status == QS_OK) {
        memcpy(group->servers, servers, sizeof(servers));
        return QS_OK;
    }
    for (unsigned i = 0; i < group->count; i++)
        qs_server_close(servers[i]);
    return fail_as(&failure);
}

qs_status qs_group_serve(qs_group *group, const qs_server_options *options)
{
    qs_worker *workers[QS_MAX_SHARING_WORKERS];
    qs_status status = group ? qs_group_enter(group, workers) : fail_null("the group");

    if (status != QS_OK)
        return status;
    status = open_servers(group, workers, options);
    qs_group_leave(group);
    return status;
}

qs_status qs_group_method(qs_group *group, const char *name, qs_handler handler,
                          const qs_method_options *options)
{
    qs_worker *workers[QS_MAX_SHARING_WORKERS];
    qs_status status = group ? qs_group_enter(group, workers) : fail_null("the group");

    if (status != QS_OK)
        return status;
    if (!group->servers[0])
        status = open_servers(group, workers, NULL);
    for (unsigned i = 0; i < group->count && status == QS_OK; i++)
        status = qs_server_method(group->servers[i], name, handler, options);
    qs_group_leave(group);
    return status;
}

qs_server *qs_group_server(qs_group *group, unsigned number)
{
    return group && number < group->count ? group->servers[number] : NULL;
}

/* Counts the drains of a group's servers as they end, on their own threads. */
struct drains {
    sem_t ended;
    atomic_int failure;
};

static void drain_ended(qs_worker *worker, const qs_event *event)
{
    struct drains *drains = event->user;

    (void)worker;
    if (event->status != QS_OK)
        atomic_store(&drains->failure, event->status);
    sem_post(&drains->ended);
}

static bool is_on_own_thread(const qs_group *group)
{
    bool is_own = false;

    for (unsigned i = 0; i < group->count; i++)
        is_own |= runner_is_this_thread(group->runners[i]);
    return is_own;
}

/* This thread has entered none of them. A runner that is closing has no calls to wait for. */
static qs_status drain_servers(qs_group *group, uint64_t timeout_ns)
{
    struct drains drains = {.failure = QS_OK};
    const qs_op_options options =
        QS_OP_OPTIONS(.timeout_ns = timeout_ns, .user = &drains, .callback = drain_ended);
    struct failure refusal = {QS_OK};
    qs_worker *worker = NULL;
    unsigned running = 0;

    sem_init(&drains.ended, 0, 0);
    for (unsigned i = 0; i < group->count; i++) {
        if (qs_runner_enter(group->runners[i], &worker) != QS_OK)
            continue;
        if (group->servers[i])
            running +=
                keep_refusal(&refusal, qs_server_drain(group->servers[i], &options, NULL)) == QS_OK;
        qs_runner_leave(group->runners[i]);
    }
    while (running > 0)
        running -= sem_wait(&drains.ended) == 0;
    sem_destroy(&drains.ended);
    if (refusal.status != QS_OK)
        return fail_as(&refusal);
    qs_status status = atomic_load(&drains.failure);
    return status == QS_OK ? QS_OK
                           : FAIL(status, "the drain ended with calls still under way: %s",
                                  qs_status_text(status));
}

qs_status qs_group_drain(qs_group *group, uint64_t timeout_ns)
{
    unsigned entries[QS_MAX_SHARING_WORKERS];

    if (!group)
        return fail_null("the group");
    if (is_on_own_thread(group))
        return FAIL(QS_INVALID, "a group's own thread cannot wait for its drain; use another");
    suspend_from(group, 0, entries);
    qs_status status = drain_servers(group, timeout_ns);
    for (unsigned i = 0; i < group->count; i++)
        runner_resume(group->runners[i], entries[i]);
    return status;
}

/* This thread has entered none of them. QS_STUCK outranks any other failure. */
static qs_status close_runners(qs_group *group, bool waits)
{
    struct failure worst = {QS_OK};

    for (unsigned i = 0; i < group->count; i++)
        runner_start_closing(group->runners[i]);
    for (unsigned i = 0; i < group->count && waits; i++) {
        qs_status status = qs_runner_close(group->runners[i]);

        if (worst.status == QS_OK || status == QS_STUCK)
            keep_refusal(&worst, status);
    }
    return worst.status == QS_OK ? QS_OK : fail_as(&worst);
}

qs_status qs_group_close(qs_group *group)
{
    unsigned entries[QS_MAX_SHARING_WORKERS];

    if (!group)
        return QS_OK;
    suspend_from(group, 0, entries);
    /* Two of the group's own threads would wait for each other. */
    qs_status status = close_runners(group, !is_on_own_thread(group));
    for (unsigned i = 0; i < group->count; i++)
        runner_resume(group->runners[i], entries[i]);
    return status;
}

void qs_group_free(qs_group *group)
{
    unsigned entries[QS_MAX_SHARING_WORKERS];

    if (!group)
        return;
    suspend_from(group, 0, entries);
    /* None is freed until all have closed, since one's callbacks may use another. */
    close_runners(group, true);
    for (unsigned i = 0; i < group->count; i++) {
        runner_resume(group->runners[i], entries[i]);
        qs_runner_free(group->runners[i]);
    }
    free(group);
}
