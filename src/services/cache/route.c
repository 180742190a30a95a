/* Choosing a node for each block, and another when that fails or lacks it. */
#include "services/cache/client.h"

#include <stdlib.h>

/* A put's grant lists every run of its pages, so only a few exist at a time. */
#define MAX_PAGED_PUTS 4

/* The block's first turn, from this one on, that has a candidate for it. */
static size_t turn_from(const struct batch *batch, uint32_t index, size_t turn)
{
    while (turn < batch->candidate_count && batch->candidates[turn].listed &&
           !node_holds(batch->candidates[turn].listed, index))
        turn++;
    /* In a put's second pass, those that list it have been tried. */
    while (turn >= batch->candidate_count && turn < 2 * batch->candidate_count &&
           (batch->kind != BATCH_PUT || !batch->holders ||
            node_holds(batch->candidates[turn - batch->candidate_count].listed, index)))
        turn++;
    return turn;
}

static bool is_turn(const struct batch *batch, size_t turn)
{
    return turn < 2 * batch->candidate_count;
}

static void note_deletion(struct batch *batch, uint32_t index, qs_status status, uint64_t size)
{
    qs_block *block = &batch->blocks[index];

    if (status != QS_NOT_FOUND && (status != QS_OK || block->status == QS_NOT_FOUND)) {
        block->status = status;
        block->size = size;
    }
    batch->routes[index].is_settled = --batch->routes[index].open_requests == 0;
}

void route_note(struct batch *batch, uint32_t index, const struct node *node, qs_status status,
                uint64_t size)
{
    qs_block *block = &batch->blocks[index];
    struct route *route = &batch->routes[index];
    bool is_there = status == QS_OK || status == QS_EXISTS || status == QS_TRUNCATED;

    if (batch->kind == BATCH_DELETE) {
        note_deletion(batch, index, status, size);
        return;
    }
    if (status == STATUS_DEFERRED && batch->kind != BATCH_READ)
        return;
    /* One node's failure says more than another's miss, or than its being too small. */
    if (status != QS_NOT_FOUND && (status != QS_TOO_BIG || block->status == QS_NOT_FOUND))
        block->status = status;
    block->size = is_there ? size : 0;
    block->holder = is_there ? node->address : NULL;
    route->turn = (uint16_t)turn_from(batch, index, route->turn + 1U);
    route->is_settled = is_there || !is_turn(batch, route->turn);
}

/* How many of the blocks one node request can take. */
static size_t blocks_in_request(const struct batch *batch, const uint32_t *indexes, size_t count)
{
    size_t range_count = 0;
    size_t size = 0;

    for (; size < count && size < CALL_MAX_BLOCKS; size++) {
        range_count += batch->kind == BATCH_PUT ? block_range_count(batch, indexes[size]) : 0;
        if (range_count > QS_MAX_RANGES)
            break;
    }
    return size;
}

void route_resume(struct batch *batch)
{
    LIST_DRAIN (shard, &batch->deferred, struct shard, link) {
        if (batch->request_count >= MAX_PAGED_PUTS)
            return;
        list_remove(&shard->link);
        if (!node_request_start(batch, shard, shard->has_fallback))
            return;
    }
}

/* As node_request_start(), but perhaps later. */
static bool send_shard(struct batch *batch, struct shard *shard, bool has_fallback)
{
    if (!shard || batch->kind != BATCH_PUT || !batch->pages.arrays)
        return node_request_start(batch, shard, has_fallback);
    shard->has_fallback = has_fallback;
    list_append(&batch->deferred, &shard->link);
    route_resume(batch);
    return true;
}

static void send_to_node(struct batch *batch, struct node *node, uint32_t *indexes, size_t count,
                         bool has_fallback)
{
    size_t sent = 0;

    do {
        size_t size = blocks_in_request(batch, indexes + sent, count - sent);

        if (!send_shard(batch, shard_new(node, indexes + sent, size), has_fallback))
            return;
        sent += size;
    } while (sent < count);
}

/* Moves the open blocks whose turn it is to `group`. Returns how many other open ones are left. */
static size_t keep_open(const struct batch *batch, uint32_t *indexes, size_t count, uint32_t *group,
                        size_t turn, size_t *grouped)
{
    size_t kept = 0;

    *grouped = 0;
    for (size_t i = 0; i < count; i++) {
        const struct route *route = &batch->routes[indexes[i]];

        if (!route->is_settled && route->turn == turn)
            group[(*grouped)++] = indexes[i];
        else if (!route->is_settled)
            indexes[kept++] = indexes[i];
    }
    return kept;
}

