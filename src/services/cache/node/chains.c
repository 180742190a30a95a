#include "services/cache/node/chains.h"

#include <stdlib.h>

#define LEAST_SEQUELS 256
#define MOST_SEQUELS 16384

qs_status chains_open(struct chains *chains, uint32_t max_blocks)
{
    chains->count = min_u64(max_u64(max_blocks / 8, LEAST_SEQUELS), MOST_SEQUELS);
    chains->sequels = calloc(chains->count, sizeof(*chains->sequels));
    return chains->sequels ? QS_OK : QS_NO_RESOURCES;
}

void chains_close(struct chains *chains)
{
    free(chains->sequels);
}

void chains_note_lookup(struct chains *chains, const struct key *key, bool is_found,
                        struct chain_walk *walk)
{
    if (!is_found && walk->was_found)
        chains->sequels[key->digest % chains->count] =
            (struct sequel){key->digest, walk->digest, qs_now_ns()};
    *walk = (struct chain_walk){key->digest, is_found};
}

/* NULL unless there is such a block, and it is warm. */
static struct block *warm_block(const struct store *store, uint64_t digest)
{
    struct block *block = digest != 0 ? catalog_find_digest(&store->catalog, digest) : NULL;

    return block && is_linked(&block->link) && !block->is_cold ? block : NULL;
}

/*
 * The block that a put of this key continues, if that has been used since the lookup. One that has
 * not may be about to go, and must not take new blocks with it.
 */
static struct block *continued_block(struct chains *chains, const struct store *store,
                                     uint64_t digest)
{
    struct sequel *slot = &chains->sequels[digest % chains->count];
    const struct sequel sequel = *slot;

    if (sequel.digest != digest)
        return NULL;
    *slot = (struct sequel){0};
    struct block *block = warm_block(store, sequel.follows);
    return block && block->used_ns >= sequel.missed_ns ? block : NULL;
}

/* Puts a block just ahead of the one before it in its chain, unless it is pinned or on disk. */
static void extend(struct store *store, struct block **last, struct block *block)
{
    if (block == *last || !is_linked(&block->link))
        return;
    store_place(store, block, *last);
    *last = block;
}

void chains_order(struct chains *chains, struct store *store, struct key_reader keys, size_t count,
                  uint64_t follows)
{
    struct block *last = warm_block(store, follows);

    for (size_t i = 0; i < count; i++) {
        key_reader_next(&keys);
        if (i == 0 && follows == 0)
            last = continued_block(chains, store, keys.key.digest);
        struct block *block = store_find(store, &keys.key);
        if (block)
            extend(store, &last, block);
    }
}

void chains_unpin(struct store *store, struct block *const *blocks, size_t count, uint64_t follows)
{
    struct block *last = warm_block(store, follows);

    for (size_t i = 0; i < count; i++) {
        bool is_visible = blocks[i]->is_visible; /* If not, its last pin frees it. */

        store_unpin(store, blocks[i]);
        if (is_visible)
            extend(store, &last, blocks[i]);
    }
}
