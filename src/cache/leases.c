/*
 * A lease is a grant for one peer, over the blocks that it pins. They are unpinned in one place:
 * the grant's completion, which says that no reader can reach them, however the lease ended.
 */
#include "cache/server.h"

#include <stdlib.h>

/* For one client. The node has room for twice as many, and no client takes more than it leaves. */
#define MAX_LEASES UINT64_C(65536)
#define MAX_LEASE_ENTRIES (UINT64_C(1) << 22)

struct lease {
    struct map_entry entry; /* By peer and id, until it is released. */
    struct link link;       /* In its account. */
    qs_cache_server *server;
    struct account *account;
    qs_op grant;
    uint64_t lifetime_ns;
    size_t range_count;
    size_t count;
    struct block *blocks[];
};

static void unpin_all(struct lease *lease)
{
    for (size_t i = 0; i < lease->count; i++)
        store_unpin(&lease->server->store, lease->blocks[i]);
    account_drop(lease->account);
    free(lease);
}

static void grant_ended(qs_worker *worker, const qs_event *event)
{
    struct lease *lease = event->user;
    qs_cache_server *server = lease->server;

    (void)worker;
    if (map_holds(&lease->entry))
        map_remove(&server->leases, &lease->entry);
    else
        server->ending_leases--;
    list_remove(&lease->link);
    lease->account->lease_count--;
    lease->account->lease_entries -= lease->count + lease->range_count;
    server->ended_leases++;
    server->store.stats.leases--;
    server->store.stats.expired_leases += event->status == QS_EXPIRED;
    server->lease_entries -= lease->count + lease->range_count;
    unpin_all(lease);
    puts_resume(server);
}

static void release(struct lease *lease)
{
    map_remove(&lease->server->leases, &lease->entry);
    lease->server->ending_leases++;
    qs_revoke(lease->server->worker, lease->grant);
}

static void pin_found(struct lease *lease, struct key_reader *keys, size_t count)
{
    qs_cache_server *server = lease->server;

    for (size_t i = 0; i < count; i++) {
        key_reader_next(keys);
        struct block *block = store_find(&server->store, &keys->key);
        if (!block) {
            server->store.stats.misses++;
            answer_set(server->answer, i, QS_NOT_FOUND, 0);
        } else if (lease->range_count + block->run_count > QS_MAX_RANGES) {
            answer_set(server->answer, i, STATUS_PUT_OFF, 0);
        } else {
            server->store.stats.hits++;
            answer_set(server->answer, i, QS_OK, block->size);
            store_pin(&server->store, block);
            lease->blocks[lease->count++] = block;
            lease->range_count += block->run_count;
        }
    }
}

/* Neighbours in memory become one range. Returns how many there are. */
static size_t list_ranges(const struct lease *lease, qs_range *ranges)
{
    size_t count = 0;

    for (size_t i = 0; i < lease->count; i++) {
        uint64_t left = lease->blocks[i]->size;

        for (const struct run *run = lease->blocks[i]->runs; run; run = run->next) {
            uint64_t size = min_u64(left, run->size);

            if (count > 0 &&
                (char *)ranges[count - 1].address + ranges[count - 1].size == run->address)
                ranges[count - 1].size += size;
            else
                ranges[count++] = (qs_range){run->address, size};
            left -= size;
        }
    }
    return count;
}

static qs_status grant(struct lease *lease, const struct order *order)
{
    qs_cache_server *server = lease->server;
    qs_peer holder = lease->account->peer;
    qs_range *ranges = malloc(lease->range_count * sizeof(*ranges));

    if (!ranges)
        return fail_with(QS_NO_RESOURCES);
    lease->lifetime_ns = lease_lifetime_ns(server, order);
    qs_status status =
        qs_grant(server->worker, holder, ranges, list_ranges(lease, ranges), QS_ACCESS_READ,
                 &QS_OP_OPTIONS(.timeout_ns = lease->lifetime_ns, .user = lease,
                                .callback = grant_ended, .task = server->task),
                 &lease->grant);
    free(ranges);
    if (status != QS_OK)
        return status;
    map_add(&server->leases, &lease->entry, holder.id, order->lease_id);
    list_append(&lease->account->leases, &lease->link);
    lease->account->lease_count++;
    lease->account->lease_entries += lease->count + lease->range_count;
    server->store.stats.leases++;
    server->lease_entries += lease->count + lease->range_count;
    return QS_OK;
}

