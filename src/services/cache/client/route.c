/* Sending each block to the nodes that are chosen for it, in as few node requests as can be. */
#include "base/arena.h"
#include "services/cache/client/client.h"
#include "services/cache/placement.h"

#include <stdlib.h>

/* A batch's node requests list no more keys and ranges than this at a time, to bound its memory. */
#define MAX_LISTED (4 * (size_t)QS_MAX_RANGES)
/* Planning weighs each block against each node, and pauses for other work after this many. */
#define SLICE_WORK (UINT64_C(1) << 20)
/* Sending a block to a node counts as this much. */
#define TURN_WORK 32
#define BACKLOG_PAUSE_NS QS_MS

/* A turn is a member, its worker, the call's flags and a block's index, and sorts in that order. */
#define TURN_MEMBER_SHIFT 48
#define TURN_WORKER_SHIFT 40
#define TURN_FLAGS_SHIFT 32

static void add_turn(const struct batch *batch, struct turns *turns, struct choice choice,
                     uint32_t index)
{
    if (turns->count == turns->room) {
        size_t room = max_u64(2 * turns->room, 64);
        uint64_t *items = realloc(turns->items, room * sizeof(*items));

        if (!items) {
            batch_end(batch, QS_NO_RESOURCES, NULL);
            return;
        }
        turns->items = items;
        turns->room = room;
    }
    turns->items[turns->count++] = (uint64_t)choice.member << TURN_MEMBER_SHIFT |
                                   (uint64_t)choice.flags << TURN_FLAGS_SHIFT | index;
}

/* A block that has no node left to try, and waits for none, has its result. */
static void add_next_turns(struct batch *batch, struct turns *turns, uint32_t index)
{
    struct route *route = &batch->routes[index];
    struct choice choices[MAX_CHOICES];
    size_t count = route->is_settled || route->is_counted ? 0 : choose(batch, index, choices);

    route->open_requests += (uint32_t)count;
    for (size_t i = 0; i < count; i++)
        add_turn(batch, turns, choices[i], index);
    if (!route->is_settled && route->open_requests == 0 && !batch->is_checking)
        result_settle(batch, index);
}

size_t shard_weight(const struct batch *batch, const struct shard *shard)
{
    return shard->count * (shard_puts(batch, shard) ? max_u64(batch->row_ranges, 1) : 1);
}

static void start_deferred(struct batch *batch)
{
    LIST_DRAIN (shard, &batch->deferred, struct shard, link) {
        if (batch->listed + shard_weight(batch, shard) > MAX_LISTED)
            return;
        batch->listed += shard_weight(batch, shard);
        list_remove(&shard->link);
        if (!node_request_start(batch, shard))
            return;
    }
}

/* Whether two turns differ only in their blocks. */
static bool are_alike(uint64_t a, uint64_t b)
{
    return (a ^ b) >> TURN_FLAGS_SHIFT == 0;
}

static void add_earlier(const struct batch *batch, const struct shard *shard,
                        struct earlier_blocks *earlier)
{
    earlier->last_digest = batch_digest(batch, shard->indexes[shard->count - 1]);
    for (size_t i = 0; i < shard->count && shard_puts(batch, shard); i++) {
        earlier->bytes += round_up(block_room(batch, shard->indexes[i]), ARENA_UNIT_BYTES);
        earlier->blocks++;
    }
}

/* Queues a shard for as many of the turns as one node request can take. Returns their number. */
static size_t defer_shard(struct batch *batch, const uint64_t *turns, size_t count,
                          struct earlier_blocks *earlier)
{
    uint16_t member = (uint16_t)(turns[0] >> TURN_MEMBER_SHIFT);
    size_t range_count = 0;
    size_t size = 0;

