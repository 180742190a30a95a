/* Asks the directory which nodes a batch may use, and ranks them. */
#include "services/cache/client.h"

#include <stdlib.h>

static int by_rank(const void *left, const void *right)
{
    uint64_t a = ((const struct candidate *)left)->rank;
    uint64_t b = ((const struct candidate *)right)->rank;

    return (a < b) - (a > b);
}

/*
 * The node with most of the batch comes first. Among equals the first key decides, in the same way
 * for every client, which spreads puts and keeps a chain of blocks together.
 */
static qs_status rank_candidates(struct batch *batch)
{
    uint64_t seed =
        batch->count > 0 ? key_digest(space_seed(batch->space), key_of(batch->blocks)) : 0;

    batch->candidates = malloc((batch->holders->count + 1) * sizeof(*batch->candidates));
    if (!batch->candidates)
        return QS_NO_RESOURCES;
    for (const struct listed_node *listed = batch->holders->nodes;
         batch->candidate_count < batch->holders->count; listed++) {
        struct node *node = node_use(batch->cache, listed->address);
        struct name address = {(const uint8_t *)listed->address, strlen(listed->address)};

        if (!node)
            return QS_NO_RESOURCES;
        node->listed_ns = qs_now_ns();
        batch->candidates[batch->candidate_count++] = (struct candidate){
            node, listed, (uint64_t)listed->held_count << 32 | key_digest(seed, address) >> 32};
    }
    qsort(batch->candidates, batch->candidate_count, sizeof(*batch->candidates), by_rank);
    return QS_OK;
}

static void holders_came(qs_worker *worker, const qs_event *event)
{
    struct batch *batch = event->user;

    if (event->status != QS_OK)
        batch_end(batch, event->status, event->detail);
    else if (batch->kind == BATCH_PUT && batch->count > 0 && batch->holders->count == 0)
        batch_end(batch, QS_UNREACHABLE, "the directory lists no node; start one that names it");
    else if (rank_candidates(batch) != QS_OK)
        batch_end(batch, QS_NO_RESOURCES, NULL);
    if (qs_deadline_ns(worker, batch->task) == 0)
        return;
    nodes_prune(batch->cache);
    route_dispatch(batch);
}

void candidates_find(struct batch *batch)
{
    size_t count = batch_goes_to_all(batch) ? 0 : batch->count;
    uint64_t *digests = malloc((count + 1) * sizeof(*digests));
    uint64_t seed = space_seed(batch->space);
    struct failure failure;

    for (size_t i = 0; digests && i < count; i++)
        digests[i] = key_digest(seed, key_of(&batch->blocks[i]));
    qs_status status =
        digests ? directory_find(
                      batch->cache->directory, digests, count, &batch->holders,
                      &QS_OP_OPTIONS(.user = batch, .callback = holders_came, .task = batch->task),
                      &failure)
                : out_of_memory(&failure);
    if (status != QS_OK)
        batch_end(batch, status, failure.text);
    free(digests);
}
