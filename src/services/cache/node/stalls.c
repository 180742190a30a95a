/*
 * Checking on a client that has puts under way. One that is only slow is kept going. One that is
 * silent first yields its memory to a put that needs it, and after a lease's time loses its puts.
 */
#include "services/cache/node/put.h"

#define LONGEST_PERIOD_NS (50 * QS_MS)
#define CHECKS_IN_LIFETIME 4
/* A put has certainly lasted a whole period once it has seen this many checks. */
#define SLOW_AFTER_CHECKS 2
/* It doubles with each yield, so that a client on a poor link does not start over for ever. */
#define FIRST_YIELD_AFTER_NS (500 * QS_MS)

static bool starves_another(const struct account *account)
{
    LIST_FOR_EACH (other, &account->server->puts.waiting_accounts, struct account, link) {
        if (other != account && other->is_starved && !other->has_yielded)
            return true;
    }
    return false;
}

static bool has_lapsed(const struct put *put)
{
    return put->account->silence.duration_ns >= lease_lifetime_ns(put->server, &put->header);
}

static bool is_slow(const struct put *put)
{
    return put->account->checks - put->began >= SLOW_AFTER_CHECKS;
}

/* Returns whether any of the reads is slow. */
static bool check_reading(struct account *account)
{
    bool has_slow = false;

    if (!account->has_yielded && !list_empty(&account->reading) &&
        account->silence.duration_ns >= FIRST_YIELD_AFTER_NS << account->yields &&
        starves_another(account)) {
        account->has_yielded = true;
        account->yields++;
    }
    LIST_FOR_EACH (put, &account->reading, struct put, link) {
        has_slow |= is_slow(put);
        if (!has_lapsed(put) && !account->has_yielded)
            continue;
        put->interruption = has_lapsed(put) ? QS_EXPIRED : QS_AGAIN;
        qs_cancel(account->server->worker, put->read);
    }
    return has_slow;
}

/* Returns whether any put still waits. */
static bool check_waiting(struct account *account)
{
    LIST_FOR_EACH (put, &account->waiting, struct put, link) {
        qs_status status = qs_request_status(account->server->calls, put->request);

        if (status != QS_OK || has_lapsed(put))
            put_end(put, status != QS_OK ? status : QS_EXPIRED);
    }
    return !list_empty(&account->waiting);
}

/*
 * On a slow link the client's other calls queue behind the bytes of its puts. So the node sends
 * heartbeats while its answers are late, and renews the client's leases while those bytes arrive.
 */
static void check(struct account *account)
{
    qs_cache_server *server = account->server;

    account->checks++;
    silence_check(&account->silence, server->worker, account->peer, account->period_ns);
    bool is_heard = account->silence.duration_ns == 0;
    account->has_yielded &= !is_heard;
    if (list_empty(&account->reading) && !account->has_yielded)
        account->silence.duration_ns = 0; /* Nothing is asked of it. */
    bool has_slow_read = check_reading(account);
    if (has_slow_read && is_heard)
        leases_renew_all(account);
    if (check_waiting(account) || has_slow_read)
        qs_inject(server->worker, account->peer, 0, NULL, 0,
                  &QS_OP_OPTIONS(.flags = QS_IF_EXPECTED, .space = SPACE_NODE_HEARTBEAT));
}

static qs_status arm(struct account *account);

/* The timer is set again first, while its own slot is free. */
static void period_ended(qs_worker *worker, const qs_event *event)
{
    struct account *account = event->user;
    qs_cache_server *server = account->server;

    (void)worker;
    account->is_watched = false;
    if (list_empty(&account->reading) && list_empty(&account->waiting)) {
        account->has_yielded = false;
        account->yields = 0;
    } else if (server->calls && arm(account) == QS_OK) {
        check(account);
        puts_resume(server);
    }
    account_drop(account);
}

static qs_status arm(struct account *account)
{
    qs_cache_server *server = account->server;
    qs_status status = node_timer(server, account->period_ns, period_ended, account, NULL);

    account->is_watched = status == QS_OK;
    account->uses += status == QS_OK;
    return status;
}

qs_status stalls_watch(struct account *account, uint64_t lifetime_ns)
{
    uint64_t period_ns = max_u64(lifetime_ns, QS_MS) / CHECKS_IN_LIFETIME;

    account->period_ns =
        min_u64(period_ns, account->is_watched ? account->period_ns : LONGEST_PERIOD_NS);
    return account->is_watched ? QS_OK : arm(account);
}