/* Answers with the grant, which is released if its holder will not get it. */
static void hand_over(struct lease *lease, qs_request request, size_t count)
{
    qs_cache_server *server = lease->server;
    qs_status status = qs_grant_export(server->worker, lease->grant, server->answer);

    if (status != QS_OK)
        node_refuse(server, request, status);
    else if (node_answer(server, request, server->answer, ANSWER_BYTES(count)) != QS_OK)
        release(lease);
}

static size_t lease_size(size_t count)
{
    return sizeof(struct lease) + count * sizeof(struct block *);
}

static qs_status check_limits(const struct account *account)
{
    const qs_cache_server *server = account->server;

    if (account->lease_count + server->store.stats.leases >= 2 * MAX_LEASES ||
        account->lease_entries + server->lease_entries >= 2 * MAX_LEASE_ENTRIES)
        return FAIL(QS_AGAIN, "the node has all the leases that it can hold for this client; "
                              "release some, then try again");
    return QS_OK;
}

static qs_status new_lease(qs_cache_server *server, qs_peer holder, size_t count,
                           struct lease **lease)
{
    struct account *account = account_use(server, holder);

    if (!account)
        return fail_with(QS_NO_RESOURCES);
    qs_status status = check_limits(account);
    *lease = status == QS_OK ? malloc(lease_size(count)) : NULL;
    if (!*lease) {
        account_drop(account);
        return status == QS_OK ? fail_with(QS_NO_RESOURCES) : status;
    }
    **lease = (struct lease){.server = server, .account = account};
    return QS_OK;
}

/* Only the blocks that were found count against the limit, so it keeps no room for the others. */
static struct lease *shrink(struct lease *lease)
{
    struct lease *smaller = realloc(lease, lease_size(lease->count));

    return smaller ? smaller : lease;
}

void serve_lease(qs_server *calls, const qs_incoming *call)
{
    qs_cache_server *server = call->user;
    struct lease *lease = NULL;
    struct key_reader keys;
    struct order order;

    (void)calls;
    if (!node_read_order(call, false, &order, &keys))
        return;
    qs_status status = new_lease(server, call->peer, order.count, &lease);
    if (status != QS_OK) {
        node_refuse(server, call->request, status);
        return;
    }
    pin_found(lease, &keys, order.count);
    if (lease->count < order.count)
        lease = shrink(lease);
    if (lease->count > 0 && (status = grant(lease, &order)) == QS_OK) {
        hand_over(lease, call->request, order.count);
        return;
    }
    unpin_all(lease);
    memset(server->answer, 0, QS_GRANT_BYTES);
    if (status == QS_OK)
        node_answer(server, call->request, server->answer, ANSWER_BYTES(order.count));
    else
        node_refuse(server, call->request, status);
}

void leases_renew_all(const struct account *account)
{
    LIST_FOR_EACH (lease, &account->leases, struct lease, link)
        qs_grant_renew(account->server->worker, lease->grant, lease->lifetime_ns);
}

static struct lease *find(const qs_incoming *call, const struct order *order)
{
    const qs_cache_server *server = call->user;

    return MAP_FIND(&server->leases, call->peer.id, order->lease_id, struct lease, entry);
}

void serve_renew(qs_server *calls, const qs_incoming *call)
{
    qs_cache_server *server = call->user;
    struct key_reader keys;
    struct order order;

    (void)calls;
    if (!node_read_order(call, false, &order, &keys))
        return;
    const struct lease *lease = find(call, &order);
    if (lease &&
        qs_grant_renew(server->worker, lease->grant, lease_lifetime_ns(server, &order)) == QS_OK &&
        qs_grant_export(server->worker, lease->grant, server->answer) == QS_OK)
        node_answer(server, call->request, server->answer,
                    min_u64(ANSWER_BYTES(0), call->response_capacity));
    else
        node_refuse(server, call->request,
                    FAIL(QS_EXPIRED, "the lease has lapsed; take another, and renew it sooner"));
}

void serve_release(qs_server *calls, const qs_incoming *call)
{
    struct key_reader keys;
    struct order order;

    (void)calls;
    if (!node_read_order(call, false, &order, &keys))
        return;
    struct lease *lease = find(call, &order);
    if (lease)
        release(lease);
    node_answer(call->user, call->request, NULL, 0);
}
