/*
 * A lease is a grant for one peer, over the blocks that it pins. They are unpinned in one place:
 * the grant's completion, which says that no reader can reach them, however the lease ended.
 */
#include "services/cache/node/tier.h"

#include <stdlib.h>

/* For one client. The node has room for twice as many, and keeps as many free as a client has. */
#define MAX_LEASES UINT64_C(65536)
#define MAX_LEASE_ENTRIES (UINT64_C(1) << 22)

struct lease {
    struct map_entry entry; /* By peer and id, until it is released. */
    struct link link;       /* In its account. */
    struct link in_server;
    qs_cache_server *server;
    struct account *account;
    qs_op grant;
    uint64_t lifetime_ns;
    uint64_t follows; /* The digest of the block before its first, or zero. */
    size_t range_count;
    size_t count;
    struct block *blocks[];
};

static void unpin_all(struct lease *lease)
{
    chains_unpin(&lease->server->store, lease->blocks, lease->count, lease->follows);
    account_drop(lease->account);
    free(lease);
}

static void grant_ended(qs_worker *worker, const qs_event *event)
{
    struct lease *lease = event->user;
    qs_cache_server *server = lease->server;

    (void)worker;
    if (map_holds(&lease->entry))
        map_remove(&server->leases.by_id, &lease->entry);
    else
        server->leases.ending--;
    list_remove(&lease->link);
    list_remove(&lease->in_server);
    lease->account->lease_count--;
    lease->account->lease_entries -= lease->count + lease->range_count;
    server->leases.ended++;
    server->store.stats.leases--;
    server->store.stats.expired_leases += event->status == QS_EXPIRED;
    server->leases.entries -= lease->count + lease->range_count;
    unpin_all(lease);
    node_resume(server);
}

static void release(struct lease *lease)
{
    map_remove(&lease->server->leases.by_id, &lease->entry);
    lease->server->leases.ending++;
    qs_revoke(lease->server->worker, lease->grant);
}

/* Any block that it cannot pin now is deferred. */
static void pin_found(struct lease *lease, const struct cache_call *call)
{
    qs_cache_server *server = lease->server;
    struct key_reader keys = call->keys;
    struct chain_walk walk = {0};

    for (size_t i = 0; i < call->header.count; i++) {
        key_reader_next(&keys);
        struct block *block = node_find(server, &keys.key);
        chains_note_lookup(&server->chains, &keys.key, block != NULL, &walk);
        if (!block) {
            answer_set(server->answer, i, QS_NOT_FOUND, 0);
        } else if (!block_can_be_read(block) ||
                   lease->range_count + block->run_count > QS_MAX_RANGES) {
            answer_set(server->answer, i, STATUS_DEFERRED, 0);
        } else {
            server->store.stats.hits++;
            server->store.stats.hit_bytes += block->size;
            answer_set(server->answer, i, QS_OK, block->size);
            store_pin(&server->store, block);
            lease->blocks[lease->count++] = block;
            lease->range_count += block->run_count;
        }
    }
}

