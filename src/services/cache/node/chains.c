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
    struct block *block = catalog_find_digest(&store->catalog, sequel.follows);
    return block && is_linked(&block->link) && !block->is_cold && block->used_ns >= sequel.missed_ns
               ? block
               : NULL;
}

void chains_order(struct chains *chains, struct store *store, struct key_reader keys, size_t count)
{
    struct block *previous = NULL;

    for (size_t i = 0; i < count; i++) {
        key_reader_next(&keys);
        if (i == 0)
            previous = continued_block(chains, store, keys.key.digest);
        struct block *block = store_find(store, &keys.key);
        if (!block || block == previous || !is_linked(&block->link))
            continue;
        store_place(store, block, previous);
        previous = block;
    }
}
