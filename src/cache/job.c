/* The client's operations, each of which checks its batch and starts a job. */
#include "base/ranges.h"
#include "base/sized.h"
#include "cache/client.h"

#include <stdlib.h>

#define DEFAULT_LEASE_NS (5 * QS_SECOND)

static qs_status check_block(enum job_kind kind, const qs_block *block, size_t index)
{
    uint64_t size = 0;

    if (!are_zero(block->reserved, COUNT_OF(block->reserved)))
        return fail_reserved("qs_block");
    if (!block->key || block->key_size == 0 || block->key_size > QS_MAX_BLOCK_KEY_BYTES)
        return FAIL(QS_INVALID, "block %zu has a key of %zu bytes; give one of 1 to %d", index,
                    block->key ? block->key_size : 0, QS_MAX_BLOCK_KEY_BYTES);
    if (kind != JOB_PUT && kind != JOB_FETCH)
        return QS_OK;
    qs_status status = ranges_measure(block->ranges, block->range_count, &size);
    if (status == QS_OK && kind == JOB_PUT && size == 0)
        return FAIL(QS_INVALID, "block %zu is empty; give it at least one byte", index);
    return status;
}

static qs_status check_batch(enum job_kind kind, const qs_batch *batch)
{
    qs_status status = QS_OK;

    if (batch->reserved)
        return fail_reserved("qs_batch");
    if (batch->count > QS_MAX_BLOCKS)
        return FAIL(QS_TOO_BIG, "the batch has %zu blocks; split it into batches of at most %d",
                    batch->count, QS_MAX_BLOCKS);
    if (!batch->blocks && batch->count > 0)
        return fail_null("the list of blocks");
    if (batch->name_space &&
        strnlen(batch->name_space, QS_MAX_NAMESPACE_BYTES + 1) > QS_MAX_NAMESPACE_BYTES)
        return FAIL(QS_INVALID, "the namespace is over %d bytes; shorten it",
                    QS_MAX_NAMESPACE_BYTES);
    if (batch->lease_ns != 0 && batch->lease_ns < QS_MS)
        return FAIL(QS_INVALID, "lease_ns is under 1 ms; raise it");
    if (batch->lease.id != 0 && kind != JOB_FETCH && kind != JOB_RENEW)
        return FAIL(QS_INVALID, "only a fetch takes a lease; clear it");
    for (size_t i = 0; i < batch->count && status == QS_OK; i++)
        status = check_block(kind, &batch->blocks[i], i);
    return status;
}

uint64_t job_keys_digest(const struct job *job)
{
    uint64_t digest = space_seed(job->space);

    for (size_t i = 0; i < job->count; i++)
        digest = key_digest(digest, key_of(&job->blocks[i]));
    return digest;
}

static qs_status join_lease(struct job *job)
{
    struct client_lease *lease = NULL;
    qs_status status = lease_find(job->cache, job->lease, &lease);

    if (status != QS_OK)
        return status;
    job->lease_ns = lease->lease_ns;
    if (job->kind == JOB_RENEW)
        return QS_OK;
    job->kind = JOB_READ;
    if (job->count != lease->block_count)
        return FAIL(QS_INVALID,
                    "the lease was for %zu blocks, and the batch has %zu; pass the same ones",
                    lease->block_count, job->count);
    if (job_keys_digest(job) != lease->keys_digest)
        return FAIL(QS_INVALID, "the lease was for other keys; pass the same ones, in their order");
    return QS_OK;
}

static qs_status job_new(qs_cache *cache, enum job_kind kind, const qs_batch *batch,
                         struct job **made)
{
    qs_batch room;
    qs_status status = cache ? SIZED_VIEW(batch, room, "qs_batch") : fail_null("the cache");