/* Asks the disk for the deferred blocks. Returns whether any still is, and if so the first. */
static bool load_deferred(const struct cache_call *call, struct key *first)
{
    qs_cache_server *server = call->server;
    struct key_reader keys = call->keys;
    bool has_deferred = false;

    for (size_t i = 0; i < call->header.count && !server->tier->loads.is_full; i++) {
        key_reader_next(&keys);
        struct block *block = answer_status(server->answer, i) == STATUS_DEFERRED
                                  ? store_find(&server->store, &keys.key)
                                  : NULL;
        if (!block || block_can_be_read(block))
            continue;
        qs_status status = tier_load(server->tier, call, block);
        answer_set(server->answer, i, status, 0);
        if (status == STATUS_DEFERRED && !has_deferred)
            *first = keys.key;
        has_deferred |= status == STATUS_DEFERRED;
    }
    tier_start_loads(server->tier);
    return has_deferred;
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

static qs_status grant(struct lease *lease, const struct call_header *header,
                       struct failure *failure)
{
    qs_cache_server *server = lease->server;
    qs_peer holder = lease->account->peer;
    qs_range *ranges = malloc(lease->range_count * sizeof(*ranges));

    if (!ranges)
        return out_of_memory(failure);
    lease->lifetime_ns = lease_lifetime_ns(server, header);
    qs_status status =
        qs_grant(server->worker, holder, ranges, list_ranges(lease, ranges), QS_ACCESS_READ,
                 &QS_OP_OPTIONS(.timeout_ns = lease->lifetime_ns, .user = lease,
                                .callback = grant_ended, .task = server->task),
                 &lease->grant);
    free(ranges);
    if (keep_refusal(failure, status) != QS_OK)
        return status;
    map_add(&server->leases.by_id, &lease->entry, holder.id, header->lease_id);
    list_append(&lease->account->leases, &lease->link);
    list_append(&server->leases.all, &lease->in_server);
    lease->account->lease_count++;
    lease->account->lease_entries += lease->count + lease->range_count;
    server->store.stats.leases++;
    server->leases.entries += lease->count + lease->range_count;
    return QS_OK;
}

static size_t lease_size(size_t count)
{
    return sizeof(struct lease) + count * sizeof(struct block *);
}

static bool is_at_limit(const struct account *account)
{
    return account->lease_count + account->server->store.stats.leases >= 2 * MAX_LEASES ||
           account->lease_entries + account->server->leases.entries >= 2 * MAX_LEASE_ENTRIES;
}

/* Pins the blocks that are here, and notes each one's result. NULL if it refused the call. */
static struct lease *pin_blocks(const struct cache_call *call)
{
    struct account *account = account_use(call->server, call->incoming->peer);
    bool is_full = account && is_at_limit(account);
    size_t count = call->header.count;
    struct lease *lease = account && !is_full ? malloc(lease_size(count)) : NULL;

    if (!lease) {
        if (account)
            account_drop(account);
        node_refuse(call->server, call->incoming->request,
                    is_full ? FAILURE(QS_AGAIN, "the node has all the leases that it can hold "
                                                "for this client; release some, then try again")
                            : OUT_OF_MEMORY);
        return NULL;
    }
    *lease = (struct lease){
        .server = call->server, .account = account, .follows = call->header.earlier.last_digest};
    pin_found(lease, call);
    /* Only the blocks that were found count against the limit, so it keeps no room for others. */
    struct lease *smaller = lease->count < count ? realloc(lease, lease_size(lease->count)) : NULL;
    return smaller ? smaller : lease;
}

static void answer_with(struct lease *lease, const struct cache_call *call)
{
    qs_cache_server *server = call->server;
    qs_request request = call->incoming->request;
    size_t size = ANSWER_BYTES(call->header.count);
    struct failure failure;

    if (lease->count == 0) {
        unpin_all(lease);
        memset(server->answer, 0, QS_GRANT_BYTES);
        node_answer(server, request, server->answer, size);
    } else if (grant(lease, &call->header, &failure) != QS_OK) {
        unpin_all(lease);
        node_refuse(server, request, &failure);
    } else if (keep_refusal(&failure, qs_grant_export(server->worker, lease->grant,
                                                      server->answer)) != QS_OK) {
        node_refuse(server, request, &failure);
    } else if (node_answer(server, request, server->answer, size) != QS_OK) {
        release(lease); /* Its holder will never get it. */
    }
}

bool lease_try(const struct cache_call *call, struct key *awaited)
{
    struct lease *lease = pin_blocks(call);

    if (!lease)
        return true;
    if (call->server->tier && lease->count < call->header.count && load_deferred(call, awaited) &&
        lease->count == 0) {
        unpin_all(lease);
        return false;
    }
    node_count_misses(call, true);
    answer_with(lease, call);
    return true;
}

void serve_lease(const struct cache_call *call)
{
    struct key awaited;

    if (!lease_try(call, &awaited))
        tier_await(call->server->tier, call, &awaited);
}

void leases_renew_all(const struct account *account)
{
    LIST_FOR_EACH (lease, &account->leases, struct lease, link)
        qs_grant_renew(account->server->worker, lease->grant, lease->lifetime_ns);
}

void leases_revoke_all(qs_cache_server *server)
{
    LIST_FOR_EACH (lease, &server->leases.all, struct lease, in_server) {
        if (map_holds(&lease->entry))
            release(lease);
    }
}

static struct lease *find(const struct cache_call *call)
{
    return MAP_FIND(&call->server->leases.by_id, call->incoming->peer.id, call->header.lease_id,
                    struct lease, entry);
}

void serve_renew(const struct cache_call *call)
{
    qs_cache_server *server = call->server;
    const struct lease *lease = find(call);

    if (lease &&
        qs_grant_renew(server->worker, lease->grant, lease_lifetime_ns(server, &call->header)) ==
            QS_OK &&
        qs_grant_export(server->worker, lease->grant, server->answer) == QS_OK)
        node_answer(server, call->incoming->request, server->answer, ANSWER_BYTES(0));
    else
        node_refuse(server, call->incoming->request,
                    FAILURE(QS_EXPIRED, "the lease has lapsed; take another, and renew it sooner"));
}

void serve_release(const struct cache_call *call)
{
    struct lease *lease = find(call);

    if (lease)
        release(lease);
    node_answer(call->server, call->incoming->request, NULL, 0);
}
