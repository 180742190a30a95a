/*
 * An intrusive hash table from a pair of numbers to a queue of entries, oldest first. Only the head
 * of each queue is in a bucket, so a long queue slows no lookup. Adding never fails: a table that
 * cannot grow gets slower.
 */
#ifndef BASE_MAP_H
#define BASE_MAP_H

#include "base/list.h"

#define MAP_FIRST_BUCKETS 8

struct map_entry {
    uint64_t key[2];
    struct map_entry *chain;
    struct link ring; /* The entries with this key. */
};

struct map {
    struct map_entry **buckets;
    uint64_t seed; /* Secret, so that a peer cannot pick keys that collide. */
    uint32_t shift;
    uint32_t keys;
    struct map_entry *first_buckets[MAP_FIRST_BUCKETS];
};

void map_init(struct map *map, uint64_t seed);
void map_destroy(struct map *map);
void map_grow(struct map *map);

static inline struct map_entry **map_place(const struct map *map, uint64_t a, uint64_t b)
{
    uint64_t hash = (a ^ map->seed) * UINT64_C(0x9e3779b97f4a7c15);

    hash = (hash ^ (hash >> 32) ^ b) * UINT64_C(0xd6e8feb86659fd93);
    struct map_entry **place = &map->buckets[hash >> map->shift];
    while (*place && ((*place)->key[0] != a || (*place)->key[1] != b))
        place = &(*place)->chain;
    return place;
}

static inline struct map_entry *map_first(const struct map *map, uint64_t a, uint64_t b)
{
    return map->keys == 0 ? NULL : *map_place(map, a, b);
}

/* The next entry with the same key as `first`, or NULL. */
static inline struct map_entry *map_next(const struct map_entry *first,
                                         const struct map_entry *entry)
{
    return entry->ring.next == &first->ring
               ? NULL
               : CONTAINER_OF(entry->ring.next, struct map_entry, ring);
}

static inline bool map_holds(const struct map_entry *entry)
{
    return is_linked(&entry->ring);
}

static inline void map_add(struct map *map, struct map_entry *entry, uint64_t a, uint64_t b)
{
    struct map_entry **place = map_place(map, a, b);

    assert(!map_holds(entry));
    entry->key[0] = a;
    entry->key[1] = b;
    if (*place) {
        link_before(&(*place)->ring, &entry->ring);
        return;
    }
    entry->chain = NULL;
    entry->ring = (struct link){&entry->ring, &entry->ring};
    *place = entry;
    if (UNLIKELY(++map->keys >> (64 - map->shift) != 0))
        map_grow(map);
}

static inline void map_remove(struct map *map, struct map_entry *entry)
{
    struct map_entry **place = map_place(map, entry->key[0], entry->key[1]);

    assert(map_holds(entry) && *place);
    if (entry->ring.next == &entry->ring) {
        *place = entry->chain;
        map->keys--;
    } else if (*place == entry) {
        *place = CONTAINER_OF(entry->ring.next, struct map_entry, ring);
        (*place)->chain = entry->chain;
    }
    list_remove(&entry->ring);
}

/* Moves an entry in front of another that has the same key. */
static inline void map_move_before(struct map *map, struct map_entry *entry, struct map_entry *next)
{
    map_remove(map, entry);
    struct map_entry **place = map_place(map, next->key[0], next->key[1]);
    link_before(&next->ring, &entry->ring);
    if (*place == next) {
        entry->chain = next->chain;
        *place = entry;
    }
}

static inline void *map_item(struct map_entry *entry, size_t offset)
{
    return entry ? (char *)entry - offset : NULL;
}

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define MAP_FIND(map, a, b, type, member)                                                          \
    ((type *)map_item(map_first(map, a, b), offsetof(type, member)))

#endif
