#include "services/cache/store.h"

#include <stdlib.h>

void store_init(struct store *store, uint64_t seed)
{
    map_init(&store->visible, seed);
    list_init(&store->idle);
    list_init(&store->pinned);
}

void store_destroy(struct store *store)
{
    assert(list_empty(&store->pinned));
    LIST_FOR_EACH (block, &store->idle, struct block, link)
        free(block);
    map_destroy(&store->visible);
    arena_close(&store->arena);
}

static bool has_key(const struct block *block, const struct key *key)
{
    return block->space_size == key->space.size && block->name_size == key->name.size &&
           memcmp(block->names, key->space.bytes, key->space.size) == 0 &&
           memcmp(block->names + block->space_size, key->name.bytes, key->name.size) == 0;
}

struct block *store_find(const struct store *store, const struct key *key)
{
    struct map_entry *first = map_first(&store->visible, key->digest, 0);

    for (struct map_entry *entry = first; entry; entry = map_next(first, entry)) {
        if (has_key(CONTAINER_OF(entry, struct block, entry), key))
            return CONTAINER_OF(entry, struct block, entry);
    }
    return NULL;
}

static void discard(struct store *store, struct block *block)
{
    list_remove(&block->link);
    arena_give(&store->arena, block->runs);
    store->count--;
    free(block);
}

void store_remove(struct store *store, struct block *block)
{
    map_remove(&store->visible, &block->entry);
    store->stats.blocks--;
    store->stats.bytes -= block->size;
    store->changed(store, block->entry.key[0], false);
    if (block->pins == 0)
        discard(store, block);
}

static qs_status make_room(struct store *store, struct block *block)
{
    for (;;) {
        qs_status status = store->count < store->max_blocks
                               ? arena_take(&store->arena, block->size, &block->runs)
                               : QS_AGAIN;
        struct block *oldest = LIST_FIRST(&store->idle, struct block, link);

        if (status != QS_AGAIN || !oldest)
            return status;
        store->stats.evictions++;
        store_remove(store, oldest);
    }
}

qs_status store_reserve(struct store *store, const struct key *key, uint64_t size,
                        struct block **block)
{
    if (store_room(size) > store->arena.size)
        return QS_TOO_BIG;
    if (store_room(size) > store->arena.size - store->stats.held_bytes ||
        store->pinned_count >= store->max_blocks)
        return QS_AGAIN;
    struct block *made = malloc(sizeof(*made) + key->space.size + key->name.size);
    if (!made)
        return QS_NO_RESOURCES;
    *made = (struct block){.entry.key = {key->digest},
                           .size = (uint32_t)size,
                           .space_size = (uint8_t)key->space.size,
                           .name_size = (uint8_t)key->name.size};
    copy_bytes(made->names, key->space.bytes, key->space.size);
    copy_bytes(made->names + key->space.size, key->name.bytes, key->name.size);
    qs_status status = make_room(store, made);
    if (status != QS_OK) {
        free(made);
        return status;
    }
    for (const struct run *run = made->runs; run; run = run->next)
        made->run_count++;
    store->count++;
    store_pin(store, made);
    *block = made;
    return QS_OK;
}

struct block *store_publish(struct store *store, struct block *block)
{
    const struct key key = {{block->names, block->space_size},
                            {block->names + block->space_size, block->name_size},
                            block->entry.key[0]};
    struct block *first = store_find(store, &key);

    if (first)
        return first;
    map_add(&store->visible, &block->entry, key.digest, 0);
    store->stats.puts++;
    store->stats.blocks++;
    store->stats.bytes += block->size;
    store->changed(store, key.digest, true);
    return block;
}

void store_pin(struct store *store, struct block *block)
{
    if (block->pins++ > 0)
        return;
    list_move_to_end(&store->pinned, &block->link);
    store->pinned_count++;
    store->stats.held_bytes += store_room(block->size);
}

void store_unpin(struct store *store, struct block *block)
{
    if (--block->pins > 0)
        return;
    store->pinned_count--;
    store->stats.held_bytes -= store_room(block->size);
    if (map_holds(&block->entry))
        list_move_to_end(&store->idle, &block->link);
    else
        discard(store, block);
}

void store_list(const struct store *store, uint64_t *digests)
{
    LIST_FOR_EACH (block, &store->idle, struct block, link)
        *digests++ = block->entry.key[0];
    LIST_FOR_EACH (block, &store->pinned, struct block, link) {
        if (map_holds(&block->entry))
            *digests++ = block->entry.key[0];
    }
}
