/* The client's public operations. Each checks its arguments and starts a batch. */
#include "base/ranges.h"
#include "base/sized.h"
#include "services/cache/client/client.h"

#include <stdlib.h>

#define DEFAULT_LEASE_NS (5 * QS_SECOND)

static qs_status check_block(enum batch_kind kind, const qs_batch *given, size_t index)
{
    const qs_block *block = &given->blocks[index];
    uint64_t size = 0;

    if (!are_zero(block->reserved, COUNT_OF(block->reserved)))
        return fail_reserved("qs_block");
    if (!block->key || block->key_size == 0 || block->key_size > QS_MAX_BLOCK_KEY_BYTES)
        return FAIL(QS_INVALID, "block %zu has a key of %zu bytes; give one of 1 to %d", index,
                    block->key ? block->key_size : 0, QS_MAX_BLOCK_KEY_BYTES);
    if ((kind != BATCH_PUT && kind != BATCH_FETCH) || given->pages)
        return QS_OK;
    qs_status status = ranges_measure(block->ranges, block->range_count, &size);
    if (status == QS_OK && kind == BATCH_PUT && size == 0)
        return FAIL(QS_INVALID, "block %zu is empty; give it at least one byte", index);
    return status;
}

static qs_status check_batch(const qs_cache *cache, enum batch_kind kind, const qs_batch *given)
{
    qs_status status = QS_OK;

    if (given->replicas > QS_MAX_REPLICAS)
        return FAIL(QS_INVALID, "the batch asks for %u replicas; ask for at most %d",
                    given->replicas, QS_MAX_REPLICAS);
    if (given->replicas > 1 && kind == BATCH_PUT && !cache->directory)
        return FAIL(QS_INVALID, "a client of one node cannot store replicas; open it with the "
                                "address of a directory");
    if (given->count > QS_MAX_BLOCKS)
        return FAIL(QS_TOO_BIG, "the batch has %zu blocks; split it into batches of at most %d",
                    given->count, QS_MAX_BLOCKS);
    if (!given->blocks && given->count > 0)
        return fail_null("the list of blocks");
    if (given->name_space &&
        strnlen(given->name_space, QS_MAX_NAMESPACE_BYTES + 1) > QS_MAX_NAMESPACE_BYTES)
        return FAIL(QS_INVALID, "the namespace is over %d bytes; shorten it",
                    QS_MAX_NAMESPACE_BYTES);
    if (given->lease_ns != 0 && given->lease_ns < QS_MS)
        return FAIL(QS_INVALID, "lease_ns is under 1 ms; raise it");
    if (given->lease.id != 0 && kind != BATCH_FETCH && kind != BATCH_RENEW)
        return FAIL(QS_INVALID, "only a fetch takes a lease; clear it");
    for (size_t i = 0; i < given->count && status == QS_OK; i++)
        status = check_block(kind, given, i);
    return status;
}

static qs_status batch_new(qs_cache *cache, enum batch_kind kind, const qs_batch *given,
                           struct batch **made)
{
    qs_batch room;
    qs_status status = cache ? SIZED_VIEW(given, room, "qs_batch") : fail_null("the cache");

    if (status == QS_OK)
        status = check_batch(cache, kind, given);
    if (status != QS_OK)
        return status;
    struct batch *batch = *made = calloc(1, sizeof(*batch) + given->count * sizeof(struct route));
    if (!batch)
        return fail_with(QS_NO_RESOURCES);
    batch->cache = cache;
    batch->kind = kind;
    batch->blocks = given->blocks;
    batch->count = given->count;
    batch->replicas = kind == BATCH_PUT && given->replicas > 0 ? given->replicas : 1;
    batch->lease_ns = given->lease_ns ? given->lease_ns : DEFAULT_LEASE_NS;
    batch->lease = given->lease;
    batch->space =
        (struct name){batch->space_bytes, given->name_space ? strlen(given->name_space) : 0};
    copy_bytes(batch->space_bytes, given->name_space, batch->space.size);
    batch->seed = space_seed(batch->space);
    list_init(&batch->deferred);
    if (given->pages && (kind == BATCH_PUT || kind == BATCH_FETCH) &&
        (status = transfer_take_pages(batch, given->pages)) != QS_OK)
        return status;
    return batch->lease.id != 0 || kind == BATCH_RENEW ? lease_join(batch) : QS_OK;
}