    for (; size < min_u64(count, CALL_MAX_BLOCKS) && are_alike(turns[0], turns[size]); size++) {
        if (batch->kind == BATCH_PUT && !batch->is_checking)
            range_count += block_range_count(batch, (uint32_t)turns[size]);
        if (range_count > QS_MAX_RANGES)
            break;
    }
    struct shard *shard = shard_new(batch->view->nodes[member], size);
    if (!shard) {
        batch_end(batch, QS_NO_RESOURCES, NULL);
        return 0;
    }
    shard->member = member;
    shard->worker = (uint8_t)(turns[0] >> TURN_WORKER_SHIFT);
    shard->flags = (uint8_t)(turns[0] >> TURN_FLAGS_SHIFT);
    shard->is_check = batch->is_checking;
    shard->earlier = *earlier;
    for (size_t i = 0; i < size; i++)
        shard->indexes[i] = (uint32_t)turns[i];
    if (size < count && are_alike(turns[0], turns[size]))
        add_earlier(batch, shard, earlier);
    else
        *earlier = (struct earlier_blocks){0};
    list_append(&batch->deferred, &shard->link);
    return size;
}

static int by_value(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;

    return (a > b) - (a < b);
}

/* Empties the turns. */
static void send_turns(struct batch *batch, struct turns *turns)
{
    struct earlier_blocks earlier = {0};
    bool is_sorted = true;

    for (uint64_t *turn = turns->items; turn && turn < turns->items + turns->count; turn++) {
        unsigned count = batch->view->nodes[*turn >> TURN_MEMBER_SHIFT]->worker_count;

        if (count > 1)
            *turn |= (uint64_t)placement_worker(batch_digest(batch, (uint32_t)*turn), count)
                     << TURN_WORKER_SHIFT;
        is_sorted &= turn == turns->items || turn[-1] < *turn;
    }
    if (!is_sorted)
        qsort(turns->items, turns->count, sizeof(*turns->items), by_value);
    for (size_t sent = 0, size = 1; sent < turns->count && size > 0; sent += size)
        size = defer_shard(batch, turns->items + sent, turns->count - sent, &earlier);
    free(turns->items);
    *turns = (struct turns){0};
}

static void ask_for_figures(struct batch *batch, uint16_t member)
{
    struct node *node = batch->view->nodes[member];

    for (unsigned worker = 0; worker < node->worker_count; worker++) {
        struct shard *shard = shard_new(node, 0);

        if (!shard) {
            batch_end(batch, QS_NO_RESOURCES, NULL);
            return;
        }
        shard->member = member;
        shard->worker = (uint8_t)worker;
        list_append(&batch->deferred, &shard->link);
    }
}

void route_onward(struct batch *batch, const struct shard *shard, enum shard_outcome outcome)
{
    const struct choice again = {shard->member, shard->flags};
    struct turns turns = {0};

    if (batch->kind == BATCH_STAT && outcome == SHARD_MISSPLIT && shard->worker == 0)
        ask_for_figures(batch, shard->member);
    for (size_t i = 0; i < shard->count; i++) {
        if (outcome == SHARD_MISSPLIT ||
            (outcome == SHARD_ANSWERED && answer_status(shard->answer, i) == STATUS_DEFERRED))
            add_turn(batch, &turns, again, shard->indexes[i]);
        else if (!shard->is_check && batch->kind != BATCH_DELETE)
            add_next_turns(batch, &turns, shard->indexes[i]);
    }
    send_turns(batch, &turns);
}

static void plan_for_member(struct batch *batch, uint16_t member)
{
    const struct node *node = batch->view->nodes[member];

    if (node_is_down(node)) {
        for (uint32_t i = 0; i < batch->count; i++)
            result_note_undeleted(batch, i, member, node_down_cause(node));
        return;
    }
    if (batch->kind == BATCH_STAT)
        ask_for_figures(batch, member);
    for (uint32_t i = 0; i < batch->count; i++) {
        batch->routes[i].open_requests++;
        add_turn(batch, &batch->turns, (struct choice){member}, i);
    }
    send_turns(batch, &batch->turns);
}

static void plan(struct batch *batch);

static void pause_ended(qs_worker *worker, const qs_event *event)
{
    (void)worker;
    if (event->status == QS_OK)
        plan(event->user);
}