    if (status == QS_OK)
        status = check_batch(kind, batch);
    if (status != QS_OK)
        return status;
    struct job *job = *made = calloc(1, sizeof(*job) + batch->count * sizeof(struct route));
    if (!job)
        return fail_with(QS_NO_RESOURCES);
    job->cache = cache;
    job->kind = kind;
    job->blocks = batch->blocks;
    job->count = batch->count;
    job->lease_ns = batch->lease_ns ? batch->lease_ns : DEFAULT_LEASE_NS;
    job->lease = batch->lease;
    job->space = (struct name){job->space_bytes, batch->name_space ? strlen(batch->name_space) : 0};
    copy_bytes(job->space_bytes, batch->name_space, job->space.size);
    return job->lease.id != 0 || kind == JOB_RENEW ? join_lease(job) : QS_OK;
}

/* Takes the job, which may be NULL after a refusal. */
static qs_status job_start(qs_status status, struct job *job, const qs_op_options *options,
                           qs_op *op)
{
    if (status == QS_OK && options && options->flags)
        status = FAIL(QS_INVALID, "the cache's operations take no flags; clear them");
    if (status == QS_OK)
        status = qs_task(job->cache->worker, QS_ANY_PEER, job_finish, job, options, &job->task);
    if (status != QS_OK) {
        free(job);
        return status;
    }
    list_append(&job->cache->jobs, &job->link);
    if (op)
        *op = job->task;
    route_start(job);
    return QS_OK;
}

static qs_status start_batch(qs_cache *cache, enum job_kind kind, const qs_batch *batch,
                             const qs_op_options *options, qs_op *op)
{
    struct job *job = NULL;
    qs_status status = job_new(cache, kind, batch, &job);

    return job_start(status, job, options, op);
}

qs_status qs_cache_put(qs_cache *cache, const qs_batch *batch, const qs_op_options *options,
                       qs_op *op)
{
    return start_batch(cache, JOB_PUT, batch, options, op);
}

qs_status qs_cache_exists(qs_cache *cache, const qs_batch *batch, const qs_op_options *options,
                          qs_op *op)
{
    return start_batch(cache, JOB_EXISTS, batch, options, op);
}

qs_status qs_cache_prefix(qs_cache *cache, const qs_batch *batch, const qs_op_options *options,
                          qs_op *op)
{
    return start_batch(cache, JOB_PREFIX, batch, options, op);
}

qs_status qs_cache_delete(qs_cache *cache, const qs_batch *batch, const qs_op_options *options,
                          qs_op *op)
{
    return start_batch(cache, JOB_DELETE, batch, options, op);
}

qs_status qs_cache_fetch(qs_cache *cache, const qs_batch *batch, const qs_op_options *options,
                         qs_op *op)
{
    return start_batch(cache, JOB_FETCH, batch, options, op);
}

qs_status qs_cache_renew(qs_cache *cache, qs_lease lease, const qs_op_options *options, qs_op *op)
{
    return start_batch(cache, JOB_RENEW, &QS_BATCH(.lease = lease), options, op);
}

qs_status qs_cache_pin(qs_cache *cache, const qs_batch *batch, const qs_op_options *options,
                       qs_lease *lease, qs_op *op)
{
    struct job *job = NULL;
    qs_lease made = {0};
    qs_status status =
        lease ? job_new(cache, JOB_PIN, batch, &job) : fail_null("the place for the lease");

    if (status == QS_OK)
        status = lease_new(cache, job, &made);
    if (status == QS_OK)
        job->lease = made;
    status = job_start(status, job, options, op);
    if (status == QS_OK)
        *lease = made;
    else if (made.id != 0)
        qs_cache_release(cache, made);
    return status;
}

qs_status qs_cache_stat(qs_cache *cache, qs_cache_stats *stats, const qs_op_options *options,
                        qs_op *op)
{
    struct job *job = NULL;
    qs_status status = job_new(cache, JOB_STAT, NULL, &job);

    if (status == QS_OK)
        status = sized_write(stats, &job->totals, sizeof(job->totals), "qs_cache_stats");
    if (status == QS_OK)
        job->stats = stats;
    return job_start(status, job, options, op);
}
