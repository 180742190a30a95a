/*
 * Making room for a block. It may lie in many runs, so the blocks that go are the least recently
 * used, wherever they are, and they are little more than its size.
 */
#include "services/cache/node/store.h"

/* Runs of this size are read as fast as longer ones, and are worth evicting a little more for. */
#define FAST_RUN_BYTES (4 * KIB)
/* Taking or freeing a block's runs is done in one poll, and one grant must be able to list them. */
#define MOST_RUNS (QS_MAX_RANGES / 4)
/* A store with less than this part free counts as full. */
#define FULL_DIVISOR 16

/* With runs of at least this size, a block has no more than MOST_RUNS. */
static uint64_t least_run_bytes(uint64_t size)
{
    uint64_t least = ARENA_UNIT_BYTES;

    while (least * MOST_RUNS < size)
        least *= 2;
    return least;
}

/*
 * Whether the block would fit if all that is not pinned were evicted. The free runs would then be
 * the gaps between pins. If those are few, any of them will do.
 */
static bool can_fit(const struct store *store, uint64_t room)
{
    uint64_t gaps = store->pinned_runs + 1;
    uint64_t waste = gaps < QS_MAX_RANGES ? 0 : gaps * (least_run_bytes(room) - ARENA_UNIT_BYTES);

    return store->pinned_count < store->max_blocks &&
           room + waste <= store->arena.size - store->stats.held_bytes;
}

static void take_steps(struct store *store, const struct block *block)
{
    store->steps_left -= (uint32_t)min_u64(store->steps_left, block->run_count);
}

static struct run *evict(struct store *store, struct block *block)
{
    take_steps(store, block);
    store->stats.evictions++;
    store->stats.disk_drops += store->has_disk && !block->copy;
    return store_unload(store, block);
}

static struct block *evictable_neighbour(const struct store *store, const struct run *hole,
                                         bool takes_warm)
{
    for (int is_after = 0; is_after < 2; is_after++) {
        const struct run *run = arena_neighbour(&store->arena, hole, is_after);
        struct block *block = run ? run->owner : NULL;

        if (block && block->pins == 0 && (takes_warm || block->is_cold))
            return block;
    }
    return NULL;
}

/* A hole that is too short is of no use to a very large block, so its neighbours go too. */
static void evict_widely(struct store *store, struct block *block, uint64_t least, bool takes_warm)
{
    while (block) {
        const struct run *hole = evict(store, block);

        block = hole->size < least && store->steps_left > 0
                    ? evictable_neighbour(store, hole, takes_warm)
                    : NULL;
    }
}

/* The shortest runs that the block should be content with now. */
static uint64_t acceptable_run_bytes(const struct store *store, uint64_t room,
                                     const struct block *victim)
{
    uint64_t least = least_run_bytes(room);

    if (!victim)
        return ARENA_UNIT_BYTES;
    bool has_evicted_enough = store->arena.free_bytes + victim->size > room + room / 2;
    return has_evicted_enough ? least : max_u64(least, FAST_RUN_BYTES);
}

static qs_status take_runs(struct store *store, struct block *block, bool takes_warm)
{
    uint64_t room = store_room(block->size);

    while (store->steps_left > 0) {
        struct block *victim =
            LIST_FIRST(list_empty(&store->cold) ? &store->warm : &store->cold, struct block, link);
        struct run *runs = NULL;
        qs_status status =
            store->count < store->max_blocks
                ? arena_take(&store->arena, room, acceptable_run_bytes(store, room, victim), &runs)
                : QS_AGAIN;

        if (status == QS_OK)
            block->runs = runs;
        if (status != QS_AGAIN || !victim)
            return status;
        if (!victim->is_cold && !takes_warm)
            break;
        evict_widely(store, victim, least_run_bytes(room), takes_warm);
    }
    return QS_BUSY;
}

qs_status store_give_memory(struct store *store, struct block *block, bool takes_warm)
{
    if (store_room(block->size) > store->arena.size)
        return QS_TOO_BIG;
    if (!can_fit(store, store_room(block->size)))
        return QS_AGAIN;
    qs_status status = take_runs(store, block, takes_warm);
    if (status != QS_OK)
        return status;
    block->run_count = 0;
    for (struct run *run = block->runs; run; run = run->next) {
        run->owner = block;
        block->run_count++;
    }
    take_steps(store, block);
    store->count++;
    store_pin(store, block);
    return QS_OK;
}

uint64_t store_horizon_ns(const struct store *store)
{
    const struct block *oldest = LIST_FIRST(&store->warm, struct block, link);
    bool has_room = store->arena.free_bytes > store->arena.size / FULL_DIVISOR &&
                    store->count < store->max_blocks;

    if (store->has_disk)
        return 0;
    if (has_room || store->stats.evictions == 0)
        return QS_FOREVER;
    return oldest ? qs_now_ns() - oldest->used_ns : 0;
}
