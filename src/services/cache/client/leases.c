/* The client's leases, and the shards that they are made of. */
#include "services/cache/client/client.h"

#include <stdlib.h>

#define MAX_LEASES 65536

struct shard *shard_new(struct node *node, size_t count)
{
    struct shard *shard =
        malloc(sizeof(*shard) + count * sizeof(uint32_t) + ANSWER_BYTES(count + STAT_WORDS));

    if (!shard)
        return NULL;
    *shard = (struct shard){.node = node,
                            .worker_count = node->worker_count,
                            .count = count,
                            .indexes = (uint32_t *)(shard + 1)};
    shard->answer = (uint8_t *)(shard->indexes + count);
    node->uses++;
    return shard;
}

void shard_free(struct shard *shard)
{
    node_drop(shard->node);
    free(shard);
}

/* If this fails, the lease lapses by itself. */
void shard_release(qs_cache *cache, const struct shard *shard)
{
    uint8_t header[HEADER_BYTES];

    if (cache->is_closed)
        return;
    qs_grant_forget(cache->worker, shard->peer, &shard->remote);
    call_header_encode(&(struct call_header){.lease_id = shard->id}, header);
    qs_call(cache->worker, shard->peer,
            &QS_CALL(.method = METHOD_RELEASE, .body = header, .body_size = sizeof(header)),
            &QS_OP_OPTIONS(.flags = QS_NOW, .timeout_ns = 30 * QS_SECOND,
                           .callback = ignore_completion, .task = cache->task),
            NULL);
}

static qs_status lease_find(const qs_cache *cache, qs_lease handle, struct client_lease **lease)
{
    *lease = table_find(&cache->leases, handle.id);
    return *lease ? QS_OK : FAIL(QS_STALE, "that lease has been released; stop using its handle");
}

/* A hash of the namespace and all the keys, in their order. */
static uint64_t keys_digest(const struct batch *batch)
{
    uint64_t digest = batch->seed;

    for (size_t i = 0; i < batch->count; i++)
        digest = key_digest(digest, key_of(&batch->blocks[i]));
    return digest;
}

qs_status lease_new(struct batch *batch)
{
    if (batch->cache->leases.count == MAX_LEASES)
        return FAIL(QS_AGAIN, "the client has %d leases; release some", MAX_LEASES);
    struct client_lease *lease = table_add(&batch->cache->leases);
    if (!lease)
        return fail_with(QS_NO_RESOURCES);
    list_init(&lease->shards);
    lease->block_count = batch->count;
    lease->keys_digest = keys_digest(batch);
    lease->lease_ns = batch->lease_ns;
    batch->lease.id = lease->slot.handle;
    return QS_OK;
}

qs_status lease_join(struct batch *batch)
{
    struct client_lease *lease = NULL;
    qs_status status = lease_find(batch->cache, batch->lease, &lease);

    if (status != QS_OK)
        return status;
    batch->lease_ns = lease->lease_ns;
    if (batch->kind == BATCH_RENEW)
        return QS_OK;
    batch->kind = BATCH_READ;
    if (batch->count != lease->block_count)
        return FAIL(QS_INVALID,
                    "the lease was for %zu blocks, and the batch has %zu; pass the same ones",
                    lease->block_count, batch->count);
    if (keys_digest(batch) != lease->keys_digest)
        return FAIL(QS_INVALID, "the lease was for other keys; pass the same ones, in their order");
    return QS_OK;
}

void lease_free(qs_cache *cache, struct client_lease *lease)
{
    LIST_FOR_EACH (shard, &lease->shards, struct shard, link) {
        shard_release(cache, shard);
        shard_free(shard);
    }
    table_remove(&cache->leases, &lease->slot);
}

qs_status qs_cache_release(qs_cache *cache, qs_lease lease)
{
    struct client_lease *found = NULL;
    qs_status status = cache ? lease_find(cache, lease, &found) : fail_null("the cache");

    if (status == QS_OK)
        lease_free(cache, found);
    return status;
}
