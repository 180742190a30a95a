/* Preparing a node for its close. The drain looks at the node from time to time, and moves it on.
 */
#include "services/cache/node/listing.h"
#include "services/cache/node/tier.h"

#include "base/sized.h"

#include <stdlib.h>

#define PERIOD_NS (2 * QS_MS)
#define LEASE_GRACE_NS (2 * QS_SECOND)
#define PUT_GRACE_NS (10 * QS_SECOND)
#define DISK_TRIES 3
#define DISK_GRACE_NS (30 * QS_SECOND)

struct drain {
    qs_cache_server *server; /* NULL once it has been freed. */
    qs_op task;
    uint64_t first_pass_writes; /* Under a stream of puts, it leaves when `disk_writes` is this. */
    uint64_t left_ns;
    bool is_withdrawing;
};

static void withdrawn(qs_worker *worker, const qs_event *event)
{
    struct drain *drain = event->user;

    (void)worker;
    drain->is_withdrawing = false;
}

static void leave(struct drain *drain)
{
    qs_cache_server *server = drain->server;

    server->stage = LEAVING;
    drain->left_ns = qs_now_ns();
    drain->is_withdrawing =
        server->listing &&
        listing_withdraw(server->listing, &QS_OP_OPTIONS(.user = drain, .callback = withdrawn,
                                                         .task = drain->task)) == QS_OK;
}

/* A disk that fails or is stuck ends the drain, but only after the clients' requests have ended. */
static bool has_lost_disk(const struct tier *tier)
{
    return tier && (tier->saves.failures_in_row >= DISK_TRIES ||
                    disk_silent_ns(tier->queue, true) > DISK_GRACE_NS);
}

/* Returns whether the drain is over. */
static bool advance(struct drain *drain)
{
    qs_cache_server *server = drain->server;
    struct tier *tier = server->tier;
    bool is_saved = !tier || tier_save_all(tier) || has_lost_disk(tier);

    if (server->stage == SERVING &&
        (is_saved || server->store.stats.disk_writes >= drain->first_pass_writes))
        leave(drain);
    if (server->stage == SERVING)
        return false;
    uint64_t waited_ns = qs_now_ns() - drain->left_ns;
    if (waited_ns >= LEASE_GRACE_NS)
        leases_revoke_all(server);
    if (server->puts.count == 0 || waited_ns >= PUT_GRACE_NS)
        server->stage = LEFT;
    return is_saved && server->stage == LEFT && !drain->is_withdrawing &&
           server->store.stats.leases == 0 && (!tier || tier->loads.call_count == 0);
}

static void period_ended(qs_worker *worker, const qs_event *event)
{
    struct drain *drain = event->user;

    if (event->status != QS_OK || !drain->server)
        return;
    if (!advance(drain)) {
        qs_status status = qs_timer(worker,
                                    &QS_OP_OPTIONS(.timeout_ns = PERIOD_NS, .user = drain,
                                                   .callback = period_ended, .task = drain->task),
                                    NULL);
        if (status != QS_OK)
            qs_task_end(worker, drain->task, status, NULL);
    } else if (has_lost_disk(drain->server->tier)) {
        qs_task_end(worker, drain->task, QS_IO_ERROR, tier_trouble(drain->server->tier));
    } else {
        qs_task_end(worker, drain->task, QS_OK, NULL);
    }
}

static void finish(qs_worker *worker, void *state, qs_event *event)
{
    struct drain *drain = state;
    qs_cache_server *server = drain->server;

    (void)worker;
    event->kind = QS_EVENT_CACHE;
    if (server) {
        server->drain = NULL;
        server->stage = LEFT;
        if (server->listing)
            listing_withdraw(server->listing, NULL);
    }
    free(drain);
}

void drain_abandon(qs_cache_server *server)
{
    if (!server->drain)
        return;
    qs_task_end(server->worker, server->drain->task, QS_CLOSED,
                "the node was closed before it had drained; wait for the drain first");
    server->drain->server = NULL;
    server->drain = NULL;
}

qs_status qs_cache_server_drain(qs_cache_server *server, const qs_op_options *options, qs_op *op)
{
    qs_op_options own;

    if (!server)
        return fail_null("the server");
    if (server->drain)
        return FAIL(QS_BUSY, "the node is being drained already; wait for that");
    if (sized_read(&own, sizeof(own), options, "qs_op_options") != QS_OK)
        return QS_INVALID;
    own.struct_size = sizeof(own);
    own.timeout_ns = own.timeout_ns ? own.timeout_ns : QS_FOREVER;
    struct drain *drain = calloc(1, sizeof(*drain));
    qs_status status = drain
                           ? qs_task(server->worker, QS_ANY_PEER, finish, drain, &own, &drain->task)
                           : fail_with(QS_NO_RESOURCES);
    if (status != QS_OK) {
        free(drain);
        return status;
    }
    server->drain = drain;
    drain->server = server;
    drain->first_pass_writes = server->store.stats.disk_writes + server->store.count;
    if (op)
        *op = drain->task;
    period_ended(server->worker, &(qs_event){.user = drain});
    return QS_OK;
}