void route_blocks(struct batch *batch, uint32_t *indexes, size_t count)
{
    size_t grouped = 0;

    count = keep_open(batch, indexes, count, NULL, SIZE_MAX, &grouped);
    uint32_t *group = count > 0 ? malloc(count * sizeof(*group)) : NULL;
    if (count > 0 && !group) {
        batch_end(batch, QS_NO_RESOURCES, NULL);
        return;
    }
    while (count > 0) {
        size_t turn = batch->routes[indexes[0]].turn;
        bool has_fallback = false;

        count = keep_open(batch, indexes, count, group, turn, &grouped);
        for (size_t i = 0; i < grouped && !has_fallback; i++)
            has_fallback = is_turn(batch, turn_from(batch, group[i], turn + 1));
        send_to_node(batch, batch->candidates[turn % batch->candidate_count].node, group, grouped,
                     has_fallback);
    }
    free(group);
}

static void plan(struct batch *batch)
{
    bool is_cut_off = false;

    for (uint32_t i = 0; i < batch->count; i++) {
        struct route *route = &batch->routes[i];

        route->turn = (uint16_t)turn_from(batch, i, 0);
        route->open_requests = (uint32_t)batch->candidate_count;
        route->is_settled |= batch_goes_to_all(batch) ? batch->candidate_count == 0
                                                      : is_cut_off || !is_turn(batch, route->turn);
        is_cut_off = batch->kind == BATCH_PREFIX && route->is_settled;
    }
}

void route_dispatch(struct batch *batch)
{
    uint32_t *indexes = malloc((batch->count + 1) * sizeof(*indexes));

    if (!indexes) {
        batch_end(batch, QS_NO_RESOURCES, NULL);
        return;
    }
    for (uint32_t i = 0; i < batch->count; i++)
        indexes[i] = i;
    plan(batch);
    if (!batch_goes_to_all(batch))
        route_blocks(batch, indexes, batch->count);
    for (size_t i = 0; batch_goes_to_all(batch) && i < batch->candidate_count; i++)
        send_to_node(batch, batch->candidates[i].node, indexes, batch->count, false);
    free(indexes);
    batch_end_if_done(batch);
}

/* Each node request has a copy of its shard, so the lease may be released under it. */
static void send_to_lease_holders(struct batch *batch)
{
    const struct client_lease *lease = table_find(&batch->cache->leases, batch->lease.id);

    for (size_t i = 0; i < batch->count; i++)
        batch->routes[i].is_settled = true;
    LIST_FOR_EACH (shard, &lease->shards, struct shard, link) {
        size_t count = batch->kind == BATCH_READ ? shard->count : 0;
        struct shard *copy = shard_new(shard->node, shard->indexes, count);

        for (size_t i = 0; i < count; i++)
            batch->routes[shard->indexes[i]].is_settled &= answer_status(shard->answer, i) != QS_OK;
        if (copy) {
            copy->peer = shard->peer;
            copy->id = shard->id;
            copy->remote = shard->remote;
            copy->lifetime_ns = shard->lifetime_ns;
            memcpy(copy->answer, shard->answer, ANSWER_BYTES(count));
        }
        node_request_start(batch, copy, false);
    }
    batch_end_if_done(batch);
}

void route_start(struct batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        qs_block *block = &batch->blocks[i];

        batch->routes[i].is_settled =
            batch->kind == BATCH_PUT && block_room(batch, i) > QS_MAX_BLOCK_BYTES;
        block->status = batch->routes[i].is_settled ? QS_TOO_BIG : QS_NOT_FOUND;
        block->size = 0;
        block->holder = NULL;
    }
    if (batch_uses_lease(batch)) {
        send_to_lease_holders(batch);
    } else if (batch->cache->directory) {
        candidates_find(batch);
    } else {
        batch->only_candidate.node = LIST_FIRST(&batch->cache->nodes, struct node, link);
        batch->candidates = &batch->only_candidate;
        batch->candidate_count = 1;
        route_dispatch(batch);
    }
}
