/* The states of a block. */
#include "services/cache/node/store.h"

#include <stdlib.h>

qs_status store_open(struct store *store, uint64_t seed)
{
    arena_init(&store->arena);
    LISTS_INIT(&store->warm, &store->cold, &store->copies);
    store->steps_left = STORE_STEPS;
    return catalog_open(&store->catalog, seed);
}

void store_close(struct store *store)
{
    assert(store->pinned_count == 0);
    for (uint64_t i = 0; i < store->catalog.bucket_count; i++) {
        for (struct block *next = catalog_bucket(&store->catalog, i); next;) {
            struct block *block = next;

            next = block->next_in_bucket;
            free(block->copy);
            free(block);
        }
    }
    catalog_close(&store->catalog);
    arena_close(&store->arena);
}

struct block *block_new(const struct key *key, uint64_t size)
{
    struct block *block = malloc(sizeof(*block) + key->space.size + key->name.size);

    if (!block)
        return NULL;
    *block = (struct block){.digest = key->digest,
                            .size = (uint32_t)size,
                            .space_size = (uint8_t)key->space.size,
                            .name_size = (uint8_t)key->name.size};
    copy_bytes(block->names, key->space.bytes, key->space.size);
    copy_bytes(block->names + key->space.size, key->name.bytes, key->name.size);
    return block;
}

struct block *store_publish(struct store *store, struct block *block)
{
    const struct key key = block_key(block);
    struct block *first = store_find(store, &key);

    if (first)
        return first;
    catalog_add(&store->catalog, block);
    block->is_visible = true;
    store->stats.blocks++;
    store->stats.bytes += block->size;
    return block;
}

static void unlist(struct store *store, struct block *block)
{
    if (is_linked(&block->link) && block->is_cold)
        amount_remove(&store->cold_amount, block->size);
    list_remove_if_linked(&block->link);
}

static void enlist(struct store *store, struct block *block)
{
    if (block->is_cold)
        amount_add(&store->cold_amount, block->size);
    else
        block->used_ns = qs_now_ns();
    list_append(block->is_cold ? &store->cold : &store->warm, &block->link);
}

static void free_copy(struct store *store, struct block *block)
{
    if (!block->copy)
        return;
    list_remove(&block->copy->link);
    free(block->copy);
    block->copy = NULL;
    store->stats.disk_blocks--;
    store->stats.disk_bytes -= block->size;
}

static void hide(struct store *store, struct block *block)
{
    if (!block->is_visible)
        return;
    catalog_remove(&store->catalog, block);
    block->is_visible = false;
    store->stats.blocks--;
    store->stats.bytes -= block->size;
    if (block->is_indexed)
        store->indexed_block_left(store, block);
}

struct run *store_unload(struct store *store, struct block *block)
{
    struct run *hole = arena_give(&store->arena, block->runs);

    unlist(store, block);
    store->count -= block->runs != NULL;
    block->runs = NULL;
    if (!block->copy) {
        hide(store, block);
        free(block);
    }
    return hole;
}

void store_remove(struct store *store, struct block *block)
{
    hide(store, block);
    free_copy(store, block);
    if (block->pins == 0)
        store_unload(store, block);
}

void store_pin(struct store *store, struct block *block)
{
    unlist(store, block);
    block->is_cold = false;
    if (block->pins++ > 0)
        return;
    store->pinned_count++;
    store->pinned_runs += block->run_count;
    store->stats.held_bytes += store_room(block->size);
}

void store_unpin(struct store *store, struct block *block)
{
    if (--block->pins > 0)
        return;
    store->pinned_count--;
    store->pinned_runs -= block->run_count;
    store->stats.held_bytes -= store_room(block->size);
    if (block->is_visible)
        enlist(store, block);
    else
        store_unload(store, block);
}

void store_cool(struct store *store, struct block *block, bool pins)
{
    store_pin(store, block);
    block->is_cold = true;
    if (!pins)
        store_unpin(store, block);
}

void store_thaw(struct store *store, struct block *block)
{
    unlist(store, block);
    block->is_cold = false;
    list_prepend(&store->warm, &block->link);
}

void store_place(struct store *store, struct block *block, struct block *ahead_of)
{
    unlist(store, block);
    block->is_cold = false;
    if (!ahead_of) {
        enlist(store, block);
        return;
    }
    block->used_ns = ahead_of->used_ns;
    link_before(&ahead_of->link, &block->link);
}

bool store_set_copy(struct store *store, struct block *block, const struct disk_place *place)
{
    struct disk_copy *copy = malloc(sizeof(*copy));

    if (!copy)
        return false;
    free_copy(store, block);
    *copy = (struct disk_copy){.block = block, .place = *place};
    list_append(&store->copies, &copy->link);
    block->copy = copy;
    block->may_be_on_disk = true;
    store->stats.disk_blocks++;
    store->stats.disk_bytes += block->size;
    return true;
}

void store_lose_copy(struct store *store, struct block *block)
{
    if (block_can_be_read(block))
        free_copy(store, block);
    else
        store_remove(store, block);
}