/* Returns the work that it took. */
static uint64_t plan_next(struct batch *batch)
{
    const struct view *view = batch->view;
    size_t next = batch->planned++;

    if (!batch_goes_to_all(batch)) {
        add_next_turns(batch, &batch->turns, (uint32_t)next);
        return view->count * batch->replicas;
    }
    plan_for_member(batch, (uint16_t)next);
    return (batch->count + 1) * (node_is_down(view->nodes[next]) ? view->count : TURN_WORK);
}

/* Plans for a slice of the batch's blocks, or of its nodes if it goes to all. */
static void plan_slice(struct batch *batch)
{
    size_t total = batch_goes_to_all(batch) ? batch->view->count : batch->count;

    for (uint64_t work = 0; batch->planned < total && work < SLICE_WORK;)
        work += plan_next(batch);
    batch->is_planning = batch->planned < total;
    if (!batch->is_planning)
        send_turns(batch, &batch->turns);
}

/* Returns whether the batch has nothing under way. */
static bool is_idle(struct batch *batch)
{
    start_deferred(batch);
    return batch->request_count == 0 && !batch->is_planning;
}

/* A put's blocks all start together, after its checks, so that each node gets its chain in order.
 */
static bool ends_checks(struct batch *batch)
{
    if (!is_idle(batch))
        return false;
    if (!batch->is_checking) {
        batch_end(batch, QS_OK, NULL);
        return false;
    }
    batch->is_checking = false;
    batch->planned = 0;
    return true;
}

static void plan(struct batch *batch)
{
    do {
        if (list_empty(&batch->deferred))
            plan_slice(batch);
    } while (ends_checks(batch));
    if (batch->is_planning &&
        qs_timer(batch->cache->worker,
                 &QS_OP_OPTIONS(.timeout_ns = list_empty(&batch->deferred) ? 1 : BACKLOG_PAUSE_NS,
                                .user = batch, .callback = pause_ended, .task = batch->task),
                 NULL) != QS_OK)
        batch_end(batch, QS_NO_RESOURCES, NULL);
}

void route_resume(struct batch *batch)
{
    if (ends_checks(batch))
        plan(batch);
}

void route_dispatch(struct batch *batch)
{
    batch->view = batch->cache->view;
    batch->view->uses++;
    batch->is_checking = batch->kind == BATCH_PUT && batch->view->count > 1;
    plan(batch);
}

/* Each node request has a copy of its shard, so the lease may be released under it. */
static void send_to_lease_holders(struct batch *batch)
{
    const struct client_lease *lease = table_find(&batch->cache->leases, batch->lease.id);

    for (size_t i = 0; i < batch->count; i++)
        batch->routes[i].is_settled = true;
    LIST_FOR_EACH (shard, &lease->shards, struct shard, link) {
        size_t count = batch->kind == BATCH_READ ? shard->count : 0;
        struct shard *copy = shard_new(shard->node, count);

        for (size_t i = 0; i < count; i++)
            batch->routes[shard->indexes[i]].is_settled &= answer_status(shard->answer, i) != QS_OK;
        if (copy) {
            copy->worker = shard->worker;
            copy->worker_count = 0;
            copy->peer = shard->peer;
            copy->id = shard->id;
            copy->remote = shard->remote;
            copy->lifetime_ns = shard->lifetime_ns;
            copy_bytes(copy->indexes, shard->indexes, count * sizeof(*copy->indexes));
            memcpy(copy->answer, shard->answer, ANSWER_BYTES(count));
        }
        node_request_start(batch, copy);
    }
    route_resume(batch);
}

void route_start(struct batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        qs_block *block = &batch->blocks[i];

        batch->routes[i].is_settled =
            batch->kind == BATCH_PUT && block_room(batch, i) > QS_MAX_BLOCK_BYTES;
        block->status = batch->routes[i].is_settled ? QS_TOO_BIG : QS_NOT_FOUND;
        block->size = block->copies = 0;
        block->holder = NULL;
    }
    if (batch_uses_lease(batch))
        send_to_lease_holders(batch);
    else if (batch->cache->directory)
        lookup_start(batch);
    else
        route_dispatch(batch);
}
