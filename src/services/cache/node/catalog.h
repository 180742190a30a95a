/*
 * A node's visible blocks, by key. The table grows one bucket at a time (linear hashing), so that
 * no addition takes long, however many blocks there are.
 */
#ifndef SERVICES_CACHE_NODE_CATALOG_H
#define SERVICES_CACHE_NODE_CATALOG_H

#include "services/cache/node/block.h"

struct catalog {
    struct block ***pages; /* Each has the same number of buckets. */
    uint64_t page_room;
    uint64_t bucket_count;
    uint64_t count;
    uint64_t seed; /* Secret, so that a client cannot pick keys that share a bucket. */
};

qs_status catalog_open(struct catalog *catalog, uint64_t seed);
void catalog_close(struct catalog *catalog);
struct block *catalog_find(const struct catalog *catalog, const struct key *key);
/* Any block with the digest, or NULL. */
struct block *catalog_find_digest(const struct catalog *catalog, uint64_t digest);
/* Never fails: a table that cannot grow gets slower. */
void catalog_add(struct catalog *catalog, struct block *block);
void catalog_remove(struct catalog *catalog, struct block *block);
/*
 * The first block of a bucket, or NULL. A block moves only to a new last bucket, so a walk through
 * the buckets in order misses none, even if blocks are added between its steps.
 */
struct block *catalog_bucket(const struct catalog *catalog, uint64_t number);

#endif
