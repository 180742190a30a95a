/* How a batch ends: its blocks' results, summed up as one completion. */
#include "base/sized.h"
#include "services/cache/client.h"

#include <stdlib.h>

static bool is_answer(qs_status status)
{
    return status == QS_OK || status == QS_NOT_FOUND || status == QS_EXISTS;
}

static bool has_cause(const struct batch *batch, qs_status status)
{
    return status == batch->failure.status && batch->failure.text[0];
}

static const char *cause_of(const struct batch *batch, qs_status status)
{
    if (has_cause(batch, status))
        return COMPLETION_DETAIL("%s", batch->failure.text);
    if (status == QS_AGAIN)
        return "leases and this batch hold the cache's memory; try again when some have ended";
    if (status == QS_TOO_BIG)
        return "a block is larger than the node's memory or than 256 MiB, and can never fit; split "
               "it, or give the node more";
    if (status == QS_EXPIRED)
        return "the lease lapsed before the blocks had moved; poll more often, or ask for a longer "
               "one";
    return status == QS_TRUNCATED ? "a block is larger than its ranges; give it room for its size"
                                  : NULL;
}

/* Returns the first failure. Blocks that were still under way have the batch's own status. */
static qs_status sum_up(struct batch *batch, qs_event *event)
{
    qs_status first = QS_OK;

    for (size_t i = 0; i < batch->count; i++) {
        qs_block *block = &batch->blocks[i];

        if (batch->kind == BATCH_PREFIX && event->data < i)
            *block = (qs_block){block->key, block->key_size, block->ranges, block->range_count,
                                .status = QS_NOT_FOUND};
        else if (!batch->routes[i].is_settled && event->status != QS_OK)
            block->status = event->status;
        if (batch->cache->is_closed)
            block->holder = NULL; /* The addresses may be freed before the completion is seen. */
        event->size += block->status == QS_OK;
        event->data += block->status == QS_OK && event->data == i;
        if (first == QS_OK && !is_answer(block->status))
            first = block->status;
    }
    return first;
}

void batch_finish(qs_worker *worker, void *state, qs_event *event)
{
    struct batch *batch = state;
    qs_cache *cache = batch->cache;
    qs_status status = sum_up(batch, event);

    (void)worker;
    if (batch->kind == BATCH_STAT || batch->kind == BATCH_RENEW)
        status = event->status != QS_OK ? event->status : batch->failure.status;
    if (status != event->status || has_cause(batch, status)) {
        event->status = status;
        event->detail = cause_of(batch, status);
    }
    event->kind = QS_EVENT_CACHE;
    if (batch->stats)
        sized_write(batch->stats, &batch->totals, sizeof(batch->totals), "qs_cache_stats");
    LIST_FOR_EACH (shard, &batch->deferred, struct shard, link)
        shard_free(shard);
    for (size_t i = 0; batch->holders && i < batch->candidate_count; i++)
        node_drop(batch->candidates[i].node);
    if (batch->holders)
        free(batch->candidates);
    free(batch->holders);
    list_remove(&batch->link);
    free(batch);
    client_free_if_unused(cache);
}
