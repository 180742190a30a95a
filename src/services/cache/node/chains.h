/*
 * Keeping chains in order, so that they lose their tails first. Within one batch the order is that
 * of the keys. A client often fetches the start of a chain and later puts only the rest, so the
 * node also remembers which block came before a key that it lacked.
 */
#ifndef SERVICES_CACHE_NODE_CHAINS_H
#define SERVICES_CACHE_NODE_CHAINS_H

#include "services/cache/node/store.h"

/* A key that a lookup missed just after a hit. A later one may take its slot. */
struct sequel {
    uint64_t digest;
    uint64_t follows;
    uint64_t missed_ns;
};

struct chains {
    struct sequel *sequels;
    size_t count;
};

/* The key before this one in a lookup. It starts as zeros. */
struct chain_walk {
    uint64_t digest;
    bool was_found;
};

qs_status chains_open(struct chains *chains, uint32_t max_blocks);
void chains_close(struct chains *chains);
/* Call for each key of a lookup in turn. */
void chains_note_lookup(struct chains *chains, const struct key *key, bool is_found,
                        struct chain_walk *walk);
/* Orders the blocks of a put that has ended. They follow the block with this digest, unless it is
 * 0. */
void chains_order(struct chains *chains, struct store *store, struct key_reader keys, size_t count,
                  uint64_t follows);
/* Unpins the blocks of a lease that has ended, and orders them. */
void chains_unpin(struct store *store, struct block *const *blocks, size_t count, uint64_t follows);

#endif
