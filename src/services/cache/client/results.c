/* What the nodes said of each block, and how a batch sums that up as one completion. */
#include "base/sized.h"
#include "services/cache/client/client.h"

#include <stdlib.h>

static void note_deletion(qs_block *block, qs_status status, uint64_t size)
{
    if (status != QS_NOT_FOUND && (status != QS_OK || block->status == QS_NOT_FOUND)) {
        block->status = status;
        block->size = size;
    }
}

/* A block that one node had already says so, whatever the others say. */
static void note_presence(const struct batch *batch, qs_block *block, const struct node *node,
                          qs_status status, uint64_t size)
{
    if (block->copies == 0 || (status == QS_EXISTS && block->status != QS_EXISTS)) {
        block->status = status;
        block->size = size;
        block->holder = node->address;
    }
    block->copies += batch->kind == BATCH_PUT;
}

void result_note(struct batch *batch, const struct shard *shard, size_t number, qs_status status,
                 uint64_t size)
{
    qs_block *block = &batch->blocks[shard->indexes[number]];
    struct route *route = &batch->routes[shard->indexes[number]];
    bool is_there = status == QS_OK || status == QS_EXISTS || status == QS_TRUNCATED;

    route->open_requests -= !batch_uses_lease(batch);
    if (shard->is_check) {
        route->has_first_choice |= is_there;
        route->first_choice = is_there ? shard->member : route->first_choice;
    } else if (batch->kind == BATCH_DELETE) {
        note_deletion(block, status, size);
    } else if (is_there) {
        note_presence(batch, block, shard->node, status, size);
        route->is_settled = batch->kind != BATCH_PUT || block->copies == batch->replicas;
    } else if (block->copies == 0 && status != QS_NOT_FOUND &&
               (status != QS_TOO_BIG || block->status == QS_NOT_FOUND)) {
        /* One node's failure says more than another's miss, or than its being too small. */
        block->status = status;
    }
    route->is_counted |=
        status == QS_NOT_FOUND && batch->kind != BATCH_PUT && !(shard->flags & CALL_HAS_FALLBACK);
    route->is_settled |= batch_uses_lease(batch);
}

void result_note_undeleted(struct batch *batch, uint32_t index, uint16_t member, const char *cause)
{
    if (!may_hold(batch, index, member))
        return;
    batch->blocks[index].status = QS_UNREACHABLE;
    failure_format(&batch->failure, QS_UNREACHABLE, "%s may still have the block: %s",
                   batch->view->members[member].address, cause);
}

/* With a directory, a node that is out of reach fails only a put, or a deletion of what it has. */
static void note_absence(struct batch *batch, const struct shard *shard, const char *cause)
{
    for (size_t i = 0; i < shard->count; i++) {
        batch->routes[shard->indexes[i]].open_requests--;
        batch->routes[shard->indexes[i]].lacks_holder = true;
        if (batch->kind == BATCH_DELETE)
            result_note_undeleted(batch, shard->indexes[i], shard->member, cause);
    }
}

void result_note_failure(struct batch *batch, const struct shard *shard, const qs_event *event)
{
    qs_status status = event->status;

    if (batch->cache->directory && health_is_absence(status) && !shard_puts(batch, shard) &&
        !batch_uses_lease(batch)) {
        note_absence(batch, shard, event->detail);
        return;
    }
    /* A lease ends with its peer, and a node that has restarted denies that it gave one. */
    if (status == QS_REVOKED || status == QS_EXPIRED ||
        (batch_uses_lease(batch) &&
         (status == QS_STALE || status == QS_DENIED || status == QS_PEER_CLOSED ||
          status == QS_PEER_RESTARTED || status == QS_UNREACHABLE))) {
        batch->failure = (struct failure){QS_EXPIRED};
    } else {
        failure_format(&batch->failure, status, "%s: %s", shard->node->address, event->detail);
    }
    status = batch->failure.status == STATUS_DEFERRED ? QS_BROKEN : batch->failure.status;
    for (size_t i = 0; i < shard->count; i++) {
        if (batch->kind != BATCH_READ || answer_status(shard->answer, i) == QS_OK)
            result_note(batch, shard, i, status, 0);
    }
}

void result_settle(struct batch *batch, uint32_t index)
{
    struct route *route = &batch->routes[index];
    qs_block *block = &batch->blocks[index];
    qs_cache_stats *own = &batch->cache->own_stats;

    route->is_settled = true;
    if (block->status != QS_NOT_FOUND)
        return;
    if (batch->kind == BATCH_PUT) {
        const struct node *node = batch->view->nodes[0];

        block->status = QS_UNREACHABLE;
        failure_format(&batch->failure, QS_UNREACHABLE, "every node is down, such as %s: %s",
                       node->address, node_down_cause(node));
    } else if (!route->is_counted) {
        own->misses += batch_takes_lease(batch);
        own->unreachable += route->lacks_holder;
    }
}

/* A deletion has its result once every node has answered. A put has one with its first copy. */
static bool has_result(const struct batch *batch, size_t index)
{
    if (batch->kind == BATCH_DELETE)
        return batch->view && !batch->is_planning && batch->routes[index].open_requests == 0;
    return batch->routes[index].is_settled || batch->blocks[index].copies > 0;
}

static void finish_figures(struct batch *batch)
{
    stats_add(&batch->totals, &batch->cache->own_stats);
    if (batch->view)
        batch->totals.unreachable_nodes =
            batch->view->count - min_u64(batch->view->count, batch->totals.nodes);
    sized_write(batch->stats, &batch->totals, sizeof(batch->totals), "qs_cache_stats");
}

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
        else if (!has_result(batch, i) && event->status != QS_OK)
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
        finish_figures(batch);
    LIST_FOR_EACH (shard, &batch->deferred, struct shard, link)
        shard_free(shard);
    view_drop(batch->view);
    free(batch->turns.items);
    free(batch->answer);
    list_remove(&batch->link);
    free(batch);
    client_free_if_unused(cache);
}