/* Only a pin has a `lease` to fill in, and only a call for statistics has `stats`. */
static qs_status submit_for(qs_cache *cache, enum batch_kind kind, const qs_batch *given,
                            const qs_op_options *options, qs_op *op, qs_lease *lease,
                            qs_cache_stats *stats)
{
    struct batch *batch = NULL;
    qs_status status = batch_new(cache, kind, given, &batch);

    if (status == QS_OK && kind == BATCH_STAT)
        status = sized_write(stats, &batch->totals, sizeof(batch->totals), "qs_cache_stats");
    if (status == QS_OK && lease)
        status = lease_new(batch);
    if (status == QS_OK && options && (options->flags & ~(uint32_t)QS_AFTER_STREAM))
        status = FAIL(QS_INVALID,
                      "the cache's operations take no flags but QS_AFTER_STREAM; clear them");
    if (status == QS_OK)
        status = qs_task(cache->worker, QS_ANY_PEER, batch_finish, batch, options, &batch->task);
    if (status != QS_OK) {
        if (lease && batch && batch->lease.id != 0)
            qs_cache_release(cache, batch->lease);
        free(batch);
        return status;
    }
    batch->stats = stats;
    list_append(&cache->batches, &batch->link);
    if (lease)
        *lease = batch->lease;
    if (op)
        *op = batch->task;
    route_start(batch);
    return QS_OK;
}

static qs_status submit(qs_cache *cache, enum batch_kind kind, const qs_batch *given,
                        const qs_op_options *options, qs_op *op)
{
    return submit_for(cache, kind, given, options, op, NULL, NULL);
}

qs_status qs_cache_put(qs_cache *cache, const qs_batch *batch, const qs_op_options *options,
                       qs_op *op)
{
    return submit(cache, BATCH_PUT, batch, options, op);
}

qs_status qs_cache_exists(qs_cache *cache, const qs_batch *batch, const qs_op_options *options,
                          qs_op *op)
{
    return submit(cache, BATCH_EXISTS, batch, options, op);
}

qs_status qs_cache_prefix(qs_cache *cache, const qs_batch *batch, const qs_op_options *options,
                          qs_op *op)
{
    return submit(cache, BATCH_PREFIX, batch, options, op);
}

qs_status qs_cache_delete(qs_cache *cache, const qs_batch *batch, const qs_op_options *options,
                          qs_op *op)
{
    return submit(cache, BATCH_DELETE, batch, options, op);
}

qs_status qs_cache_fetch(qs_cache *cache, const qs_batch *batch, const qs_op_options *options,
                         qs_op *op)
{
    return submit(cache, BATCH_FETCH, batch, options, op);
}

qs_status qs_cache_renew(qs_cache *cache, qs_lease lease, const qs_op_options *options, qs_op *op)
{
    return submit(cache, BATCH_RENEW, &QS_BATCH(.lease = lease), options, op);
}

qs_status qs_cache_pin(qs_cache *cache, const qs_batch *batch, const qs_op_options *options,
                       qs_lease *lease, qs_op *op)
{
    return lease ? submit_for(cache, BATCH_PIN, batch, options, op, lease, NULL)
                 : fail_null("the place for the lease");
}

qs_status qs_cache_stat(qs_cache *cache, qs_cache_stats *stats, const qs_op_options *options,
                        qs_op *op)
{
    return submit_for(cache, BATCH_STAT, NULL, options, op, NULL, stats);
}
