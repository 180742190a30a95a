#include "services/cache/node/catalog.h"

#include <stdlib.h>

#define PAGE_BUCKETS UINT64_C(512)

static struct block **bucket_at(const struct catalog *catalog, uint64_t number)
{
    return &catalog->pages[number / PAGE_BUCKETS][number % PAGE_BUCKETS];
}

/* Buckets that have been split use one more bit of the hash than the others. */
static struct block **bucket_of(const struct catalog *catalog, uint64_t digest)
{
    uint64_t hash = (digest ^ catalog->seed) * UINT64_C(0x9e3779b97f4a7c15);
    uint64_t level = UINT64_C(1) << log2_floor(catalog->bucket_count);
    uint64_t number = (hash ^ hash >> 32) & (2 * level - 1);

    return bucket_at(catalog, number < catalog->bucket_count ? number : number - level);
}

static bool add_page(struct catalog *catalog)
{
    uint64_t number = catalog->bucket_count / PAGE_BUCKETS;

    if (number == catalog->page_room) {
        uint64_t room = max_u64(2 * number, 1);
        struct block ***pages = realloc(catalog->pages, room * sizeof(*pages));

        if (!pages)
            return false;
        catalog->pages = pages;
        catalog->page_room = room;
    }
    catalog->pages[number] = calloc(PAGE_BUCKETS, sizeof(struct block *));
    return catalog->pages[number] != NULL;
}

qs_status catalog_open(struct catalog *catalog, uint64_t seed)
{
    *catalog = (struct catalog){.seed = seed};
    if (!add_page(catalog))
        return QS_NO_RESOURCES;
    catalog->bucket_count = PAGE_BUCKETS;
    return QS_OK;
}

void catalog_close(struct catalog *catalog)
{
    for (uint64_t first = 0; first < catalog->bucket_count; first += PAGE_BUCKETS)
        free(catalog->pages[first / PAGE_BUCKETS]);
    free(catalog->pages);
}

static bool has_key(const struct block *block, const struct key *key)
{
    return block->digest == key->digest && block->space_size == key->space.size &&
           block->name_size == key->name.size &&
           memcmp(block->names, key->space.bytes, key->space.size) == 0 &&
           memcmp(block->names + block->space_size, key->name.bytes, key->name.size) == 0;
}

struct block *catalog_find(const struct catalog *catalog, const struct key *key)
{
    struct block *block = *bucket_of(catalog, key->digest);

    while (block && !has_key(block, key))
        block = block->next_in_bucket;
    return block;
}

struct block *catalog_find_digest(const struct catalog *catalog, uint64_t digest)
{
    struct block *block = *bucket_of(catalog, digest);

    while (block && block->digest != digest)
        block = block->next_in_bucket;
    return block;
}

static void push(struct catalog *catalog, struct block *block)
{
    struct block **bucket = bucket_of(catalog, block->digest);

    block->next_in_bucket = *bucket;
    *bucket = block;
}

/* Adds a bucket, which takes about half of the blocks of an old one. */
static void split(struct catalog *catalog)
{
    if (catalog->bucket_count % PAGE_BUCKETS == 0 && !add_page(catalog))
        return;
    uint64_t level = UINT64_C(1) << log2_floor(catalog->bucket_count);
    struct block **old = bucket_at(catalog, catalog->bucket_count++ - level);
    struct block *next = *old;

    *old = NULL;
    while (next) {
        struct block *block = next;

        next = block->next_in_bucket;
        push(catalog, block);
    }
}

void catalog_add(struct catalog *catalog, struct block *block)
{
    push(catalog, block);
    if (++catalog->count > catalog->bucket_count)
        split(catalog);
}

void catalog_remove(struct catalog *catalog, struct block *block)
{
    struct block **place = bucket_of(catalog, block->digest);

    while (*place != block)
        place = &(*place)->next_in_bucket;
    *place = block->next_in_bucket;
    catalog->count--;
}

struct block *catalog_bucket(const struct catalog *catalog, uint64_t number)
{
    return *bucket_at(catalog, number);
}
