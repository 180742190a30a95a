#include "cache/node.h"

#include "cache/report.h"
#include "common/endpoint.h"
#include "common/output.h"

#include <semaphore.h>
#include <stdio.h>

/** Pool memory for the keys of calls under way. Keys that do not fit go on the heap. */
#define SPARE_POOL_BYTES (16 * MIB)
/** Each of a thread's 65,536 leases is an operation, and calls need theirs too. */
#define MAX_OPERATIONS (2 * 65536)

/** The node's own work is all in callbacks. */
static void take_event(qs_runner *runner, const qs_event *event, void *user)
{
    qs_worker *worker = NULL;

    (void)user;
    if (qs_runner_enter(runner, &worker) == QS_OK) {
        endpoint_drop_stray(worker, event);
        qs_runner_leave(runner);
    }
}

bool node_open(struct node *node, const struct arguments *arguments,
               qs_cache_server_options options)
{
    const char *address = arguments->operands[0];
    const qs_worker_options worker = endpoint_options(
        arguments,
        QS_WORKER_OPTIONS(.pool_bytes = options.memory_bytes / node->count + SPARE_POOL_BYTES,
                          .max_operations = MAX_OPERATIONS));
    const qs_runner_options runner = QS_RUNNER_OPTIONS(.worker = &worker, .on_event = take_event);
    qs_worker *workers[QS_MAX_SHARING_WORKERS];

    if (!is_accepted(qs_group_open(&QS_GROUP_OPTIONS(.count = node->count, .runner = &runner),
                                   &node->group)) ||
        !is_accepted(qs_group_enter(node->group, workers))) {
        return false;
    }
    options.address = options.address ? options.address : node->bound;
    bool is_open =
        endpoint_is_bound(
            qs_cache_listen_shared(workers, node->count, address, options.directory, node->bound),
            address) &&
        is_accepted(qs_cache_server_open_shared(workers, node->count, &options, node->servers));
    qs_group_leave(node->group);
    return is_open;
}

/** One thread at a time is entered, so that none waits for another. Leave it with leave(). */
static qs_worker *enter(const struct node *node, unsigned number)
{
    qs_worker *worker = NULL;

    qs_runner_enter(qs_group_runner(node->group, number), &worker);
    return worker;
}

static void leave(const struct node *node, unsigned number)
{
    qs_runner_leave(qs_group_runner(node->group, number));
}

qs_cache_stats node_stats(const struct node *node)
{
    qs_cache_stats sums = QS_INIT(qs_cache_stats);

    for (unsigned number = 0; number < node->count; number++) {
        qs_cache_stats own = QS_INIT(qs_cache_stats);

        enter(node, number);
        qs_cache_server_query(node->servers[number], &own);
        leave(node, number);
        add_cache_stats(&sums, &own);
    }
    return sums;
}

qs_status node_add_metrics(qs_metrics *metrics, void *subject)
{
    const struct node *node = subject;
    qs_status status = QS_OK;

    for (unsigned number = 0; number < node->count && status == QS_OK; number++) {
        const qs_worker *worker = enter(node, number);

        qs_metrics_add_cache_server(metrics, node->servers[number]);
        status = qs_metrics_add_worker(metrics, worker);
        leave(node, number);
    }
    return status;
}

qs_status node_check_health(void *subject)
{
    const struct node *node = subject;

    /* A thread that is stuck holds this up, so that the probe fails by its timeout. */
    for (unsigned number = 0; number < node->count; number++) {
        enter(node, number);
        leave(node, number);
    }
    return QS_OK;
}

void node_reload_key(const struct node *node)
{
    for (unsigned number = 0; number < node->count; number++) {
        endpoint_reload_key(enter(node, number));
        leave(node, number);
    }
}

qs_status node_listed(const struct node *node)
{
    qs_status status = QS_OK;

    for (unsigned number = 0; number < node->count && status == QS_OK; number++) {
        enter(node, number);
        status = qs_cache_server_listed(node->servers[number]);
        leave(node, number);
    }
    return status;
}

void node_trouble(const struct node *node, node_trouble_function *ask, char text[QS_TEXT_BYTES])
{
    text[0] = '\0';
    for (unsigned number = 0; number < node->count && !text[0]; number++) {
        enter(node, number);
        const char *trouble = ask(node->servers[number]);
        (void)snprintf(text, QS_TEXT_BYTES, "%s", trouble ? trouble : "");
        leave(node, number);
    }
}

struct drain {
    sem_t ended;
    char failure[QS_TEXT_BYTES]; /**< Empty after a success. */
};

static void end_drain(struct drain *drain, const char *failure)
{
    (void)snprintf(drain->failure, sizeof drain->failure, "%s", failure ? failure : "");
    sem_post(&drain->ended);
}

static void drain_ended(qs_worker *worker, const qs_event *event)
{
    (void)worker;
    end_drain(event->user, event->detail);
}

bool node_drain(const struct node *node)
{
    static struct drain drains[QS_MAX_SHARING_WORKERS];
    const char *failure = NULL;

    for (unsigned number = 0; number < node->count; number++) {
        const qs_op_options options =
            QS_OP_OPTIONS(.user = &drains[number], .callback = drain_ended);

        sem_init(&drains[number].ended, 0, 0);
        enter(node, number);
        if (qs_cache_server_drain(node->servers[number], &options, NULL) != QS_OK) {
            end_drain(&drains[number], qs_last_error());
        }
        leave(node, number);
    }
    for (struct drain *drain = drains; drain < drains + node->count; drain++) {
        while (sem_wait(&drain->ended) != 0) {
        }
        failure = drain->failure[0] ? drain->failure : failure;
    }
    return !failure || fail("blocks in memory were not all written out: %s", failure);
}

/** A client that left without its last messages is no failure. */
bool node_close(struct node *node)
{
    qs_status status = node->group ? qs_group_close(node->group) : QS_OK;

    if (status != QS_OK && status != QS_UNCONFIRMED) {
        return fail_refused();
    }
    qs_group_free(node->group);
    return true;
}
